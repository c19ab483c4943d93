"""Settings for training graph embeddings."""

from dataclasses import asdict, dataclass, replace
from typing import Any

from kbtools.console.messages import setting
from kbtools.embeddings.scorers import SCORERS
from kbtools.errors import BadInput
from kbtools.runtime.config import choose, require_at_least


@dataclass(frozen=True)
class KgeConfig:
    """The settings for training knowledge graph embeddings.

    Attributes:
        scorer: "complex", "distmult", "transe" or "rotate".
        dim: A vector's width in real numbers, so a complex vector has half as many components.
        epochs: Passes over the triples.
        batch_size: Triples in a step. They all share the step's negatives.
        uniform_negatives: Negatives drawn uniformly from all concepts.
        batch_negatives: Negatives taken from the batch's own concepts.
        learning_rate: Adagrad's rate, which decays linearly.
        regularisation: The weight of the N3 penalty.
        for_ranking: By default, relations start near the identity, so neighbours in the graph become neighbours by
            cosine. This gives that up for better link prediction: relations start random, and a concept is a
            negative for its own queries.
        init_length: The norm given to the vectors that are initialised from word vectors.
        text_init: Initialise the concepts from a text encoder's vectors, smoothed over the training edges.
        relation_prediction: The weight of a second loss, which predicts each triple's relation from its two ends
            (Chen et al. 2021).
        seed: Seeds the weights, the batches and the held-out edges.
    """

    scorer: str = "complex"
    dim: int = 256
    epochs: int = 8
    batch_size: int = 2000
    uniform_negatives: int = 512
    batch_negatives: int = 512
    learning_rate: float = 0.2
    regularisation: float = 0.05
    for_ranking: bool = False
    init_length: float = 3.0
    seed: int = 0
    text_init: bool = False
    relation_prediction: float = 0.0

    def __post_init__(self) -> None:
        object.__setattr__(self, "scorer", choose("scorer", self.scorer, SCORERS))
        require_at_least(1, epochs=self.epochs, batch_size=self.batch_size, negatives=self.uniform_negatives)
        require_at_least(0, seed=self.seed, regularisation=self.regularisation, learning_rate=self.learning_rate)
        require_at_least(0, relation_prediction=self.relation_prediction)
        if self.dim < 2 or self.dim % 2:
            raise BadInput(f"{setting('dim')} must be an even number, at least 2, not {self.dim}.")

    def recipe_settings(self) -> dict[str, Any]:
        """Return the settings for a recipe. Optional features that are off are left out, so older work is reused."""
        optional = ("text_init", "relation_prediction")
        return {name: value for name, value in asdict(self).items() if value or name not in optional}


KGE_PRESETS = {
    "small": KgeConfig(),
    # The width that Wang et al. 2022 used for ConceptNet.
    "paper": KgeConfig(dim=1024, epochs=16, batch_size=5000),
}
_BENCHMARK = KgeConfig(dim=512, epochs=24, batch_size=1000, uniform_negatives=1024, learning_rate=0.3, for_ranking=True)
# The width and the epochs of Lacroix et al. 2018.
BENCHMARK_PRESETS = {
    "small": _BENCHMARK,
    "paper": replace(_BENCHMARK, dim=4000, epochs=100, uniform_negatives=8192),
}
