"""A training run on an idle machine and beside two busy processes, under each way of running torch's threads.

Usage: busy_machine.py WORKSPACE DATASET. The workspace needs embeddings, and the dataset its features.
"""

import os
import subprocess
import sys
import time
from contextlib import ExitStack
from itertools import count

from measure import print_table

from kbtools.runtime.threads import COUNT_VARIABLES, WAIT_VARIABLES

TRAIN = """import sys, {first}, kbtools
kbtools.vqa_train(sys.argv[1], "mutan", "kge", dataset=sys.argv[2], name="busy", replace=True, epochs=2, seed={seed})"""
# The module that is imported first, and the variables that are set.
SETTINGS = {
    "one thread": ("kbtools", {"OMP_NUM_THREADS": "1"}),
    "default": ("kbtools", {}),
    "default, torch imported first": ("torch", {}),
    "OpenMP's own default": ("kbtools", {"GOMP_SPINCOUNT": "300000"}),
}
SEEDS = count(int(time.time()))  # so that no run is reused


def seconds(workspace: str, dataset: str, first: str, variables: dict[str, str], busy_processes: int) -> float:
    ours = (*WAIT_VARIABLES, *COUNT_VARIABLES)
    environment = {name: value for name, value in os.environ.items() if name not in ours} | variables
    script = TRAIN.format(first=first, seed=next(SEEDS))
    with ExitStack() as stack:
        for _ in range(busy_processes):
            stack.callback(subprocess.Popen([sys.executable, "-c", "while True: pass"]).kill)
        started = time.perf_counter()
        subprocess.run([sys.executable, "-c", script, workspace, dataset], env=environment, check=True)
        return time.perf_counter() - started


def main(workspace: str, dataset: str) -> None:
    times = {name: [seconds(workspace, dataset, *each, busy) for busy in (2, 0)] for name, each in SETTINGS.items()}
    one_thread, spinning = times["one thread"][0], times["OpenMP's own default"][1]
    rows = [(name, busy, idle, busy / one_thread, idle / spinning) for name, (busy, idle) in times.items()]
    print_table(["", "Busy, s", "Idle, s", "Busy, over one thread", "Idle, over OpenMP's default"], rows)


if __name__ == "__main__":
    main(*sys.argv[1:])
