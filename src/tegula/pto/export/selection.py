"""Walks specialised tile IR, and gives a level 1 function of real PTO operations."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tegula.ir import nodes
from tegula.ir.folding import identity
from tegula.ir.index import Const, Expr, slope, substitute
from tegula.ir.index.polynomials import from_terms, terms_of
from tegula.ir.types import Shape, float32
from tegula.pto.export.a3 import BOX_EXTENT, CONVERSIONS
from tegula.pto.export.analysis import (
    COLUMN,
    ROW,
    Analysis,
    Box,
    Corner,
    is_turned,
    matrix,
    reduced_axes,
    whole,
)
from tegula.pto.export.scalars import Scalars
from tegula.pto.export.tiles import TileExport
from tegula.pto.instructions import ATOMIC, INSTRUCTIONS, ROUNDING, SATURATION
from tegula.pto.syntax import PtoBlock, PtoFunction, PtoOp, PtoValue
from tegula.pto.types import INDEX, PtoTile, PtoView, from_ir

_REDUCTIONS = {
    (each.steps[0], each.output): name for name, each in INSTRUCTIONS.items() if each.form == "reduce"
}
# Deeper scalars are computed where they stand, which bounds recursion.
_MAX_DEPTH = 32


def select_instructions(kernel: nodes.Function, shapes: Mapping[str, Shape]) -> PtoFunction:
    return _Selection(kernel, shapes).run()


class _Selection:
    """Each `on_*` method takes the operation of that name, and the corner of its result that is used."""

    def __init__(self, kernel: nodes.Function, shapes: Mapping[str, Shape]) -> None:
        self.analysis, self.scalars = Analysis(kernel), Scalars()
        self.tiles = TileExport(self.analysis, self.scalars)
        self.refuse = self.tiles.refuse
        self._kernel = kernel
        self._arrays: dict[nodes.Value, tuple[PtoValue, Shape]] = {}
        self._views: dict[tuple[PtoValue, int], PtoValue] = {}
        self._products: set[nodes.Value] = set()
        self._first_turns: dict[nodes.Value, Expr] = {}
        """For each accumulator that starts as zeros, the counter of its loop."""
        for name, parameter in zip(kernel.names, kernel.parameters):
            self.scalars.prologue.arguments.append(value := PtoValue(from_ir(parameter.type), name))
            if parameter.is_buffer:
                self._arrays[parameter] = value, shapes[name]
            else:
                self.scalars.known[self.analysis.formulas[parameter]] = value
        axes = (op.attributes["axis"] for op in kernel.body.walk() if op.name in ("block_idx", "block_num"))
        self.scalars.grid_parameters = [
            PtoValue(INDEX, f"grid_{axis}") for axis in "xy"[: max(axes, default=0)]
        ]

    def run(self) -> PtoFunction:
        with self.scalars.inside(PtoBlock()) as body:
            self._region(self._kernel.body)
        attributes = (
            {"grid_parameters": len(self.scalars.grid_parameters)} if self.scalars.grid_parameters else {}
        )
        block = PtoBlock(
            self.scalars.prologue.arguments + self.scalars.grid_parameters,
            self.scalars.prologue.ops + body.ops,
        )
        return PtoFunction(self._kernel.name, None, block, attributes)

    def _region(self, region: nodes.Region) -> None:
        analysis = self.analysis
        for op in region.ops:
            self.scalars.place = op.span
            rule: Callable[..., Any] | None = getattr(
                self, f"on_{op.name}", self._elementwise if op.definition.elementwise else None
            )
            if op.regions or not op.results or op.name == "atomic":
                if not rule:
                    raise self.refuse(f"it has no operation for {op.name}")
                rule(op)
            elif op.result in analysis.formulas:
                if (scalar := analysis.scalar(op.result)) and scalar.depth > _MAX_DEPTH:
                    self.scalars.value(scalar)
            elif op.result in analysis.used and (op.name == "load" or not op.result.dtype.is_bool):
                if not rule:
                    raise self.refuse(f"it has no operation for {op.name}")
                self.tiles.emitted[op.result] = rule(op, analysis.used[op.result])

    def _type(self, op: nodes.Op) -> PtoTile:
        return self.tiles.type_of(op.result.dtype, op.result.shape)

    def _scalar(self, value: nodes.Value, what: str) -> Expr:
        if not (scalar := self.analysis.scalar(value)):
            raise self.refuse(f"{what} cannot depend on the elements of a tile, or on comparing floats")
        return scalar

    # The vector unit

    def _elementwise(self, op: nodes.Op, corner: Corner) -> PtoValue:
        return self.tiles.elementwise(op.name, op.operands, self._type(op), op.result.shape, corner)

    def on_where(self, op: nodes.Op, corner: Corner) -> PtoValue:
        mask, a, b = op.operands
        return self.tiles.choose(mask, a, b, op.result.shape, corner)

    def on_broadcast(self, op: nodes.Op, corner: Corner) -> PtoValue:
        return self.tiles.tile(op["a"], op.result.shape, corner)

    def on_convert(self, op: nodes.Op, corner: Corner) -> PtoValue:
        source, dtype, shape = op["a"], op.result.dtype, op.result.shape
        if source.dtype.is_bool:
            return self.tiles.choose(source, Const(1, dtype), Const(0, dtype), shape, corner)
        tile = self.tiles.tile(source, shape, corner)
        if (source.dtype, dtype) not in CONVERSIONS:
            raise self.refuse(f"a3 cannot convert {source.dtype} to {dtype}")
        to_integer = source.dtype.is_float and dtype.is_integer
        mode = op.attributes["round_mode"] or ("trunc" if to_integer else "rint")
        attributes = ROUNDING.attribute(mode) | SATURATION.attribute(to_integer)
        return self.tiles.emit("pto.tcvt", [tile], self._type(op), corner, attributes=attributes)

    def on_reshape(self, op: nodes.Op, corner: Corner) -> PtoValue:
        source, type, turned = op["a"], self._type(op), is_turned(op)
        part = whole(source.shape) if turned is None else (corner[1], corner[0]) if turned else corner
        tile = self.tiles.tile(source, source.shape, part)
        if turned is not None:
            return self.tiles.emit("pto.ttrans", [tile], type, part) if turned else tile
        if (tile.type.shape, type.shape) != (matrix(source.shape), matrix(op.result.shape)):
            raise self.refuse("it reshapes only tiles whose rows are multiples of 32 bytes")
        return self.scalars.add("pto.treshape", [tile], type)

    on_transpose = on_reshape

    def on_reduce(self, op: nodes.Op, corner: Corner) -> PtoValue:
        (source, mask), combine = op.operands, op.attributes["combine"]
        part, shape = self.analysis.reduced_corner(op), matrix(source.shape)
        tile = self.tiles.choose(
            mask, source, Const(identity(combine, source.dtype), source.dtype), shape, part
        )
        for axis in reversed(reduced_axes(op)):
            if not (name := _REDUCTIONS.get((combine, "column" if axis else "row"))):
                raise self.refuse("it has no reduction that multiplies")
            shape = (shape[0], 1) if axis else (1, shape[1])
            tile = self.tiles.emit(name, [tile], self.tiles.type_of(source.dtype, shape), part)
            part = part[0], Const(1)
        return tile

    # The matrix unit

    def on_matmul(self, op: nodes.Op, corner: Corner) -> PtoValue:
        a, b, acc, *bounds = op.operands
        limits = [self._scalar(bound, "the valid region of a product") for bound in bounds]
        if any(start.constant != 0 for start in limits[::2]):
            raise self.refuse("the valid region of a product must start at the tile's corner")
        if any(n % BOX_EXTENT for operand in (a, b) for n in operand.shape[-2:]) or any(
            self.tiles.type_of(each.dtype, each.shape).shape != matrix(each.shape) for each in (a, b)
        ):
            raise self.refuse(f"the extents of a product must be multiples of {BOX_EXTENT}, and of 32 bytes")
        rows, columns, depth = domain = self.analysis.product_domain(op)
        operands = [self.tiles.tile(a, a.shape, (rows, depth)), self.tiles.tile(b, b.shape, (depth, columns))]
        self._products.add(op.result)
        type, shape = self._type(op), op.result.shape
        if (rows, columns) != corner:
            raise self.refuse("more of this product is used than its operands give; load them with pad_value")

        def product(accumulating: bool) -> PtoValue:
            start = [self.tiles.tile(acc, shape, corner)] if accumulating else []
            return self.tiles.emit("pto.tmatmul" + ".acc" * accumulating, [*start, *operands], type, domain)

        if acc not in self._first_turns:
            return product(acc.constant != 0)
        # Nothing can fill an accumulator with zeros, so the first turn starts afresh.
        choice = PtoOp(
            "scf.if",
            self.scalars.place,
            [self.scalars.value(self._first_turns[acc] > 0)],
            regions=[PtoBlock(), PtoBlock()],
        )
        for branch, accumulating in zip(choice.regions, (True, False)):
            with self.scalars.inside(branch):
                branch.yields.append(product(accumulating))
        self.scalars.block.ops.append(choice)
        return choice.add_result(type)

    # Memory

    def _box(self, op: nodes.Op) -> Box:
        box = self.analysis.box(op["mask"], op.joint_shape)
        if not box or not box.is_corner or op["buffer"] not in self._arrays:
            raise self.refuse(
                "it moves only boxes of one array, at offsets that are known not to be negative"
            )
        return box

    def _window(self, op: nodes.Op, corner: Corner) -> PtoValue:
        (pointer, extents), offsets = self._arrays[op["buffer"]], self.analysis.formulas.get(op["offsets"])
        rows, columns = matrix(op.joint_shape)
        down, across = (offsets and slope(offsets, axis) for axis in (ROW, COLUMN))
        stride = max(matrix(extents)[1], 1) if rows == 1 else down and down.constant
        if not offsets or not stride or stride < 0 or (columns > 1 and across is not Const(1)):
            raise self.refuse("it moves only evenly spaced rows of adjacent elements")
        stride, element = int(stride), pointer.type.element
        if (pointer, stride) not in self._views:
            with self.scalars.inside(self.scalars.prologue):
                entries = [
                    self.scalars.value(Const(n)) for n in (math.prod(extents) // stride, stride, stride, 1)
                ]
                view = self.scalars.add(
                    "pto.make_tensor_view", [pointer, *entries], PtoView((None, None), element, False)
                )
                self._views[pointer, stride], view.name = view, f"{pointer.name}_view"
        base = substitute(offsets, {ROW: Const(0), COLUMN: Const(0)})
        row = from_terms((product, n // stride) for product, n in terms_of(base).items() if n % stride == 0)
        entries = [self.scalars.value(entry) for entry in (row, base - row * stride, *corner)]
        type = PtoView(tuple(size.constant for size in entries[2:]), element, True)
        return self.scalars.add("pto.partition_view", [self._views[pointer, stride], *entries], type)

    def on_load(self, op: nodes.Op, corner: Corner) -> PtoValue:
        type = self._type(op)

        def read(part: Corner, old: PtoValue | None) -> PtoValue:
            return self.tiles.emit("pto.tload", [self._window(op, part)], type, part, into=old)

        return self.tiles.inlay(self._box(op), read, op["other"], op.result.shape, corner)

    def on_store(self, op: nodes.Op) -> None:
        stored, corner = op["value"], self._box(op).stops
        narrowing = stored.made_by("convert")
        if narrowing and stored.dtype.is_float and not narrowing.attributes["round_mode"]:
            # Storing an accumulator rounds it.
            source = narrowing["a"]
            stored = source if source in self._products and source.dtype is float32 else stored
        operands = [self.tiles.tile(stored, op.joint_shape, corner), self._window(op, corner)]
        attributes = ATOMIC.attribute(True) if op.name == "atomic" else {}
        self.scalars.block.ops.append(
            PtoOp(
                "pto.tstore",
                self.scalars.place,
                operands,
                [],
                attributes,
                valid=(*map(self.scalars.extent, corner),),
            )
        )

    def on_atomic(self, op: nodes.Op) -> None:
        if op.attributes["combine"] != "add" or op.result in self.analysis.used:
            raise self.refuse("its one atomic operation adds, and does not give the old values")
        self.on_store(op)

    # Control flow

    def _leave(self, values: Sequence[nodes.Value], ends: Sequence[nodes.Value]) -> list[PtoValue]:
        return [
            self.scalars.value(self._scalar(value, "an index that a loop or a branch gives"))
            if end in self.analysis.formulas
            else self.scalars.add("tegula.undefined", [], self.tiles.type_of(end.dtype, end.shape))
            if end in self._first_turns and value.constant == 0
            else self.tiles.tile(value, end.shape, self.analysis.used.get(value, whole(end.shape)))
            for value, end in zip(values, ends)
        ]

    def _arrive(self, values: Sequence[nodes.Value], maker: PtoOp | None = None) -> list[PtoValue]:
        arrivals = []
        for value in values:
            if value.is_buffer:
                raise self.refuse("a loop or a branch cannot choose between arrays")
            if formula := self.analysis.formulas.get(value):
                arrival = self.scalars.known[formula] = PtoValue(from_ir(value.type), op=maker)
            else:
                arrival = self.tiles.emitted[value] = PtoValue(
                    self.tiles.type_of(value.dtype, value.shape), op=maker
                )
            arrivals.append(arrival)
        return arrivals

    def _nested(self, op: nodes.Op, region: nodes.Region, ends: Sequence[nodes.Value]) -> PtoBlock:
        with self.scalars.inside(PtoBlock()) as block:
            block.arguments = self._arrive(region.arguments)
            self._region(region)
            self.scalars.place = op.span
            block.yields = self._leave(region.yields[op.name == "loop" :], ends)
        return block

    def _finish(self, op: nodes.Op, made: PtoOp) -> None:
        made.results = self._arrive(op.results, made)
        self._products.update(end for source, end in nodes.region_flows(op) if source in self._products)
        self.scalars.block.ops.append(made)

    def on_if(self, op: nodes.Op) -> None:
        condition = self.scalars.value(self._scalar(op["condition"], "a condition"))
        branches = [self._nested(op, region, op.results) for region in op.regions]
        self._finish(op, PtoOp("scf.if", op.span, [condition], regions=branches))

    def on_loop(self, op: nodes.Op) -> None:
        (count, proceed, *initial), body = op.operands, op.regions[0]
        counter, *carried = body.arguments
        if not proceed.constant or not body.yields[0].constant:
            raise self.refuse("it takes `for` loops without `break` or `return`, and no `while`")
        turns = self._scalar(count, "the length of a loop")
        for start, argument, again in zip(initial, carried, body.yields[1:]):
            uses = [inner for inner in body.walk() if argument in inner.inputs()]
            accumulates = again.made_by("matmul") and uses == [again.op] and uses[0]["acc"] is argument
            if accumulates and start.constant == 0 and turns.bounds[0] > 0:
                self._first_turns[argument] = self.analysis.formulas[counter]
        bounds = [self.scalars.value(bound) for bound in (Const(0), turns, Const(1))]
        operands = [*bounds, *self._leave(initial, carried)]
        self._finish(op, PtoOp("scf.for", op.span, operands, regions=[self._nested(op, body, carried)]))
