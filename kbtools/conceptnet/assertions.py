"""Edges as they were read, before any are merged or filtered out."""

from collections import Counter
from dataclasses import dataclass, field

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


@dataclass
class Assertions:
    """Filled by each reader in turn. `start` and `end` hold terms."""

    batches: list[pa.RecordBatch] = field(default_factory=list)
    origins: dict[tuple[str, str, bytes], int] = field(default_factory=dict)
    dropped: Counter[str] = field(default_factory=Counter)

    def origin(self, dataset: str, licence: str = "", sources: bytes = b"[]") -> int:
        """The id of a provenance, which millions of edges can share. `sources` is JSON."""
        return self.origins.setdefault((dataset, licence, sources), len(self.origins))

    def take_table(self) -> pa.Table:
        """Hand over the edges, so that the caller can free each column when it is done with it."""
        batches, self.batches = self.batches, []
        return pa.Table.from_batches(batches, SCHEMA)
