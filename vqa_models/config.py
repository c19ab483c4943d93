"""The settings that every classifier has. Each model adds its own sizes."""

from dataclasses import dataclass

from kbtools.config import choose, require_at_least

LOSSES = ("soft-ce", "bce", "sampled-ce", "kl")


@dataclass(frozen=True)
class ClassifierConfig:
    """The defaults are the small preset's.

    `rate_steps` are (epoch, factor) pairs, each in force from that epoch; with none, the rate warms
    up and then falls along a cosine. `word_width` is that of random word vectors: others bring their own.
    """

    answers: int = 3000
    tokens: int = 20
    regions: int = 16
    prefer_grid: bool = False
    word_width: int = 256
    read_answers: bool = True
    region_dropout: float = 0.25
    memory_width: int = 300
    memory_dropout: float = 0.5
    loss: str = "soft-ce"
    optimizer: str = "adamw"
    learning_rate: float = 2e-3
    word_learning_rate: float | None = None
    betas: tuple[float, float] = (0.9, 0.999)
    weight_decay: float = 0.05
    rate_steps: tuple[tuple[float, float], ...] = ()
    clip: float | None = None
    batch_size: int = 128
    epochs: int = 28
    patience: int | None = 10
    refit: bool = False
    seed: int = 0

    def __post_init__(self) -> None:
        object.__setattr__(self, "loss", choose("loss", self.loss, LOSSES))
        object.__setattr__(self, "optimizer", choose("optimizer", self.optimizer, ("adamw", "adamax")))
        require_at_least(1, epochs=self.epochs, answers=self.answers, tokens=self.tokens, regions=self.regions)
        require_at_least(1, batch_size=self.batch_size, patience=self.patience)
        require_at_least(0, seed=self.seed, learning_rate=self.learning_rate)
