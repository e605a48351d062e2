"""The first oracle: the rules of docs/edges.md for accumulators and for memory, on the model's tiles.

A launch may be refused, and must be right if it is not, when it has:

- an error in a result that is never used, or a step or a whole reduction of a tile that is already undefined;
- an element that neither of two tiles has, beside undefined ones;
- a mask that is absent where no loaded value is to be written;
- a scatter whose value or index is undefined where the other is missing or outside the tensor;
- a negative index from an end that is not clear, or back over gaps.

The model gives no verdict, and leaves the launch to NumPy, in these cases:

- Whether a position has received something is open: after an update with gaps or with no elements, or after
  padded data was sorted, gathered or reshaped.
- An outside row meets a loaded tile whose axes are all broadcast, or a mask meets no present index.
- A `reshape` or `concat` takes an accumulator or a missing row, or a `concat` takes tiles that are cut, or
  that differ along another axis and are empty, undefined or beside a made one.
- A sort, a reduction or an index meets rows with different gaps, or a slice from the end meets a cut or an
  unclear end.
- An outside row is indexed or partly reduced, or its identity is combined with other scalars or used as an
  index.
- A scatter goes by an accumulator that has received less than the value has, or has had no update.
- A loop runs over undefined rows, or a mask, an index or a branch uses a value that the rules leave open.
"""

from dataclasses import replace

import numpy as np

from tests.fuzz.edges.states import LEEWAY, MAYBE, NO_UPDATE, YES, Axis, Refused, box, shadow, spanned
from tests.fuzz.edges.syntax import Language, NoVerdict, inside
from tests.fuzz.edges.tiles import Tile, concat

OUT_OF_BOUNDS = "an index outside the tensor"


def _together(*tiles):
    """A tile with the states that these have when they are combined."""
    return Tile.elementwise(lambda first, *_: first, *tiles)


def _contributing(tile):
    """The elements that an accumulator or an atomic takes."""
    if tile.origin == "open" and tile.counted().any():
        raise NoVerdict("whether the identity of an outside row is alone")
    return tile.counted() & (tile.origin != "alone")


def _places(tensor, shape, offsets):
    """Which elements of an access lie in the tensor, and their indices."""
    flags, dropped = inside(tensor, shape, offsets), tensor.ndim - len(shape)
    within = box(flags[dropped:], shape) & all(each[0] for each in flags[:dropped])
    steps = [np.zeros(shape, int)] * dropped + list(np.indices(shape))
    return within, [np.asarray(at + step) for at, step in zip(offsets, steps)]


def _at(indices, chosen):
    if any(np.isnan(index[chosen]).any() for index in indices):
        raise NoVerdict("an index that may be anything")
    return tuple(index[chosen].astype(int) for index in indices)


def _in_bounds(tensor, indices):
    return np.all([~((index < 0) | (index >= size)) for index, size in zip(indices, tensor.shape)], 0)


def _enabled(mask, value, wanted):
    """The elements of `wanted` that a mask leaves on."""
    wanted = wanted & ~value.cut
    if mask is None:
        return wanted
    given = Tile.made(mask).used()
    mask = given.broadcast_to(value.shape)
    lacking = ~mask.present & ~mask.cut
    is_loaded = bool(value.loaded_axes) and mask.loaded_axes <= value.loaded_axes
    if (wanted & value.present & (mask.undefined | (lacking & is_loaded))).any():
        raise Refused("a mask that is absent where a value is present")
    if (lacking & (wanted | value.present | value.undefined)).any():
        LEEWAY.add("a mask that is absent where no loaded value is to be written")
    if np.isnan(mask.values[wanted & mask.present]).any():
        raise NoVerdict("a mask that may be anything")
    return wanted & mask.present & (mask.values != 0)


