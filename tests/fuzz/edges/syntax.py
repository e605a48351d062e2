"""What both oracles need to run a kernel's text as Python. None of it knows about edges."""

import math
from functools import partial, partialmethod

import numpy as np

IDENTITIES = {"sum": 0, "prod": 1, "max": -np.inf, "min": np.inf, "mean": 0, "argmax": 0, "argmin": 0}
ATOMICS = {"add": np.add, "max": np.maximum, "min": np.minimum}


class NoVerdict(Exception):
    """This oracle cannot say what the launch should do."""


def _operator(function):
    return lambda *operands: operands[0].elementwise(function, *operands)


class Operators:
    """Values are float64, also truths and indices. A subclass gives `elementwise`, `reduced` and so on."""

    __add__ = __radd__ = _operator(np.add)
    __mul__ = __rmul__ = _operator(np.multiply)
    __sub__, __mod__ = _operator(np.subtract), _operator(np.mod)
    __gt__, __lt__ = _operator(np.greater), _operator(np.less)
    __and__, __or__, __xor__ = map(_operator, [np.logical_and, np.logical_or, np.logical_xor])
    clamp, round = _operator(np.clip), _operator(np.round)

    def _reduction(self, name, *axes, keep_dims=False):
        axes = axes or tuple(range(len(self.shape)))
        result = self.reduced(name, axes)
        return result if keep_dims else result.without(axes)

    sum, prod = partialmethod(_reduction, "sum"), partialmethod(_reduction, "prod")
    mean = partialmethod(_reduction, "mean")
    max, min = partialmethod(_reduction, "max"), partialmethod(_reduction, "min")
    argmax, argmin = partialmethod(_reduction, "argmax"), partialmethod(_reduction, "argmin")

    def to(self, dtype):
        return self

    def sort(self, axis, descending):
        return self.sorted(axis, descending)[0]

    def argsort(self, axis, descending):
        return self.sorted(axis, descending)[1]

    def topk(self, k, axis):
        return [each.sliced(axis, slice(k)) for each in self.sorted(axis, True)]

    def __getitem__(self, key):
        tile, axis = self, 0
        for item in key if isinstance(key, tuple) else [key]:
            if isinstance(item, int):
                tile = tile.picked(axis, item)
                continue
            if item != slice(None):
                tile = tile.lifted(axis) if item is None else tile.sliced(axis, item)
            axis += 1
        return tile

    def __bool__(self):
        return bool(self.scalar())

    def __index__(self):
        return int(self.scalar())


class Language:
    """What a kernel knows as `tg`. A subclass gives its class of `tile`, and the accesses to memory."""

    float64 = int64 = bool_ = add = None
    static_range = range

    def __init__(self):
        for name, function in {"maximum": np.maximum, "minimum": np.minimum, "where": np.where}.items():
            setattr(self, name, partial(self.tile.elementwise, function))
        for name, function in ATOMICS.items():
            setattr(self, f"atomic_{name}", partial(self.atomic, function))

    def jit(self, function):
        return function

    def associative_scan(self, add, tile, axis, reverse):
        order = (*[slice(None)] * axis, slice(None, None, -1 if reverse else 1))
        return tile[order].cumsum(axis)[order]

    def full(self, shape, value, dtype):
        return self.tile.made(np.full(shape, value))

    def arange(self, lanes):
        return self.tile.made(np.arange(lanes))

    def zeros_like(self, tile):
        return self.full_like(tile, 0)


def along(vector, axis, rank):
    return vector.reshape([-1 if each == axis else 1 for each in range(rank)])


def inside(tensor, shape, offsets):
    """For each axis of an access, which of its positions lie in the tensor. Dropped axes have one."""
    extents = [1] * (tensor.ndim - len(shape)) + list(shape)
    places = [at + np.arange(extent) for at, extent in zip(offsets, extents)]
    return [(each >= 0) & (each < size) for each, size in zip(places, tensor.shape)]


def reshape_groups(old, new):
    """Pairs of the old and the new axes that hold the same elements. Axes of extent 1 are in none."""
    olds, news = ([axis for axis, extent in enumerate(shape) if extent > 1] for shape in (old, new))
    while olds:
        sources, targets = [olds.pop(0)], [news.pop(0)]
        while excess := math.prod(old[a] for a in sources) - math.prod(new[a] for a in targets):
            (targets if excess > 0 else sources).append((news if excess > 0 else olds).pop(0))
        yield sources, targets
