"""The settings that every classifier has. Each model adds its own sizes."""

from dataclasses import dataclass, replace
from typing import Self

from kbtools.config import choose, require_at_least
from kbtools.errors import BadInput

LOSSES = ("soft-ce", "bce", "sampled-ce", "kl")
CHOICES = {
    "loss": LOSSES,
    "optimizer": ("adamw", "adamax"),
    "captions": ("none", "stored", "labels"),
    "control": ("none", "shuffled"),
}
GLOVE_WIDTH = 300


@dataclass(frozen=True)
class ClassifierConfig:
    """The defaults are the small preset's."""

    answers: int = 3000
    tokens: int = 20
    regions: int = 16
    prefer_grid: bool = False
    captions: str = "none"
    caption_count: int | None = None  # how many a model reads as text; with None their words join the labels
    word_width: int = 256  # of random word vectors; others bring their own
    random_table: bool = False  # the words start random even if there are word vectors
    read_answers: bool = True
    region_dropout: float = 0.25
    memory_width: int = 300
    memory_dropout: float = 0.5
    control: str = "none"
    train_fraction: float = 1.0
    loss: str = "soft-ce"
    optimizer: str = "adamw"
    learning_rate: float = 2e-3
    betas: tuple[float, float] = (0.9, 0.999)
    weight_decay: float = 0.05
    rate_steps: tuple[tuple[float, float], ...] = ()  # (from epoch, factor); with none, warm-up then cosine
    clip: float | None = None
    batch_size: int = 128
    epochs: int = 28
    patience: int | None = 10
    refit: bool = False
    seed: int = 0

    def __post_init__(self) -> None:
        for name, choices in CHOICES.items():
            object.__setattr__(self, name, choose(name, getattr(self, name), choices))
        for name, value in vars(self).items():
            if type(value) in (int, float):
                require_at_least(1 if type(value) is int and name != "seed" else 0, **{name: value})
            if "dropout" in name and value >= 1:
                raise BadInput(f"{name} must be below 1, not {value}.")
        if not 0 < self.train_fraction <= 1:
            raise BadInput(f"--train-fraction must be above 0 and at most 1, not {self.train_fraction}.")

    def as_published(self) -> Self:
        """Without the small preset's additions, which no paper has."""
        plain = {"read_answers": False, "region_dropout": 0.0, "memory_dropout": 0.0, "weight_decay": 0.0}
        steps = self.rate_steps or ((0, 1.0),)
        return replace(self, **plain, word_width=GLOVE_WIDTH, rate_steps=steps, patience=None)  # type: ignore[arg-type]
