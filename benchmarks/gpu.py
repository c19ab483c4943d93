"""Check every CUDA path against the CPU's result, and print every GPU figure beside its target.

It runs offline from a checkout, on made-up inputs and random weights, and needs only torch, numpy and transformers.
A path that needs another package is skipped without it. With no GPU, it runs on the CPU at toy sizes.
The exit status is 1 if anything failed. docs/gpu.md says what each row measures.
"""

import argparse
import logging
import multiprocessing
import os
import signal
import sys
import tempfile
import time
import traceback
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from importlib import import_module
from importlib.util import find_spec
from logging.handlers import BufferingHandler
from pathlib import Path
from typing import Any, NamedTuple

from measure import print_table

sys.path.insert(1, str(Path(__file__).resolve().parents[1]))  # kbtools need not be installed

TOTAL_SECONDS = 570
JOB_SECONDS = 180
PHOTOS = ("PIL",)  # transformers cannot prepare a photo without it


class Job(NamedTuple):
    """A check or a figure. `function` is "module:name", and is called with a `Setup` and then `arguments`."""

    name: str
    function: str
    arguments: tuple[str, ...] = ()
    needs: tuple[str, ...] = ()
    peer: int | None = None
    required: int | None = None


class Setup(NamedTuple):
    """The device to try, whether to use toy sizes, and a folder that all jobs share."""

    device: str
    is_toy: bool
    folder: Path


CLASSIFIERS = ("q-only", "mlp", "ban", "mutan", "mcan", "mcan-kc", "ccan")
CHECKS = [
    *(Job(name, "gpu_training:check_classifier", (name,)) for name in CLASSIFIERS),
    Job("reader", "gpu_training:check_reader"),
    Job("ArticleNet", "gpu_training:check_articlenet"),
    Job("embeddings", "gpu_training:check_embeddings"),
    Job("link ranking", "gpu_training:check_link_ranking"),
    Job("vlm", "gpu_pretrained:check_vlm", needs=PHOTOS),
    Job("feature extraction", "gpu_pretrained:check_extraction", needs=PHOTOS),
    Job("faiss", "gpu_training:check_faiss", needs=("faiss", "loky")),
]
FIGURES = [
    Job("ComplEx, triples/s", "gpu_training:embedding_speed", peer=526_000, required=8_000_000),
    Job("MCAN 512, questions/s", "gpu_training:classifier_speed", ("mcan-512",), peer=1150, required=5000),
    Job("MCAN 1,024, questions/s", "gpu_training:classifier_speed", ("mcan-1024",), peer=930, required=3500),
    Job("BAN 512 x 2, questions/s", "gpu_training:classifier_speed", ("ban-512x2",), peer=8040, required=24_000),
    Job("BAN 1,280 x 8, questions/s", "gpu_training:classifier_speed", ("ban-1280x8",), peer=2520, required=7500),
    Job("MUTAN, questions/s", "gpu_training:classifier_speed", ("mutan",), peer=7410, required=15_000),
    Job("vlm, times plain transformers", "gpu_pretrained:vlm_speed", needs=PHOTOS, peer=1, required=10),
    Job("feature extraction, photos/s", "gpu_pretrained:extraction_speed", needs=PHOTOS),
]


class Outcome(NamedTuple):
    """`status` is "ok", "FAILED" or "skipped". `value` is the job's result, and `note` says what went wrong."""

    status: str
    value: Any = None
    note: str = ""


class Worker:
    """A process that runs jobs. One that fails is replaced, since a CUDA fault spoils all later work in it."""

    def __init__(self) -> None:
        self.deadline = time.monotonic() + TOTAL_SECONDS
        self.pool: ProcessPoolExecutor | None = None
        self.pid = 0

    def run(self, job: Job, setup: Setup) -> Outcome:
        if missing := [package for package in job.needs if find_spec(package) is None]:
            return Outcome("skipped", note=f"needs {' and '.join(missing)}")
        seconds = min(JOB_SECONDS, self.deadline - time.monotonic())
        if seconds <= 0:
            return Outcome("FAILED", note="no time was left for it")
        try:
            outcome = self.call(run_job, job, setup, seconds=seconds)
        except TimeoutError:
            os.kill(self.pid, signal.SIGTERM)
            outcome = Outcome("FAILED", note=f"stopped after {seconds:.0f} s")
        except RuntimeError:
            outcome = Outcome("FAILED", note="its process died")
        if outcome.status == "FAILED":
            self.close()
        return outcome

    def call(self, function: Callable[..., Any], *arguments: object, seconds: float | None = None) -> Any:
        if self.pool is None:
            self.pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
            self.pid = self.pool.submit(os.getpid).result()
        return self.pool.submit(function, *arguments).result(seconds)

    def close(self) -> None:
        if self.pool:
            self.pool.shutdown()
        self.pool = None


