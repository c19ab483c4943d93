"""Timing and memory, shared by the benchmarks."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any, NamedTuple


class Measured(NamedTuple):
    seconds: float
    gigabytes: float
    output: str
    cpu_seconds: float

    @property
    def result(self) -> dict[str, Any]:
        return json.loads(self.output)


def run(*command: object, keep_output: bool = True) -> Measured:
    """Wall time, and the CPU time and peak resident memory of the command and its children."""
    import psutil  # gpu.py runs without it

    with tempfile.TemporaryFile("w+") as output:
        cpu_before = _children_cpu_seconds()
        started, peak = time.perf_counter(), 0
        process = psutil.Popen(list(map(str, command)), stdout=output if keep_output else subprocess.DEVNULL)
        while process.poll() is None:
            with suppress(psutil.Error):
                peak = max(peak, sum(each.memory_info().rss for each in [process, *process.children(recursive=True)]))
                process.wait(0.02)
        seconds = time.perf_counter() - started
        if process.returncode:
            sys.exit(f"{command} failed with status {process.returncode}")
        output.seek(0)
        return Measured(seconds, peak / 1e9, output.read(), _children_cpu_seconds() - cpu_before)


def kbtools(*arguments: object, workspace: object) -> Measured:
    return run(sys.executable, "-m", "kbtools_cli.cli", *arguments, "--workspace", workspace, "--json")


def cpu_seconds(*command: object) -> float:
    """The user and system time of a command, whatever its exit status. A busy machine changes it little."""
    before = _children_cpu_seconds()
    subprocess.run(list(map(str, command)), capture_output=True)
    return _children_cpu_seconds() - before


def _children_cpu_seconds() -> float:
    times = os.times()
    return times.children_user + times.children_system


def cpu_seconds_of(call: Callable[[], object]) -> float:
    """The CPU time of a call, with its threads and the processes that it waits for."""
    before = time.process_time() + _children_cpu_seconds()
    call()
    return time.process_time() + _children_cpu_seconds() - before


def seconds_of(call: Callable[[], object]) -> float:
    started = time.perf_counter()
    call()
    return time.perf_counter() - started


def median_seconds(call: Callable[[Any], object], inputs: Iterable[Any]) -> float:
    return statistics.median(seconds_of(lambda each=each: call(each)) for each in inputs)


def print_table(headings: list[str], rows: Iterable[Iterable[object]]) -> None:
    print(f"\n| {' | '.join(headings)} |\n|{'---|' * len(headings)}")
    for row in rows:
        cells = (f"{cell:,.2f}" if isinstance(cell, float) else str(cell) for cell in row)
        print(f"| {' | '.join(cells)} |", flush=True)
