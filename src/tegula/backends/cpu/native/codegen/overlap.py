"""Quick proofs that written arrays overlap nothing. Where they fail, Python finds the exact answer."""

from __future__ import annotations

from tegula.backends.cpu.llvm.builder import BOOL, I64, PTR, LlvmModule, Val
from tegula.backends.cpu.native.codegen.arrays import Passed, address, byte_stride, extent, is_array
from tegula.backends.cpu.native.codegen.support import Record, absolute, define, give_up_if, word


def define_overlap(module: LlvmModule) -> None:
    define_overlap_proofs(module)
    _may_write(module)


def define_overlap_proofs(module: LlvmModule) -> None:
    _is_nested(module)
    _reach(module)
    _are_apart(module)


def _is_nested(module: LlvmModule) -> None:
    """is_nested(array): each stride steps over all that the smaller ones reach, so no two elements meet."""
    with define(module, "is_nested", BOOL, PTR) as b:
        array = Record(Passed, b.parameters[0])
        with b.range(0, array["rank"]) as axis, b.if_(extent(array, axis) > 1):
            stride, covered = absolute(byte_stride(array, axis)), b.variable(array["itemsize"])
            with b.range(0, array["rank"]) as other:
                step = absolute(byte_stride(array, other))
                is_inner = (step <= stride) & other.ne(axis)
                covered.set(covered.get() + b.select(is_inner, step * (extent(array, other) - 1), 0))
            give_up_if(stride < covered.get())
        b.return_(b.const(BOOL, 1))


def _reach(module: LlvmModule) -> None:
    """reach(array, period, lowest) gives the number of bytes from the lowest that the array touches.

    With a period other than 0, it leaves out the axes that step by a multiple of that.
    """
    with define(module, "reach", I64, PTR, I64, PTR) as b:
        array, (period, lowest) = Record(Passed, b.parameters[0]), b.parameters[1:]
        low, length = b.variable(address(array)), b.variable(array["itemsize"])
        with b.range(0, array["rank"]) as axis:
            stride = byte_stride(array, axis)
            distance = b.variable(stride * (extent(array, axis) - 1))
            with b.if_(period.ne(0)), b.if_((stride % period).eq(0)):
                distance.set(0)
            low.set(low.get() + b.minimum(distance.get(), 0))
            length.set(length.get() + absolute(distance.get()))
        b.store(low.get(), lowest)
        b.return_(length.get())


def _are_apart(module: LlvmModule) -> None:
    """are_apart(first, second): their bytes lie in separate ranges, outright or modulo one of the strides.

    The second way covers interleaved arrays, and columns side by side.
    """
    with define(module, "are_apart", BOOL, PTR, PTR) as b:
        first, second = (Record(Passed, parameter) for parameter in b.parameters)
        lowest = b.allocate(I64)

        def ranges(period: Val) -> tuple[Val, Val, Val]:
            first_length, first_low = b.call("reach", I64, first.address, period, lowest), b.load(I64, lowest)
            second_length = b.call("reach", I64, second.address, period, lowest)
            return first_length, second_length, b.load(I64, lowest) - first_low

        first_length, second_length, gap = ranges(b.const(I64, 0))
        with b.if_((gap >= first_length) | (gap + second_length <= 0)):
            b.return_(b.const(BOOL, 1))
        with b.range(0, first["rank"]) as axis:
            period = absolute(byte_stride(first, axis))
            with b.if_(period > 0):
                first_length, second_length, gap = ranges(period)
                gap = (gap % period + period) % period
                with b.if_((gap >= first_length) & (gap + second_length <= period)):
                    b.return_(b.const(BOOL, 1))


def _may_write(module: LlvmModule) -> None:
    """may_write(written, passed, parameter_count)"""
    with define(module, "may_write", BOOL, PTR, PTR, I64) as b:
        written, passed, count = b.parameters
        with b.range(0, count) as place, b.if_(word(I64, written, place).ne(0)):
            array = Record.item(Passed, passed, place)
            give_up_if(array["is_writable"].eq(0))
            with b.if_(array["is_empty"].eq(0) & array["first_place"].eq(place)):
                give_up_if(~b.call("is_nested", BOOL, array.address))
                with b.range(0, count) as other_place:
                    other = Record.item(Passed, passed, other_place)
                    with (
                        b.if_(is_array(other)),
                        b.if_(other["is_empty"].eq(0) & other["first_place"].ne(place)),
                        b.if_(~b.call("are_apart", BOOL, array.address, other.address)),
                    ):
                        give_up_if(~b.call("are_apart", BOOL, other.address, array.address))
        b.return_(b.const(BOOL, 1))
