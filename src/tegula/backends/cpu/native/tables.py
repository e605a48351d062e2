"""The tables that drive the launcher: one for each kernel, and one for each of its compiled variants."""

from __future__ import annotations

import ctypes
import inspect
import operator
import struct
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from itertools import chain
from types import CellType
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias

import numpy as np

from tegula.backends.cpu import abi
from tegula.backends.cpu.locks import KERNEL_IMPORTS
from tegula.backends.cpu.native.layout import KernelTable, Kind, VariantTable, argument_code
from tegula.backends.cpu.native.loader import LoadedCode
from tegula.backends.cpu.native.reporter import Reporter
from tegula.host.dynamo import untraced
from tegula.host.gpus import Gpu
from tegula.host.torch_interop import NO_GPU
from tegula.ir.nodes import Function
from tegula.ir.signature import ArrayArgument, ConstantArgument, Signature

if TYPE_CHECKING:
    from tegula.backends.cpu.native.engine import Engine

Slots: TypeAlias = "ctypes.Array[ctypes.c_int64]"
ANY_VALUE = object()


class Conditions(Protocol):
    """What must still hold of captured state: these very objects in dictionaries and cells, and tests."""

    items: list[tuple[dict[str, Any], str, object]]
    absent: list[tuple[dict[str, Any], str]]
    cells: list[tuple[CellType, object]]
    checks: list[Callable[[], bool]]


class _Keeper:
    """Keeps alive the arrays that a table points at, and the objects that those point at."""

    def __init__(self) -> None:
        self._kept: list[object] = []

    def words(self, values: Iterable[int]) -> int:
        """The address of the values, which a zero follows."""
        listed = list(values)
        array = (ctypes.c_uint64 * (len(listed) + 1))(*listed)
        self._kept.append(array)
        return ctypes.addressof(array)

    def pointer(self, value: object) -> int:
        self._kept.append(value)
        return id(value)

    def objects(self, values: Iterable[object]) -> int:
        return self.words(map(self.pointer, values))


class CpuCode:
    """A kernel's machine code, loaded."""

    def __init__(self, binary: abi.Binary, function: Function) -> None:
        self._loaded = LoadedCode(binary.object_code, [abi.ENTRY], KERNEL_IMPORTS)
        self.run_address = self._loaded.addresses[abi.ENTRY]
        self.scratch_bytes = min(binary.scratch_bytes, 2**62)
        self.reporter = Reporter(function, binary.scratch_bytes)


class DeviceCode(Protocol):
    gpu: Gpu

    def start(self, slots: bytes) -> None: ...


class Variant:
    """Loaded code, with the arguments and the captured state that it is right for.

    `identities` has each parameter of the kernel: a constant's value, a view's form, or else `ANY_VALUE`.
    """

    def __init__(
        self,
        code: CpuCode | DeviceCode,
        function: Function,
        signature: Signature,
        identities: Mapping[str, object],
        conditions: Conditions,
    ) -> None:
        self.code: Any = code
        self._memory = memory = _Keeper()
        self.constants: list[object] = []
        names, written = list(identities), function.written_names()

        codes, constants, is_written = [], [], []
        for name, identity in identities.items():
            argument = signature[name]
            if identity is not ANY_VALUE and isinstance(argument, ConstantArgument):
                self.constants.append(identity)
                codes.append(int(Kind.CONSTANT))
            else:
                codes.append(argument_code(argument, names))
            constants.append(0 if identity is ANY_VALUE else memory.pointer(identity))
            is_written.append(isinstance(argument, ArrayArgument) and (argument.same_as or name) in written)

        present = map(memory.pointer, chain.from_iterable(conditions.items))
        # Looking up a name that must stay absent gives null.
        absent = ([*map(memory.pointer, pair), 0] for pair in conditions.absent)
        self._table = table = VariantTable(
            codes=memory.words(codes),
            constants=memory.words(constants),
            written=memory.words(is_written),
            guarded_items=memory.words(chain(present, *absent)),
            guarded_cells=memory.objects(chain.from_iterable(conditions.cells)),
            guard_checks=memory.objects(map(untraced, conditions.checks)),
            slot_count=abi.HEADER_SLOTS + len(function.parameters),
            name=function.name,
        )
        self.address = ctypes.addressof(table)
        if isinstance(code, CpuCode):
            table.gpu, table.run, table.scratch_bytes = NO_GPU, code.run_address, code.scratch_bytes
            table.size_weights, table.scalar_weights = map(memory.words, _hash_weights(function, signature))
            table.prints = code.reporter.prints
            for name in "on_print", "on_failure", "on_no_memory":
                setattr(table, name, untraced(getattr(code.reporter, name)))
        else:
            table.gpu, table.start = code.gpu.index, untraced(code.start)


def fill_slots(grid: Sequence[int], values: Iterable[Any]) -> Slots:
    """The slots of a launch, from one value per IR parameter: an address for a buffer, else a number."""
    words = [0] * abi.HEADER_SLOTS + [_slot_bits(value) for value in values]
    words[abi.GRID_SLOT : abi.GRID_SLOT + 3] = grid
    return (ctypes.c_int64 * len(words))(*words)


def _slot_bits(value: Any) -> int:
    if isinstance(value, np.generic):
        return int.from_bytes(np.asarray(value).tobytes(), "little")
    return struct.unpack("q", struct.pack("d", value))[0] if isinstance(value, float) else value


def _hash_weights(function: Function, signature: Signature) -> tuple[list[int], list[int]]:
    """For the hash of sizes and that of scalars: unrelated odd numbers for the slots that count, else 0."""
    is_size = [slot != abi.HOOK_SLOT for slot in range(abi.HEADER_SLOTS)]
    is_scalar = [False] * abi.HEADER_SLOTS
    for name, parameter in zip(function.names, function.parameters):
        of_array = isinstance(signature[name], ArrayArgument)
        is_size.append(of_array and not parameter.is_buffer)
        is_scalar.append(not of_array)
    weights = [pow(0x9E3779B97F4A7C15, slot + 1, 2**64) for slot in range(len(is_size))]
    return list(map(operator.mul, weights, is_size)), list(map(operator.mul, weights, is_scalar))


class NativeEntry:
    """`call(grid, *args, **kwargs)` runs the variant that fits, or else passes the call to `fallback`."""

    def __init__(
        self,
        engine: Engine,
        parameters: inspect.Signature,
        constant_names: Collection[str],
        fallback: Callable[..., None],
    ) -> None:
        self._engine = engine
        memory, listed = _Keeper(), parameters.parameters.values()
        self._table = KernelTable(
            parameter_count=len(listed),
            positional_count=sum(each.kind is not each.KEYWORD_ONLY for each in listed),
            is_constant=memory.words(each.name in constant_names for each in listed),
            defaults=memory.words(
                0 if each.default is each.empty else memory.pointer(each.default) for each in listed
            ),
            keyword_places={
                each.name: place
                for place, each in enumerate(listed, 1)
                if each.kind is not each.POSITIONAL_ONLY
            },
            fallback=fallback,
        )
        self.offer([])
        holder = ctypes.addressof(self._table), self._table, memory
        self.call: Callable[..., None] = engine.new_entry(holder)

    def offer(self, variants: Sequence[Variant]) -> None:
        """Replaces the variants to try, in one step, since other threads may be launching."""
        for constant in chain.from_iterable(variant.constants for variant in variants):
            self._engine.learn_constant(constant)
        memory = _Keeper()
        addresses = memory.words(variant.address for variant in variants)
        self._table.variants = addresses, memory, tuple(variants)
