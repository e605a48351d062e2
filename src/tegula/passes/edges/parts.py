"""A tile's edges as separate values, some of which must pass through a branch or a loop."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from tegula.ir.nodes import Op, Value
from tegula.ir.types import Shape, TileType, bool_, int64
from tegula.passes.edges.covers import Axis, Cover, GapAxes, Gaps, Interval, extent_of, is_same, shape_along
from tegula.passes.edges.extents import Edges, Origin
from tegula.passes.edges.state import State


class Part(NamedTuple):
    """The place of one value in a tile's edges."""

    cover: int
    limit: Axis | GapAxes
    field: str

    def arrival(self, shape: Shape, maker: Op | None) -> Value:
        """A result or an argument that can hold it."""
        if isinstance(self.limit, frozenset):
            return Value(
                TileType(bool_, shape_along(shape, self.limit) if self.field == "mask" else ()), maker
            )
        if self.field == "binding":
            return Value(TileType(bool_), maker)
        return Value(TileType(int64), maker, (0, extent_of(shape, self.limit)))


class Parts:
    def __init__(self, state: State, shape: Shape, values: Mapping[Part, Value]) -> None:
        self._state, self._shape = state, shape
        self.values = values

    @classmethod
    def of(cls, state: State, tile: Value) -> Parts:
        values: dict[Part, Value] = {}
        for place, cover in enumerate(state.edges(tile).layers):
            for axis, interval in cover.intervals.items():
                values |= {Part(place, axis, field): value for field, value in interval._asdict().items()}
            for key, gaps in cover.gaps.items():
                values |= {Part(place, key, "mask"): gaps.mask, Part(place, key, "flag"): gaps.flag}
        return cls(state, tile.shape, values)

    def __getitem__(self, part: Part) -> Value:
        """What the tile has in this place, even if it has no such limit."""
        state = self._state
        if part in self.values:
            return self.values[part]
        if isinstance(part.limit, frozenset):
            return (
                state.covers.later.constant(True, bool_)
                if part.field == "mask"
                else state.covers.truth(False)
            )
        return getattr(state.covers.interval(Cover(), self._shape, part.limit), part.field)

    def differences(self, other: Parts) -> list[Part]:
        return [part for part in {**self.values, **other.values} if not is_same(self[part], other[part])]

    def passed(self, part: Part) -> Value:
        """The part as an operand or a yield, which a deferred mask cannot be."""
        if part.field != "mask":
            return self[part]
        state, shape = self._state, part.arrival(self._shape, None).shape
        cover = state.covers.gapped(self[part], self[part._replace(field="flag")])
        return state.masked(cover, shape, lambda mask: state.builder.broadcast(mask, shape))

    def edges(self, arrivals: Mapping[Part, Value], origins: tuple[Origin, ...]) -> Edges:
        """The tile's edges, with some parts replaced."""
        state, parts = self._state, Parts(self._state, self._shape, {**self.values, **arrivals})

        def field(place: int, limit: Axis | GapAxes, name: str) -> Value:
            # A constant may have been made in a region that has ended.
            value = parts[Part(place, limit, name)]
            return (
                value
                if value.constant is None
                else state.builder.constant(value.constant, value.dtype, value.shape)
            )

        def cover(place: int) -> Cover:
            limits = dict.fromkeys(part.limit for part in parts.values if part.cover == place)
            axes = [limit for limit in limits if not isinstance(limit, frozenset)]
            keys = [limit for limit in limits if isinstance(limit, frozenset)]
            return Cover(
                {axis: Interval(*(field(place, axis, name) for name in Interval._fields)) for axis in axes},
                {key: Gaps(field(place, key, "mask"), field(place, key, "flag")) for key in keys},
            )

        present, reached, kept, received, unpadded = map(cover, range(len(Edges().layers)))
        return Edges(present, reached, kept, received, unpadded, origins)
