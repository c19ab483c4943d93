"""Open, fill and query the SQL databases of the graph and the corpus."""

import json
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import sqlalchemy as sql
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.compiler import SQLCompiler

from kbtools.errors import KbtoolsError

ROWS_PER_STATEMENT = 100  # several times faster than one, and within every database's limit on variables
MAX_KEYS_PER_QUERY = 10_000  # short enough for one IN clause in any database


class _Keys(sql.TextClause):
    """The list after IN, for `select_by_keys` to fill with integers or strings."""

    inherit_cache = True

    def self_group(self, against: Any = None) -> "_Keys":
        return self  # it is compiled with its own brackets


@compiles(_Keys)
def _keys_as_parameters(keys: _Keys, compiler: SQLCompiler, **options: Any) -> str:
    return compiler.process(sql.bindparam("keys", expanding=True), **options)


@compiles(_Keys, "sqlite")
def _keys_as_json(keys: _Keys, compiler: SQLCompiler, **options: Any) -> str:
    """Take all the keys in one parameter. Writing and parsing one for each key takes longer than the look-ups."""
    return f"(SELECT value FROM json_each({compiler.process(sql.bindparam('keys'), **options)}))"


KEYS = _Keys("keys")


def open_read_only(path: Path) -> sql.Engine:
    """Open an artifact's SQLite file. It never changes, so it needs no locks and no write access."""
    uri = f"{path.resolve().as_uri()}?mode=ro&immutable=1"
    return sql.create_engine(
        sql.URL.create("sqlite", database=str(path)),
        creator=lambda: sqlite3.connect(uri, uri=True, check_same_thread=False),
    )


def redacted_url(engine: sql.Engine) -> str:
    """Return a database's URL without its user, password and query, for messages and results."""
    url = engine.url
    return str(sql.URL.create(url.drivername, host=url.host, port=url.port, database=url.database))


@contextmanager
def transaction(engine: sql.Engine) -> Iterator[sql.Connection]:
    """Run a block in one transaction, and raise a failure of the database as a `KbtoolsError`."""
    try:
        with engine.begin() as connection:
            yield connection
    except sql.exc.DBAPIError as error:
        cause = str(error.orig).strip().splitlines()[0]
        if getattr(error.orig, "sqlite_errorname", "").startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB")):
            raise KbtoolsError(_corruption_message(Path(engine.url.database or ""), cause)) from None
        remedy = "Check that it can be reached, the rights to it, and the free disk space."
        # An SQLite cause makes the command line look for damage. A server's error could hold a password.
        safe_cause = error.orig if isinstance(error.orig, sqlite3.Error) else None
        raise KbtoolsError(f"The database {redacted_url(engine)} failed: {cause}. {remedy}") from safe_cause


def _corruption_message(path: Path, cause: str) -> str:
    if path.match("artifacts/*/*/*.sqlite"):
        return f"{path.parent} is damaged. Delete that folder and rerun the command that built it."
    if path.parent.name == "cache":
        return f"{path} is damaged. Delete that file and rerun the command."
    return f"{path} is damaged, or is not an SQLite database ({cause}). Name another file."


@contextmanager
def create_sqlite(path: Path, cache_megabytes: int) -> Iterator[sql.Connection]:
    """Create an SQLite file to fill. It needs no journal, because nothing reads it until it has been published."""
    engine = sql.create_engine(sql.URL.create("sqlite", database=str(path)), poolclass=sql.NullPool)
    with transaction(engine) as connection:
        for pragma in ("journal_mode = OFF", "synchronous = OFF", f"cache_size = -{cache_megabytes}000"):
            connection.exec_driver_sql(f"PRAGMA {pragma}")
        yield connection


def insert_values(connection: sql.Connection, table: sql.Table, values: Sequence[Any]) -> None:
    """Insert rows that are laid end to end in one flat list."""
    placeholder = "?" if connection.dialect.paramstyle == "qmark" else "%s"
    row = f"({', '.join([placeholder] * len(table.c))})"
    remainder_start = len(values) - len(values) % (ROWS_PER_STATEMENT * len(table.c))
    for start, stop, row_count in ((0, remainder_start, ROWS_PER_STATEMENT), (remainder_start, len(values), 1)):
        size = row_count * len(table.c)
        parameters = [tuple(values[offset : offset + size]) for offset in range(start, stop, size)]
        if parameters:
            connection.exec_driver_sql(f"INSERT INTO {table.name} VALUES {', '.join([row] * row_count)}", parameters)


def select_by_keys(connection: sql.Connection, query: sql.Select, keys: Iterable[Any]) -> Iterator[sql.Row]:
    """Yield the rows of a query that has `.in_(KEYS)`, for any number of keys."""
    keys = list(keys)
    for start in range(0, len(keys), MAX_KEYS_PER_QUERY):
        chunk = keys[start : start + MAX_KEYS_PER_QUERY]
        parameter = json.dumps(chunk) if connection.dialect.name == "sqlite" else chunk
        yield from connection.execute(query, {"keys": parameter}).all()
