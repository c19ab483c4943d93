"""NS-CL's executor as its definition reads, one program at a time. The tests hold the batched one to it."""

from collections.abc import Iterator

import torch
from torch import Tensor

from kbtools.datasets.programs import Operation, Program, Step
from vqa_models.nscl.executor import Percepts
from vqa_models.nscl.vocabulary import ConceptVocabulary


def execute_one(percepts: Percepts, picture: int, program: Program, words: ConceptVocabulary, exact: bool) -> Tensor:
    """A logit, a count, or a logit for each concept."""
    n = int(percepts.present[picture].sum())
    concepts, values = percepts.concepts[picture, :, :n], percepts.values[picture, :, :n]
    relations, sameness = percepts.relations[picture, :, :n, :n], percepts.sameness[picture, :, :n, :n]

    def the(x: Tensor) -> Tensor:
        return torch.eye(n)[x.argmax()] if exact else x.softmax(0)

    def size(x: Tensor) -> Tensor:
        return (x > 0).float().sum() if exact else x.sigmoid().sum()

    def run(steps: Iterator[Step]) -> Tensor:
        step = next(steps)
        x, y = [*(run(steps) for _ in range(step.inputs)), None, None][:2]
        ids = [words.ids[word] for word in step.words]
        return {
            Operation.Scene: lambda: torch.full((n,), 10.0),
            Operation.Filter: lambda: torch.stack([x, *(concepts[each] for each in ids)]).amin(0),
            Operation.Relate: lambda: the(x) @ relations[ids[0]],
            Operation.AERelate: lambda: the(x) @ sameness[ids[0]],
            Operation.Intersect: lambda: x.minimum(y),
            Operation.Union: lambda: x.maximum(y),
            Operation.Query: lambda: the(x) @ values[ids[0]],
            Operation.AEQuery: lambda: the(x) @ sameness[ids[0]] @ the(y),
            Operation.Exist: lambda: x.amax(),
            Operation.Count: lambda: size(x),
            Operation.CountGreater: lambda: (size(x) - size(y) - 0.5) / 0.25,
            Operation.CountLess: lambda: (size(y) - size(x) - 0.5) / 0.25,
            Operation.CountEqual: lambda: (0.5 - (size(x) - size(y)).abs()) / 0.125,
        }[step.operation]()

    return run(iter(program))
