"""What the runtime needs beyond the builder: structures, atomics and calls into CPython."""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from tegula.backends.cpu.llvm.builder import (
    BOOL,
    I32,
    I64,
    PTR,
    VOID,
    LlvmBuilder,
    LlvmModule,
    Operand,
    Type,
    Val,
)
from tegula.backends.cpu.native.layout import ProcessState
from tegula.host.system import OBJECT_HEADER_BYTES

WORD = 8


class Record:
    """A ctypes structure at a run-time address. Integer fields read as int64, whatever their width."""

    def __init__(self, layout: type[ctypes.Structure], address: Val) -> None:
        self.layout = layout
        self.address = address
        self._builder = address.builder
        self._types = {field[0]: field[1] for field in layout._fields_}

    @classmethod
    def on_stack(cls, b: LlvmBuilder, layout: type[ctypes.Structure]) -> Record:
        return cls(layout, b.allocate(I64, ctypes.sizeof(layout) // WORD))

    @classmethod
    def item(cls, layout: type[ctypes.Structure], array: Val, index: Operand) -> Record:
        return cls(layout, array.builder.offset(array, index, ctypes.sizeof(layout)))

    def at(self, name: str) -> Val:
        return self._builder.offset(self.address, getattr(self.layout, name).offset)

    def _type(self, name: str) -> Type:
        integers: dict[type, Type] = {ctypes.c_int64: I64, ctypes.c_int32: I32, ctypes.c_uint32: I32}
        return integers.get(self._types[name], PTR)

    def __getitem__(self, name: str) -> Val:
        value = self._builder.load(self._type(name), self.at(name))
        return value if value.type == PTR else value.cast(I64)

    def __setitem__(self, name: str, value: Operand) -> None:
        type = self._type(name)
        value = value.cast(type) if isinstance(value, Val) else self._builder.const(type, value)
        self._builder.store(value, self.at(name))

    def update(self, **values: Operand) -> None:
        for name, value in values.items():
            self[name] = value

    def load_atomic(self, name: str) -> Val:
        return self._builder.emit(I64, f"load atomic i64, {self.at(name)} acquire, align 8")

    def store_atomic(self, name: str, value: int) -> None:
        self._builder.do(f"store atomic i64 {int(value)}, {self.at(name)} release, align 8")

    def modify_atomic(self, name: str, operation: str, value: Operand) -> Val:
        """Applies an `atomicrmw` operation to a field, and gives what that held before."""
        operand = integer(self._builder, value)
        return self._builder.emit(I64, f"atomicrmw {operation} {self.at(name)}, {operand} acq_rel")

    def swap_if(self, name: str, expected: int, value: int) -> Val:
        """Atomically replaces a field's value if it is `expected`, and tells whether it was."""
        b = self._builder
        pair = b.emit(VOID, f"cmpxchg {self.at(name)}, i64 {int(expected)}, i64 {int(value)} acq_rel acquire")
        return b.emit(BOOL, f"extractvalue {{i64, i1}} {pair.text}, 1")


@contextmanager
def define(
    module: LlvmModule, name: str, result: Type, *parameters: Type, exported: bool = False
) -> Iterator[LlvmBuilder]:
    """A function. One with a result gives 0, false or null if it reaches its end."""
    b = module.function(name, result, parameters, exported=exported)
    yield b
    b.finish(None if result == VOID else b.const(result, 0))


def give_up_if(condition: Val, result: Type = BOOL) -> None:
    """Returns 0, false, null or nothing if the condition holds."""
    b = condition.builder
    with b.if_(condition):
        b.return_(None if result == VOID else b.const(result, 0))


@contextmanager
def each_until_null(array: Val, width: int = 1) -> Iterator[list[Val]]:
    """A loop over an array of groups of `width` pointers, which a null pointer ends."""
    b = array.builder
    place = b.variable(array)
    with b.loop() as done:
        group = place.get()
        b.leave_unless(word(PTR, group, 0).ne(0), done)
        place.set(b.offset(group, width * WORD))
        yield [word(PTR, group, index) for index in range(width)]


def integer(b: LlvmBuilder, value: Operand) -> Val:
    return value if isinstance(value, Val) else b.const(I64, value)


def word(type: Type, array: Val, index: Operand) -> Val:
    return array.builder.load(type, array.builder.offset(array, index, WORD))


def set_word(array: Val, index: Operand, value: Operand) -> None:
    b = array.builder
    b.store(integer(b, value), b.offset(array, index, WORD))


def stack_words(count: Val) -> Val:
    return count.builder.emit(PTR, f"alloca i64, {count}")


def absolute(value: Val) -> Val:
    return value.builder.maximum(value, -value)


def address_of(b: LlvmBuilder, function: str) -> Val:
    return Val(b, PTR, f"@{function}")


def process_state(b: LlvmBuilder) -> Record:
    b.module.declarations["state"] = "@state = external global i8"
    return Record(ProcessState, Val(b, PTR, "@state"))


def now(b: LlvmBuilder) -> Val:
    """CPython's `perf_counter_ns`, which needs no GIL."""
    if sys.version_info >= (3, 13):
        time = b.allocate(I64)
        b.call("PyTime_PerfCounterRaw", I32, time)
        return b.load(I64, time)
    return b.call("_PyTime_GetPerfCounter", I64)


def type_of(value: Val) -> Val:
    return value.builder.load(PTR, value.builder.offset(value, OBJECT_HEADER_BYTES - WORD))


def release(reference: Val) -> Val:
    """Drops a new reference or a null, and gives back the pointer, which is then good for comparing only."""
    reference.builder.call("Py_DecRef", VOID, reference)
    return reference


def call_python(function: Val, *arguments: Val) -> Val:
    """A new reference to the result, or null with an exception set."""
    b = function.builder
    vector = b.allocate(PTR, len(arguments) + 1)
    for index, argument in enumerate(arguments):
        set_word(vector, index, argument)
    return b.call("PyObject_Vectorcall", PTR, function, vector, integer(b, len(arguments)), b.const(PTR, 0))


def look_up(dictionary: Val, key: Val) -> Val:
    """The integer that a dictionary holds for a key, or 0."""
    return dictionary.builder.call("look_up", I64, dictionary, key)


def define_look_up(module: LlvmModule) -> None:
    with define(module, "look_up", I64, PTR, PTR) as b:
        found = b.call("PyDict_GetItem", PTR, *b.parameters)
        with b.if_(found.ne(0)):
            b.return_(b.call("PyLong_AsLongLong", I64, found))
