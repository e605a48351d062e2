"""The model's tile, which knows the state of each element, and what happens where tiles meet.

The model follows docs/edges.md and uses nothing from Tegula. A NaN stands for a value that may be anything.
"""

from dataclasses import dataclass, replace
from functools import reduce
from typing import NamedTuple

import numpy as np

from tests.fuzz.edges.syntax import NoVerdict, Operators, along

NO, MAYBE, YES = range(3)
LEEWAY = set()
"""The reasons for which the current launch may be refused, though it need not be."""
OVER_GAPS = "a negative index that counts back over what were gaps"
NO_UPDATE = "a scatter of absent values by an accumulator that has had no update"
STRICTER_THAN_NUMPY = {OVER_GAPS, NO_UPDATE}
"""The rules can be read as naming an error for these, even where NumPy runs."""


class Refused(Exception):
    """The rules name an error, so the launch must raise."""


class Axis(NamedTuple):
    data: np.ndarray
    """Whether each position has received something, or holds the real data of a padded tile."""
    counts: bool = False
    """Whether only the positions with `data` count, as in an accumulator that has met a limited tile."""
    have: np.ndarray | None = None
    """The positions that every loaded tile behind this one has. None if the axis fits what it meets."""
    reach: np.ndarray | None = None
    """The positions that any of them has."""
    took_gaps: bool = False
    """Whether an update of this accumulator had gaps, which may or may not count as received."""
    accumulates: bool = False

    @classmethod
    def made(cls, extent, data=NO):
        return cls(np.full(extent, data))

    @classmethod
    def loaded(cls, have, reach=None):
        return cls(np.full(len(have), NO), False, have, have if reach is None else reach)

    @property
    def fits(self):
        return self.have is None

    def taken(self, positions):
        return Axis(*(each[positions] if isinstance(each, np.ndarray) else each for each in self))

    def meeting(self, other):
        if loaded := [each for each in (self, other) if not each.fits]:
            return Axis.loaded(loaded[0].have & loaded[-1].have, loaded[0].reach | loaded[-1].reach)
        data, took_gaps = spanned(np.maximum(self.data, other.data)), self.took_gaps or other.took_gaps
        accumulates = self.accumulates or other.accumulates
        return Axis(data, self.counts or other.counts, took_gaps=took_gaps, accumulates=accumulates)


class Hole(NamedTuple):
    """The gaps that a reshape or a concat left, or what `valid` cut. The mask varies only along `axes`."""

    axes: frozenset
    mask: np.ndarray
    is_cut: bool = False


def shadow(flags, axis):
    return flags.any(tuple(other for other in range(flags.ndim) if other != axis))


def spanned(marks):
    """Each mark also on the positions between the first and the last that have it."""
    return np.minimum(np.maximum.accumulate(marks), np.maximum.accumulate(marks[::-1])[::-1])


def union(masks, shape):
    return reduce(np.logical_or, masks, np.zeros(shape, bool))


def box(vectors, shape):
    """The elements whose position is marked in each vector that is not None."""
    lacks = (~along(each, axis, len(shape)) for axis, each in enumerate(vectors) if each is not None)
    return ~union(lacks, shape)


