"""What a model looked at, and what else bears on its answer."""

from typing import Any

import numpy as np

from articlenet.ranking import NONE
from kbtools.conceptnet.facts import connecting_facts
from kbtools.conceptnet.graph import Graph
from kbtools.vision.content import ImageContent
from kbtools.vision.encoding import region_names
from kbtools.wikipedia.corpus import Corpus
from kbtools.workspace.artifact import Artifact
from vqa_models.classifier import Output


class EvidenceFinder:
    """`used` names the kinds of evidence that the model read. `related` were looked up after it answered."""

    def __init__(self, run: Artifact, most_regions: int) -> None:
        graph, corpus = run.find("graph"), run.find("wikipedia")
        self.graph = Graph.of(graph) if graph else None
        self.corpus = Corpus(corpus) if corpus else None
        self.most_regions = most_regions

    def find(
        self, question: str, image: ImageContent, answer: str, output: Output, read: np.ndarray | None
    ) -> dict[str, Any]:
        """`output` is that of this one question, and `read` the sentence ids of its memories."""
        evidence: dict[str, Any] = {
            "used": ["objects"],
            "related": [],
            "objects": self._objects(image, output),
        }
        evidence["facts"], evidence["sentences"] = [], []
        if self.graph:
            # The model had these concepts' vectors, but not the edges themselves.
            evidence["related"].append("facts")
            evidence["facts"] = [
                edge.summary() for edge in connecting_facts(self.graph, [question, *image.names], answer)
            ]
        if self.corpus and read is not None and output.memory_weights is not None:
            evidence["used"].append("sentences")
            weights = dict(zip(read.tolist(), output.memory_weights.tolist(), strict=True))
            sentences = self.corpus.sentences(each for each in weights if each != NONE).values()
            listed = [{"weight": weights[s.id], "title": s.title, "text": s.text, "url": s.url} for s in sentences]
            evidence["sentences"] = _heaviest_first(listed)
        return evidence

    def _objects(self, image: ImageContent, output: Output) -> list[dict[str, Any]]:
        names, boxes = region_names(image, self.most_regions), image.boxes[: self.most_regions].tolist()
        weights = [None] * len(names) if output.region_weights is None else output.region_weights.tolist()
        return _heaviest_first(
            [
                {"weight": weights[at], "label": name, "box": boxes[at] if at < len(boxes) else None}
                for at, name in enumerate(names)
            ]
        )


def _heaviest_first(items: list[dict[str, Any]]) -> list[dict[str, Any]]:
    return sorted(items, key=lambda item: -(item["weight"] or 0))
