"""Emits level 1 instructions for the vector unit, over the corner of each tile that is used."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from tegula.errors import CompileError
from tegula.ir import nodes
from tegula.ir.index import Const, Expr
from tegula.ir.ops import OPS
from tegula.ir.types import DType, Shape, uint8
from tegula.pto.export.a3 import NEEDS_SCRATCH, ROW_BYTES, refusal, takes_scalar
from tegula.pto.export.analysis import Analysis, Box, Corner, matrix, whole
from tegula.pto.export.scalars import Scalars
from tegula.pto.instructions import COMPARISON, SPELLINGS
from tegula.pto.syntax import PtoValue
from tegula.pto.types import ELEMENTS, PtoTile

Source = nodes.Value | Expr | PtoValue
"""A value of the kernel, a scalar, or a tile that has been emitted."""


class TileExport:
    def __init__(self, analysis: Analysis, scalars: Scalars) -> None:
        self.analysis, self.scalars = analysis, scalars
        self.emitted: dict[nodes.Value, PtoValue] = {}

    def refuse(self, reason: str) -> CompileError:
        return refusal(self.scalars.place, reason)

    def type_of(self, dtype: DType, shape: Shape) -> PtoTile:
        """Rows are padded to the length that the hardware needs."""
        if math.prod(shape[:-2]) > 1:
            raise self.refuse(f"its tiles have two axes, but this one has shape {list(shape)}")
        if dtype.is_bool:
            raise self.refuse("it has no tiles of bool, and a comparison can only feed `where` or `.to`")
        (rows, columns), unit = matrix(shape), ROW_BYTES // dtype.itemsize
        return PtoTile((rows, -(-columns // unit) * unit), ELEMENTS[dtype])

    def emit(
        self, name: str, operands: list[PtoValue], type: PtoTile, domain: Sequence[Expr], **fields: Any
    ) -> PtoValue:
        if name in NEEDS_SCRATCH:
            scratch = operands[0].type
            if name.startswith("pto.trem"):
                scratch = PtoTile((2, 2 * scratch.shape[1] + ROW_BYTES), scratch.element)
            operands = [*operands, self.scalars.add("tegula.undefined", [], scratch)]
        return self.scalars.add(name, operands, type, valid=tuple(map(self.scalars.extent, domain)), **fields)

    def uniform(self, source: Source) -> Expr | None:
        return (
            self.analysis.scalar(source)
            if isinstance(source, nodes.Value)
            else source
            if isinstance(source, Expr)
            else None
        )

    def tile(self, source: Source, shape: Shape, corner: Corner, into: PtoValue | None = None) -> PtoValue:
        """The source, broadcast to `shape` within the corner."""
        if scalar := self.uniform(source):
            value, type = self.scalars.value(scalar), self.type_of(scalar.dtype, shape)
            if value.type.dtype is scalar.dtype:
                return self.emit("pto.texpands", [value], type, corner, into=into)
            # A constant cannot be unsigned, so its bits are seen as such.
            signed = self.emit("pto.texpands", [value], self.type_of(value.type.dtype, shape), whole(shape))
            source = self.scalars.add("pto.treshape", [signed], type)
        elif isinstance(source, nodes.Value):
            type = self.type_of(source.dtype, shape)
            if source not in self.emitted:
                raise self.refuse("it has no operation that computes with positions, as `arange` does")
            (height, width), (rows, columns), tile = matrix(source.shape), matrix(shape), self.emitted[source]
            if width < columns:
                line = self.type_of(source.dtype, (height, columns))
                tile = self.emit(
                    "pto.trowexpand", [tile], line, (corner[0] if height == rows else Const(1), corner[1])
                )
            source = self.emit("pto.tcolexpand", [tile], type, corner) if height < rows else tile
        assert isinstance(source, PtoValue)
        return self.emit("pto.tmov", [source], source.type, corner, into=into) if into else source

    def elementwise(
        self, name: str, sources: Sequence[Source], type: PtoTile, shape: Shape, corner: Corner
    ) -> PtoValue:
        scalars = [self.uniform(source) for source in sources]
        if scalars[0] and (OPS[name].commutative or name == "div") and not scalars[-1]:
            sources, scalars, order = sources[::-1], scalars[::-1], -1 if name == "div" else 1
        else:
            order = 1
        operands = [self.tile(sources[0], shape, corner)]
        if len(sources) == 2 and scalars[1] and takes_scalar(name, type.element.dtype):
            instruction, operands = (
                SPELLINGS.get(((name,), ("tile", "scalar"))),
                [*operands, self.scalars.value(scalars[1])],
            )
        else:
            instruction = SPELLINGS.get(((name,), ("tile",) * len(sources)))
            operands += [self.tile(source, shape, corner) for source in sources[1:]]
        if not instruction:
            raise self.refuse(f"it has no operation for {name} on {type.element.dtype}")
        return self.emit(instruction.name, operands[::order], type, corner)

    def choose(self, mask: nodes.Value, a: Source, b: Source, shape: Shape, corner: Corner) -> PtoValue:
        """`where`. No tile of bools is made: comparisons are done here, and logic becomes more choices."""
        if box := self.analysis.box(mask, shape):
            return self.inlay(box, lambda part, old: self.tile(a, shape, part, old), b, shape, corner)
        op = mask.op
        match op and op.name, op.operands if op else []:
            case "broadcast", [inner]:
                return self.choose(inner, a, b, shape, corner)
            case "bitwise_not", [inner]:
                return self.choose(inner, b, a, shape, corner)
            case "bitwise_and", [first, second]:
                return self.choose(first, self.choose(second, a, b, shape, corner), b, shape, corner)
            case "bitwise_or", [first, second]:
                return self.choose(first, a, self.choose(second, a, b, shape, corner), shape, corner)
            case "bitwise_xor", [first, second]:
                both, neither = (self.choose(second, *pair, shape, corner) for pair in ((b, a), (a, b)))
                return self.choose(first, both, neither, shape, corner)
            case name, [left, right] if name and OPS[name].predicate:
                rows, columns = matrix(shape)
                sides = [self.tile(side, shape, corner) for side in (left, right)]
                type = self.type_of(uint8, (rows, -(-columns // 8)))
                bits = self.emit(
                    "pto.tcmp", sides, type, corner, attributes=COMPARISON.attribute((name, False))
                )
                options = [self.tile(option, shape, corner) for option in (a, b)]
                return self.emit("pto.tsel", [bits, *options], options[0].type, corner)
        raise self.refuse("a mask must come straight from comparisons")

    def inlay(
        self,
        box: Box,
        write: Callable[[Corner, PtoValue | None], PtoValue],
        outside: Source,
        shape: Shape,
        corner: Corner,
    ) -> PtoValue:
        """Within the corner: what `write` gives inside the box, and `outside` elsewhere."""
        if box.holds(corner):
            return write(corner, None)
        rows, columns = part = box.meet(corner)
        result = write(part, self.tile(outside, shape, corner))
        before = box._replace(stops=box.starts).meet(part)
        for margin in ((before[0], columns), (rows, before[1])):
            if all(extent.constant != 0 for extent in margin):
                result = self.tile(outside, shape, margin, result)
        return result
