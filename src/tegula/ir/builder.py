"""Appends operations to a region, sharing equal ones and folding as it goes."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import reduce
from typing import Any

from tegula.errors import Span
from tegula.ir import semantics, tables
from tegula.ir.bounds import Bounds
from tegula.ir.folding import exact_number, fold_constants, known_bounds, shortcut
from tegula.ir.nodes import Op, Region, Value
from tegula.ir.ops import OPS, Effect
from tegula.ir.signature import MAX_GRID_EXTENT
from tegula.ir.types import DTYPES, BufferType, DType, Number, Shape, TileType, bool_, broadcast_shapes, int64

MessagePiece = str | Value | tuple["MessagePiece", ...]
"""Text, a value to show, or a tuple of them, which is shown as [a, b]."""


class Builder:
    """Only constants fold unless `simplify` is set: a shortcut would forget which elements are absent."""

    def __init__(self, region: Region, *, simplify: bool) -> None:
        self.region = region
        self.simplify = simplify
        self.span: Span | None = None
        self.count = 0
        self._known: dict[Hashable, Value] = {}
        self._learnt: dict[Region, dict[Hashable, Value]] = {}

    @contextmanager
    def inside(self, region: Region) -> Iterator[Region]:
        """Appends to `region`, which is nested in the current one, for a while."""
        outer, size = self.region, len(self._known)
        self.region = region
        self._known.update(
            {key: value for key, value in self._learnt.pop(region, {}).items() if key not in self._known}
        )
        try:
            yield region
        finally:
            self.region = outer
            self._learnt[region] = dict(self._known.popitem() for _ in range(len(self._known) - size))

    def checkpoint(self) -> tuple[int, int]:
        return len(self.region.ops), len(self._known)

    def roll_back(self, checkpoint: tuple[int, int]) -> None:
        """Forgets all that has been added to the current region since the checkpoint."""
        del self.region.ops[checkpoint[0] :]
        while len(self._known) > checkpoint[1]:
            self._known.popitem()

    def op(
        self,
        name: str,
        operands: Sequence[Value],
        types: Sequence[TileType | BufferType] = (),
        regions: Sequence[Region] = (),
        **attributes: Any,
    ) -> Op:
        op = Op(name, operands, types, attributes, regions, self.span)
        self.region.ops.append(op)
        self.count += 1
        return op

    def pure(self, name: str, operands: Sequence[Value], type: TileType, **attributes: Any) -> Value:
        """The result of an operation without effects."""
        if self.simplify and name in tables.REARRANGEMENTS and (table := operands[0].made_by("table")):
            return self.table(
                tables.REARRANGEMENTS[name](tables.elements_of(table), type.shape, **attributes), type.dtype
            )
        # The text of the attributes tells 0.0 from -0.0, and lets NaN equal itself.
        key = name, *operands, type, str(attributes) if attributes else None
        if (result := self._known.get(key)) is None:
            result = self._known[key] = self.op(name, operands, [type], **attributes).result
            result.bounds = _bounds(name, operands, type, attributes)
        return result

    def constant(self, value: Number, dtype: DType = int64, shape: Shape = ()) -> Value:
        key = (value, dtype, shape) if isinstance(value, int) else None
        if (result := self._known.get(key)) is None:
            result = self.pure("constant", (), TileType(dtype, shape), value=exact_number(value, dtype))
            if key:
                self._known[key] = result
        return result

    def table(self, elements: tables.Array, dtype: DType) -> Value:
        """A tile of constants, which is an ordinary constant if they are all the same."""
        data, first = tables.encoded(elements), elements.flat[0].item()
        if data == data[: 2 * dtype.itemsize] * elements.size:
            return self.constant(first, dtype, elements.shape)
        return self.pure("table", (), TileType(dtype, elements.shape), data=data)

    def apply(
        self, name: str, *operands: Value | Number, dtype: DType | None = None, **attributes: Any
    ) -> Value:
        """An elementwise operation. Numbers take the dtype of the values beside them, or else int64."""
        source = dtype or int64
        for peer in operands[name == "where" :]:
            if isinstance(peer, Value):
                source = peer.dtype
                break
        values = [item if isinstance(item, Value) else self.constant(item, source) for item in operands]
        dtype = dtype or (bool_ if OPS[name].predicate else source)
        key = dtype, name, *values, *attributes.values()
        if (result := self._known.get(key)) is None:
            result = self._known[key] = self._elementwise(name, values, dtype, attributes)
        return result

    def _elementwise(self, name: str, values: list[Value], dtype: DType, attributes: dict[str, Any]) -> Value:
        shape = broadcast_shapes(*[value.shape for value in values])
        assert shape is not None
        found: Value | Number | None = fold_constants(name, values, dtype, **attributes)
        if found is None and self.simplify:
            found = shortcut(name, values, dtype)
            found = self._look_through(name, values, dtype, attributes) if found is None else found
        if found is None:
            return self.pure(name, values, TileType(dtype, shape), **attributes)
        return (
            self.broadcast(found, shape) if isinstance(found, Value) else self.constant(found, dtype, shape)
        )

    def _look_through(
        self, name: str, values: list[Value], dtype: DType, attributes: dict[str, Any]
    ) -> Value | None:
        if name in ("minimum", "maximum", "bitwise_and") and not dtype.is_float:
            for outer, other in (values, values[::-1]):
                if (inner := outer.made_by(name)) and other in inner.operands:
                    return outer
        if name == "convert" and (table := values[0].made_by("table")) and dtype.name in DTYPES:
            return self.table(
                semantics.evaluate(name, [tables.elements_of(table)], dtype, **attributes), dtype
            )
        if name == "convert" and (choice := values[0].made_by("where")):
            mask, *options = choice.operands
            if all(option.constant is not None for option in options):
                return self.where(
                    mask, *(self.apply(name, option, dtype=dtype, **attributes) for option in options)
                )
        return None

    def convert(self, value: Value, dtype: DType, round_mode: str | None = None) -> Value:
        if value.dtype is dtype and not (round_mode and dtype.is_inexact):
            return value
        return self.apply("convert", value, dtype=dtype, round_mode=round_mode)

    def where(self, mask: Value, chosen: Value | Number, otherwise: Value | Number) -> Value:
        return self.apply("where", mask, chosen, otherwise)

    def clamp(self, value: Value, low: Value | int, high: Value | int) -> Value:
        return self.apply("minimum", self.apply("maximum", value, low), high)

    def all(self, conditions: Iterable[Value]) -> Value:
        return self.chain("bitwise_and", list(conditions) or [self.constant(True, bool_)])

    def any(self, conditions: Iterable[Value]) -> Value:
        return self.chain("bitwise_or", list(conditions) or [self.constant(False, bool_)])

    def invert(self, condition: Value) -> Value:
        return self.apply("bitwise_not", condition)

    def chain(self, name: str, values: Sequence[Value]) -> Value:
        return reduce(lambda a, b: self.apply(name, a, b), values)

    def broadcast(self, value: Value, shape: Shape) -> Value:
        return self._rearrange("broadcast", value, shape)

    def reshape(self, value: Value, shape: Shape) -> Value:
        return self._rearrange("reshape", value, shape)

    def _rearrange(self, name: str, value: Value, shape: Shape) -> Value:
        if value.shape == shape:
            return value
        if value.constant is not None:
            return self.constant(value.constant, value.dtype, shape)
        return self.pure(name, [value], TileType(value.dtype, shape))

    def transpose(self, value: Value, axes: Shape) -> Value:
        if list(axes) == sorted(axes):
            return value
        type = TileType(value.dtype, tuple(value.shape[axis] for axis in axes))
        return self.pure("transpose", [value], type, axes=axes)

    def slice(self, value: Value, axis: int, first: Value, step: int, extent: int) -> Value:
        """The positions `first + i * step` of an axis. One that is outside the tile holds any element."""
        rank, last = len(value.shape), value.shape[axis] - 1
        axis %= rank
        shape = (*value.shape[:axis], extent, *value.shape[axis + 1 :])
        if first.constant is not None and 0 <= first.constant <= last:
            starts = tuple(int(first.constant) * (each == axis) for each in range(rank))
            steps = tuple(step if each == axis else 1 for each in range(rank))
            if 0 <= starts[axis] + step * (extent - 1) <= last:
                type = TileType(value.dtype, shape)
                return self.pure("slice", [value], type, starts=starts, steps=steps) if last else value
        return self.take(
            value, axis, self.apply("add", first, self.apply("mul", self.iota((extent,), 0), step))
        )

    def take(self, value: Value, axis: int, positions: Value) -> Value:
        """`positions` is a vector, or has the result's shape. One outside the tile gives any element."""
        rank, last = len(value.shape), value.shape[axis] - 1
        swap = tuple({axis % rank: rank - 1, rank - 1: axis % rank}.get(each, each) for each in range(rank))
        positions = self.transpose(positions, swap) if len(positions.shape) > 1 else positions
        turned = (*(value.shape[each] for each in swap[:-1]), positions.shape[-1])
        operands = [self.transpose(value, swap), self.broadcast(self.clamp(positions, 0, last), turned)]
        return self.transpose(self.pure("take", operands, TileType(value.dtype, turned)), swap)

    def put(self, tile: Value, part: Value, firsts: Sequence[Value], steps: Sequence[int]) -> Value:
        if part.shape == tile.shape and all(first.constant == 0 for first in firsts) and set(steps) <= {1}:
            return part
        steps = tuple(step if extent > 1 else 1 for step, extent in zip(steps, part.shape))
        return self.pure("put", [tile, part, *firsts], tile.tile_type, steps=steps)

    def reduce(self, combine: str, value: Value, axes: Shape, mask: Value | None = None) -> Value:
        """Reduced axes stay, with extent 1."""
        shape = tuple(1 if axis in axes else extent for axis, extent in enumerate(value.shape))
        operands = [value, mask or self.constant(True, bool_)]
        return self.pure("reduce", operands, TileType(value.dtype, shape), combine=combine, axes=axes)

    def iota(self, shape: Shape, axis: int) -> Value:
        """Each position along `axis`, shaped to broadcast against `shape`."""
        along = _along(shape, axis)
        return (
            self.pure("iota", (), TileType(int64, along)) if along[0] > 1 else self.constant(0, int64, along)
        )

    def interval(self, start: Value, stop: Value, shape: Shape, axis: int) -> Value:
        """Whether each position along `axis` is in [start, stop), shaped to broadcast against `shape`."""
        if shape[axis] == 1:
            return self.apply("less", start, stop)
        if self.simplify and start.constant == 0 and stop.constant == shape[axis]:
            return self.constant(True, bool_)
        return self.pure("interval", [start, stop], TileType(bool_, _along(shape, axis)))

    def copy(self, op: Op, operands: Sequence[Value]) -> list[Value]:
        """Rebuilds an operation without regions on new operands."""
        if op.definition.elementwise and op.name != "bitcast":
            return [self.apply(op.name, *operands, dtype=op.result.dtype, **op.attributes)]
        if op.name == "interval":
            start, stop = operands
            return [self.broadcast(self.interval(start, stop, op.result.shape, 0), op.result.shape)]
        if op.name == "check" and operands[0].constant:
            return []
        if op.definition.effect is Effect.NONE and op.definition.results == 1:
            return [self.pure(op.name, operands, op.result.tile_type, **op.attributes)]
        return self.op(op.name, operands, [result.type for result in op.results], **op.attributes).results

    def check(self, condition: Value, *message: MessagePiece) -> None:
        """Stops the launch with the message unless the condition holds everywhere."""
        if not condition.constant:
            self.report("check", [condition], message)

    def report(self, name: str, operands: Sequence[Value], message: Sequence[MessagePiece]) -> None:
        parts, shown = [""], []
        for piece in _flattened(message):
            if isinstance(piece, str):
                parts[-1] += piece
            else:
                shown.append(piece)
                parts.append("")
        self.op(name, [*operands, *shown], parts=tuple(parts))


