"""The model's operations on tiles: reductions, scans, indexing and changes of shape."""

from dataclasses import replace

import numpy as np

from tests.fuzz.edges.states import (
    LEEWAY,
    MAYBE,
    NO,
    OVER_GAPS,
    YES,
    Axis,
    Hole,
    Refused,
    States,
    box,
    shadow,
    spanned,
    union,
)
from tests.fuzz.edges.syntax import IDENTITIES, NoVerdict, along, reshape_groups


def _with(items, number, *new):
    return (*items[:number], *new, *items[number + 1 :])


def _gaps(axes, number):
    """The hole, if any, of the positions that are missing between the first and the last of an axis."""
    reach, shape = axes[number].reach, [len(axis.data) for axis in axes]
    if reach is None or not (missing := spanned(reach) & ~reach).any():
        return []
    return [Hole(frozenset([number]), np.broadcast_to(along(missing, number, len(shape)), shape))]


class Tile(States):
    def _checked_along(self, axes):
        """Raises for a mismatch along these axes. Rows that are wholly undefined pass."""
        others = [a.have if n not in axes else None for n, a in enumerate(self.axes)]
        rows = box(others, self.shape)
        differs = any((self.positions(n) != self.positions(n, "reach")).any() for n in axes)
        spoiled = self.undefined.any(axes, keepdims=True)
        if (spoiled & self.present).any() or (differs and (self.undefined & rows & ~self.unsure).any()):
            return self.failing("a mismatch along the axis of a reduction, scan or sort")
        if differs or (self.doubtful & ~spoiled & rows).any():
            LEEWAY.add("an element that neither tile has, beside undefined ones")
        if spoiled.any() and (len(axes) == len(self.shape) or any(not h.is_cut for h in self.holes)):
            LEEWAY.add("reducing a tile that is wholly undefined, or has undefined gaps")
        return self

    def reduced(self, name, axes):
        tile, counted = self._checked_along(axes), self.counted(axes)
        count = counted.sum(axes, keepdims=True)
        identity = IDENTITIES[name.removeprefix("arg")]
        operand = np.where(counted, self.values, identity)
        if name.startswith("arg"):
            best = getattr(np, name[3:])(operand, axes, keepdims=True)
            values = np.argmax(counted & (operand == best), *axes, keepdims=True) + 0 * np.sign(best)
        elif name == "mean":
            values = operand.sum(axes, keepdims=True) / np.maximum(count, 1)
        else:
            values = getattr(np, name)(operand, axes, keepdims=True)

        kept = tuple(Axis.made(1) if n in axes else axis for n, axis in enumerate(self.axes))
        holes = [
            Hole(hole.axes - set(axes), hole.mask.all(axes, keepdims=True), hole.is_cut)
            for hole in self.holes
            if hole.axes - set(axes)
        ]
        undefined, unsure = (each.any(axes, keepdims=True) for each in (self.undefined, self.unsure))
        rows = box([a.have for a in kept], count.shape) & ~union((h.mask for h in holes), count.shape)
        empty = rows & (count == 0) & ~undefined
        straddles = any(hole.axes - set(axes) and hole.axes & set(axes) for hole in self.holes)
        if empty.any() and (straddles or (empty & unsure).any()):
            raise NoVerdict("whether a row of gaps or of doubtful elements is empty or absent")
        is_whole, outside = len(axes) == len(self.shape), self.outside
        if outside and not is_whole and all(axis.fits for axis in kept):
            raise NoVerdict("an outside row that is reduced along some of its axes")
        origin = "alone" if outside and is_whole else "open" if self.origin == "alone" else self.origin
        outside = outside and not is_whole
        present = rows & ~undefined & (not outside)
        return Tile(
            values, present, undefined, unsure & ~present, kept, tuple(holes), outside, origin, tile.fault
        )

    def without(self, dropped):
        kept = [number for number in range(len(self.shape)) if number not in dropped]
        axes = [self.axes[number] for number in kept]
        tile = self.moved(lambda a: a.squeeze(dropped), axes, lambda n: [kept.index(n)] if n in kept else [])
        return replace(tile, holes=tuple(hole for hole in tile.holes if hole.axes))

    def __matmul__(self, other):
        left, right = self, other
        if len(right.shape) > 1:
            left = left.lifted(len(left.shape))
            right = right.lifted(len(right.shape) - 2) if len(self.shape) > 1 else right
        product = left * right
        return product.sum(len(product.shape) - 1 - (len(other.shape) > 1))

    def cumsum(self, axis):
        counted = self.counted([axis])
        values = np.where(counted, np.where(counted, self.values, 0).cumsum(axis), np.nan)
        return replace(self._checked_along((axis,)), values=values)

    def softmax(self, axis):
        weights = np.where(self.counted([axis]), np.exp(self.values), 0)
        total = weights.sum(axis, keepdims=True)
        return replace(self._checked_along((axis,)), values=weights / np.where(total == 0, 1, total))

    def sorted(self, axis, descending):
        tile, counted = self._checked_along((axis,)), self.counted([axis])
        keys = np.where(counted, -self.values if descending else self.values, 0)
        order = np.lexsort((keys, ~counted), axis)
        known = np.take_along_axis(counted & ~np.isnan(keys).any(axis, keepdims=True), order, axis)
        results = np.take_along_axis(self.values, order, axis), order

        holes = [hole for hole in self.holes if axis in hole.axes and hole.mask.any()]
        if any(len(hole.axes) > 1 for hole in holes) and (known != counted).any():
            raise NoVerdict("the region of a sorted tile whose rows have different gaps")
        packing = np.argsort(~self.positions(axis), kind="stable")
        if holes and (np.diff(packing) < 0).any():
            raise NoVerdict("which elements are cut after a sort has moved them")
        tile = tile._taken(axis, packing)
        if (old := self.axes[axis]).data.any() and old.fits and not old.counts:
            # The padding is sorted in among the real data.
            tile = replace(
                tile, axes=_with(tile.axes, axis, old._replace(data=np.full(len(old.data), MAYBE)))
            )
        return [replace(tile, values=np.where(known, each, np.nan)) for each in results]

    def transpose(self, order):
        axes = [self.axes[old] for old in order]
        return self.moved(lambda a: a.transpose(order), axes, lambda old: [order.index(old)])

    def valid(self, axis, n):
        mask = np.broadcast_to(along(np.arange(self.shape[axis]) >= n, axis, len(self.shape)), self.shape)
        holes = (*self.holes, Hole(frozenset([axis]), mask, True))
        return replace(self, present=self.present & ~mask, undefined=self.undefined & ~mask, holes=holes)

    def fill(self, value):
        counted, axes = self.counted(), []
        for number, axis in enumerate(self.axes):
            data = axis.data if counted.any() else np.minimum(axis.data, MAYBE)
            if self.is_limited(number):
                data = np.where(shadow(counted, number), YES, MAYBE * self.positions(number, "reach"))
            axes.append(Axis(data))
        values = np.where(counted, np.nan if self.origin in ("alone", "open") else self.values, value)
        origin = "made" if self.origin == "made" else "derived"
        return Tile.made(values, axes=tuple(axes), origin=origin, fault=self.fault)

    def _taken(self, axis, positions):
        axes = _with(self.axes, axis, self.axes[axis].taken(positions))
        return self.moved(lambda a: a.take(positions, axis), axes)

    def _ends(self, axis, depth):
        """The first position and the one past the last, or None if `depth` elements back are not clear."""
        have, reach = (np.flatnonzero(self.positions(axis, which)) for which in ("have", "reach"))
        gaps = union((hole.mask for hole in self.holes if axis in hole.axes and not hole.is_cut), self.shape)
        if shadow(gaps, axis)[min(reach[-depth:], default=0) :].any():
            LEEWAY.add(OVER_GAPS)
        if any(axis in hole.axes and len(hole.axes) > 1 and hole.mask.any() for hole in self.holes):
            raise NoVerdict("a negative index along an axis whose rows have different gaps")
        if not len(reach):
            return 0, 0
        if have[-depth:].tolist() != reach[-depth:].tolist() and have[-1:].tolist() != reach[-1:].tolist():
            return None
        return None if (np.diff(reach[-depth:]) > 1).any() else (reach[0], reach[-1] + 1)

    def picked(self, axis, index):
        if index < 0:
            if not (ends := self._ends(axis, -index)):
                LEEWAY.add("a negative index from an end that is not clear")
            index += ends[1] if ends else 0
        row = self._taken(axis, [max(index, 0)])
        if index < 0 or (self.is_limited(axis) and not self.positions(axis)[index]) or self.outside:
            if self.outside or any(axis in hole.axes and len(hole.axes) > 1 for hole in self.holes):
                raise NoVerdict("an index into an outside row, or of a whole row of gaps")
            row = row.without((axis,))
            undefined = box([a.reach for a in row.axes], row.shape) & ~row.cut
            everything = np.ones(row.shape, bool)
            return replace(row, present=~everything, undefined=undefined, unsure=everything)
        row = row.without((axis,))
        if self.axes[axis].counts and self.axes[axis].data[index] != YES and not row.loaded_axes:
            return replace(row, origin="open")
        return replace(row, origin="derived") if row.origin == "loaded" and not row.loaded_axes else row

    def sliced(self, axis, key):
        extent, (start, stop) = self.shape[axis], (key.start or 0, key.stop or 0)
        positions = np.arange(extent)[key]
        if min(start, stop) >= 0:
            return self._taken(axis, positions)
        if not (ends := self._ends(axis, -min(start, stop))):
            raise NoVerdict("a slice from an end that is not clear")
        first, end = ends
        kept = shadow(~self.cut, axis)
        if not kept.all() and kept[end:].any():
            raise NoVerdict("a slice from the end of a tile that ends before its cut")
        if start < 0:
            positions = positions - positions[0] + max(end + start, first)
        # What is dropped from the end is like what lies beyond it.
        is_beyond = positions >= end + stop
        positions = np.where(is_beyond, positions - stop, positions)
        if (positions >= extent).any():
            if self.axes[axis].fits or any(axis in hole.axes for hole in self.holes):
                raise NoVerdict("what lies beyond a slice from the end of a tile that is not loaded")
            padded = self._taken(axis, np.minimum(positions, extent - 1))
            return padded._limited(axis, positions < extent)
        tile = self._taken(axis, positions)
        return replace(tile, values=np.where(along(is_beyond, axis, len(self.shape)), np.nan, tile.values))

    def _limited(self, axis, flags):
        old, kept = self.axes[axis], along(flags, axis, len(self.shape))
        axes = _with(self.axes, axis, Axis.loaded(old.have & flags, old.reach & flags))
        return replace(self, present=self.present & kept, undefined=self.undefined & kept, axes=axes)

    def __iter__(self):
        if (self.used().positions(0) != self.positions(0, "reach")).any() or self.unsure.any():
            raise NoVerdict("a loop over rows that are undefined")
        rows = [] if self.outside else np.flatnonzero(self.positions(0))
        return (self.picked(0, int(row)) for row in rows)

    def scalar(self):
        if not self.used().present:
            raise Refused("a branch or a loop on a scalar that is absent or undefined")
        if np.isnan(self.values):
            raise NoVerdict("a branch on a value that may be anything")
        return self.values

    def require_all_received(self, axes):
        if not all(self.received(axis).all() for axis in axes):
            raise NoVerdict("a reshape or concat of an accumulator")

    def reshape(self, shape):
        shape = tuple(shape)
        if shape == self.shape:
            return self
        if not all(self.positions(axis)[0] for axis, extent in enumerate(self.shape) if extent == 1):
            raise NoVerdict("a reshape of a missing row")
        groups = list(reshape_groups(self.shape, shape))
        new = {source: targets for sources, targets in groups for source in sources}
        tile = self.moved(lambda a: a.reshape(shape), (), lambda old: new.get(old, []))
        axes, holes = [Axis.made(extent) for extent in shape], [hole for hole in tile.holes if hole.axes]
        for sources, targets in groups:
            olds = [self.axes[n] if n in sources else Axis.made(1) for n in range(len(self.shape))]
            if len(sources) == len(targets) == 1:
                axes[targets[0]] = self.axes[sources[0]]
                continue
            self.require_all_received(sources)
            if all(axis.fits for axis in olds):
                data = MAYBE if any(axis.data.any() for axis in olds) else NO
                for target in targets:
                    axes[target] = Axis(np.full(shape[target], data), any(axis.counts for axis in olds))
                continue
            have = box([axis.have for axis in olds], self.shape).reshape(shape)
            reach = box([axis.reach for axis in olds], self.shape).reshape(shape)
            if not reach.any():
                # As in NumPy's reshape(-1, n), only the first axis is empty.
                for target in targets:
                    axes[target] = Axis.loaded(np.full(shape[target], target != targets[0]))
                continue
            for target in targets:
                axes[target] = Axis.loaded(shadow(have, target), shadow(reach, target))
            holes += [Hole(frozenset(targets), ~reach)] if len(targets) > 1 else _gaps(axes, *targets)
        unsure = tile.unsure | self.doubtful.reshape(shape)
        return replace(tile, axes=tuple(axes), holes=tuple(holes), unsure=unsure)


