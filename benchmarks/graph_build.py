"""From a ConceptNet dump to the SQL graph, beside `gzip -dc` and DuckDB. Usage: graph_build.py DUMP.csv.gz"""

import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import duckdb
import numpy as np
from measure import kbtools, print_table, run, seconds_of

from kbtools.conceptnet.assertions import Assertions
from kbtools.conceptnet.config import GraphConfig
from kbtools.conceptnet.dump import read_dump
from kbtools.conceptnet.subgraph import select
from kbtools.pipeline import build_conceptnet

ENGLISH = """
    SELECT split_part(a, '/', 4) AS a, r, split_part(b, '/', 4) AS b, json_extract(j, '$.weight')::DOUBLE AS weight
    FROM read_csv($dump, delim = '\t', quote = '', escape = '', header = false, auto_detect = false,
                  columns = {u: 'TEXT', r: 'TEXT', a: 'TEXT', b: 'TEXT', j: 'TEXT'})
    WHERE starts_with(a, '/c/en/') AND starts_with(b, '/c/en/')
"""
MERGED = f"SELECT a, r, b, max(weight) FROM ({ENGLISH}) WHERE a != b GROUP BY ALL"
ROUNDS = 3


def timed(call: Callable[[], object]) -> np.ndarray:
    """Return a call's wall and CPU seconds."""
    started = time.process_time()
    return np.array([seconds_of(call), time.process_time() - started])


def with_duckdb(query: str, dump: Path) -> np.ndarray:
    with duckdb.connect() as database:
        database.execute("SET enable_progress_bar = false")
        return timed(lambda: database.execute(f"CREATE TABLE edges AS {query}", {"dump": str(dump)}))


def beside_duckdb(dump: Path) -> list[list[np.ndarray]]:
    """Time reading, and then reading with merging: ours and DuckDB's."""
    assertions = Assertions()
    reading = timed(lambda: read_dump(dump, ["en"], False, assertions))
    merging = reading + timed(lambda: select(assertions, GraphConfig()))
    return [[reading, with_duckdb(ENGLISH, dump)], [merging, with_duckdb(MERGED, dump)]]


def main(dump: Path) -> None:
    gzip = run("gzip", "-dc", dump, keep_output=False)
    gzip_times = np.array([gzip.seconds, gzip.cpu_seconds])
    with tempfile.TemporaryDirectory() as folder:
        command = kbtools("build-conceptnet", "--dump", dump, "--until", "graph", workspace=f"{folder}/a")
        function = timed(lambda: build_conceptnet(f"{folder}/b", dump, until="graph"))
    reading, merging = np.median([beside_duckdb(dump) for _ in range(ROUNDS)], axis=0)
    rows = [
        ("build-conceptnet --until graph", "gzip -dc", np.array([command.seconds, command.cpu_seconds]), gzip_times),
        ("build_conceptnet(until='graph')", "gzip -dc", function, gzip_times),
        ("read and filter", "DuckDB", *reading),
        ("read, filter and merge duplicates", "DuckDB", *merging),
    ]
    print_table(
        ["kbtools", "Baseline", "Our s", "Its s", "Times as fast", "By CPU time"],
        ((name, baseline, ours[0], theirs[0], *(theirs / ours)) for name, baseline, ours, theirs in rows),
    )
    print(f"\n{command.result['nodes']:,} nodes, {command.result['edges']:,} edges, peak {command.gigabytes:.2f} GB")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
