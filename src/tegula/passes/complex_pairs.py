"""Holds each complex tile as two tiles of floats, and each complex array as floats that alternate."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial, reduce
from typing import Any

from tegula.errors import CompileError
from tegula.ir.nodes import Function, Op, Region, Value
from tegula.ir.types import BufferType, DType, TileType, with_extent
from tegula.passes.complex_arithmetic import RULES, Pair, multiply, number_like, select
from tegula.passes.contraction import contract_sums
from tegula.passes.retyping import Parts, Retyping

_ADVICE = "use .real, .imag or abs() of it"


def refuse_complex_order(function: Function) -> None:
    for op in function.body.walk():
        compares = op.name in ("argsort", "softmax") or op.attributes.get("combine") in ("maximum", "minimum")
        if compares and (dtype := op.operands[0].dtype).is_complex:
            raise CompileError(f"{dtype} has no order, so no value is largest or first; {_ADVICE}", op.span)


def lower_complex(function: Function) -> Function:
    if not (pairs := _Pairs(function)).is_needed():
        return function
    # Once a complex matmul has absorbed its sum, both parts can accumulate in place.
    contract_sums(function)
    return pairs.run()


class _Pairs(Retyping):
    advice = _ADVICE

    def replaces(self, dtype: DType) -> bool:
        return dtype.is_complex

    def part_types(self, type: TileType | BufferType) -> Sequence[TileType | BufferType]:
        part = type.dtype.part
        if isinstance(type, BufferType):
            return [BufferType(part, min(type.step, part.itemsize), parts=2)]
        return [TileType(part, type.shape)] * 2

    def lowered(self, op: Op, *operands: Parts) -> Parts | None:
        builder, combine = self.builder, op.attributes.get("combine")
        values = [Pair(*parts) if len(parts) == 2 else parts[0] for parts in operands]
        if op.name in RULES:
            return [builder.broadcast(part, op.result.shape) for part in RULES[op.name](builder, *values)]
        match op.name, values:
            case "constant", _:
                numbers = op.attributes["value"], 0
                return [builder.constant(each, op.result.dtype.part, op.result.shape) for each in numbers]
            case "convert", _:
                return self._converted(op, operands[0])
            case "reduce" | "scan", _ if combine == "add":
                return self.each_part(op, *operands)
            case "reduce", [Pair() as z, Value() as mask] if combine == "mul":
                z = select(builder, mask, z, number_like(builder, z, 1))
                return reduce(partial(self._product, running=False), op.attributes["axes"], z)
            case "scan", [Pair() as z] if combine == "mul":
                return self._product(z, op.attributes["axis"], running=True, reverse=op.attributes["reverse"])
            case "matmul", [Pair() as a, Pair() as b, Pair() as acc, *_]:
                return self._matmul(op, a, b, acc, [bound for [bound] in operands[3:]])
            case "load" | "atomic", [_, Value() as offsets, *_] if combine in (None, "add"):
                places = [self._offsets(op, offsets, builder.constant(part)) for part in (0, 1)]
                return self.each_part(op, operands[0], places, *operands[2:])
            case "store", [Value() as buffer, Value() as offsets, Value() as mask, Pair() as z]:
                return self._store(op, buffer, offsets, mask, z)
            case "prefetch", [Value() as buffer, Value() as offsets, Value() as mask]:
                return builder.copy(op, [buffer, self._offsets(op, offsets, builder.constant(0)), mask])
            case "breakpoint", _:
                return builder.copy(op, [value for [value] in operands])
        return None

    def _converted(self, op: Op, parts: Parts) -> Parts | None:
        builder, dtype = self.builder, op.result.dtype
        if dtype.is_bool:
            return [builder.any(builder.convert(part, dtype) for part in parts)]
        if not dtype.is_complex:
            return None
        # Only between equal dtypes does a mode round to whole numbers.
        exact = op["a"].dtype is dtype.part
        real, *imag = (
            builder.convert(part, dtype.part, None if exact else op.attributes["round_mode"])
            for part in parts
        )
        return real, *(imag or [builder.constant(0, dtype.part, real.shape)])

    def _offsets(self, op: Op, offsets: Value, part: Value) -> Value:
        """Where the real part (0) or the imaginary part (1) of each element is."""
        apply, buffer = self.builder.apply, op["buffer"].type
        assert isinstance(buffer, BufferType)
        if buffer.step == 1:
            return apply("add", offsets, apply("mul", part, buffer.dtype.part.itemsize))
        return apply("add", apply("mul", offsets, 2), part)

    def _store(self, op: Op, buffer: Value, offsets: Value, mask: Value, z: Pair) -> Parts:
        """One store with an axis more, which back ends can see is dense."""
        builder = self.builder
        part = builder.iota((2, *op.joint_shape), 0)
        value = builder.where(builder.apply("equal", part, 0), *z)
        return builder.copy(op, [buffer, self._offsets(op, offsets, part), mask, value])

    def _matmul(self, op: Op, a: Pair, b: Pair, acc: Pair, bounds: Sequence[Value]) -> Parts:
        builder, type = self.builder, TileType(a.real.dtype, op.result.shape)

        def plus(total: Value, left: Value, right: Value) -> Value:
            return builder.pure("matmul", [left, right, total, *bounds], type, **op.attributes)

        real, imag = plus(acc.real, a.real, b.real), acc.imag
        if a.imag.constant != 0 and b.imag.constant != 0:
            real = plus(real, a.imag, builder.apply("negative", b.imag))
        if b.imag.constant != 0:
            imag = plus(imag, a.real, b.imag)
        if a.imag.constant != 0:
            imag = plus(imag, a.imag, b.real)
        return real, builder.broadcast(imag, type.shape)

    def _product(self, z: Pair, axis: int, *, running: bool, reverse: bool = False) -> Pair:
        builder, type = self.builder, z.real.tile_type
        row = type._replace(shape=with_extent(type.shape, axis, 1))
        left, right = (Pair(Value(row), Value(row)) for _ in range(2))
        with builder.inside(Region([*left, *right])) as region:
            region.yields = list(multiply(builder, left, right))
        operands = [builder.constant(0), builder.constant(type.shape[axis]), *z]
        attributes: dict[str, Any] = {"axis": axis, "reverse": reverse, "running": running}
        scan = builder.op("combine_rows", operands, [type if running else row] * 2, [region], **attributes)
        return Pair(*scan.results)