class DeferringBuilder(Builder):
    """Builds pure operations off to one side. Each joins the function only where `emit` asks for it."""

    def __init__(self) -> None:
        super().__init__(Region(), simplify=True)
        self._own: set[Op | None] = set()

    def emit(self, value: Value, builder: Builder) -> Value:
        self._own.update(self.region.ops[len(self._own) :])
        copies: dict[Value, Value] = {}
        pending = [value]
        while pending:
            op = (wanted := pending[-1]).op
            if op is None or op not in self._own:
                copies[pending.pop()] = wanted
            elif missing := [operand for operand in op.operands if operand not in copies]:
                pending += missing
            else:
                [copies[pending.pop()]] = builder.copy(op, [copies[each] for each in op.operands])
        return copies[value]


def _flattened(message: Sequence[MessagePiece]) -> Iterator[str | Value]:
    for piece in message:
        if isinstance(piece, tuple):
            yield from _flattened(["[", *[part for item in piece for part in (", ", item)][1:], "]"])
        else:
            yield piece


def _along(shape: Shape, axis: int) -> Shape:
    return shape[axis], *(1 for _ in shape[axis:][1:])


def _bounds(name: str, operands: Sequence[Value], type: TileType, attributes: dict[str, Any]) -> Bounds:
    match name:
        case "constant" if not type.dtype.is_inexact:
            return attributes["value"], attributes["value"]
        case "table" if type.dtype.is_integer:
            elements = tables.decoded(attributes["data"], type)
            return int(elements.min()), int(elements.max())
        case "iota":
            return 0, type.shape[0] - 1
        case "block_idx":
            return 0, MAX_GRID_EXTENT - 1
        case "block_num":
            return 1, MAX_GRID_EXTENT
        case "argsort":
            return 0, operands[0].shape[-1] - 1
    return known_bounds(name, operands, type.dtype)
