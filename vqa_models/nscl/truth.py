"""What a true scene says, as percepts; and how far a model's percepts agree."""

from collections.abc import Sequence

import torch

from kbtools.datasets.clevr import Scene
from vqa_models.nscl.executor import SURE, Percepts
from vqa_models.nscl.vocabulary import ConceptVocabulary


def true_percepts(scenes: Sequence[Scene], vocabulary: ConceptVocabulary) -> Percepts:
    """Whatever the vocabulary has no name for is left out."""
    counts = torch.tensor([len(scene.objects) for scene in scenes])
    most, ids = max(1, int(counts.max())), vocabulary.ids
    values = torch.zeros(len(scenes), len(vocabulary.attributes), most, len(vocabulary.concepts))
    relations = torch.zeros(len(scenes), len(vocabulary.relations), most, most)
    for at, scene in enumerate(scenes):
        for place, labels in enumerate(scene.objects):
            for attribute in vocabulary.attributes.keys() & labels:
                if labels[attribute] in vocabulary.concepts:
                    values[at, ids[attribute], place, ids[labels[attribute]]] = 1
        for relation in vocabulary.relations.keys() & scene.relations:
            for place, others in enumerate(scene.relations[relation]):
                relations[at, ids[relation], place, others] = 1
    facts = values.amax(1).mT, relations, values @ values.mT * (1 - torch.eye(most)), values
    return Percepts(torch.arange(most) < counts[:, None], *(SURE * (2 * each - 1) for each in facts))


def agreement(seen: Percepts, true: Percepts, vocabulary: ConceptVocabulary) -> dict[str, list[bool]]:
    """For each attribute, whether each object's is right; and for "relations", whether each ordered pair's is."""
    named = seen.values.argmax(3).cpu() == true.values.argmax(3)
    found = {name: named[:, at][true.present].tolist() for at, name in enumerate(vocabulary.attributes)}
    pairs = true.present[:, :, None] & true.present[:, None] & ~torch.eye(true.present.shape[1], dtype=torch.bool)
    related = (seen.relations.cpu() > 0) == (true.relations > 0)
    return found | {"relations": related.permute(0, 2, 3, 1)[pairs].flatten().tolist()}