def run_job(job: Job, setup: Setup) -> Outcome:
    """Run a job in this process. kbtools warns when it leaves a fast path, and here that is a failure."""
    logger, warnings = logging.getLogger("kbtools"), BufferingHandler(1000)
    logger.addHandler(warnings)
    try:
        module, name = job.function.split(":")
        value = getattr(import_module(module), name)(setup, *job.arguments)
        problems = []
    except Exception as error:
        traceback.print_exc()
        value, problems = None, [f"{type(error).__name__}: {error}"]
    finally:
        logger.removeHandler(warnings)
    problems = [*(record.getMessage() for record in warnings.buffer), *problems]
    note = "; ".join(dict.fromkeys(problem.splitlines()[0] for problem in problems))
    return Outcome("FAILED" if problems else "ok", value, note)


def describe_machine(device: str) -> tuple[str, str]:
    """Return the kind of device that kbtools takes, and a line that names it and the libraries."""
    import torch
    import transformers

    from kbtools.training.runtime import Runtime

    kind = Runtime(device).torch_device.type
    name = torch.cuda.get_device_name() if kind == "cuda" else kind.upper()
    return kind, f"{name}, torch {torch.__version__}, transformers {transformers.__version__}"


def figure_row(job: Job, outcome: Outcome, is_toy: bool) -> list[str]:
    verdict = outcome.status
    if outcome.status == "ok" and job.required:
        verdict = "toy size" if is_toy else "met" if outcome.value >= job.required else "missed"
    measured = "" if outcome.value is None else f"{outcome.value:,.{int(outcome.value < 100)}f}"
    targets = [f"{number:,}" if number else "" for number in (job.peer, job.required)]
    return [job.name, measured, *targets, verdict, outcome.note]


def main() -> int:
    from kbtools.errors import KbtoolsError

    os.environ["HF_HUB_OFFLINE"] = "1"
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("words", nargs="*", help="run only the rows whose names hold one of these")
    parser.add_argument("--device", default="auto", help="auto, cpu, cuda or mps")
    parser.add_argument("--toy", action="store_true", help="use toy sizes on a GPU too")
    options = parser.parse_args()
    words = [word.lower() for word in options.words] or [""]
    chosen = [job for job in CHECKS + FIGURES if any(word in job.name.lower() for word in words)]
    if not chosen:
        parser.error("no row has such a name")

    worker = Worker()
    try:
        device, machine = worker.call(describe_machine, options.device)
    except KbtoolsError as error:
        sys.exit(str(error))
    is_toy = options.toy or device == "cpu"
    print(machine + ". Toy sizes: the figures say nothing about a GPU's speed." * is_toy, flush=True)
    statuses = []

    def outcomes(jobs: list[Job]) -> Iterator[tuple[Job, Outcome]]:
        for job in jobs:
            if job in chosen:
                outcome = worker.run(job, Setup(device, is_toy, Path(folder)))
                statuses.append(outcome.status)
                yield job, outcome

    with tempfile.TemporaryDirectory() as folder:
        print_table(
            ["Against the CPU in fp32", "Result", "Details"],
            ([job.name, each.status, each.note or each.value] for job, each in outcomes(CHECKS)),
        )
        print_table(
            ["Figure", "Measured", "Peer, on an H100", "Required", "Result", "Details"],
            (figure_row(job, each, is_toy) for job, each in outcomes(FIGURES)),
        )
        worker.close()
    print("\n" + ", ".join(f"{statuses.count(status)} {status.lower()}" for status in ("ok", "skipped", "FAILED")))
    return int("FAILED" in statuses)


if __name__ == "__main__":
    sys.exit(main())
