"""Read a user's own triples from a table."""

from itertools import islice
from pathlib import Path

import pyarrow as pa

from kbtools.conceptnet.assertions import SCHEMA, Assertions
from kbtools.conceptnet.terms import RELATIONS, by_relation_key, relation_key, to_term
from kbtools.errors import BadInput
from kbtools.files.tables import read_table

TRIPLE_COLUMNS = {
    "start": "start|head|subject|source|from|node_?1",
    "relation": "relation|relationship|rel|predicate",
    "end": "end|tail|object|target|to|node_?2",
}
OPTIONAL_COLUMNS = {"weight": "weight|score|confidence", "dataset": "dataset", "surface_text": "surface_?text|sentence"}
BATCH_ROWS = 100_000


def read_triples(path: Path, language: str, keep_senses: bool, into: Assertions) -> None:
    """Add a CSV or TSV file's rows. Relations that differ only in case or spacing are one relation."""
    seen = {name for batch in into.batches for name in batch["relation"].dictionary.to_pylist()}
    relations = by_relation_key(RELATIONS | seen)
    batches_before = len(into.batches)
    rows = read_table(path, TRIPLE_COLUMNS, OPTIONAL_COLUMNS)
    while edges := [
        (
            to_term(row.text("start"), language, keep_senses),
            relations.setdefault(relation_key(name := row.text("relation")), name.removeprefix("/r/")),
            to_term(row.text("end"), language, keep_senses),
            row.number("weight") if row.cells.get("weight") else 1.0,
            into.origin(row.cells.get("dataset") or "/d/user"),
            row.cells.get("surface_text") or None,
        )
        for row in islice(rows, BATCH_ROWS)
    ]:
        into.batches.append(pa.record_batch(list(zip(*edges, strict=True)), schema=SCHEMA))
    if len(into.batches) == batches_before:
        raise BadInput(f"{path} has a header but no triples. Add rows under it.")