def concat(*parts, axis):
    def joined(arrays):
        return np.concatenate(list(arrays), axis)

    rank, values = len(parts[0].shape), joined(part.values for part in parts)
    if any(len(hole.axes) > 1 or hole.axes != {axis} for part in parts for hole in part.holes):
        raise NoVerdict("a concat of tiles that are cut or have gaps along another axis")
    if any(part.origin in ("alone", "open") for part in parts):
        raise NoVerdict("a concat of the identity of an outside row")
    axes, holes = [], []
    for number in range(rank):
        olds = [part.axes[number] for part in parts]
        loaded = [old for old in olds if not old.fits]
        if number == axis or len(loaded) < len(olds):
            for part in parts:
                part.require_all_received([number])
        if number != axis and any(old.counts for old in olds) and not all(old.have.all() for old in loaded):
            raise NoVerdict("a reshape or concat of an accumulator")
        if not loaded and not (number == axis and any(part.outside for part in parts)):
            data = MAYBE if any(old.data.any() for old in olds) else NO
            axes.append(Axis(np.full(values.shape[number], data), any(old.counts for old in olds)))
        elif number == axis:
            have, reach = (
                np.concatenate(
                    [box([getattr(o, n)], o.data.shape) & (not p.outside) for o, p in zip(olds, parts)]
                )
                for n in ("have", "reach")
            )
            axes.append(Axis.loaded(have, reach))
        elif all((old.have == loaded[0].have).all() and (old.reach == old.have).all() for old in loaded):
            axes.append(loaded[0])
        elif len(loaded) < len(olds) or not all(p.present.any() and not p.undefined.any() for p in parts):
            raise NoVerdict("a concat of tiles that differ along another axis, and are not plain")
        else:
            axes.append(Axis.loaded(union((old.have for old in olds), olds[0].have.shape)))
            lacks = (np.broadcast_to(~along(o.have, number, rank), p.shape) for o, p in zip(olds, parts))
            holes.append(Hole(frozenset([axis, number]), joined(lacks)))
    holes += _gaps(axes, axis)
    if any(part.cut.any() for part in parts):
        holes.append(Hole(frozenset([axis]), joined(part.cut for part in parts), True))
    reach = box([each.reach for each in axes], values.shape)
    origins = {part.origin for part in parts}
    return Tile(
        values,
        joined(part.present for part in parts) & reach,
        joined(part.undefined for part in parts) & reach,
        joined(part.doubtful | part.unsure for part in parts),
        tuple(axes),
        tuple(holes),
        origin=next(origin for origin in ("loaded", "derived", "made") if origin in origins),
        fault=next((part.fault for part in parts if part.fault), ""),
    )
