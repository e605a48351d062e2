"""A launch that a user hands to one of the tools, to be run on stand-ins for its arguments."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from tegula.errors import TegulaError
from tegula.runtime.autotune.kernel import TunedKernel
from tegula.runtime.jit import Launchable


class RecordedLaunch:
    """Of a tuned kernel, it is the plain launch of the winner. `values` has every argument by its name."""

    def __init__(
        self, tool: str, kernel: object, grid: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> None:
        usage = f"write {tool}(f, grid, ...)"
        if not isinstance(kernel, Launchable | TunedKernel):
            raise TegulaError(f"{tool} needs a kernel and then its grid, but got {kernel!r}; {usage}")
        if getattr(grid, "ndim", 0):
            raise TegulaError(f"{tool} needs a grid before the kernel's arrays; {usage}")
        if isinstance(kernel, TunedKernel):
            kernel, grid, args, kwargs = kernel.resolve(grid, *args, **kwargs)
        self.kernel, self.grid = kernel, grid
        self.values = kernel.by_name(args, kwargs)
        self.arguments = kernel.arguments(self.values)

    def on(self, values: dict[str, Any]) -> Callable[[], None]:
        """A function that launches with these values instead."""
        args, kwargs = self.kernel.as_call(values)
        return partial(self.kernel[self.grid], *args, **kwargs)
