"""The rules for absent elements in docs/language.md, in NumPy and with nothing from Tegula.

The compiler keeps intervals. This model keeps a flag for every element, and runs a kernel's text as Python.
"""

import operator
from functools import reduce

import numpy as np

LOWEST, HIGHEST = -np.inf, np.inf


class Refused(Exception):
    """Rule 4 applies, so the launch must raise."""


class Tile:
    """`claims` holds, for each axis, the positions that each limited tile behind this one had there.

    A `doubtful` tile has been through something that rule 4 may refuse. It may be refused later even if
    what is left of it is a plain box.
    """

    def __init__(self, values, present=True, claims=None, doubtful=False, limited=True):
        self.values = np.asarray(values, float)
        self.shape = self.values.shape
        self.present = np.broadcast_to(present, self.shape)
        self.claims = claims or [set() for _ in self.shape]
        self.doubtful, self.limited = doubtful, limited

    def _spread(self, shape):
        extents = (1,) * (len(shape) - len(self.shape)) + self.shape
        claims = [set()] * (len(shape) - len(self.shape)) + self.claims
        kept = [claim if old == new else set() for claim, old, new in zip(claims, extents, shape)]
        return self._like(np.broadcast_to(self.values, shape), self.present, kept)

    def _like(self, values, present, claims):
        return Tile(values, present, claims, self.doubtful, self.limited)

    def __add__(self, other):
        return elementwise(operator.add, self, other)

    def __sub__(self, other):
        return elementwise(operator.sub, self, other)

    def __mul__(self, other):
        return elementwise(operator.mul, self, other)

    def __gt__(self, other):
        return elementwise(operator.gt, self, other)

    def clamp(self, low, high):
        return elementwise(lambda a: np.clip(a, low, high), self)

    def to(self, dtype):
        return self

    def fill(self, value):
        return Tile(np.where(self.present, self.values, value), limited=False)

    def valid(self, axis, n):
        kept = np.arange(self.shape[axis]) < n
        cut = {frozenset(p for p in claim if p < n) for claim in self.claims[axis] or [range(len(kept))]}
        claims = [cut if each == axis else claim for each, claim in enumerate(self.claims)]
        doubtful = self.doubtful or len(self.claims[axis]) > 1
        return Tile(self.values, self.present & _along(kept, axis, len(self.shape)), claims, doubtful)

    @property
    def T(self):
        return self._like(self.values.T, self.present.T, self.claims[::-1])

    def __getitem__(self, key):
        claims, remaining = [], iter(zip(self.claims, self.shape))
        for item in key:
            claim, extent = (set(), 1) if item is None else next(remaining)
            if not isinstance(item, int):
                picked = range(extent)[item or slice(None)]
                claims.append({frozenset(n for n, p in enumerate(picked) if p in each) for each in claim})
        result = self._like(self.values[key], self.present[key], claims)
        result.doubtful |= self._is_conflicted()
        return result

    def broadcast_to(self, shape):
        return self._spread(tuple(shape))

    def reshape(self, shape):
        if tuple(shape) == self.shape:
            return self
        return _rearranged(self.values.reshape(shape), self.present.reshape(shape), [self])

    def _is_conflicted(self):
        return any(len(claim) > 1 for claim in self.claims)

    def _require_one_box(self, axes):
        differ = any(len(self.claims[axis]) > 1 for axis in axes)
        if self.present.any() and (differ or not _is_box(self.present)):
            raise Refused
        # Where nothing is present, no answer is wrong.
        DOUBTS.append(self.doubtful or differ)

    def _reduced(self, function, identity, axis):
        self._require_one_box([axis])
        values = function(np.where(self.present, self.values, identity), axis, keepdims=True)
        claims = [set() if each == axis else claim for each, claim in enumerate(self.claims)]
        return self._like(values, self.present.any(axis, keepdims=True), claims)

    def sum(self, axis, keep_dims):
        return self._reduced(np.sum, 0, axis)

    def prod(self, axis, keep_dims):
        return self._reduced(np.prod, 1, axis)

    def max(self, axis, keep_dims):
        return self._reduced(np.max, LOWEST, axis)

    def min(self, axis, keep_dims):
        return self._reduced(np.min, HIGHEST, axis)

    def argmax(self, axis, keep_dims):
        return self._reduced(np.argmax, LOWEST, axis)

    def argmin(self, axis, keep_dims):
        return self._reduced(np.argmin, HIGHEST, axis)

    def mean(self, axis, keep_dims):
        total = self.sum(axis, keep_dims)
        total.values = total.values / np.maximum(self.present.sum(axis, keepdims=True), 1)
        return total

    def softmax(self, axis):
        self._require_one_box([axis])
        weights = np.where(self.present, np.exp(self.values), 0)
        total = weights.sum(axis, keepdims=True)
        return self._like(weights / np.where(total, total, 1), self.present, self.claims)

    def cumsum(self, axis):
        self._require_one_box([axis])
        return self._like(np.where(self.present, self.values, 0).cumsum(axis), self.present, self.claims)

    def argsort(self, axis, descending):
        self._require_one_box([axis])
        keys = np.where(self.present, -self.values if descending else self.values, HIGHEST)
        order = np.argsort(keys, axis, kind="stable")
        packed = {frozenset(range(len(claim))) for claim in self.claims[axis]}
        claims = [packed if each == axis else claim for each, claim in enumerate(self.claims)]
        return self._like(order, np.take_along_axis(self.present, order, axis), claims)

    def sort(self, axis, descending):
        order = self.argsort(axis, descending)
        values = np.take_along_axis(self.values, order.values.astype(int), axis)
        return self._like(values, order.present, order.claims)

    def __matmul__(self, other):
        return (self[:, :, None] * other[None, :, :]).sum(1, True)[:, 0, :]._doubted_as(self, other)

    def _doubted_as(self, *tiles):
        self.doubtful = any(tile.doubtful for tile in tiles)
        return self


