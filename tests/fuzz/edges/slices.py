"""The second oracle: plain NumPy on the real slices, which have no absent elements at all.

An array remembers only where in the tile its rows came from, so that a made tile can be cut to its size.
Where NumPy would raise, or would broadcast a slice that happens to have one element, there is no verdict.
"""

from functools import reduce
from typing import NamedTuple

import numpy as np

from tests.fuzz.edges.syntax import IDENTITIES, Language, NoVerdict, Operators, inside, reshape_groups


class Span(NamedTuple):
    extent: int
    places: tuple[int, ...]
    kind: str = "loaded"
    """Or "made", "cut" by `valid`, or "summed" in a made accumulator."""
    real: frozenset = frozenset()
    """Where a made axis holds real data. An accumulator that is shorter cannot take it."""

    @classmethod
    def made(cls, extent, real=()):
        return cls(extent, tuple(range(extent)), "made", frozenset(real))

    def meeting(self, other):
        if self.kind == other.kind == "made":
            return self._replace(real=self.real | other.real)
        sized, rest = sorted([self, other], key=lambda s: ["loaded", "cut", "summed", "made"].index(s.kind))
        _require(rest.kind == "made" or sized.places == rest.places, "shapes differ")
        _require(sized.kind != "summed" or rest.real <= set(sized.places), "shapes differ")
        return sized._replace(kind="cut") if rest.kind == "cut" else sized


def _require(condition, reason):
    if not condition:
        raise NoVerdict(reason)


def _with(items, number, *new):
    return [*items[:number], *new, *items[number + 1 :]]


def _grid(spans):
    return np.ix_(*(np.array(span.places, int) for span in spans))


