"""What is known of the edges of one tile, and how tiles combine."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from functools import partial, reduce
from typing import NamedTuple

from tegula.ir.nodes import Region
from tegula.ir.types import Shape
from tegula.passes.edges.covers import Cover, Covers, Interval, extent_of

# More would make the work grow with the square of a kernel's length.
MOST_ORIGINS = 10
CONCAT, REVERSAL = "a concat", "a reversal"
"""The labels of origins that only change the remedy."""


class Origin(NamedTuple):
    """A load or a cut, for error messages."""

    label: str
    intervals: tuple[Interval, ...]
    scope: Region
    """Only here do its intervals have values."""


class Edges(NamedTuple):
    """A made tile has no limits at all."""

    present: Cover = Cover()
    """What all the loaded tiles behind this one have."""
    reached: Cover = Cover()
    """What some of them has. An element that is reached but not present is undefined."""
    kept: Cover = Cover()
    """What `valid` has not cut off."""
    received: Cover = Cover()
    """What the accumulators behind this tile have received. The rest has values, but does not count."""
    unpadded: Cover = Cover()
    """The data of padded tiles, which counts as received."""
    origins: tuple[Origin, ...] = ()

    def __bool__(self) -> bool:
        return any(self.layers)

    @property
    def layers(self) -> tuple[Cover, ...]:
        return self[:-1]

    @property
    def disputed(self) -> Cover:
        """The limits of `present` that may leave elements undefined."""
        return self.present.besides(self.reached)

    def mapped(self, change: Callable[[Cover], Cover]) -> Edges:
        present, reached, kept, received, unpadded = self.layers
        if present == reached:
            present = reached = present and change(present)
        else:
            present, reached = present and change(present), reached and change(reached)
        kept, received, unpadded = (each and change(each) for each in (kept, received, unpadded))
        return Edges(present, reached, kept, received, unpadded, self.origins)


def origins_of(parts: Iterable[Edges]) -> tuple[Origin, ...]:
    found = (origin for part in parts if part.present or part.kept for origin in part.origins)
    return tuple(dict.fromkeys(found))[: MOST_ORIGINS + 1]


class Extents:
    """Emits the arithmetic of edges."""

    def __init__(self, covers: Covers) -> None:
        self.covers = covers
        self.builder = covers.builder

    def stretched(self, edges: Edges, shape: Shape, result: Shape) -> Edges:
        """A broadcast axis fits what it meets, unless its one element is missing."""
        if shape == result or not edges:
            return edges
        axes = [axis for axis in range(-len(shape), 0) if shape[axis] != result[axis]]
        if not axes:
            return edges
        # If that element is cut off, then so is the whole axis.
        kept, zero = edges.kept, self.builder.constant(0)
        for axis, cut in kept.along(axes).intervals.items():
            is_cut = self.builder.apply("less_equal", cut.stop, cut.start)
            kept = kept.with_interval(axis, self.covers.limit_if(is_cut, zero, zero, extent_of(result, axis)))
        return edges._replace(kept=Cover()).mapped(lambda c: self.covers.folded(c, axes))._replace(kept=kept)

    def combine(self, parts: Sequence[Edges], shape: Shape) -> Edges:
        """The edges of an elementwise result, from those of its broadcast operands."""
        parts = [part for part in parts if part]
        if all(part is parts[0] for part in parts):
            return parts[0] if parts else Edges()
        present, reached, kept, received, unpadded = zip(*(part.layers for part in parts))
        join = partial(reduce, partial(self.covers.join, shape=shape))
        edges = Edges(
            self.covers.meet(*present), Cover(), self.covers.meet(*kept), join(received), join(unpadded)
        )
        loaded = [part for part in parts if part.present]
        if all(part.layers[:2] == (edges.present, edges.present) for part in loaded):
            edges = edges._replace(reached=edges.present)
        else:
            rows = self._rows_reached(loaded, edges.present, shape)
            edges = edges._replace(reached=self.covers.meet(join(self._without_rows(reached)), rows))
        return self.tidied(edges._replace(origins=origins_of(parts)))

    def _without_rows(self, covers: Iterable[Cover]) -> list[Cover]:
        return [cover.without([None]) for cover in covers]

    def _rows_reached(self, parts: Sequence[Edges], present: Cover, shape: Shape) -> Cover:
        """Along the dropped axes, a tile that is outside its tensor is undefined beside a loaded one."""
        if (whole := present.intervals.get(None)) is None:
            return Cover()
        builder, stops = self.builder, [whole.stop]
        for part in parts:
            own, reached = (self.covers.interval(cover, shape, None) for cover in part.layers[:2])
            if own == reached == whole:
                continue
            solid = self.covers.is_binding(
                part.reached if math.prod(shape) == 1 else part.reached.without([None])
            )
            solid = builder.all(
                [solid, self.covers.is_filled(self.covers.meet(part.reached, part.kept).without([None]))]
            )
            undefined = builder.apply("sub", reached.stop, builder.apply("minimum", own.stop, reached.stop))
            stops.append(builder.where(solid, reached.stop, undefined))
        return Cover({None: whole._replace(stop=self.covers.extreme("maximum", *stops))})

    def tidied(self, edges: Edges) -> Edges:
        """Forgets what has been received along axes that a load certainly limits."""
        if not (edges.received or edges.unpadded):
            return edges
        firm = [axis for axis, each in edges.reached.intervals.items() if axis and each.binding.constant]
        axes = [*firm, None] if firm else []
        return edges._replace(received=edges.received.without(axes), unpadded=edges.unpadded.without(axes))

    def valued(self, edges: Edges) -> Cover:
        """The elements that have a value."""
        return self.covers.meet(edges.present, edges.kept)

    def counted(self, edges: Edges, shape: Shape) -> Cover:
        """The elements that a reduction over all axes takes in."""
        return self.covers.meet(edges.present, edges.kept, self.receiving(edges, shape))

    def receiving(self, edges: Edges, shape: Shape) -> Cover:
        """What has been received, along the axes that nothing else limits."""
        if not edges.received:
            return Cover()
        builder, later = self.builder, self.covers.later
        data = self.covers.join(edges.received, edges.unpadded, shape)
        intervals = {}
        for axis, received in edges.received.intervals.items():
            others = [edges.reached.without([None])] if axis is None else [edges.reached, edges.kept]
            limited = builder.any(
                self.covers.is_binding(c if axis is None else c.along([axis])) for c in others
            )
            binding = builder.all([received.binding, builder.invert(limited)])
            intervals[axis] = self.covers.limit_if(binding, *data.intervals[axis][:2], extent_of(shape, axis))
        gaps = []
        for key, (mask, flag, cheap, _) in data.gaps.items():
            if key in edges.received.gaps:
                applies = builder.all(intervals[axis].binding for axis in sorted(key) if axis in intervals)
                mask = later.any([mask, later.invert(applies)])
                gaps.append(self.covers.gapped(mask, builder.all([flag, applies]), cheap))
        return self.covers.meet(Cover(intervals), *gaps)

    def settled(self, edges: Edges, shape: Shape) -> Edges:
        """The same edges, with `received` saying all that counts."""
        unpadded = edges.unpadded.without(edges.received.intervals)
        return edges._replace(received=self.receiving(edges, shape), unpadded=unpadded)

    def hardened(self, edges: Edges, received: Cover) -> Edges:
        """The same edges, with what is outside `received` absent."""
        present, reached = (self.covers.meet(cover, received) for cover in edges.layers[:2])
        return Edges(present, reached, edges.kept, origins=edges.origins)
