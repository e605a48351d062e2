"""Recovers what PTO needs from tile IR: scalars, affine offsets, and the part of each tile that is used."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

from tegula.ir.index import TRUE, Const, Expr, Var, apply, every, where
from tegula.ir.nodes import Function, Op, Region, Value, conjuncts, region_flows
from tegula.ir.signature import MAX_GRID_EXTENT
from tegula.ir.types import Shape, bool_, int64
from tegula.pto.arith import arith_name, predicate_name
from tegula.pto.limits import MAX_TILE_ELEMENTS

ROW, COLUMN = (Var(name, bounds=(0, MAX_TILE_ELEMENTS)) for name in ("row", "column"))
Corner = tuple[Expr, Expr]
"""The extents of the top left corner of a tile."""


def matrix(shape: Shape) -> tuple[int, int]:
    rows, columns = (1, 1, *shape)[-2:]
    return rows, columns


def whole(shape: Shape) -> Corner:
    rows, columns = matrix(shape)
    return Const(rows), Const(columns)


def covers(outer: Expr, inner: Expr) -> bool:
    return outer is inner or outer.bounds[0] >= inner.bounds[1]


class Box(NamedTuple):
    starts: Corner
    stops: Corner

    @property
    def is_corner(self) -> bool:
        return all(start.constant == 0 for start in self.starts)

    def holds(self, corner: Corner) -> bool:
        return self.is_corner and all(map(covers, self.stops, corner))

    def meet(self, corner: Corner) -> Corner:
        rows, columns = (apply("minimum", *pair) for pair in zip(self.stops, corner))
        return rows, columns


class Analysis:
    def __init__(self, function: Function) -> None:
        self.formulas: dict[Value, Expr] = {}
        """For constants, for what the scalar unit computes, and for offsets, in terms of ROW and COLUMN."""
        self.used: dict[Value, Corner] = {}
        """No element of a tile outside this corner affects any result."""
        self._steps: dict[Value | Var, int] = {}
        for parameter in function.parameters:
            self._name(parameter, -1)
        self._number(function.body, 0)
        self._changed = True
        while self._changed:
            self._changed = False
            for op in reversed(list(function.body.walk())):
                self._demand_inputs(op)

    def _name(self, value: Value, step: int) -> None:
        if not value.is_buffer:
            variable = self.formulas[value] = Var(f"v{len(self._steps)}", value.dtype, value.bounds)
            self._steps[variable] = step

    def _number(self, region: Region, step: int) -> int:
        for op in region.ops:
            step += 1
            crossing = [*op.results, *(each for inner in op.regions for each in inner.arguments)]
            for value in crossing:
                self._steps[value] = step
                if op.regions and math.prod(value.shape) == 1 and value.dtype in (int64, bool_):
                    self._name(value, step)
            if op.name in ("block_idx", "block_num"):
                bounds = int(op.name == "block_num"), MAX_GRID_EXTENT
                variable = self.formulas[op.result] = Var(f"{op.name}_{op.attributes['axis']}", bounds=bounds)
                self._steps[variable] = -1
            elif op.results and not op.regions and (formula := self._formula(op)):
                self.formulas[op.result] = formula
            for inner in op.regions:
                step = self._number(inner, step)
        return step

    def _formula(self, op: Op) -> Expr | None:
        result, known = op.result, [self.formulas[each] for each in op.operands if each in self.formulas]
        if op.name == "constant":
            return Const(op.attributes["value"], result.dtype)
        if op.name == "iota":
            return {1: COLUMN, 2: ROW}.get(len(result.shape))
        if not known or len(known) < len(op.operands):
            return None
        uniform = all(each.variables.isdisjoint((ROW, COLUMN)) for each in known)
        if op.name == "broadcast" or (op.name == "reshape" and uniform):
            return known[0]
        if op.definition.elementwise and (_has_scalar_form(op) if uniform else result.dtype is int64):
            return apply(op.name, *known, dtype=result.dtype, **op.attributes)
        return None

    def scalar(self, value: Value) -> Expr | None:
        """What every element is, if the scalar unit can compute it."""
        formula = self.formulas.get(value)
        return formula if formula and formula.variables.isdisjoint((ROW, COLUMN)) else None

    def box(self, mask: Value, shape: Shape) -> Box | None:
        """The rectangle in which a mask holds, if it is one."""
        starts: list[Expr] = [Const(0), Const(0)]
        stops, present = list(whole(shape)), TRUE
        for factor in conjuncts(mask)[::-1]:
            if condition := self.scalar(factor):
                present = every([present, condition])  # type: ignore[assignment]
                continue
            interval = factor.made_by("interval")
            start, stop = map(self.scalar, interval.operands) if interval else (None, None)
            if not start or not stop:
                return None
            axis = 2 - len(factor.shape)
            starts[axis], stops[axis] = (
                apply("maximum", starts[axis], start),
                apply("minimum", stops[axis], stop),
            )
        return Box((starts[0], starts[1]), (where(present, stops[0], 0), stops[1]))

    def _demand(self, value: Value, corner: Corner, shape: Shape | None = None) -> None:
        """`corner` is of the `shape` that the value is broadcast to."""
        sizes, step = matrix(value.shape), self._steps.get(value, -1)
        extents: list[Expr] = []
        for extent, size, spread, old in zip(
            corner, sizes, matrix(shape or value.shape), self.used.get(value, corner)
        ):
            # An extent must be known by the time that the value is computed.
            known = size == spread and all(self._steps[variable] < step for variable in extent.variables)
            extent = extent if known else Const(size)
            if value in self.used:
                extent = old if covers(old, extent) else extent if covers(extent, old) else Const(size)
            extents.append(extent)
        self._changed |= self.used.get(value) != (extents[0], extents[1])
        self.used[value] = extents[0], extents[1]

    def _demand_inputs(self, op: Op) -> None:
        for source, destination in region_flows(op):
            if destination in self.used:
                self._demand(source, self.used[destination])
        if op.name in ("store", "atomic"):
            shape = op.joint_shape
            box = self.box(op["mask"], shape)
            self._demand(op["value"], box.stops if box else whole(shape), shape)
        elif not op.regions and op.results and op.result in self.used:
            for operand, corner, spread in self._operand_demands(op, self.used[op.result]):
                self._demand(operand, corner, spread)

    def _operand_demands(self, op: Op, used: Corner) -> Iterator[tuple[Value, Corner, Shape | None]]:
        shape = op.result.shape
        if op.definition.elementwise or op.name in ("broadcast", "load"):
            box = self.box(op["mask"], shape) if op.name == "where" else None
            for place, operand in enumerate(op.operands):
                yield operand, box.meet(used) if box and place == 1 else used, shape
        elif op.name == "reduce":
            yield op["a"], self.reduced_corner(op), None
            yield op["mask"], self.reduced_corner(op), op["a"].shape
        elif op.name == "matmul":
            rows, columns, depth = self.product_domain(op)
            yield from zip(op.operands, ((rows, depth), (depth, columns), used), (None, None, shape))
        elif op.name in ("reshape", "transpose") and (turned := is_turned(op)) is not None:
            yield op["a"], (used[1], used[0]) if turned else used, None
        else:
            yield from ((operand, whole(operand.shape), None) for operand in op.operands)

    def reduced_corner(self, op: Op) -> Corner:
        """The part of its operand that a reduction reads."""
        source = op["a"].shape
        box, used = self.box(op["mask"], source), self.used[op.result]
        stops, axes = box.stops if box else whole(source), reduced_axes(op)
        rows, columns = (stops[axis] if axis in axes else used[axis] for axis in (0, 1))
        return rows, columns

    def product_domain(self, op: Op) -> tuple[Expr, Expr, Expr]:
        rows, depth, columns = (
            self.scalar(stop) or Const(0) for stop in op.named("m_stop", "k_stop", "n_stop")
        )
        return *Box(whole(()), (rows, columns)).meet(self.used[op.result]), depth


def reduced_axes(op: Op) -> list[int]:
    """Those of more than one element, as axes of the matrix."""
    return [axis for axis, (a, b) in enumerate(zip(matrix(op["a"].shape), matrix(op.result.shape))) if a != b]


def is_turned(op: Op) -> bool | None:
    """Whether a reshape or a transpose exchanges rows and columns. None if it does more than that."""
    old, new = matrix(op["a"].shape), matrix(op.result.shape)
    if op.name == "transpose" and 1 not in old:
        return op.attributes["axes"][-1] != len(op.result.shape) - 1
    return False if old == new else True if old == new[::-1] and 1 in old else None


def _has_scalar_form(op: Op) -> bool:
    source, result = op.operands[-1].dtype, op.result.dtype
    if "u" in (source.kind, result.kind):
        return False
    if op.name == "convert":
        return (
            op.attributes["round_mode"] is None
            and not result.is_bool
            and (result.is_float or not source.is_float)
        )
    if op.definition.predicate:
        return not source.is_float and bool(predicate_name(op.name))
    whole_numbers = ("negative", "remainder", "bitwise_not")
    return (
        op.name == "where"
        or bool(arith_name(op.name, source.kind))
        or (op.name in whole_numbers and not source.is_float)
    )
