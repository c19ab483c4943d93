"""Write a graph's edges to a file."""

import csv
from collections.abc import Iterator, Sequence
from pathlib import Path

import sqlalchemy as sql

from kbtools.conceptnet.edges import SUMMARY_FIELDS
from kbtools.conceptnet.graph import Graph
from kbtools.conceptnet.lookups import CHUNK_ROWS
from kbtools.conceptnet.queries import EDGES, edge_query
from kbtools.errors import BadInput
from kbtools.files.durable import atomic_write
from kbtools.files.tables import escape_formula

EDGE_SUFFIXES = (".tsv", ".csv", ".parquet")


def export_edges(graph: Graph, path: str | Path) -> int:
    """Write every edge of a graph to a file, heaviest first.

    Args:
        graph: An open graph.
        path: A name ending in .tsv, .csv or .parquet. `build_conceptnet` reads the first two back as triples.

    Returns:
        The number of edges.
    """
    path = Path(path)
    if path.suffix.lower() not in EDGE_SUFFIXES:
        raise BadInput(f"Cannot tell a format from the name {path}. End it in {', '.join(EDGE_SUFFIXES)}.")
    query = edge_query()
    query = query.with_only_columns(*query.selected_columns[: len(SUMMARY_FIELDS)]).order_by(EDGES.c.id)
    with graph.connection() as connection, atomic_write(path) as temporary_path:
        chunks = connection.execution_options(yield_per=CHUNK_ROWS).execute(query).partitions()
        write = _write_parquet if path.suffix.lower() == ".parquet" else _write_csv
        return write(temporary_path, chunks)


def _write_csv(path: Path, chunks: Iterator[Sequence[sql.Row]]) -> int:
    count = 0
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, delimiter="," if path.suffix.lower() == ".csv" else "\t", lineterminator="\n")
        writer.writerow(SUMMARY_FIELDS)
        for chunk in chunks:
            writer.writerows(
                (
                    escape_formula(start),
                    escape_formula(relation),
                    escape_formula(end),
                    weight,
                    escape_formula(dataset),
                    text and escape_formula(text),
                )
                for start, relation, end, weight, dataset, text in chunk
            )
            count += len(chunk)
    return count


def _write_parquet(path: Path, chunks: Iterator[Sequence[sql.Row]]) -> int:
    import pyarrow as pa
    import pyarrow.parquet as pq

    schema = pa.schema({name: pa.float64() if name == "weight" else pa.string() for name in SUMMARY_FIELDS})
    count = 0
    with pq.ParquetWriter(path, schema) as writer:
        for chunk in chunks:
            writer.write_batch(pa.record_batch(list(zip(*chunk, strict=True)), schema=schema))
            count += len(chunk)
    return count
