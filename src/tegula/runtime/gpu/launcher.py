"""Launches on a GPU: compiles and loads what is missing, and leaves a shortcut for the next time."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from typing import Any
from weakref import WeakKeyDictionary

from tegula.backends.triton import compiler
from tegula.backends.triton.abi import Facts, GpuTarget, pieces
from tegula.backends.triton.checks import LaunchChecks
from tegula.backends.triton.launching import LoadedKernel
from tegula.host.arrays import Array, DeviceArray
from tegula.host.gpus import Gpu, gpu_of
from tegula.host.locking import compiling
from tegula.runtime.arguments import Arguments
from tegula.runtime.gpu.shortcuts import Launch, Shortcuts
from tegula.runtime.gpu.values import launch_facts, low_bits, numbers_of
from tegula.runtime.grid import Grid
from tegula.runtime.specialisation import Specialisation


def gpu_for(arrays: Mapping[str, Array]) -> Gpu:
    """The GPU that all of these arrays are on."""
    name, array = next(iter(arrays.items()))
    assert isinstance(array, DeviceArray)
    return gpu_of(name, array.index)


def target_of(gpu: Gpu) -> GpuTarget:
    return GpuTarget(gpu.platform, gpu.architecture, gpu.warp_size, gpu.shared_bytes)


def working_on(arrays: Mapping[str, Array]) -> AbstractContextManager[int]:
    """A context for work on arrays of one GPU, which gives its stream: the first array's."""
    listed = [array for array in arrays.values() if isinstance(array, DeviceArray)]
    borrowed = [array.owner for array in listed if array.stream is not None]
    return gpu_for(arrays).working([array.stream for array in listed], borrowed)


class _Variants:
    """The device code of one specialisation."""

    def __init__(self, specialisation: Specialisation) -> None:
        self._function = specialisation.function
        self.checks = LaunchChecks(self._function)
        self._loaded: dict[tuple[Gpu, Facts], LoadedKernel] = {}

    def get(self, gpu: Gpu, facts: Facts) -> LoadedKernel:
        if (gpu, facts) not in self._loaded:
            with compiling():
                if (gpu, facts) not in self._loaded:
                    kernel = compiler.compile_kernel(self._function, facts, target_of(gpu))
                    self._loaded[gpu, facts] = LoadedKernel(kernel)
        return self._loaded[gpu, facts]


class GpuLauncher:
    """One kernel's side of the Triton back end. `entry` passes a call that it does not know to `fallback`."""

    def __init__(self, parameters: inspect.Signature, fallback: Callable[..., None]) -> None:
        self._variants: WeakKeyDictionary[Specialisation, _Variants] = WeakKeyDictionary()
        self._shortcuts = Shortcuts(parameters, fallback)
        self.entry = self._shortcuts.entry

    def launch(self, specialisation: Specialisation, grid: Grid, arguments: Arguments) -> None:
        """Queues a launch whose writes are known to be safe."""
        gpu, numbers = gpu_for(arguments.arrays), numbers_of(arguments)
        if not all(grid):
            return
        if not (variants := self._variants.get(specialisation)):
            variants = self._variants.setdefault(specialisation, _Variants(specialisation))
        variants.checks.run(grid, numbers)
        facts = launch_facts(specialisation.function, grid, arguments, numbers)
        with working_on(arguments.arrays) as stream:
            kernel = variants.get(gpu, facts)
            scratch = gpu.allocate(kernel.scratch_bytes * math.prod(grid)) if kernel.scratch_bytes else None
            sources: dict[str, Any] = {"argument": numbers}
            sources["scratch"] = [0 if scratch is None else scratch.data_ptr()]
            for piece in pieces(grid):
                sources["grid"], values = piece.numbers, []
                for parameter in kernel.parameters:
                    value, mask = sources[parameter.source][parameter.place], low_bits(parameter)
                    values.append(value & mask if mask else value)
                kernel.start(piece.device_grid, stream, values)
        # A shortcut starts one piece.
        if piece == next(pieces(grid)):
            launch = Launch(gpu, kernel, grid, piece, arguments, numbers, variants.checks.places)
            self._shortcuts.learn(specialisation, launch)
