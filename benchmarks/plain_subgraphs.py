"""Two-hop subgraphs by scipy's sparse matrices. Usage: plain_subgraphs.py GRAPH_FOLDER PAIRS.jsonl OUTPUT.jsonl

Each side of a pair is a list of terms. It writes bare triples, with no weight or provenance.
"""

import json
import sqlite3
import sys
from pathlib import Path

import numpy as np
from scipy.sparse import csr_array


def main(folder: Path, pairs: Path, output: Path) -> None:
    database = sqlite3.connect(f"{(folder / 'graph.sqlite').resolve().as_uri()}?immutable=1", uri=True)
    terms = [term for (term,) in database.execute("SELECT term FROM kbtools_concepts ORDER BY id")]
    relations = [name for (name,) in database.execute("SELECT name FROM kbtools_relations ORDER BY id")]
    ids = {term: index for index, term in enumerate(terms)}
    triples = np.load(folder / "triples.npy")
    starts, _, ends = triples.T
    ones = np.ones(len(triples), bool)
    directed = csr_array((ones, (starts, ends)), shape=(len(terms), len(terms)))
    adjacency = directed + directed.T
    outgoing = csr_array((ones, (starts, np.arange(len(triples)))), shape=(len(terms), len(triples)))

    def neighbours(concept: int) -> np.ndarray:
        return adjacency.indices[adjacency.indptr[concept] : adjacency.indptr[concept + 1]]

    with output.open("w") as file:
        for line in map(json.loads, pairs.read_text().splitlines()):
            sources = [ids[term] for term in line["from"]]
            targets = [ids[term] for term in line["to"]]
            concepts = {*sources, *targets}
            for source in sources:
                for target in set(targets) - {source}:
                    concepts.update(np.intersect1d(neighbours(source), neighbours(target), assume_unique=True).tolist())
            members = np.array(sorted(concepts), int)
            edge_ids = outgoing[members].indices
            edge_ids = np.sort(edge_ids[np.isin(ends[edge_ids], members)])
            edges = [
                {"start": terms[start], "relation": relations[name], "end": terms[end]}
                for start, name, end in triples[edge_ids].tolist()
            ]
            file.write(json.dumps({"concepts": [terms[concept] for concept in members], "edges": edges}) + "\n")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