class Slice(Operators):
    def __init__(self, array, spans, whole=None):
        self.array, self.spans = np.asarray(array, float), list(spans)
        self.shape = tuple(span.extent for span in self.spans)
        self.whole = whole
        """For an accumulator, the array of which it is a part."""

    @classmethod
    def made(cls, array):
        return array if isinstance(array, cls) else cls(array, map(Span.made, np.shape(array)))

    def broadcast_to(self, shape):
        spans = [Span.made(1)] * (len(shape) - len(self.shape)) + self.spans
        _require(all(span.places or span.extent == n for span, n in zip(spans, shape)), "a missing row")
        spans = [span if span.extent == extent else Span.made(extent) for span, extent in zip(spans, shape)]
        return Slice(np.broadcast_to(self.array, [len(span.places) for span in spans]), spans)

    def fitted(self, spans):
        """The array, with its made axes cut to these spans."""
        array = self.array
        for axis, (own, span) in enumerate(zip(self.spans, spans)):
            array = array.take(np.array(span.places, int), axis) if own.kind == "made" else array
        return array

    @classmethod
    def aligned(cls, *operands):
        shape = np.broadcast_shapes(*(cls.made(each).shape for each in operands))
        tiles = [cls.made(each).broadcast_to(shape) for each in operands]
        spans = [reduce(Span.meeting, each) for each in zip(*(tile.spans for tile in tiles))]
        return [tile.fitted(spans) for tile in tiles], spans

    @classmethod
    def elementwise(cls, function, *operands):
        first, *rest = operands
        if isinstance(first, cls) and not any(isinstance(each, cls) for each in rest):
            return cls(function(first.array, *rest), first.spans)
        arrays, spans = cls.aligned(*operands)
        return cls(function(*arrays), spans)

    def reduced(self, name, axes):
        spans = [Span.made(1) if axis in axes else span for axis, span in enumerate(self.spans)]
        if not self.array.size:
            return Slice(np.full([len(span.places) for span in spans], IDENTITIES[name]), spans)
        if name.startswith("arg"):
            return Slice(
                np.take(self.spans[axes[0]].places, getattr(self.array, name)(*axes, keepdims=True)), spans
            )
        return Slice(getattr(self.array, name)(axes, keepdims=True), spans)

    def without(self, axes):
        return Slice(self.array.squeeze(axes), [s for axis, s in enumerate(self.spans) if axis not in axes])

    def lifted(self, axis):
        return Slice(np.expand_dims(self.array, axis), [*self.spans[:axis], Span.made(1), *self.spans[axis:]])

    def __matmul__(self, other):
        inner = max(len(other.shape) - 2, 0)
        span, batch = self.spans[-1].meeting(other.spans[inner]), other.spans[:inner]
        batch = [a.meeting(b) for a, b in zip(self.spans, batch)]
        left, right = [*batch, *self.spans[len(batch) : -1], span], [*batch, span, *other.spans[inner + 1 :]]
        return Slice(self.fitted(left) @ other.fitted(right), left[:-1] + right[inner + 1 :])

    def cumsum(self, axis):
        return Slice(self.array.cumsum(axis), self.spans)

    def softmax(self, axis):
        return Slice(np.exp(self.array) / np.exp(self.array).sum(axis, keepdims=True), self.spans)

    def sorted(self, axis, descending):
        span = self.spans[axis]
        order = np.argsort(-self.array if descending else self.array, axis, kind="stable")
        places = tuple(range(len(span.places)))
        spans = _with(self.spans, axis, span._replace(places=places, real=span.real and frozenset(places)))
        results = np.take_along_axis(self.array, order, axis), np.array(span.places)[order]
        return [Slice(each, spans) for each in results]

    def transpose(self, order):
        return Slice(self.array.transpose(order), [self.spans[axis] for axis in order])

    def valid(self, axis, n):
        span = self.spans[axis]
        kept = tuple(place for place in span.places if place < n)
        is_cut = kept == tuple(range(min(n, span.extent)))
        _require(is_cut or span.kind != "summed", "shapes differ")
        span = Span(span.extent, kept, "cut" if is_cut else "loaded")
        return Slice(self.array.take(range(len(kept)), axis), _with(self.spans, axis, span))

    def fill(self, value):
        array = np.full(self.shape, float(value))
        array[_grid(self.spans)] = self.array
        return Slice(
            array, [Span.made(s.extent, s.real if s.kind == "made" else s.places) for s in self.spans]
        )

    def _require_no_gap(self, axis, count):
        _require((np.diff(self.spans[axis].places[-count:]) == 1).all(), "counting back over a gap")

    def picked(self, axis, index):
        places = self.spans[axis].places
        _require(index in places or -len(places) <= index < 0, "an index out of range")
        if index < 0:
            self._require_no_gap(axis, -index)
        return Slice(
            self.array.take(index if index < 0 else places.index(index), axis), _with(self.spans, axis)
        )

    def sliced(self, axis, key):
        span, start, stop = self.spans[axis], key.start or 0, key.stop or 0
        wanted = range(span.extent)[key]
        if min(start, stop) < 0:
            self._require_no_gap(axis, -min(start, stop))
        if start < 0:
            rows = range(len(span.places))[key]
            places = range(len(rows))
        else:
            available = span.places[:stop] if stop < 0 else span.places
            places = [number for number, place in enumerate(wanted) if place in available]
            rows = [span.places.index(wanted[number]) for number in places]
        real = frozenset(number for number, place in enumerate(wanted) if place in span.real)
        spans = _with(self.spans, axis, Span(len(wanted), tuple(places), span.kind, real))
        return Slice(self.array.take(np.array(rows, int), axis), spans)

    def __iter__(self):
        return (self.picked(0, place) for place in self.spans[0].places)

    def scalar(self):
        return self.array

    def reshape(self, shape):
        if tuple(shape) == self.shape:
            return self
        _require(all(span.places for span in self.spans if span.extent == 1), "a missing row")
        spans = [Span.made(extent) for extent in shape]
        for sources, targets in reshape_groups(self.shape, shape):
            olds, extents = [self.spans[axis] for axis in sources], [shape[axis] for axis in targets]
            flat = np.ravel_multi_index(_grid(olds), [old.extent for old in olds]).ravel()
            places = [tuple(np.unique(each).tolist()) for each in np.unravel_index(flat, extents)]
            _require(np.prod([len(each) for each in places]) == len(flat), "cannot reshape")
            if not len(flat):
                places[1:] = [tuple(range(extent)) for extent in extents[1:]]
            for axis, each in zip(targets, places):
                spans[axis] = olds[0] if len(olds) == len(targets) == 1 else _joined(olds, shape[axis], each)
        return Slice(self.array.reshape([len(span.places) for span in spans]), spans)