DOUBTS = []
"""For each operation so far that rule 4 covers, whether refusing it would have been fair."""


def _along(flags, axis, rank):
    return flags.reshape([-1 if each == axis else 1 for each in range(rank)])


def _shadows(present):
    """For each axis, the positions at which something is present."""
    axes = range(present.ndim)
    return [present.any(tuple(other for other in axes if other != axis)) for axis in axes]


def _box_around(present):
    filled = [
        np.logical_or.accumulate(s) & np.logical_or.accumulate(s[::-1])[::-1] for s in _shadows(present)
    ]
    return reduce(operator.and_, (_along(each, axis, present.ndim) for axis, each in enumerate(filled)))


def _is_box(present):
    return (_box_around(present) == present).all()


def _claim(flags):
    return {frozenset(np.flatnonzero(flags).tolist())}


def _rearranged(values, present, sources):
    """The page does not say which axes of such a tile count as limited, so only what is cut short does."""
    limited = any(each.limited for each in sources)
    claims = [
        set() if shadow.all() or not _is_box(present) else _claim(shadow) for shadow in _shadows(present)
    ]
    return Tile(values, present, claims, limited, limited)


def as_tile(thing):
    return thing if isinstance(thing, Tile) else Tile(thing, limited=False)


def elementwise(function, *operands):
    shape = np.broadcast_shapes(*(as_tile(operand).shape for operand in operands))
    tiles = [as_tile(operand)._spread(shape) for operand in operands]
    return Tile(
        function(*(tile.values for tile in tiles)),
        reduce(operator.and_, (tile.present for tile in tiles)),
        [set().union(*claims) for claims in zip(*(tile.claims for tile in tiles))],
        any(tile.doubtful for tile in tiles),
        any(tile.limited for tile in tiles),
    )


class Accumulator:
    """Rule 2: a loop's variable whose next value is a sum, difference, product or extreme with it."""

    def __init__(self, start):
        self.values, self.covered, self.limited = start.values, np.zeros(start.shape, bool), False
        self._cover(start)

    def _cover(self, tile):
        if tile.limited:
            tile._require_one_box(range(len(tile.shape)))
            self.covered, self.limited = self.covered | tile.present, True

    def take(self, function, operand):
        operand = operand._spread(self.values.shape)
        self._cover(operand)
        self.values = np.where(operand.present, function(self.values, operand.values), self.values)

    def inside(self):
        return Tile(self.values, limited=False)

    def afterwards(self):
        if not self.limited:
            return self.inside()
        return _rearranged(self.values, _box_around(self.covered), [Tile(0)])


def updated(old, new):
    """The last case of rule 4, for a next value that is computed from the old one in some other way."""
    if (old.present & ~new.present).any() and old.limited and not old.doubtful and all(old.claims):
        raise Refused
    DOUBTS.append(old.doubtful or new.doubtful or new._is_conflicted() or (old.present & ~new.present).any())
    return new


class Language:
    """What the model's programs know as `tg`."""

    float64 = int64 = None
    static_range = range

    @staticmethod
    def load(array, shape, offsets, pad_value=None):
        positions = [offset + np.arange(extent) for offset, extent in zip(offsets, shape)]
        inside = [(each >= 0) & (each < extent) for each, extent in zip(positions, array.shape)]
        present, values = np.outer(*inside), np.full(shape, pad_value or 0, float)
        values[present] = array[np.ix_(*(each[flags] for each, flags in zip(positions, inside)))].ravel()
        if pad_value is not None:
            return Tile(values, limited=False)
        return Tile(values, present, [_claim(flags) for flags in inside])

    @staticmethod
    def full(shape, value, dtype):
        return Tile(np.full(shape, value), limited=False)

    @staticmethod
    def maximum(a, b):
        return elementwise(np.maximum, a, b)

    @staticmethod
    def minimum(a, b):
        return elementwise(np.minimum, a, b)

    @staticmethod
    def where(mask, a, b):
        return elementwise(np.where, mask, a, b)

    @staticmethod
    def concat(*tiles, axis):
        values, present = (
            np.concatenate([getattr(t, n) for t in tiles], axis) for n in ("values", "present")
        )
        return _rearranged(values, present, tiles)

    @staticmethod
    def gather(table, indices):
        [index] = indices
        values = np.where(index.present, table[index.values.astype(int)], 0)
        return index._like(values, index.present, index.claims)

    @staticmethod
    def store(tile, array, offsets):
        array[tuple(offsets[:1])] = tile.values

    @staticmethod
    def atomic_add(tile, array, offsets):
        array[tuple(offsets[:1])] += np.where(tile.present, tile.values, 0)

    @staticmethod
    def scatter(value, array, indices):
        place, row, index = indices
        array[place, row, index.values[index.present].astype(int)] = value