@dataclass(frozen=True, eq=False)
class States(Operators):
    values: np.ndarray
    present: np.ndarray
    undefined: np.ndarray
    unsure: np.ndarray
    """Elements that the compiler may take for undefined, though the rules call them absent or are silent."""
    axes: tuple[Axis, ...]
    holes: tuple[Hole, ...] = ()
    outside: bool = False
    """A whole row outside its tensor."""
    origin: str = "made"
    """Or "loaded"; "derived" if it fits but holds data; "alone" if it is the identity of an outside row;
    or "open" if it may be that."""
    fault: str = ""
    """An error on the way to this tile, which must be raised if the tile is used."""

    @classmethod
    def made(cls, values, **others):
        if isinstance(values, cls):
            return values
        values = np.asarray(values, float)
        nothing, axes = np.zeros(values.shape, bool), tuple(map(Axis.made, values.shape))
        return replace(cls(values, ~nothing, nothing, nothing, axes), **others)

    @property
    def shape(self):
        return self.values.shape

    @property
    def cut(self):
        return union((hole.mask for hole in self.holes if hole.is_cut), self.shape)

    @property
    def loaded_axes(self):
        return {number for number, axis in enumerate(self.axes) if not axis.fits}

    @property
    def doubtful(self):
        """What is not undefined, but lies in the box that the compiler keeps around undefined elements."""
        have, reach = (box([getattr(a, name) for a in self.axes], self.shape) for name in ("have", "reach"))
        return (self.unsure | (reach & ~have)) & ~self.undefined & ~self.cut

    def is_limited(self, axis):
        return not self.axes[axis].fits or any(axis in hole.axes for hole in self.holes)

    def received(self, axis):
        """The positions of an axis that an accumulator's history does not rule out."""
        data = self.axes[axis].data
        if self.is_limited(axis) or not self.axes[axis].counts:
            return np.ones(len(data), bool)
        if MAYBE in data or self.axes[axis].took_gaps:
            raise NoVerdict("whether a position has received something")
        return data == YES

    def counted(self, axes=None):
        axes = range(len(self.shape)) if axes is None else axes
        vectors = [self.received(axis) if axis in axes else None for axis in range(len(self.shape))]
        return self.present & box(vectors, self.shape)

    def positions(self, axis, which="have"):
        """What the tile has along one axis, even if it is empty along another."""
        flags = self.received(axis) if self.axes[axis].fits else getattr(self.axes[axis], which)
        kept = [shadow(~hole.mask, axis) for hole in self.holes if axis in hole.axes]
        return reduce(np.logical_and, kept, flags)

    def failing(self, fault):
        LEEWAY.add("an error in a result that is never used")
        return replace(self, fault=self.fault or fault)

    def checked(self, action, where=True):
        """For an operation that takes no undefined element."""
        if (self.doubtful & where).any():
            LEEWAY.add("an element that neither tile has, beside undefined ones")
        return self.failing(f"{action} an undefined element") if (self.undefined & where).any() else self

    def used(self):
        if self.fault:
            raise Refused(self.fault)
        return self

    def moved(self, move, axes, renumber=lambda axis: [axis]):
        """After a change of shape that does to each array what `move` does."""
        holes = [
            Hole(frozenset(new for old in hole.axes for new in renumber(old)), move(hole.mask), hole.is_cut)
            for hole in self.holes
        ]
        arrays = {n: np.asarray(move(getattr(self, n))) for n in ("values", "present", "undefined", "unsure")}
        return replace(self, **arrays, axes=tuple(axes), holes=tuple(holes))

    def lifted(self, axis):
        axes = [*self.axes[:axis], Axis.made(1), *self.axes[axis:]]
        return self.moved(lambda a: np.expand_dims(a, axis), axes, lambda old: [old + (old >= axis)])

    def broadcast_to(self, shape):
        tile, shape = self, tuple(shape)
        while len(tile.shape) < len(shape):
            tile = tile.lifted(0)
        if tile.shape == shape:
            return tile
        axes = list(tile.axes)
        for number, (axis, extent) in enumerate(zip(tile.axes, shape)):
            if len(axis.data) != extent:
                is_unreceived = axis.counts and (axis.data[0] != YES or axis.took_gaps)
                axes[number] = Axis(np.full(extent, MAYBE if is_unreceived else NO), is_unreceived)
                if not axis.fits and not axis.have[0]:
                    tile = replace(tile, outside=tile.outside or not axis.reach[0])
                    tile = replace(tile, unsure=tile.unsure | axis.reach[0])
        return tile.moved(lambda a: np.broadcast_to(a, shape), axes)

    @classmethod
    def elementwise(cls, function, *operands):
        first, *rest = operands
        if isinstance(first, cls) and not any(isinstance(each, cls) for each in rest):
            # Numbers change no state, and most operations are of this kind.
            values = np.where(np.isnan(first.values), np.nan, function(first.values, *rest))
            return replace(first, values=values)
        given = [cls.made(each) for each in operands]
        shape = np.broadcast_shapes(*(each.shape for each in given))
        tiles = [each.broadcast_to(shape) for each in given]
        arrays = [tile.values for tile in tiles]
        unknown = union(map(np.isnan, arrays[: 1 if function is np.where else None]), shape)
        axes = tuple(reduce(Axis.meeting, each) for each in zip(*(tile.axes for tile in tiles)))
        reach = box([axis.reach for axis in axes], shape)
        undefined, unsure = (union((getattr(t, n) for t in tiles), shape) for n in ("undefined", "unsure"))
        loaded = [tile for tile, original in zip(tiles, given) if original.loaded_axes]
        for having in loaded:
            for lacking in tiles:
                if lacking is not having:
                    certain, possible = _mismatches(having, lacking)
                    if certain.any() and lacking.outside and not having.loaded_axes:
                        raise NoVerdict(
                            "an outside row that meets a loaded tile whose axes are all broadcast"
                        )
                    undefined, unsure = undefined | certain, unsure | possible
        if undefined.any():
            unsure = unsure | (box([a.reach if a.fits else spanned(a.reach) for a in axes], shape) & ~reach)
        result = cls(
            np.where(unknown, np.nan, function(*arrays)),
            ~union((~tile.present for tile in tiles), shape),
            undefined & reach,
            unsure,
            axes,
            tuple({id(hole.mask): hole for tile in tiles for hole in tile.holes}.values()),
            any(tile.outside for tile in tiles),
            _origin({tile.origin for tile in tiles}),
            next((tile.fault for tile in tiles if tile.fault), ""),
        )
        is_outside = result.outside and not result.undefined.any()
        unsure = result.unsure | (result.outside and not is_outside)
        return replace(result, undefined=result.undefined & ~result.cut, unsure=unsure, outside=is_outside)


def _mismatches(having, lacking):
    """The elements that are undefined because only the first tile has them, and those that may be."""
    lone = having.present & ~lacking.present
    gaps = [hole for hole in lacking.holes if not hole.is_cut and not hole.axes <= having.loaded_axes]
    staying = union((hole.mask for hole in gaps), having.shape)
    # A whole row of gaps can also be seen as a row that is missing.
    rows = [a.have if n in having.loaded_axes else None for n, a in enumerate(lacking.axes)]
    met = union((hole.mask for hole in lacking.holes if hole.axes <= having.loaded_axes), having.shape)
    return lone & ~staying, lone & staying & (~box(rows, having.shape) | met | lacking.outside)


def _origin(origins):
    if "loaded" in origins:
        return "loaded"
    origins = origins - {"made"} or {"made"}
    return origins.pop() if len(origins) == 1 else "open"