def _joined(olds, extent, places):
    """The span of an axis that a reshape or a concat makes of several."""
    kinds = {old.kind for old in olds} - {"made"}
    if not kinds:
        return Span.made(extent, places if any(old.real for old in olds) else ())
    _require(kinds == {"summed"} or "summed" not in kinds, "an accumulator joined to a loaded tile")
    return Span(extent, tuple(places), kinds.pop() if len(kinds) == 1 else "loaded")


def _window(tensor, shape, offsets):
    """The slice of a tensor that an access of this shape means, which is a view."""
    flags, dropped = inside(tensor, shape, offsets), tensor.ndim - len(shape)
    _require(all(each[0] for each in flags[:dropped]), "an index out of range")
    key = [slice(max(at, 0), max(at + extent, 0)) for at, extent in zip(offsets[dropped:], shape)]
    spans = [Span(len(each), tuple(np.flatnonzero(each).tolist())) for each in flags[dropped:]]
    return tensor[(*offsets[:dropped], *key, ...)], spans


def _landing(value, mask, spans):
    """A value on the positions of a tensor's slice, those that it covers, and those left on by the mask."""
    covered = Slice(np.ones_like(value.array), value.spans).fill(0).fitted(spans) != 0
    enabled = np.ones(covered.shape, bool)
    if mask is not None:
        mask = Slice.made(mask).broadcast_to(value.shape)
        enabled = mask.fill(np.nan).fitted(spans)
        _require(not np.isnan(enabled).any(), "shapes differ")
    return value.fill(0).fitted(spans), covered, enabled != 0


