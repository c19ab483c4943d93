"""Questions a second in the real training loop, data loading included, beside a plain fp32 loop.

Usage: training_speed.py [NAME ...]
The sizes are the papers'. Regions are 36 of 2,048 numbers (MUTAN: a 14 x 14 grid), and question lengths are
spread as OK-VQA's are. The plain loop pads questions to the limit, as the authors do, and has its batch ready.
"""

import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from measure import print_table, seconds_of
from plain_models import plain_copy

from kbtools.training.loop import fit
from kbtools.training.runtime import Runtime
from kbtools.vision.arrays import QuestionArrays
from vqa_models.catalog import CATALOG
from vqa_models.classification.arrays import Targets, VqaArrays
from vqa_models.classification.classifier import Shapes
from vqa_models.classification.task import VqaTask, answer_loss

WORDS, PIXELS, IMAGES = 10_000, 2048, 512
_MCAN = {"tokens": 14, "lstm_width": 1024, "answers": 3129}
MODELS = {
    "mcan-512": ("mcan", 36, _MCAN | {"width": 512, "feed_forward": 2048, "lstm_width": 512, "flatten_width": 1024}),
    "mcan-1024": ("mcan", 36, _MCAN),
    "ban-512x2": ("ban", 36, {}),
    "ban-1280x8": ("ban", 36, {"width": 1280, "glimpses": 8}),
    "mutan": ("mutan", 196, {}),
}


def synthetic_questions(
    count: int, regions: int, tokens: int, answers: int, pixels: int = PIXELS
) -> tuple[VqaArrays, Targets]:
    rng, total = np.random.default_rng(0), count * regions
    lengths = (3 + rng.gamma(2.5, 2.1, count)).round()
    questions = QuestionArrays(
        tokens=rng.integers(1, WORDS, (count, tokens)) * (np.arange(tokens) < lengths[:, None]),
        region_offsets=np.arange(count + 1) * regions,
        region_words=np.zeros((total, 1), np.int32),
        boxes=np.sort(rng.random((total, 2, 2), np.float32), 1).reshape(-1, 4),
        region_scores=np.ones(total, np.float32),
        pixel_rows=(rng.integers(IMAGES, size=(count, 1)) * regions + np.arange(regions)).ravel(),
        pixels=rng.random((IMAGES * regions, pixels), np.float32).astype(np.float16),
    )
    nothing, ones = np.zeros((count, 1), np.int64), np.ones((count, 3), np.float32)
    return VqaArrays(questions, nothing, nothing), Targets(rng.integers(answers, size=(count, 3)), ones, ones)


def new_task(
    model_name: str,
    regions: int,
    sizes: dict,
    steps: int,
    runtime: Runtime,
    preset: str = "paper",
    pixels: int = PIXELS,
) -> VqaTask:
    """Return a classifier with made-up questions for an epoch of `steps`."""
    model_class = CATALOG[model_name].load()
    config = replace(model_class.PRESETS[preset], **sizes)
    count = steps * config.batch_size
    arrays, targets = synthetic_questions(count, regions, config.tokens, config.answers, pixels)
    model = model_class(config, Shapes(WORDS, 300, 0, pixels, 0, np.zeros((config.answers, 1))))
    return VqaTask(model, config, arrays, targets, count, runtime)


def questions_per_second(task: VqaTask, runtime: Runtime) -> float:
    """Time the second epoch. The first warms up, and records the CUDA graphs."""
    with tempfile.TemporaryDirectory() as folder:
        result = fit(task, task.batches(), task.config.schedule(2), runtime, Path(folder), "Training")
    return task.train_count / result.epoch_seconds[-1]


def plain_questions_per_second(task: VqaTask, steps: int, runtime: Runtime) -> float:
    config, arrays, targets = task.config, task.arrays, task.targets
    plain = plain_copy(task.model).to(runtime.torch_device)
    optimizer = (torch.optim.Adamax if config.optimizer == "adamax" else torch.optim.Adam)(plain.parameters(), 1e-5)
    first = np.arange(config.batch_size)
    batch = runtime.to_device(arrays.batch(first) | targets.batch(first) | {"tokens": arrays.questions.tokens[first]})
    batch["pixels"] = batch["pixels"].float()

    def plain_steps(steps: int) -> None:
        for _ in range(steps):
            (loss := answer_loss(config.loss, plain(batch).logits, batch)).backward()
            if config.clip:
                torch.nn.utils.clip_grad_norm_(plain.parameters(), config.clip)
            optimizer.step()
            optimizer.zero_grad()
        loss.item()

    plain_steps(1)
    return steps * config.batch_size / seconds_of(lambda: plain_steps(steps))


def rates(model_name: str, regions: int, sizes: dict, runtime: Runtime) -> tuple[float, float]:
    steps = 400 if runtime.torch_device.type == "cuda" else 4
    task = new_task(model_name, regions, sizes, steps, runtime)
    plain_rate = plain_questions_per_second(task, steps // 2, runtime)
    return questions_per_second(task, runtime), plain_rate


def main(names: list[str]) -> None:
    runtime = Runtime()
    measured = ((name, *rates(*MODELS[name], runtime)) for name in names)
    headings = [f"On {runtime.torch_device.type}", "Questions/s", "Plain fp32", "Times as fast"]
    print_table(headings, ((*row, row[1] / row[2]) for row in measured))


if __name__ == "__main__":
    main(sys.argv[1:] or list(MODELS))
