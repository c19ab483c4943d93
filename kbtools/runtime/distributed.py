"""The processes that `torchrun` starts. A command run alone is rank 0 of 1, and nothing here then loads torch."""

import atexit
import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from datetime import timedelta
from typing import TypeVar

Value = TypeVar("Value")

COLLECTIVE_TIMEOUT = timedelta(days=1)  # one rank may be writing or scoring for long while the others wait


@dataclass(frozen=True)
class Ranks:
    """This process's `rank` among `count` (the world size), and collectives on picklable values."""

    rank: int = 0
    count: int = 1

    @classmethod
    def launched(cls) -> "Ranks":
        """Read the rank and world size that torchrun gave this process."""
        # Schedulers also set RANK for unrelated jobs, so look for a variable that only torchrun sets.
        if "TORCHELASTIC_RUN_ID" not in os.environ:
            return cls()
        return cls(int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"]))

    @property
    def is_main(self) -> bool:
        """Whether this is rank 0, which writes and prints."""
        return self.rank == 0

    def broadcast(self, value: Value) -> Value:
        """Return the value that rank 0 gave. Every rank must call this."""
        return self.all_gather(value)[0]

    def barrier(self) -> None:
        """Wait until every rank has come here."""
        self.all_gather(None)

    def all_gather(self, value: Value) -> list[Value]:
        """Return every rank's value, in rank order. Every rank must call this."""
        if self.count == 1:
            return [value]
        from torch import distributed

        values = [value] * self.count
        distributed.all_gather_object(values, value)
        return values


_current_ranks: ContextVar[Ranks] = ContextVar("ranks")


def current_ranks() -> Ranks:
    """Return the ranks of the enclosing `join_process_group` block. Outside one, a process works alone."""
    return _current_ranks.get(Ranks())


@contextmanager
def join_process_group() -> Iterator[Ranks]:
    """Work with the other ranks inside this block, starting the process group on first use."""
    ranks = Ranks.launched()
    if ranks.count > 1:
        _init_process_group()
    token = _current_ranks.set(ranks)
    try:
        yield ranks
    finally:
        _current_ranks.reset(token)


def _init_process_group() -> None:
    import torch
    from torch import distributed

    if not distributed.is_initialized():
        has_nccl = torch.cuda.is_available() and distributed.is_nccl_available()
        with _stdout_to_stderr():  # torch 2.9's Gloo greets on stdout, which is for the result alone
            distributed.init_process_group("cpu:gloo,cuda:nccl" if has_nccl else "gloo", timeout=COLLECTIVE_TIMEOUT)
        atexit.register(distributed.destroy_process_group)


@contextmanager
def _stdout_to_stderr() -> Iterator[None]:
    """Redirect the file descriptor itself, since a C++ library does not write to `sys.stdout`."""
    stdout = os.dup(1)
    os.dup2(2, 1)
    try:
        yield
    finally:
        os.dup2(stdout, 1)
        os.close(stdout)