class Slices(Language):
    tile = Slice

    def load(self, tensor, shape, offsets, pad_value=None):
        if pad_value is None:
            window, spans = _window(tensor, shape, offsets)
            return Slice(window.copy(), spans)
        if not all(each[0] for each in inside(tensor, shape, offsets)[: tensor.ndim - len(shape)]):
            return Slice(np.full(shape, float(pad_value)), [Span.made(n, range(n)) for n in shape])
        return self.load(tensor, shape, offsets).fill(pad_value)

    def full_like(self, tile, value):
        return Slice(np.full_like(tile.array, value), tile.spans)

    def concat(self, *parts, axis):
        spans = [
            reduce(Span.meeting, each) if n != axis else None
            for n, each in enumerate(zip(*(p.spans for p in parts)))
        ]
        olds = [part.spans[axis] for part in parts]
        starts = np.cumsum([0, *(old.extent for old in olds)]).tolist()
        places = [start + place for start, old in zip(starts, olds) for place in old.places]
        arrays = [part.fitted(_with(spans, axis, old)) for part, old in zip(parts, olds)]
        return Slice(np.concatenate(arrays, axis), _with(spans, axis, _joined(olds, starts[-1], places)))

    def accumulator(self, start):
        return start

    def step(self, function, total, *operands):
        """`total[part] = function(total[part], ...)`, where a made accumulator is as large as its updates."""
        arrays, spans = Slice.aligned(*operands, Slice.made(np.zeros(total.shape)))
        kept = list(total.spans)
        for axis, pair in enumerate(zip(total.spans, spans)):
            # A padded tile is full.
            own, span = (
                Span.made(s.extent, tuple(range(s.extent))) if s.kind == "made" and s.real else s
                for s in pair
            )
            if span.kind == "made" or own.kind in ("loaded", "cut"):
                _require(span.kind == "made" or set(span.places) <= set(own.places), "shapes differ")
                kept[axis] = own.meeting(span) if span.kind == "made" else own
                continue
            _require(arrays[0].size or not span.places, "an update that is empty along another axis")
            runs = {span.places, own.places if own.kind == "summed" else ()} - {()}
            hull = next(iter(runs), ())
            if len(runs) > 1:
                _require(all(run[-1] - run[0] < len(run) for run in runs), "updates with different gaps")
                hull = tuple(range(min(map(min, runs)), max(map(max, runs)) + 1))
            kept[axis] = Span(own.extent, hull, "summed").meeting(Span.made(own.extent, own.real))
        whole = (total.fill(np.nan).array if total.whole is None else total.whole).copy()
        part = map(Slice.made, [whole[_grid(spans)], *arrays[:-1]])
        whole[_grid(spans)] = function(*part).array
        _require(not np.isnan(whole[_grid(kept)]).any(), "shapes differ")
        return Slice(whole[_grid(kept)], kept, whole)

    def store(self, value, tensor, offsets, mask=None):
        window, spans = _window(tensor, value.shape, offsets)
        array, covered, enabled = _landing(value, mask, spans)
        # A cut tile is stored to a slice that is cut in the same way.
        uncut = [span if span.kind == "cut" else Span.made(span.extent) for span in value.spans]
        enabled &= _landing(Slice(np.ones([len(span.places) for span in uncut]), uncut), None, spans)[1]
        _require(covered[enabled].all(), "shapes differ")
        window[enabled] = array[enabled]

    def atomic(self, function, value, tensor, offsets, mask=None):
        window, spans = _window(tensor, value.shape, offsets)
        array, covered, enabled = _landing(value, mask, spans)
        old = np.where(covered, np.where(enabled, window, 0), np.nan)
        window[...] = np.where(covered & enabled, function(window, array), window)
        return Slice(Slice(old, spans).fill(np.nan).array, map(Span.made, value.shape))

    def gather(self, tensor, indices, pad_value=None):
        places, spans = Slice.aligned(*indices)
        # Whatever lies outside reads the padding, which is one element deep.
        padded = np.pad(tensor, 1, constant_values=pad_value or 0)
        array = padded[tuple(np.clip(p, -1, size).astype(int) + 1 for p, size in zip(places, tensor.shape))]
        return Slice(array, [s._replace(real=frozenset(s.places)) if s.kind == "made" else s for s in spans])

    def _scattered(self, value, tensor, indices, mask):
        (array, enabled, *places), _ = Slice.aligned(value, 1 if mask is None else mask, *indices)
        places = tuple(each[enabled != 0].astype(int) for each in places)
        _require(
            all(((p >= 0) & (p < n)).all() for p, n in zip(places, tensor.shape)), "an index out of range"
        )
        return places, array[enabled != 0]

    def scatter(self, value, tensor, indices, mask=None):
        places, array = self._scattered(value, tensor, indices, mask)
        # An accumulator is scattered whole, as it is stored whole.
        if any(span.kind == "summed" for span in value.spans):
            whole = value.fill(0), tensor, indices, mask.fill(True) if hasattr(mask, "spans") else mask
            _require(len(self._scattered(*whole)[1]) == len(array), "shapes differ")
        tensor[places] = array

    def scatter_add(self, value, tensor, indices, mask=None):
        # As a mask, an accumulator has a value everywhere.
        if any(
            span.kind == "summed" and len(span.places) < span.extent for span in getattr(mask, "spans", ())
        ):
            _require(any(span.kind != "made" for span in value.spans), "shapes differ")
        np.add.at(tensor, *self._scattered(value, tensor, indices, mask))
