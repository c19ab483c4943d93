"""How a triple is scored. Written once for torch (training) and numpy (look-ups): `xp` is either.

Every score is the dot product of `query(start, relation)` and `candidate(end)`, so one loss and one
ranking serve all four models. Each relation has a second vector for the opposite direction (Lacroix et
al. 2018). A complex vector holds its real parts, then its imaginary parts.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

Array = Any


def halves(xp: Any, vectors: Array) -> tuple[Array, Array]:
    # Slicing would make torch's backward pass fill two full-width tensors with zeros.
    first, second = vectors.chunk(2, -1) if hasattr(vectors, "chunk") else xp.split(vectors, 2, -1)
    return first, second


def _complex_product(xp: Any, concepts: Array, real: Array, imaginary: Array) -> Array:
    a, b = halves(xp, concepts)
    return xp.concatenate([a * real - b * imaginary, a * imaginary + b * real], axis=-1)


def _complex(xp: Any, concepts: Array, relations: Array) -> Array:
    return _complex_product(xp, concepts, *halves(xp, relations))


def _rotate(xp: Any, concepts: Array, phases: Array) -> Array:
    return _complex_product(xp, concepts, xp.cos(phases), xp.sin(phases))


@dataclass(frozen=True)
class Scorer:
    """`move` applies a relation to a concept. The result meets the end by dot product or by distance."""

    move: Callable[[Any, Array, Array], Array]
    identity: Callable[[int], list[float]]  # the relation that moves nothing, for a width
    spread: float  # of a random relation's components
    is_complex: bool = False
    by_distance: bool = False

    def query(self, xp: Any, concepts: Array, relations: Array) -> Array:
        moved = self.move(xp, concepts, relations)
        if not self.by_distance:
            return moved
        # -|q - e|²/2 = q·e - |e|²/2, less a constant that no softmax or ranking sees.
        return xp.concatenate([moved, xp.ones_like(moved[..., :1])], axis=-1)

    def candidate(self, xp: Any, concepts: Array) -> Array:
        if not self.by_distance:
            return concepts
        return xp.concatenate([concepts, -0.5 * (concepts * concepts).sum(-1)[..., None]], axis=-1)


def _scale(xp: Any, concepts: Array, relations: Array) -> Array:
    return concepts * relations


def _translate(xp: Any, concepts: Array, relations: Array) -> Array:
    return concepts + relations


SCORERS = {
    # Trouillon et al. 2016
    "complex": Scorer(_complex, lambda dim: [1.0] * (dim // 2) + [0.0] * (dim // 2), 0.5, is_complex=True),
    # Yang et al. 2015
    "distmult": Scorer(_scale, lambda dim: [1.0] * dim, 0.5),
    # Bordes et al. 2013 and Sun et al. 2019, with squared Euclidean distance where they use a plain norm.
    "transe": Scorer(_translate, lambda dim: [0.0] * dim, 0.05, by_distance=True),
    "rotate": Scorer(_rotate, lambda dim: [0.0] * (dim // 2), 2.0, is_complex=True, by_distance=True),
}
