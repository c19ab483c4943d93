"""Concepts as vectors in the spaces of learned attributes."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from vqa_models.nscl.executor import SURE, Percepts
from vqa_models.nscl.vocabulary import ConceptVocabulary

SPACE_WIDTH = 64


class ConceptSpaces(nn.Module):
    """One space for each attribute and a spare. Which of them a concept belongs to is learned."""

    def __init__(self, width: int, concepts: int, attributes: int) -> None:
        super().__init__()
        self.operators = nn.Linear(width, (attributes + 1) * SPACE_WIDTH)
        self.vectors = nn.Parameter(torch.randn(attributes + 1, concepts, SPACE_WIDTH))
        self.membership = nn.Parameter(0.1 * torch.randn(attributes + 1, concepts))

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """features [..., D] -> unit points [..., A + 1, S], and logits weighted by membership [..., A + 1, C]."""
        points = functional.normalize(self.operators(features).unflatten(-1, (-1, SPACE_WIDTH)), dim=-1)
        cosines = torch.einsum("...as,acs->...ac", points, functional.normalize(self.vectors, dim=-1))
        return points, (cosines - 0.15) / 0.2125 + self.membership.log_softmax(0)


class Concepts(nn.Module):
    def __init__(self, width: int, vocabulary: ConceptVocabulary) -> None:
        super().__init__()
        self.of_objects = ConceptSpaces(width, len(vocabulary.concepts), len(vocabulary.attributes))
        self.of_pairs = ConceptSpaces(width, len(vocabulary.relations), 1)

    def forward(self, objects: Tensor, pairs: Tensor, present: Tensor) -> Percepts:
        """objects [B, N, D], pairs [B, N, N, D], present [B, N]."""
        points, logits = self.of_objects(objects)
        sameness = (torch.einsum("bias,bjas->baij", points[:, :, :-1], points[:, :, :-1]) - 0.5) / 0.125
        relations = self.of_pairs(pairs)[1].logsumexp(3).permute(0, 3, 1, 2)
        itself = torch.eye(present.shape[1], dtype=torch.bool, device=present.device)
        return Percepts(
            present,
            logits.logsumexp(2).transpose(1, 2),
            relations.masked_fill(itself, -SURE),
            sameness.masked_fill(itself, -SURE),
            logits[:, :, :-1].transpose(1, 2),
        )
