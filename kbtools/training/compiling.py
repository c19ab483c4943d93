"""`torch.compile`, checked against the plain function before it is trusted."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from kbtools.console.progress import log
from kbtools.training.checks import first_line, require_close


class CheckedCompile:
    """A function that is compiled at its first call, and runs plainly if that fails or changes its results.

    Compiling needs Triton and a C compiler, which many machines with a GPU lack.

    Args:
        function: The plain function. Its arguments must keep their shapes from call to call.
        trial: `trial(function, *arguments)` runs either version and returns the tensors to compare, leaving
            everything as it was. It must run any backward pass too, which is compiled only when first needed.
        name: What the warning calls the function.
    """

    def __init__(self, function: Callable[..., Any], trial: Callable[..., Sequence[Tensor]], name: str) -> None:
        self.plain = function
        self.trial = trial
        self.name = name
        self.chosen: Callable[..., Any] | None = None

    def __call__(self, *arguments: Any) -> Any:
        """Call the compiled function, or else the plain one."""
        if self.chosen is None:
            self.chosen = self._choose(arguments)
        return self.chosen(*arguments)

    def _choose(self, arguments: tuple[Any, ...]) -> Callable[..., Any]:
        expected = self.trial(self.plain, *arguments)
        try:
            compiled = torch.compile(self.plain, dynamic=False)
            for actual, wanted in zip(self.trial(compiled, *arguments), expected, strict=True):
                require_close("results", [actual], [wanted])
        except Exception as error:  # a compiler fails in many ways, and the plain function has just worked
            cause = getattr(error, "inner_exception", error)
            log.warning("Running %s without torch.compile: %s", self.name, first_line(cause))
            return self.plain
        return compiled
