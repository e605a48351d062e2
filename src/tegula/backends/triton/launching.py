"""A kernel that is loaded on a device, and the shortest way to start it."""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from typing import Any

from tegula.backends.triton.abi import Grid
from tegula.backends.triton.compiler import DeviceKernel
from tegula.errors import CompileError


class LoadedKernel:
    """It is made, and started, while its device is the current one."""

    def __init__(self, kernel: DeviceKernel) -> None:
        from triton.runtime.errors import OutOfResources

        self.parameters, self.scratch_bytes = kernel.parameters, kernel.scratch_bytes
        # A compiled kernel holds the handles of one device.
        self._compiled = copy.copy(kernel.compiled)
        try:
            self._launcher = self._compiled.run
        except OutOfResources as error:
            raise CompileError(
                f"the kernel needs {error.required} of the GPU's {error.name}, which has {error.limit}; "
                "use smaller tiles"
            ) from error
        # Triton would unload the module with this object, but a queued launch or a graph may still need it.
        self._compiled.module = None

    def direct_call(
        self, grid: Grid, stream: object, values: Sequence[object]
    ) -> tuple[Callable[..., None], tuple[Any, ...]]:
        """A function that queues the kernel, and its arguments, among which the given objects reappear.

        `values` stand for the address or the number of each of `parameters`.

        Triton's launcher is a Python wrapper round a C function, whose arguments differ between releases and
        vendors. So a copy of the wrapper is run, to see what it passes on.
        """
        compiled = self._compiled
        # The Nones are a profiler's metadata and its two hooks.
        arguments = *grid, stream, compiled.function, compiled.packed_metadata, None, None, None, *values
        metadata, calls = compiled.metadata, list[tuple[Any, ...]]()
        # With these, the wrapper has work to do at every launch.
        extras = "global_scratch_size", "profile_scratch_size", "instrumentation_mode"
        if hasattr(self._launcher, "launch") and not any(getattr(metadata, each, 0) for each in extras):
            wrapper = copy.copy(self._launcher)
            wrapper.launch = lambda *passed: calls.append(passed)
            wrapper(*arguments)
        return (self._launcher.launch, calls[0]) if len(calls) == 1 else (self._launcher, arguments)
