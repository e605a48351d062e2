"""The meaning of each form of tile instruction, in the tile IR."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from tegula.ir.builder import Builder
from tegula.ir.nodes import Value
from tegula.ir.types import DType, Shape, TileType, bool_, float32, int32, uint8
from tegula.pto.instructions import (
    ATOMIC,
    AXES,
    COMPARISON,
    DOMAIN,
    INSTRUCTIONS,
    RELU,
    ROUNDING,
    SATURATION,
    domain_of,
)
from tegula.pto.lifting.conversion import convert
from tegula.pto.lifting.memory import Strided, between, box, window_access
from tegula.pto.syntax import PtoOp

_STRIP_BYTES = 32


def resized(ir: Builder, tile: Value, shape: Shape) -> Value:
    """The top left corner of a tile, with zeros beyond it."""
    corner = tuple(map(min, tile.shape, shape))
    if corner != tile.shape:
        tile = ir.pure("slice", [tile], TileType(tile.dtype, corner), starts=(0, 0), steps=(1, 1))
    for axis in (0, 1):
        if (missing := shape[axis] - tile.shape[axis]) > 0:
            zeros, grown = ([*tile.shape[:axis], n, *tile.shape[axis + 1 :]] for n in (missing, shape[axis]))
            parts = [tile, ir.constant(0, tile.dtype, tuple(zeros))]
            tile = ir.pure("concat", parts, TileType(tile.dtype, tuple(grown)), axis=axis)
    return tile


def _reduced(ir: Builder, tile: Value, mask: Value, combine: str, axis: int) -> Value:
    wide = ir.convert(
        tile, tile.dtype if tile.dtype.bits >= 32 else float32 if tile.dtype.is_float else int32
    )
    return ir.convert(ir.reduce(combine, wide, (axis,), mask), tile.dtype)


@dataclass
class _Work:
    """One instruction. A rule for it gives the elements that it computes, in any shape that holds them."""

    ir: Builder
    op: PtoOp
    domain: dict[str, Value]
    bounds: dict[str, int]
    """The greatest extent that each axis of the domain can have."""
    dtype: DType
    old: Value | None
    bits: dict[Value, Value]
    """The bools that a packed mask was made of, so that a select need not unpack it."""
    array_name: str

    @property
    def shape(self) -> Shape:
        return self.bounds["R"], self.bounds["C"]

    @property
    def mask(self) -> Value:
        return box(self.ir, (self.domain["R"], self.domain["C"]), self.shape)

    def elementwise(self, first: Value, *others: Value) -> Value:
        steps = INSTRUCTIONS[self.op.name].steps
        for place, step in enumerate(steps):
            first = self.ir.apply(step, first, *others[place : place + 1])
        return self.ir.broadcast(first, self.shape)

    def move(self, tile: Value) -> Value:
        return self.ir.convert(self.ir.apply("relu", tile) if RELU.of(self.op) else tile, self.dtype)

    def convert(self, tile: Value) -> Value:
        return convert(self.ir, tile, self.dtype, ROUNDING.of(self.op), SATURATION.of(self.op))

    def _bit_values(self) -> Value:
        return self.ir.apply("left_shift", 1, self.ir.convert(self.ir.iota((8,), 0), uint8))

    def compare(self, a: Value, b: Value) -> Value:
        ir, (step, swapped) = self.ir, COMPARISON.of(self.op)
        bits = ir.all([ir.apply(step, *((b, a) if swapped else (a, b))), self.mask])
        rows, count = self.shape[0], -(-self.shape[1] // 8)
        octets = ir.reshape(resized(ir, bits, (rows, 8 * count)), (rows, count, 8))
        packed = _reduced(ir, ir.where(octets, self._bit_values(), 0), ir.constant(True, bool_), "add", 2)
        result = resized(
            ir, ir.convert(ir.reshape(packed, (rows, count)), self.dtype), self.op.result.type.shape
        )
        self.bits[result] = bits
        return result

    def select(self, mask: Value, a: Value, b: Value) -> Value:
        ir, (rows, count) = self.ir, mask.shape
        if not (bits := self.bits.get(mask)):
            octets = ir.reshape(ir.convert(mask, uint8), (rows, count, 1))
            tests = ir.apply("not_equal", ir.apply("bitwise_and", octets, self._bit_values()), 0)
            bits = ir.reshape(tests, (rows, 8 * count))
        return ir.where(resized(ir, bits, self.shape), a, b)

    def reduce(self, tile: Value) -> Value:
        instruction = INSTRUCTIONS[self.op.name]
        line = _reduced(self.ir, tile, self.mask, instruction.steps[0], int(instruction.output == "column"))
        return self.ir.broadcast(
            line, tuple(n if n > 1 else full for n, full in zip(line.shape, self.op.result.type.shape))
        )

    def transpose(self, tile: Value) -> Value:
        return self.ir.transpose(tile, (1, 0))

    def fill(self, tile: Value) -> Value:
        ir, shape, pad = self.ir, self.op.result.type.shape, self.op.attributes.get("pad", 0)
        low, high = self.dtype.limits
        outside = self.old if self.old and not pad else ir.constant((0, 0, high, low)[int(pad)], self.dtype)
        return ir.where(
            box(ir, (self.domain["R"], self.domain["C"]), shape), resized(ir, tile, shape), outside
        )

    def _check_corner(self, corner: Sequence[Value], shape: Shape) -> None:
        ir, extents = self.ir, (self.domain["R"], self.domain["C"])
        ir.check(
            ir.all(
                between(ir, 0, at, ir.apply("sub", n, extent))
                for at, n, extent in zip(corner, shape, extents)
            ),
            *(f"{self.op.name}: ", extents[0], " x ", extents[1]),
            *(" elements at (", corner[0], ", ", corner[1]),
            f") do not fit in a tile of {shape[0]} x {shape[1]}",
        )

    def _shifted(self, tile: Value, corner: Sequence[Value], shape: Shape) -> Value:
        """result[i, j] = tile[corner[0] + i, corner[1] + j], or any element where that is outside."""
        for axis in (1, 0):
            tile = self.ir.slice(tile, axis, corner[axis], 1, shape[axis])
        return tile

    def extract(self, tile: Value, *corner: Value) -> Value:
        self._check_corner(corner, tile.shape)
        return self._shifted(tile, corner, self.shape)

    def insert(self, tile: Value, *corner: Value) -> Value:
        ir, old = self.ir, self.old
        assert old
        self._check_corner(corner, old.shape)
        spans = [
            [ir.clamp(bound, 0, n) for bound in (at, ir.apply("add", at, self.domain[axis]))]
            for at, axis, n in zip(corner, "RC", old.shape)
        ]
        covered = ir.all(
            ir.interval(start, stop, old.shape, axis) for axis, (start, stop) in enumerate(spans)
        )
        return ir.where(
            covered, self._shifted(tile, [ir.apply("negative", at) for at in corner], old.shape), old
        )

    def matmul(self, *operands: Value) -> Value:
        ir, given = self.ir, dict(zip(INSTRUCTIONS[self.op.name].inputs, operands))
        start = ir.convert(given.get("accumulator") or given.get("bias") or ir.constant(0), self.dtype)
        ranges = [bound for axis in "RKC" for bound in (ir.constant(0), self.domain[axis])]
        type = TileType(self.dtype, self.shape)
        return ir.pure("matmul", [given["left"], given["right"], start, *ranges], type, precision=None)

    def _access(self, window: Strided) -> list[Value]:
        rows, columns = self.domain["R"], self.domain["C"]
        return [
            window.array.buffer,
            *window_access(self.ir, window, rows, columns, self.shape, self.array_name),
        ]

    def load(self, window: Strided) -> Value:
        operands = [*self._access(window), self.ir.constant(0, self.dtype)]
        return self.ir.op("load", operands, [TileType(self.dtype, self.shape)]).result

    def store(self, tile: Value, window: Strided) -> None:
        operands = [*self._access(window), self.move(tile)]
        if ATOMIC.of(self.op):
            self.ir.op("atomic", operands, [TileType(self.dtype, self.shape)], combine="add")
        else:
            self.ir.op("store", operands, unique=True)

    def adapted(self, role: str, operand: Any) -> Any:
        """An operand in the shape and the dtype that the rules expect."""
        ir = self.ir
        if role == "scalar":
            tiles = (
                value.type for value in (*self.op.operands, *self.op.results) if hasattr(value.type, "shape")
            )
            return ir.convert(operand, next(tiles).element.dtype)
        if role == "strip":
            period = min(operand.shape[1], _STRIP_BYTES // operand.dtype.itemsize)
            (rows, columns), strip = self.shape, resized(ir, operand, (self.shape[0], period))
            if period == 1:
                return strip
            count = -(-columns // period)
            repeated = ir.broadcast(ir.reshape(strip, (rows, 1, period)), (rows, count, period))
            return resized(ir, ir.reshape(repeated, (rows, count * period)), self.shape)
        if role in AXES and role not in ("mask", "whole"):
            return resized(ir, operand, tuple(self.bounds.get(axis, 1) for axis in AXES[role]))
        return operand

    def merged(self, role: str, computed: Value) -> Value:
        """The whole result, which has the old elements wherever the instruction writes none."""
        ir, shape = self.ir, self.op.result.type.shape
        result = resized(ir, computed, shape)
        if not self.old or role == "whole":
            return result
        count = ir.apply("floor_divide", ir.apply("add", self.domain["C"], 7), 8)
        extents = {**self.domain, "1": ir.constant(1), "B": count}
        return ir.where(box(ir, [extents[axis] for axis in AXES[role]], shape), result, self.old)


def lift_instruction(
    ir: Builder,
    op: PtoOp,
    operands: Sequence[Any],
    extents: Sequence[Value],
    old: Value | None,
    bits: dict[Value, Value],
    array_name: str,
) -> Value | None:
    instruction = INSTRUCTIONS[op.name]
    roles = instruction.roles(op.operands)
    tiles = [
        (role, value.type)
        for role, value in zip((*roles, instruction.output), op.operands + op.results)
        if role in AXES
    ]
    bounds: dict[str, int] = {}
    for role, type in tiles:
        limits = domain_of(["tile" if role == "mask" else role], [type.shape])
        for axis, limit in limits.items():
            limit *= 8 if (role, axis) == ("mask", "C") else 1
            bounds[axis] = min(limit, bounds.get(axis, limit))
    domain = {}
    for axis, extent in zip(DOMAIN, extents):
        message = f"{op.name}: the valid extent ", extent, f" exceeds the tile's {bounds[axis]}"
        ir.check(ir.apply("less_equal", extent, bounds[axis]), *message)
        domain[axis] = ir.clamp(extent, 0, bounds[axis])
    dtype = (op.results or op.operands)[-1].type.element.dtype
    work = _Work(ir, op, domain, bounds, dtype, old, bits, array_name)
    rule: Callable[..., Value] = getattr(work, instruction.form)
    computed = rule(*map(work.adapted, roles, operands))
    return work.merged(instruction.output, computed) if instruction.output else None
