"""Fine-tune a vision-language model's language layers on short answers, with LoRA (Hu et al. 2022)."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from peft import LoraConfig, get_peft_model
from torch import Tensor, nn
from torch.nn import functional
from transformers import AutoModelForImageTextToText

from kbtools.runtime.pretrained import from_pretrained, quiet_transformers, split_revision
from kbtools.training.batches import Batches
from kbtools.training.loop import FitResult, Schedule, fit, seed_torch
from kbtools.training.optim import cosine_with_warmup
from kbtools.training.runtime import Runtime
from kbtools.training.task import Batch, Optimizer, Task
from vqa_models.vlm.answers import spell
from vqa_models.vlm.config import VlmConfig
from vqa_models.vlm.fetching import fetch_weights
from vqa_models.vlm.model import load_processor
from vqa_models.vlm.prompt import ChatTemplate
from vqa_models.vlm.query import Query

ANSWER_MASK = "is_answer"


class AnsweredQuery(NamedTuple):
    """A question about a photo, and each annotator's answer."""

    query: Query
    answers: Sequence[str]


class LoraTask(Task):
    """Next-token prediction on the answer's tokens. The image encoder and all pretrained weights stay frozen."""

    LOSS_MASK = ANSWER_MASK

    def __init__(self, config: VlmConfig, runtime: Runtime) -> None:
        super().__init__()
        self.base_model = config.base
        self.learning_rate = config.lora_rate
        fetch_weights(config.base)
        dtype = torch.bfloat16 if runtime.uses_bf16 else torch.float32
        model = from_pretrained(AutoModelForImageTextToText, config.base, dtype=dtype)
        language_layers = set(model.get_decoder().modules()) - {model.get_output_embeddings()}
        targets = [name for name, each in model.named_modules() if type(each) is nn.Linear and each in language_layers]
        lora = LoraConfig(r=config.lora_rank, lora_alpha=2 * config.lora_rank, target_modules=targets)
        seed_torch(config.seed)
        self.model: Any = get_peft_model(model, lora)

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        is_answer = batch[ANSWER_MASK]
        inputs = {name: value for name, value in batch.items() if name != ANSWER_MASK}
        # The answer ends the sequence, and logits for the whole prompt would take more memory than the rest.
        length = int(is_answer.sum())
        logits = self.model(**inputs, use_cache=False, logits_to_keep=length + 1).logits[0, :-1]
        return {"loss": functional.cross_entropy(logits.float(), batch["input_ids"][is_answer], reduction="sum")}

    def optimizers(self) -> list[Optimizer]:
        trainable = [parameter for parameter in self.parameters() if parameter.requires_grad]
        return [torch.optim.AdamW(trainable, self.learning_rate, weight_decay=0.0)]


def train_adapter(
    questions: Sequence[AnsweredQuery], config: VlmConfig, runtime: Runtime, out: Path, work: Path
) -> FitResult:
    """Train an adapter, and save it in `out` in peft's format. Each step takes one annotator's answer at random."""
    processor = load_processor(config.base)
    template = ChatTemplate(processor, split_revision(config.base)[0])

    def collate(indices: np.ndarray, rng: np.random.Generator) -> dict[str, np.ndarray]:
        query, answers = questions[indices.item()]
        prompt = template.render(query.message)
        answer = f"{spell(answers[rng.integers(len(answers))], capitalise=True)}."
        inputs = template.process(template.with_answer(prompt, answer), query.photo.load())
        arrays = {name: value.numpy() for name, value in inputs.items()}
        arrays[ANSWER_MASK] = np.zeros(arrays["input_ids"].shape, bool)
        arrays[ANSWER_MASK][:, -len(template.answer_tokens(prompt, answer)) :] = True
        return arrays

    task = LoraTask(config, runtime)
    batches = Batches(len(questions), config.lora_batch_size, config.seed, collate)
    # One question to a forward pass, since processors differ in how they pad and stack photos.
    rate = cosine_with_warmup(config.lora_epochs)
    schedule = Schedule(config.lora_epochs, rate, clip=1.0, micro_batches=batches.batch_size, prefetch=1)
    result = fit(task, batches, schedule, runtime, work, "LoRA")
    task.model.peft_config["default"].base_model_name_or_path = split_revision(config.base)[0]
    with quiet_transformers():
        task.model.save_pretrained(out, save_embedding_layers=False)
    return result
