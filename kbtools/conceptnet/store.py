"""Store a graph in SQL: write it to a new SQLite file, read that back, and copy it to a shared database."""

import json
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Any, TypedDict

import numpy as np
import pyarrow as pa
import sqlalchemy as sql

from kbtools.conceptnet.assertions import SCHEMA, Assertions
from kbtools.conceptnet.database import GRAPH_FILE, PREFIX, TRIPLES_FILE, Tables
from kbtools.conceptnet.subgraph import Subgraph
from kbtools.console.progress import progress
from kbtools.errors import BadInput
from kbtools.files.arrays import mmap_array
from kbtools.files.sql import create_sqlite, insert_values, open_read_only, redacted_url, transaction

CHUNK_ROWS = 50_000
STAGING_PREFIX = f"{PREFIX}next_"


class GraphInfo(TypedDict):
    """What a database says about the graph that it holds. `recipe` is the digest that identifies the graph."""

    language: str
    keep_senses: bool
    recipe: str
    credit: str


def write_graph(graph: Subgraph, info: GraphInfo, path: Path) -> None:
    """Write a graph to a new SQLite file."""
    tables = Tables()
    origins = [(dataset, licence, sources.decode()) for dataset, licence, sources in graph.origin_table]
    columns = {
        tables.concepts: [graph.terms, graph.degrees],
        tables.relations: [graph.relations],
        tables.origins: list(zip(*origins, strict=True)),
        tables.edges: [*graph.triples.T, graph.weights, graph.origins, graph.surface_texts],
        tables.graph: [[json.dumps(info)]],
    }
    with create_sqlite(path, cache_megabytes=200) as connection:
        for table, values in columns.items():
            _create_and_fill(connection, table, _flat_row_chunks(values), len(values[0]))
        tables.create_indexes(connection)


def read_graph(folder: Path, without_edges: Sequence[int] = ()) -> Assertions:
    """Read the edges of a graph artifact's folder back into assertions, leaving out those with the given ids."""
    tables = Tables()
    with transaction(open_read_only(folder / GRAPH_FILE)) as connection:
        terms = _read_columns(connection, tables.concepts, term=pa.string())["term"]
        names = _read_columns(connection, tables.relations, name=pa.string())["name"]
        edges = _read_columns(
            connection, tables.edges, weight=pa.float64(), origin_id=pa.int32(), surface_text=pa.string()
        )
        origin_rows = connection.execute(tables.origins.select())
        origins = {(dataset, licence, sources.encode()): row_id for row_id, dataset, licence, sources in origin_rows}
    starts, relations, ends = np.ascontiguousarray(mmap_array(folder / TRIPLES_FILE).T)
    columns = [terms.take(starts), pa.DictionaryArray.from_arrays(relations, names), terms.take(ends), *edges.columns]
    is_kept = np.ones(len(starts), bool)
    is_kept[list(without_edges)] = False
    return Assertions([pa.record_batch(columns, schema=SCHEMA).filter(is_kept)], origins)


def _read_columns(connection: sql.Connection, table: sql.Table, /, **types: pa.DataType) -> pa.RecordBatch:
    """Read some columns of a table in id order, through the driver: SQLAlchemy's rows take several times as long."""
    cursor = connection.connection.cursor()
    cursor.execute(f"SELECT {', '.join(types)} FROM {table.name} ORDER BY id")
    chunks = []
    while rows := cursor.fetchmany(CHUNK_ROWS):
        chunks.append(pa.array(rows, pa.struct(types)))
    return pa.RecordBatch.from_struct_array(pa.concat_arrays(chunks))


def stored_recipe(engine: sql.Engine) -> str:
    """Return the digest that identifies the graph in a database."""
    with transaction(engine) as connection:
        return json.loads(connection.execute(sql.select(Tables().graph.c.about)).scalar_one())["recipe"]


def check_target(engine: sql.Engine) -> None:
    """Check that a graph could be copied into a database, so that a failure comes before the build."""
    with transaction(engine) as connection:
        _tables_to_replace(connection)
        _create_and_fill(connection, Tables(STAGING_PREFIX).graph, [], 0)
        connection.rollback()


def copy_graph(path: Path, engine: sql.Engine) -> None:
    """Replace a database's graph with an SQLite file's, in one transaction. Readers see the old one until then."""
    live = Tables()
    staging = Tables(STAGING_PREFIX)
    with transaction(open_read_only(path)) as source, transaction(engine) as target:
        old_tables = _tables_to_replace(target)
        about = sql.select(live.graph.c.about)
        if old_tables == [table.name for table in live.all] and target.scalar(about) == source.scalar(about):
            return
        for table, staging_table in zip(live.all, staging.all, strict=True):
            chunks = source.execute(table.select().order_by(table.c.id)).partitions(CHUNK_ROWS)
            count = source.execute(sql.select(sql.func.count()).select_from(table)).scalar_one()
            flat_chunks = (list(chain.from_iterable(chunk)) for chunk in chunks)
            _create_and_fill(target, staging_table, flat_chunks, count)
        staging.create_indexes(target)
        for table, staging_table in zip(live.all, staging.all, strict=True):
            table.drop(target, checkfirst=True)
            target.exec_driver_sql(f"ALTER TABLE {staging_table.name} RENAME TO {table.name}")
            target.exec_driver_sql(f"ANALYZE {table.name}")


def _tables_to_replace(connection: sql.Connection) -> list[str]:
    """List the graph tables that a database has, and refuse any of those names that kbtools did not make."""
    inspector = sql.inspect(connection)
    tables = Tables()
    existing = [table for table in tables.all if inspector.has_table(table.name)]
    for table in existing:
        columns = [column["name"] for column in inspector.get_columns(table.name)]
        if columns != table.c.keys() or tables.graph not in existing:
            raise BadInput(
                f"{redacted_url(connection.engine)} has a table {table.name} that kbtools did not make. "
                "Rename it, or use another database."
            )
    return [table.name for table in existing]


def _flat_row_chunks(columns: list[Any]) -> Iterator[list[Any]]:
    """Yield the rows in chunks, each one flat list in which every row starts with its id."""
    count = len(columns[0])
    arrays = [np.arange(count)]
    arrays += [column if isinstance(column, np.ndarray | pa.Array) else pa.array(column) for column in columns]
    for start in range(0, count, CHUNK_ROWS):
        pieces = [np.asarray(array[start : start + CHUNK_ROWS]) for array in arrays]
        yield np.stack(pieces, axis=1, dtype=object).ravel().tolist()


def _create_and_fill(connection: sql.Connection, table: sql.Table, chunks: Iterable[list[Any]], count: int) -> None:
    table.create(connection)
    insert = _copy_values if connection.dialect.driver == "psycopg" else insert_values
    with progress(f"Writing {table.name}", count, " rows") as bar:
        for values in chunks:
            insert(connection, table, values)
            bar.update(len(values) // len(table.c))


def _copy_values(connection: sql.Connection, table: sql.Table, values: Sequence[Any]) -> None:
    """Do as `insert_values` does, by PostgreSQL's COPY. Every edit of a shared graph waits for this."""
    import psycopg

    cursor: Any = connection.connection.cursor()
    width = len(table.c)
    try:
        with cursor.copy(f"COPY {table.name} FROM STDIN") as copy:
            for start in range(0, len(values), width):
                copy.write_row(values[start : start + width])
    except psycopg.Error as error:
        raise sql.exc.DBAPIError(None, None, error) from error  # which `transaction` explains
