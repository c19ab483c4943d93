"""Each retriever's recall and time on the held-out training questions.

Usage: retrieval.py WORKSPACE [RETRIEVER ...]   (dense and fusion need build-wikipedia --dense)
"""

import sys
import time

from measure import print_table

from articlenet.readings import answer_runs, spaced_stems
from kbtools.datasets.dataset import Dataset
from kbtools.evaluation.accuracy import percentage
from kbtools.vision.store import FeatureStore
from kbtools.wikipedia.queries import Query
from kbtools.wikipedia.search import RETRIEVERS, SentenceSearch
from kbtools.workspace.workspace import Workspace

DEPTHS = (1, 5, 20, 50, 100)


def main(workspace: Workspace, names: list[str]) -> None:
    dataset = Dataset.open(workspace)
    examples, store = dataset.examples("held-out"), FeatureStore.open(workspace, dataset.name)
    queries = [Query.about(example.question, store[example.image]) for example in examples]
    rows = []
    for name in names:
        search, started = SentenceSearch.open(workspace, name), time.perf_counter()
        found = list(search.retriever.retrieve(queries, max(DEPTHS)))
        seconds = time.perf_counter() - started
        sentences = search.corpus.sentences(hit.sentence for hits in found for hit in hits).values()
        texts = {each.id: f"{spaced_stems(each.title)}|{spaced_stems(each.text)}" for each in sentences}
        holds = [
            [any(run in texts[hit.sentence] for run in runs) for hit in hits]
            for hits, runs in zip(found, map(answer_runs, examples), strict=True)
        ]
        rows.append([name, *(percentage(any(each[:k]) for each in holds) for k in DEPTHS), seconds])
    print_table(
        ["Retriever", *(f"Top {k}" for k in DEPTHS), "s", "Time"], ([*row, row[-1] / rows[0][-1]] for row in rows)
    )


if __name__ == "__main__":
    main(Workspace(sys.argv[1]), sys.argv[2:] or list(RETRIEVERS))
