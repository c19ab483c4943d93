"""1,000 two-hop subgraphs, against a plain script over sparse matrices. Usage: subgraphs.py WORKSPACE [PAIRS.jsonl]

Without a file of pairs, each has five concepts on one side and one on the other, drawn in proportion to their edges.
"""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np
from measure import cpu_seconds, print_table

from kbtools.conceptnet.database import TRIPLES_FILE
from kbtools.conceptnet.graph import Graph
from kbtools.conceptnet.terms import to_uri
from kbtools.workspace.workspace import Workspace

PAIRS = 1000
ROUNDS = 7
SIDES = ("from", "to")


def made_up_pairs(graph: Graph, folder: Path) -> list[dict[str, str]]:
    ends = np.load(folder / TRIPLES_FILE)[:, ::2].ravel()
    drawn = np.random.default_rng(0).choice(ends, (PAIRS, 6)).tolist()
    return [{"from": ", ".join(graph.terms(ids[:5])), "to": graph.terms(ids[5:])[0]} for ids in drawn]


def read(path: Path) -> list[dict]:
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def write(path: Path, lines: list[dict]) -> None:
    path.write_text("".join(json.dumps(line) + "\n" for line in lines))


def triples(line: dict) -> list[tuple[str, str, str]]:
    return [(edge["start"], edge["relation"], edge["end"]) for edge in line["edges"]]


def main(root: str, pairs_file: str | None = None) -> None:
    graph = Graph.open(root)
    folder = Workspace(root).require("conceptnet").find("graph").path
    pairs = read(Path(pairs_file)) if pairs_file else made_up_pairs(graph, folder)
    terms = [{side: [mention.term for mention in graph.link(pair[side])] for side in SIDES} for pair in pairs]
    uris = [{side: [to_uri(term, graph.language) for term in pair[side]] for side in SIDES} for pair in terms]
    kbtools = [sys.executable, "-m", "kbtools_cli.cli", "graph", "subgraph", "--workspace", root]
    script = [sys.executable, Path(__file__).with_name("plain_subgraphs.py"), folder]
    jobs = {
        "plain script, from terms": (terms, lambda source, target: [*script, source, target]),
        "`graph subgraph`, from URIs": (uris, lambda source, target: [*kbtools, "--input", source, "--output", target]),
        "`graph subgraph`, from texts": (
            pairs,
            lambda source, target: [*kbtools, "--input", source, "--output", target],
        ),
    }
    seconds = {name: [] for name in jobs}
    results = []
    with tempfile.TemporaryDirectory() as scratch:
        source = Path(scratch, "pairs.jsonl")
        target = Path(scratch, "subgraphs.jsonl")
        for name, (lines, command) in ROUNDS * list(jobs.items()):
            write(source, lines)
            target.unlink(missing_ok=True)
            seconds[name].append(cpu_seconds(*command(source, target)))
            if len(results) < len(jobs):
                results.append([(sorted(line["concepts"]), triples(line)) for line in read(target)])
    assert results[0] == results[1] == results[2]
    print(f"{len(pairs):,} subgraphs with {sum(len(edges) for _, edges in results[0]):,} edges")
    plain = np.array(seconds["plain script, from terms"])
    rows = [(name, float(np.median(each)), float(np.median(each / plain))) for name, each in seconds.items()]
    print_table(["", "Median CPU s", "Median over the script"], rows)


if __name__ == "__main__":
    main(*sys.argv[1:])
