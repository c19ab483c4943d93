"""Choose the names that a photo can be labelled with: the graph's concrete concepts."""

from collections.abc import Iterable

import numpy as np

from kbtools.conceptnet.database import TRIPLES_FILE
from kbtools.conceptnet.graph import Graph
from kbtools.conceptnet.terms import term_text
from kbtools.files.arrays import mmap_array
from kbtools.retrieval.word_index import word_ids
from kbtools.text.words import STOP_WORDS, words
from kbtools.workspace.artifact import Artifact

MAX_NAME_WORDS = 3

# Never said of a photo: a wrong guess would insult whoever is in it.
_WITHHELD = frozenset(
    """bitch corpse criminal dead fat fool gay homeless idiot native nude penis poor porn prisoner prostitute rich
    servant sex slave terrorist thief vagina""".split()  # noqa: SIM905
)


def label_names(graph: Artifact | None, count: int) -> list[str]:
    """Return up to `count` names: COCO's classes, the graph's most concrete concepts, then ImageNet's classes."""
    from timm.data import ImageNetInfo
    from torchvision.models.detection import FasterRCNN_ResNet50_FPN_Weights

    def classes(subset: str) -> list[str]:
        return [lemmas.split(",")[0].lower() for lemmas in ImageNetInfo(subset).label_descriptions(detailed=False)]

    coco = [name for name in FasterRCNN_ResNet50_FPN_Weights.DEFAULT.meta["categories"][1:] if name != "N/A"]
    imagenet = classes("imagenet-1k")
    concepts = _concrete_concepts(graph, imagenet, classes("imagenet-12k"), 4 * count) if graph else []
    names: dict[tuple[int, ...], str] = {}
    for name in (*coco, *concepts, *imagenet):
        parts = words(name)
        if 0 < len(parts) <= MAX_NAME_WORDS and not set(parts) & (STOP_WORDS | _WITHHELD):
            names.setdefault(word_ids(name), name)
    return list(names.values())[:count]


def _concrete_concepts(artifact: Artifact, common: list[str], picturable: list[str], count: int) -> list[str]:
    """Rank concepts by their facts about places and about parts and uses, favouring known classes of image."""
    graph = Graph.of(artifact)
    triples = mmap_array(artifact.path / TRIPLES_FILE)
    relations = np.array(graph.relations())
    concept_count = artifact.metrics["nodes"]

    def edge_counts(names: list[str], columns: list[int]) -> np.ndarray:
        edges = triples[np.isin(relations, names)[triples[:, 1]]]
        return np.bincount(edges[:, columns].ravel(), minlength=concept_count)

    def concept_ids(names: Iterable[str]) -> list[int]:
        return [concept.id for concept in graph.find(name.replace(" ", "_") for name in names).values()]

    places = edge_counts(["AtLocation", "LocatedNear"], [0, 2])
    parts_and_uses = edge_counts(["HasA", "MadeOf", "ReceivesAction", "UsedFor"], [0]) + edge_counts(["PartOf"], [0, 2])
    boosts = np.ones(concept_count)
    boosts[concept_ids(picturable)] += 5
    boosts[concept_ids(common)] += 20
    scores = np.sqrt((places + 1.0) * (parts_and_uses + 1.0)) * boosts
    best = np.argsort(-scores, kind="stable")[:count]
    return [term_text(term) for term in graph.terms(best.tolist())]
