"""What the header and the object of an exported kernel agree on."""

from __future__ import annotations

from ctypes import Structure, c_char, c_int64
from enum import IntEnum
from typing import NamedTuple

from tegula.backends.cpu.export.names import Scope, identifier
from tegula.backends.cpu.target import Target
from tegula.errors import TegulaError
from tegula.ir.nodes import Function
from tegula.ir.signature import ArrayArgument, ConstantArgument, ScalarArgument, Signature

MESSAGE_BYTES = 504


class CStatus(IntEnum):
    """`tegula_status`. Headers of several releases may meet in one program, so this never changes."""

    OK = 0
    ERROR_KERNEL = 1
    ERROR_ARGUMENT = 2
    ERROR_OVERLAP = 3
    ERROR_MEMORY = 4
    ERROR_CPU = 5


class Fault(Structure):
    """`tegula_fault`, which never changes either."""

    _fields_ = (("block", c_int64), ("message", c_char * MESSAGE_BYTES))


class Member(NamedTuple):
    """A parameter's place in the structure of arguments. An array's words there are its slots."""

    parameter: str
    name: str
    argument: ArrayArgument | ScalarArgument
    offset: int
    is_written: bool

    @property
    def slot_count(self) -> int:
        return 1 + 2 * self.argument.rank if isinstance(self.argument, ArrayArgument) else 1


class Interface(NamedTuple):
    prefix: str
    function: Function
    members: dict[str, Member]
    constants: dict[str, object]
    target: Target
    scratch_bytes: int


def header_scope(prefix: str) -> Scope:
    """Names that differ from those that every header defines."""
    ends = "args", "run", "run_blocks", "cpu_supported", "SCRATCH_BYTES", "SCRATCH_ALIGNMENT", "H_INCLUDED"
    return Scope(*(f"{prefix}_{end}" for end in ends))


def describe(
    stem: str, function: Function, signature: Signature, target: Target, scratch_bytes: int
) -> Interface:
    prefix = identifier(stem).rstrip("_")
    members, constants = {}, {}
    scope, written, end = header_scope(prefix), function.written_names(), 0
    for name, argument in signature.items():
        if isinstance(argument, ConstantArgument):
            constants[name] = argument.value
            continue
        if isinstance(argument, ScalarArgument) and argument.dtype.is_complex:
            raise TegulaError(
                f"cannot export the complex scalar {name!r} to C; pass its two parts, and use tg.complex"
            )
        # Every type here is aligned to its size.
        size = 8 if isinstance(argument, ArrayArgument) else argument.dtype.itemsize
        is_written = isinstance(argument, ArrayArgument) and (argument.same_as or name) in written
        member = members[name] = Member(name, scope.member(name), argument, end + -end % size, is_written)
        end = member.offset + member.slot_count * size
    return Interface(prefix, function, members, constants, target, scratch_bytes)
