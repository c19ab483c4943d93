"""benchmarks/gpu.py, on the CPU at toy sizes."""

import os
import re
import subprocess
import sys
from importlib import metadata
from pathlib import Path

import gpu
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from kbtools.runtime.recent import LruCache
from vqa_models.catalog import CATALOG, ClassifierEntry

JOBS = """
import logging, os, time
def dies(setup): os._exit(1)
def raises(setup): raise ValueError("no good\\nand more")
def hangs(setup): time.sleep(60)
def falls_back(setup): return logging.getLogger("kbtools").warning("Training without CUDA graphs") or 7
def works(setup): return 5
"""


def installed_with(*names):
    """Return the distributions that installing these brings."""
    found, pending = set(), list(names)
    while pending:
        name = canonicalize_name(pending.pop())
        if name not in found:
            found.add(name)
            requirements = map(Requirement, metadata.requires(name) or [])
            pending += [each.name for each in requirements if not each.marker or each.marker.evaluate({"extra": ""})]
    return found


def test_it_runs_with_only_torch_numpy_transformers_and_for_photos_pillow(write):
    allowed = installed_with("torch", "numpy", "transformers", "pillow") | {"kbtools"}
    modules = metadata.packages_distributions().items()
    blocked = [module for module, owners in modules if not allowed & set(map(canonicalize_name, owners))]
    assert {"faiss", "msgspec", "psutil", "Stemmer", "torchvision"} <= set(blocked)
    blocker = write("blocker/sitecustomize.py", f"import sys; sys.modules.update(dict.fromkeys({blocked}))")
    process = subprocess.run(
        [sys.executable, gpu.__file__, "--device", "cpu"],
        env=os.environ | {"PYTHONPATH": str(blocker.parent)},
        capture_output=True,
        text=True,
    )
    assert process.returncode == 0, process.stdout + process.stderr
    assert "| faiss | skipped | needs faiss and loky |" in process.stdout
    assert re.search(r"\| MUTAN, questions/s \| [\d,.]+ \| 7,410 \| 15,000 \| toy size \|", process.stdout)
    assert process.stdout.endswith(f"{len(gpu.CHECKS + gpu.FIGURES) - 1} ok, 1 skipped, 0 failed\n")


def test_one_failure_does_not_stop_the_rest(write, monkeypatch):
    monkeypatch.syspath_prepend(write("jobs/made_up_jobs.py", JOBS).parent)
    worker = gpu.Worker()

    def run(name):
        return worker.run(gpu.Job(name, f"made_up_jobs:{name}"), gpu.Setup("cpu", True, Path()))

    assert run("dies") == ("FAILED", None, "its process died")
    assert run("raises") == ("FAILED", None, "ValueError: no good")
    assert run("falls_back") == ("FAILED", 7, "Training without CUDA graphs")
    with monkeypatch.context() as patch:
        patch.setattr(gpu, "JOB_SECONDS", 0.1)
        assert run("hangs") == ("FAILED", None, "stopped after 0 s")
    assert run("works") == ("ok", 5, "")
    worker.close()


def test_the_cache_that_needs_no_package_drops_what_was_used_longest_ago():
    cache = LruCache(2)
    cache["a"], cache["b"] = 1, 2
    cache["c"] = cache["a"] + 2
    assert cache.keys() == {"a", "c"}


def test_it_checks_every_classifier():
    assert set(gpu.CLASSIFIERS) == {name for name, entry in CATALOG.items() if isinstance(entry, ClassifierEntry)}
