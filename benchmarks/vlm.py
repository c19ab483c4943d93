"""A whole question to `vlm`, retrieval included, beside plain fp32 transformers with one tile and 8 beams.

Usage: vlm.py WORKSPACE DATASET [QUESTIONS]. It asks training questions, each about a new photo.
"""

import random
import resource
import statistics
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
from measure import print_table
from plain_vlm import Plain

from kbtools.datasets.dataset import Dataset
from kbtools.training.runtime import Runtime
from vqa_models.answerer import RunAnswerer
from vqa_models.vlm.config import pinned_model
from vqa_models.vlm.query import LazyPhoto, Query


def timed(call: Callable[[], object], seconds: list[float]):
    started = time.process_time()
    result = call()
    seconds.append(time.process_time() - started)
    return result


def main(workspace: Path, dataset_name: str, count: int = 10) -> None:
    torch.set_num_threads(1)
    dataset = Dataset.open(workspace, dataset_name)
    by_image = {example.image: example for example in dataset.examples("train")}
    warm_up, *examples = random.Random(0).sample(list(by_image.values()), count + 1)
    paths = {example: dataset.photos[example.image].path for example in [warm_up, *examples]}
    answerer = RunAnswerer.open(workspace, "vlm", Runtime("cpu"))
    answerer.ask(paths[warm_up], warm_up.question)
    print(f"Peak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9:.2f} GB")
    plain = Plain(pinned_model())
    plain.answer(Query(LazyPhoto.open(paths[warm_up]), warm_up.question))

    seconds: dict[str, list[float]] = {step: [] for step in ("Plain", "New photo", "Same photo")}
    for example in examples:  # by turns, so that a change in the machine's load affects both alike
        timed(partial(plain.answer, Query(LazyPhoto.open(paths[example]), example.question)), seconds["Plain"])
        timed(partial(answerer.ask, paths[example], example.question), seconds["New photo"])
        timed(partial(answerer.ask, paths[example], warm_up.question), seconds["Same photo"])
    means = {step: statistics.mean(values) for step, values in seconds.items()}
    print_table(
        ["CPU seconds", "Mean", "Times as fast as plain"], [(k, v, means["Plain"] / v) for k, v in means.items()]
    )


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2], *map(int, sys.argv[3:]))
