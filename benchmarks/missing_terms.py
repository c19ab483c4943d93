"""The cost of a term that the graph lacks, over that of one which it has. Usage: missing_terms.py WORKSPACE"""

import random
import sys
import time
from collections.abc import Callable
from contextlib import suppress

from measure import cpu_seconds, print_table

from kbtools.conceptnet.graph import Graph
from kbtools.errors import UnknownConcept
from kbtools.workspace.workspace import Workspace


def cpu_seconds_of_calls(call: Callable[[str], object], terms: list[str]) -> float:
    started = time.process_time()
    for term in terms:
        with suppress(UnknownConcept):
            call(term)
    return time.process_time() - started


def main(root: str) -> None:
    graph = Graph.open(root)
    nodes = Workspace(root).require("conceptnet").find("graph").metrics["nodes"]
    found = graph.terms(random.Random(0).choices(range(nodes), k=2000))
    missing = [f"{term}qs" for term in found]  # the "s" makes it try singulars too
    cpu_seconds_of_calls(graph.edges, [*found, "qqqs"])  # loads the lemmatiser, and warms the file's pages
    rows = []
    for name, call in (("`Graph.concept`", graph.concept), ("`Graph.edges`", graph.edges)):
        rows.append((name, cpu_seconds_of_calls(call, missing) / cpu_seconds_of_calls(call, found)))

    def command(term: str) -> float:
        return cpu_seconds(sys.executable, "-m", "kbtools_cli.cli", "graph", "edges", term, "--workspace", root)

    seconds = [(command(absent), command(present)) for absent, present in zip(missing[:5], found, strict=False)]
    missing_seconds, found_seconds = map(sum, zip(*seconds, strict=True))
    rows.append(("`graph edges`, which prints suggestions", missing_seconds / found_seconds))
    print_table(["", "Missing over found, CPU time"], rows)


if __name__ == "__main__":
    main(sys.argv[1])
