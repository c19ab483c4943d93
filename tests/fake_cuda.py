"""A stand-in for CUDA graphs on the CPU. Like a real graph, it replays operators on fixed tensors, and no Python."""

from contextlib import contextmanager, nullcontext
from types import SimpleNamespace

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from kbtools.training.runtime import Runtime

SYNCS = (torch.ops.aten._local_scalar_dense.default, torch.ops.aten.nonzero.default)


class Generator:
    """The CPU's generator, which a failed capture leaves unusable until it is given another state."""

    is_broken = False
    get_state = staticmethod(torch.get_rng_state)
    set_state = staticmethod(torch.set_rng_state)
    clone_state = staticmethod(torch.get_rng_state)

    def graphsafe_set_state(self, state):
        self.set_state(state)
        self.is_broken = False


class Graph(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, operator, types, arguments=(), options=None):
        if operator in SYNCS:
            raise RuntimeError("CUDA error: operation not permitted when stream is capturing")
        result = operator(*arguments, **(options or {}))
        # Detached, so that autograd sees no extra owner of a gradient.
        outputs = [output.detach() if torch.is_tensor(output) else None for output in tree_leaves(result)]
        self.calls.append((operator, arguments, options or {}, outputs))
        return result

    @torch.no_grad()
    def replay(self):
        for operator, arguments, options, outputs in self.calls:
            if not operator.is_view and torch.Tag.inplace_view not in operator.tags:
                for output, value in zip(outputs, tree_leaves(operator(*arguments, **options)), strict=True):
                    if output is not None and output.data_ptr() != value.data_ptr():
                        output.copy_(value)


class NoSyncs(TorchDispatchMode):
    def __torch_dispatch__(self, operator, types, arguments=(), options=None):
        if operator in SYNCS:
            raise RuntimeError("called a synchronizing CUDA operation")
        return operator(*arguments, **(options or {}))


class FakeCuda:
    """Makes `fit` use CUDA graphs on the CPU. `captures` counts the attempts, and `capture_error` fails them."""

    def __init__(self, monkeypatch):
        self.captures = 0
        self.capture_error = None
        self.generator = Generator()
        self.no_syncs = NoSyncs()
        stream = SimpleNamespace(wait_stream=lambda other: None)
        stand_ins = {
            "Stream": lambda: stream,
            "current_stream": lambda: stream,
            "stream": nullcontext,
            "graph_pool_handle": lambda: None,
            "current_device": lambda: 0,
            "default_generators": [self.generator],
            "CUDAGraph": Graph,
            "graph": self.capture,
            "get_sync_debug_mode": lambda: 0,
            "set_sync_debug_mode": self.set_sync_debug_mode,
        }
        for name in stand_ins:
            assert hasattr(torch.cuda, name)
        cuda_graphs_torch = SimpleNamespace(cuda=SimpleNamespace(**stand_ins))
        monkeypatch.setattr("kbtools.training.cuda_graphs.torch", cuda_graphs_torch)
        monkeypatch.setattr(Runtime, "uses_cuda_graphs", property(lambda runtime: runtime.cuda_graphs))

    @contextmanager
    def capture(self, graph, pool, stream):
        self.captures += 1
        self.generator.is_broken = True
        with torch.random.fork_rng(devices=[]), graph:
            yield
        if self.capture_error:
            raise self.capture_error
        self.generator.is_broken = False

    def set_sync_debug_mode(self, mode):
        if mode == "error":
            self.no_syncs.__enter__()
        else:
            self.no_syncs.__exit__(None, None, None)
