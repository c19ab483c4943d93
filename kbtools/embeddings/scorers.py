"""Score functions for triples, written once for torch (training) and numpy (look-ups): `xp` is either module.

Every score is the dot product of `query(start, relation)` and `candidate(end)`, so one loss and one
ranking serve all four models. Each relation has a second vector for the opposite direction (Lacroix et
al. 2018). A complex vector holds its real parts, then its imaginary parts.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

Array = Any


def _real_and_imaginary(xp: Any, vectors: Array) -> tuple[Array, Array]:
    # Slicing would make torch's backward pass fill two full-width tensors with zeros.
    real, imaginary = xp.split(vectors, 2, -1) if xp.__name__ == "numpy" else vectors.chunk(2, -1)
    return real, imaginary


def _complex_product(xp: Any, concepts: Array, real: Array, imaginary: Array) -> Array:
    concept_real, concept_imaginary = _real_and_imaginary(xp, concepts)
    product_real = concept_real * real - concept_imaginary * imaginary
    product_imaginary = concept_real * imaginary + concept_imaginary * real
    return xp.concatenate([product_real, product_imaginary], axis=-1)


def _complex(xp: Any, concepts: Array, relations: Array) -> Array:
    return _complex_product(xp, concepts, *_real_and_imaginary(xp, relations))


def _rotate(xp: Any, concepts: Array, phases: Array) -> Array:
    return _complex_product(xp, concepts, xp.cos(phases), xp.sin(phases))


def _complex_relation_scores(xp: Any, starts: Array, ends: Array, relations: Array) -> Array:
    real, imaginary = _real_and_imaginary(xp, starts)
    return _complex_product(xp, ends, real, -imaginary) @ relations.T


def _rotate_relation_scores(xp: Any, starts: Array, ends: Array, phases: Array) -> Array:
    return _complex_relation_scores(xp, starts, ends, xp.concatenate([xp.cos(phases), xp.sin(phases)], axis=-1))


@dataclass(frozen=True)
class Scorer:
    """A score function for triples.

    Attributes:
        apply_relation: Transforms concept vectors by relation vectors.
        relation_scores: Scores every relation [R, ...] between starts and ends [B, D], as [B, R]. A row may differ
            from the triples' scores by a constant.
        identity: Gives, for a width, the relation vector that changes nothing.
        init_std: The standard deviation of a randomly initialised relation.
        is_complex: Whether the vectors hold complex numbers.
        by_distance: Compare the transformed start with the end by squared distance, not by dot product.
    """

    apply_relation: Callable[[Any, Array, Array], Array]
    relation_scores: Callable[[Any, Array, Array, Array], Array]
    identity: Callable[[int], list[float]]
    init_std: float
    is_complex: bool = False
    by_distance: bool = False

    def query(self, xp: Any, concepts: Array, relations: Array) -> Array:
        """Build the query vectors of (concept, relation, ?): [..., D], or [..., D + 1] for a distance."""
        transformed = self.apply_relation(xp, concepts, relations)
        if not self.by_distance:
            return transformed
        # -|q - e|²/2 = q·e - |e|²/2, less a constant that no softmax or ranking sees.
        return xp.concatenate([transformed, xp.ones_like(transformed[..., :1])], axis=-1)

    def candidate(self, xp: Any, concepts: Array) -> Array:
        """Build the vectors whose dot product with a query is the score of these concepts as its end."""
        if not self.by_distance:
            return concepts
        return xp.concatenate([concepts, -0.5 * (concepts * concepts).sum(-1)[..., None]], axis=-1)


def _scale(xp: Any, concepts: Array, relations: Array) -> Array:
    return concepts * relations


def _translate(xp: Any, concepts: Array, relations: Array) -> Array:
    return concepts + relations


def _scale_relation_scores(xp: Any, starts: Array, ends: Array, relations: Array) -> Array:
    return (starts * ends) @ relations.T


def _translate_relation_scores(xp: Any, starts: Array, ends: Array, relations: Array) -> Array:
    return (ends - starts) @ relations.T - 0.5 * (relations * relations).sum(-1)


SCORERS = {
    # Trouillon et al. 2016
    "complex": Scorer(
        _complex,
        _complex_relation_scores,
        lambda dim: [1.0] * (dim // 2) + [0.0] * (dim // 2),
        init_std=0.5,
        is_complex=True,
    ),
    # Yang et al. 2015
    "distmult": Scorer(_scale, _scale_relation_scores, lambda dim: [1.0] * dim, init_std=0.5),
    # Bordes et al. 2013 and Sun et al. 2019, with squared Euclidean distance where they use a plain norm.
    "transe": Scorer(_translate, _translate_relation_scores, lambda dim: [0.0] * dim, init_std=0.05, by_distance=True),
    "rotate": Scorer(
        _rotate,
        _rotate_relation_scores,
        lambda dim: [0.0] * (dim // 2),
        init_std=2.0,
        is_complex=True,
        by_distance=True,
    ),
}
