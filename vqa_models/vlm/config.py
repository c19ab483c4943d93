"""The settings of `vqa_train` for `vlm`."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import ClassVar, Self

from kbtools.embeddings.text_vectors import DEFAULT_ENCODER
from kbtools.errors import BadInput
from kbtools.runtime.pretrained import pin
from vqa_models.runs.config import RunConfig

DEFAULT_MODEL = "HuggingFaceTB/SmolVLM-500M-Instruct"
MODEL_VARIABLE = "KBTOOLS_VLM"


def model_name() -> str:
    """Return the model that KBTOOLS_VLM names, or else the default one."""
    return os.environ.get(MODEL_VARIABLE) or DEFAULT_MODEL


def pinned_model() -> str:
    """Return `model_name` with its current revision."""
    try:
        return pin(model_name())
    except BadInput as error:
        raise BadInput(f"{error} The variable for that is {MODEL_VARIABLE}.") from None


@dataclass(frozen=True)
class VlmConfig(RunConfig):
    """The fields of `RunConfig` are for the verifier.

    Attributes:
        base: The vision-language model's Hugging Face id or folder. Default: $KBTOOLS_VLM, else SmolVLM-500M.
        encoder: The sentence encoder that finds similar training questions. Default: $KBTOOLS_ENCODER, else MiniLM.
        control: "shuffled" gives each question another one's knowledge, in training and in scoring.
        verifier_questions: The most questions to fit the verifier to. Each costs a run of the model, unless cached.
        weight_decay: The penalty on the squared distance from the shipped weights, times the number of questions.
        lora_rank: The rank of a LoRA adapter for the language model, or 0 for none.
    """

    CHOICES: ClassVar[Mapping[str, tuple[str, ...]]] = {"control": ("none", "shuffled")}
    MAY_BE_ZERO: ClassVar[tuple[str, ...]] = ("lora_rank",)

    base: str = ""
    encoder: str = ""
    control: str = "none"
    verifier_questions: int = 1000
    learning_rate: float = 0.03
    weight_decay: float = 3.0
    batch_size: int = 64
    epochs: int = 40
    lora_rank: int = 0
    lora_epochs: int = 1
    lora_rate: float = 1e-4
    lora_batch_size: int = 8

    def pinned(self) -> Self:
        """Return a copy that names both pretrained models, with their current revisions."""
        encoder = self.encoder or os.environ.get("KBTOOLS_ENCODER") or DEFAULT_ENCODER
        return replace(self, base=pin(self.base) if self.base else pinned_model(), encoder=pin(encoder))

    def name_parts(self, knowledge: tuple[str, ...]) -> list[str]:
        """Return the knowledge, and "lora" and "shuffled" where they apply."""
        parts = super().name_parts(knowledge)
        if self.lora_rank:
            parts.append("lora")
        return [*parts, "shuffled"] if self.control == "shuffled" else parts

    def reported_settings(self) -> dict[str, str]:
        """Return `base`, and `control` if it is in use."""
        return {"base": self.base} | ({"control": self.control} if self.control != "none" else {})
