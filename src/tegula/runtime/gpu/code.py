"""A specialisation on one GPU: compiles and loads what is missing, and starts it from a launch's slots."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any

from tegula.backends.cpu.abi import GRID_SLOT, HEADER_SLOTS, HOOK_SLOT
from tegula.backends.triton import compiler
from tegula.backends.triton.abi import (
    ALIGNMENT,
    Facts,
    GpuTarget,
    Piece,
    alignable_parameters,
    extent_places,
    pieces,
)
from tegula.backends.triton.checks import LaunchChecks
from tegula.backends.triton.launching import LoadedKernel
from tegula.host.gpus import Gpu
from tegula.host.locking import compiling
from tegula.ir.nodes import Function
from tegula.ir.signature import ArrayArgument, Signature
from tegula.runtime.generated import Source
from tegula.runtime.gpu.values import SLOT_BYTES, launch_facts, slots_reader

_MOST_STARTERS = 2048
_ALL_BITS = 2 ** (8 * SLOT_BYTES) - 1

_Starter = Callable[[bytes, int], None]
"""Takes the slots and a stream, and calls the driver."""


def target_of(gpu: Gpu) -> GpuTarget:
    return GpuTarget(gpu.platform, gpu.architecture, gpu.warp_size, gpu.shared_bytes)


class GpuCode:
    """It gets launches whose arguments fit the signature, and whose writes are known to be safe."""

    def __init__(self, function: Function, signature: Signature, gpu: Gpu) -> None:
        # A GPU loads ahead of its checks, so a check cannot stand for a mask.
        function = function.with_masks()
        self._function, self._signature, self.gpu = function, signature, gpu
        self._checks = LaunchChecks(function)
        self._read = slots_reader(function)
        self._deciding_bits = _deciding_bits(
            function, signature, self._checks.places + extent_places(function)
        )
        self._kernels: dict[Facts, LoadedKernel] = {}
        self._starters: dict[int, list[_Starter]] = {}

    def start(self, slots: bytes) -> None:
        """Queues a launch on torch's current stream."""
        gpu, starters = self.gpu, self._starters.get(int.from_bytes(slots, "little") & self._deciding_bits)
        if starters and (gpu.is_alone or gpu.current_device() == gpu.index):
            for starter in starters:
                starter(slots, gpu.current_stream(gpu.index))
        else:
            self.start_within(gpu.working([None]), slots)

    def start_within(self, working: AbstractContextManager[int], slots: bytes) -> None:
        """Queues a launch on the stream that `working` gives."""
        key = int.from_bytes(slots, "little") & self._deciding_bits
        with working as stream:
            if (starters := self._starters.get(key)) is None:
                if len(self._starters) >= _MOST_STARTERS:
                    self._starters.clear()
                starters = self._starters[key] = self._new_starters(slots)
            for starter in starters:
                starter(slots, stream)

    def _new_starters(self, slots: bytes) -> list[_Starter]:
        """One for each piece of the grid."""
        items = self._read(slots)
        grid, numbers = items[GRID_SLOT : GRID_SLOT + 3], items[HEADER_SLOTS:]
        facts = launch_facts(self._function, self._signature, grid, numbers)
        if not all(grid):
            return []
        self._checks.run(grid, numbers)
        if facts not in self._kernels:
            with compiling():
                if facts not in self._kernels:
                    compiled = compiler.compile_kernel(self._function, facts, target_of(self.gpu))
                    self._kernels[facts] = LoadedKernel(compiled)
        return [self._starter(self._kernels[facts], piece, math.prod(grid)) for piece in pieces(grid)]

    def _starter(self, kernel: LoadedKernel, piece: Piece, blocks: int) -> _Starter:
        source = Source()
        lines = [f"numbers = {source.name(self._read)}(slots)"]
        if size := kernel.scratch_bytes * blocks:
            lines.append(f"scratch = {source.name(self.gpu.allocate)}({source.name(size)})")
        values: list[object] = []
        for parameter in kernel.parameters:
            if parameter.source == "argument":
                # Triton 3.6 takes an int8 as an unsigned byte.
                mask = " & 255" if parameter.type == "i8" else ""
                values.append(_Expression(f"numbers[{HEADER_SLOTS + parameter.place}]{mask}"))
            elif parameter.source == "scratch":
                values.append(_Expression("scratch.data_ptr()") if size else 0)
            else:
                values.append(piece.numbers[parameter.place])
        call, passed = kernel.direct_call(piece.device_grid, _Expression("stream"), values)
        return source.function(["slots", "stream"], [*lines, source.name(call) + _spelt(source, passed)])


def _deciding_bits(function: Function, signature: Signature, checked: Sequence[int]) -> int:
    """The bits of the slots on which the checks at launch and the choice of device code depend."""
    masks = [0 if slot == HOOK_SLOT else _ALL_BITS for slot in range(HEADER_SLOTS)]
    alignable = alignable_parameters(function)
    for place, (name, parameter) in enumerate(zip(function.names, function.parameters)):
        if parameter.is_buffer:
            masks.append(ALIGNMENT - 1)
        elif place in checked or isinstance(signature[name], ArrayArgument):
            masks.append(_ALL_BITS)
        else:
            masks.append(ALIGNMENT - 1 if place in alignable else 0)
    return sum(mask << 8 * SLOT_BYTES * slot for slot, mask in enumerate(masks))


class _Expression(str):
    """Python source, among values."""


def _spelt(source: Source, value: Any) -> str:
    if isinstance(value, _Expression):
        return value
    if type(value) is tuple and any(isinstance(item, _Expression) for item in value):
        return f"({''.join(f'{_spelt(source, item)}, ' for item in value)})"
    return source.name(value)
