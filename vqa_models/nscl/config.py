"""NS-CL's settings."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple, Self

from kbtools.errors import BadInput
from kbtools.runtime.pretrained import model_name, pin
from vqa_models.runs.config import RunConfig


class Lesson(NamedTuple):
    """One stage of the curriculum.

    Attributes:
        until: The fraction of training at which it ends.
        objects: The most objects in a picture.
        groups: The most objects named in a question's text.
        perception_learns: False freezes perception and the concepts, so that only the parser trains.
    """

    until: float
    objects: int
    groups: int
    perception_learns: bool = True


@dataclass(frozen=True)
class NsclConfig(RunConfig):
    """NS-CL's sizes and training recipe. The defaults are the `small` preset.

    Attributes:
        supervision: "answers", or "programs" to also learn from the dataset's programs.
        backbone: A timm ResNet's Hugging Face id or folder.
        picture_side: The short side, in pixels, at which the backbone reads the whole picture.
        zoom: The side of each object's own crop. With None, objects are pooled from the whole picture's map.
        geometry: Whether box coordinates are an input too.
        box_noise: How far box corners are jittered in training, as a fraction of the box's size.
        scene_weight: The scale of the scene's context in an object's features.
        pair_map_weight: With `geometry`, the scale of a pair's visual features beside those of its coordinates.
        pool: The side of the RoI pooling grid.
        map_width: The channels of an object's feature map.
        pair_width: The channels of a pair's feature map.
        beam: How many candidate programs are run for each question, when learning from answers.
        soft_reward: Whether a program's reward is its probability of giving the right answer, or just 1 or 0.
        trust: The power on the parser's own probabilities when candidates are weighted. Below 1, a program that
            was right by luck can still be unlearned.
        backbone_rate: The backbone's learning rate; likewise `parser_rate` and `concept_rate`.
        batch_size: Pictures in a batch.
        questions_each: The most questions for each picture in a batch.
        max_pictures: The most pictures to train on, unless `train_fraction` chooses them.
    """

    CHOICES: ClassVar[Mapping[str, tuple[str, ...]]] = {"supervision": ("answers", "programs")}

    supervision: str = "answers"
    backbone: str = "timm/resnet18.tv_in1k"
    picture_side: int = 64
    zoom: int | None = 64
    geometry: bool = True
    box_noise: float = 0.03
    scene_weight: float = 0.1
    pair_map_weight: float = 0.1
    pool: int = 4
    map_width: int = 64
    pair_width: int = 16
    word_width: int = 32
    position_width: int = 8
    parser_width: int = 64
    parser_dropout: float = 0.1
    beam: int = 12
    soft_reward: bool = True
    trust: float = 0.6
    lessons: tuple[Lesson, ...] = (Lesson(0.2, 6, 1), Lesson(0.4, 10, 2), Lesson(0.6, 32, 3), Lesson(1, 32, 7))
    learning_rate: float = 1e-3
    backbone_rate: float = 1e-4
    parser_rate: float = 3e-3
    concept_rate: float = 3e-2
    weight_decay: float = 0.01
    clip: float | None = 5.0
    batch_size: int = 4
    questions_each: int = 48
    epochs: int = 24
    detector_epochs: int = 20
    max_pictures: int | None = 1000

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "backbone", model_name(self.backbone))
        if not self.lessons:
            raise BadInput("lessons is empty. For no curriculum, write lessons = [[1, 32, 7]].")

    def pinned(self) -> Self:
        """Return a copy whose backbone is named by its hub commit or its folder's digest."""
        return replace(self, backbone=pin(self.backbone))

    def name_parts(self, knowledge: tuple[str, ...]) -> list[str]:
        """Return the supervision, since NS-CL takes no knowledge."""
        return [self.supervision]

    def reported_settings(self) -> dict[str, str]:
        """Return the supervision."""
        return {"supervision": self.supervision}


PRESETS = {
    "small": NsclConfig(),
    "paper": NsclConfig(
        backbone="timm/resnet34.tv_in1k",
        picture_side=256,
        zoom=None,
        geometry=False,
        box_noise=0.0,
        scene_weight=1.0,
        pool=7,
        map_width=256,
        pair_width=256,
        word_width=300,
        position_width=50,
        parser_width=256,
        parser_dropout=0.5,
        soft_reward=False,
        trust=1.0,
        lessons=(Lesson(0.15, 3, 1), Lesson(0.45, 5, 2), Lesson(0.6, 32, 7, False), Lesson(1, 32, 7)),
        backbone_rate=1e-3,
        parser_rate=1e-3,
        concept_rate=1e-3,
        weight_decay=1e-4,
        rate_steps=((0, 1.0), (61, 0.1)),
        clip=None,
        batch_size=2,
        questions_each=16,
        epochs=100,
        max_pictures=None,
    ),
}
