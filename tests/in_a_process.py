"""Runs a command in a forked process. Importing this loads what commands are slow to load."""

import os
import resource
import signal

import psutil
import timm  # noqa: F401
import torch._dynamo
from kbtools_cli.cli import app
from transformers import BertModel, DetrForObjectDetection, TimmWrapperModel  # noqa: F401

from kbtools.training import loop
from kbtools.wikipedia import cleaning


def run_command(arguments, environment, log, ready, largest_file=None, more_memory=None):
    os.setpgid(0, 0)
    os.environ.update(environment)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    torch.set_num_threads(1)
    for stream in (1, 2):
        os.dup2(os.open(log, os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_APPEND), stream)
    if largest_file:
        resource.setrlimit(resource.RLIMIT_FSIZE, (largest_file, largest_file))
    if more_memory:
        resource.setrlimit(resource.RLIMIT_DATA, (psutil.Process().memory_info().data + more_memory,) * 2)
    loop.CHECKPOINT_SECONDS, loop.CHECKPOINT_SHARE = 0.02, 0.3
    cleaning.BATCH_CHARACTERS = 1 << 16  # so that a small dump needs workers
    ready.set()
    app(arguments)
