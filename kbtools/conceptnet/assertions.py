"""The edges that have been read from dumps and tables, before any are merged or filtered out."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple

import pyarrow as pa

SCHEMA = pa.schema(
    {
        "start": pa.string(),
        "relation": pa.dictionary(pa.int32(), pa.string()),
        "end": pa.string(),
        "weight": pa.float64(),
        "origin": pa.int32(),
        "surface_text": pa.string(),
    }
)
BATCH_ROWS = 100_000
USER_DATASET = "/d/user"


class Fact(NamedTuple):
    """An edge from a user's table."""

    start: str
    relation: str
    end: str
    weight: float = 1.0
    dataset: str = USER_DATASET
    surface_text: str | None = None

    @property
    def triple(self) -> tuple[str, str, str]:
        """The start, relation and end, which identify the edge."""
        return self.start, self.relation, self.end


@dataclass
class Assertions:
    """A buffer of edges that the readers append to. ConceptNet calls an edge an assertion.

    Attributes:
        batches: The edges, in `SCHEMA`. `start` and `end` hold terms, and `origin` an id from `origins`.
        origins: The id of each distinct (dataset, licence, sources), which millions of edges can share.
        dropped: The number of input rows that were left out, by reason.
    """

    batches: list[pa.RecordBatch] = field(default_factory=list)
    origins: dict[tuple[str, str, bytes], int] = field(default_factory=dict)
    dropped: Counter[str] = field(default_factory=Counter)

    def origin_id(self, dataset: str, licence: str = "", sources: bytes = b"[]") -> int:
        """Return the id of a provenance, adding it if it is new. `sources` is JSON."""
        return self.origins.setdefault((dataset, licence, sources), len(self.origins))

    def extend(self, facts: Iterable[Fact]) -> None:
        """Append facts whose ends are terms."""
        remaining = iter(facts)
        while batch := list(islice(remaining, BATCH_ROWS)):
            starts, relations, ends, weights, datasets, surface_texts = zip(*batch, strict=True)
            origins = [self.origin_id(dataset) for dataset in datasets]
            columns = [starts, relations, ends, weights, origins, surface_texts]
            self.batches.append(pa.record_batch(columns, schema=SCHEMA))

    def take_table(self) -> pa.Table:
        """Empty the buffer into a table, so that the caller can free each column when it is done with it."""
        table = pa.Table.from_batches(self.batches, SCHEMA)
        self.batches = []
        return table