class Model(Language):
    tile = Tile
    concat = staticmethod(concat)

    def load(self, tensor, shape, offsets, pad_value=None):
        (within, indices), values = _places(tensor, shape, offsets), np.full(shape, float(pad_value or 0))
        values[within] = tensor[_at(indices, within)] if shape else tensor[_at(indices, within)].ravel()
        flags, dropped = inside(tensor, shape, offsets), tensor.ndim - len(shape)
        if pad_value is not None:
            axes = tuple(Axis(each * (YES if within.any() else MAYBE)) for each in flags[dropped:])
            return Tile.made(values, axes=axes, origin="derived")
        axes, outside = tuple(map(Axis.loaded, flags[dropped:])), not all(f[0] for f in flags[:dropped])
        return Tile.made(values, present=within, axes=axes, outside=outside, origin="loaded")

    def full_like(self, tile, value):
        return replace(tile, values=np.full(tile.shape, float(value)), fault="")

    def accumulator(self, start):
        return replace(start, axes=tuple(axis._replace(accumulates=axis.fits) for axis in start.axes))

    def step(self, function, total, *operands):
        """A step of an accumulator, which `function` makes from the accumulator and the operands."""
        update = _together(*operands).broadcast_to(total.shape).checked("accumulating")
        if total.undefined.any():
            LEEWAY.add("a step of an accumulator that has undefined elements")
        taken, met = _contributing(update), _together(total, update)
        new = function(*(Tile.made(Tile.made(each).values) for each in (total, *operands))).values
        unreceived = update.present & ~update.counted()
        values = np.where(taken, new, total.values)
        if unreceived.any():
            values = np.where(unreceived & ~(total.counted() & _has_counts(total)), np.nan, values)
        axes = tuple(_after_step(total, update, taken, number) for number in range(len(total.shape)))
        origin = {"alone": "open"}.get(total.origin, total.origin)
        if origin in ("made", "open"):
            # With no axis to say so, it is not settled whether it is left out for having received nothing.
            is_fed = (taken.any() and update.origin != "made") or any(axis.counts for axis in axes)
            origin = "derived" if is_fed else origin if taken.any() else "open"
        undefined = total.undefined | (met.undefined & taken)
        return replace(
            total,
            values=values,
            undefined=undefined,
            unsure=total.unsure | (met.unsure & taken),
            axes=axes,
            outside=total.outside and not undefined.any(),
            origin=origin,
            fault=met.fault,
        )

    def store(self, value, tensor, offsets, mask=None):
        within, indices = _places(tensor, value.used().shape, offsets)
        chosen = _enabled(mask, value, within)
        if (chosen & ~value.present).any():
            raise Refused("storing an element that is absent or undefined")
        tensor[_at(indices, chosen)] = value.values[chosen]

    def atomic(self, function, value, tensor, offsets, mask=None):
        """Only the old values of the elements that are updated or masked off are known."""
        within, indices = _places(tensor, value.used().shape, offsets)
        enabled, taken = _enabled(mask, value, within), _contributing(value)
        chosen, old = enabled & taken, np.full(value.shape, np.nan)
        value.checked("an atomic of", enabled).used()
        if mask is not None:
            mask = Tile.made(mask).broadcast_to(value.shape)
            old[within & taken & mask.present & (mask.values == 0)] = 0
        old[chosen] = tensor[_at(indices, chosen)]
        function.at(tensor, _at(indices, chosen), value.values[chosen])
        return Tile.made(old)

    def gather(self, tensor, indices, pad_value=None):
        index = _together(*indices).checked("indexing with")
        places = [each.broadcast_to(index.shape).values for each in indices]
        known = ~np.isnan(sum(places))
        chosen = index.present & known & _in_bounds(tensor, places)
        values = np.where(known, float(pad_value or 0), np.nan)
        values[chosen] = tensor[_at(places, chosen)]
        axes = tuple(
            axis if axis.counts else axis._replace(data=np.maximum(axis.data, MAYBE)) for axis in index.axes
        )
        origin = {"made": "derived", "alone": "open"}.get(index.origin, index.origin)
        return replace(index, values=values, axes=axes, origin=origin)

    def _scattered(self, value, tensor, indices, mask):
        """The value, the indices, the elements that have an index, and those of them in the tensor."""
        index = _together(*indices).used()
        shape = np.broadcast_shapes(value.used().shape, index.shape)
        value, index = value.broadcast_to(shape), index.broadcast_to(shape)
        places = [each.broadcast_to(shape).values for each in indices]
        if index.origin in ("alone", "open"):
            raise NoVerdict("a scatter by the identity of an outside row")
        counted = index.counted()
        unlimited = [n for n in range(len(shape)) if not (value.is_limited(n) or value.axes[n].counts)]
        if (index.present & ~counted).any() and (value.counted() & ~counted & index.counted(unlimited)).any():
            raise NoVerdict("a scatter of real values by indices that have received nothing")
        if (index.doubtful & ~index.present).any() and not index.present.any() and mask is not None:
            raise NoVerdict("a mask beside an index that is nowhere present")
        enabled = _enabled(mask, value, counted | index.undefined | index.doubtful)
        if (enabled & index.undefined & value.present).any():
            raise Refused("indexing with an undefined element")
        if (enabled & ~counted).any() or ((value.undefined | value.doubtful) & ~counted).any():
            LEEWAY.add("a scatter in which one of the value and the index is undefined and the other missing")
        chosen = enabled & counted
        _at(places, chosen & ~value.cut)
        within = chosen & _in_bounds(tensor, places)
        if (chosen & ~within & value.counted()).any():
            raise Refused(OUT_OF_BOUNDS)
        if (chosen & ~within & (value.present | value.undefined | value.doubtful)).any():
            LEEWAY.add("a scatter outside the tensor of a value that is undefined or has received nothing")
        return value, places, within

    def scatter(self, value, tensor, indices, mask=None):
        value, places, chosen = self._scattered(value, tensor, indices, mask)
        if (chosen & ~value.present).any():
            if not (chosen & value.undefined).any() and any(map(_is_untouched, indices)):
                LEEWAY.add(NO_UPDATE)
                raise NoVerdict(NO_UPDATE)
            raise Refused("scattering an element that is absent or undefined")
        tensor[_at(places, chosen)] = value.values[chosen]

    def scatter_add(self, value, tensor, indices, mask=None):
        value, places, chosen = self._scattered(value, tensor, indices, mask)
        value.checked("an atomic of", chosen).used()
        chosen = chosen & _contributing(value)
        np.add.at(tensor, _at(places, chosen), value.values[chosen])


def _is_untouched(tile):
    return any(axis.accumulates and not axis.counts for axis in tile.axes)


def _has_counts(tile):
    return all(axis.counts or not axis.fits for axis in tile.axes)


def _full(axis):
    """A padded tile that has data gives every position something."""
    return axis if axis.counts else axis._replace(data=np.full(len(axis.data), axis.data.max()))


def _after_step(total, update, taken, number):
    axis, other, reached = _full(total.axes[number]), _full(update.axes[number]), shadow(taken, number)
    if not axis.fits:
        return axis._replace(reach=axis.reach | reached) if not other.fits else axis
    if update.is_limited(number):
        # An update of 0 by 3 elements reaches no column, but NumPy would give the accumulator three.
        data = np.where(reached, YES, MAYBE * update.positions(number))
        around = box([spanned(shadow(taken, each)) for each in range(taken.ndim)], taken.shape)
        return axis.meeting(Axis(data, True, took_gaps=(around != taken).any()))
    return axis.meeting(other if taken.any() else other._replace(data=np.minimum(other.data, MAYBE)))
