"""The common layouts, as methods that add transforms to a view."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Self

from tegula.errors import TegulaError
from tegula.views.adaptor import Dims, TensorAdaptor
from tegula.views.arithmetic import (
    Index,
    as_length,
    as_scalar,
    as_tuple,
    clamp,
    is_listed,
    maximum,
    minimum,
    product,
    require,
)
from tegula.views.transforms import (
    Embed,
    Freeze,
    Indexing,
    Indices,
    Insert,
    Merge,
    Pad,
    Slice,
    Transform,
    Unmerge,
    constant_step,
)


class Shorthands:
    """Each method gives a new view of the same memory. Axes are constants; lengths need not be."""

    adaptor: TensorAdaptor
    """From the view's index to that of the array under it."""

    def _with_adaptor(self, adaptor: TensorAdaptor) -> Self:
        raise NotImplementedError

    @property
    def shape(self) -> Indices:
        """The length of each axis. In a kernel, those of an argument are run-time scalars."""
        return self.adaptor.lengths

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return self.adaptor.ndim

    def transform(self, transforms: Sequence[Transform], lower_dims: Dims, upper_dims: Dims) -> Self:
        """The view through one more stage of transforms, given as to `TensorAdaptor.transform`."""
        return self._with_adaptor(self.adaptor.transform(transforms, lower_dims, upper_dims))

    def permute(self, *axes: Any) -> Self:
        """Axis `i` of the result is `axes[i]` of this view."""
        order = self._axes("permute", axes)
        if len(order) != self.ndim:
            raise TegulaError(f"permute got the axes {order}, but must name each of {self.ndim} once")
        top_ids = tuple(self.adaptor.top_ids[axis] for axis in order)
        return self._with_adaptor(self.adaptor.extended([], [], top_ids))

    def pad(self, widths: Sequence[Any]) -> Self:
        """Adds padding. `widths` holds `(before, after)`, or one width for both, for each axis."""
        if len(widths := as_tuple(widths, "pad: widths")) != self.ndim:
            raise TegulaError(f"pad got {len(widths)} widths, but needs one for each of {self.ndim} axes")
        view = self
        for axis, width in enumerate(widths):
            sides = as_tuple(width, "pad: a width") if is_listed(width) else (width, width)
            if len(sides) != 2:
                raise TegulaError(f"pad needs a width or (before, after) for axis {axis}, but got {width!r}")
            if not all(isinstance(side, int) and side == 0 for side in sides):
                view = view._replacing([axis], Pad(self.shape[axis], *sides), axis)
        return view

    def merge(self, *axes: Any) -> Self:
        """Joins axes, the last one running fastest, into one that stands where the leftmost of them did."""
        joined = self._axes("merge", axes)
        return self._replacing(joined, Merge([self.shape[axis] for axis in joined]), min(joined))

    def split(self, axis: int, lengths: Sequence[Index]) -> Self:
        """Splits an axis in row-major order. One length may be -1, for whatever is left."""
        [axis], lengths = self._axes("split", [axis]), list(as_tuple(lengths, "split: lengths"))
        open_places = [place for place, n in enumerate(lengths) if isinstance(n, int) and n == -1]
        if len(open_places) > 1:
            raise TegulaError(f"split can work out only one length, but {len(open_places)} are -1")
        for place in open_places:
            others = [as_length(n, "Unmerge: a length") for n in (*lengths[:place], *lengths[place + 1 :])]
            lengths[place] = self.shape[axis] // maximum(product(others, "Unmerge"), 1)
        return self._replacing([axis], Unmerge(lengths), axis)

    def windows(self, axis: int, size: Index, stride: Index = 1, dilation: Index = 1) -> Self:
        """Replaces an axis by two: which window, and then the position in it. Only whole windows count."""
        [axis] = self._axes("windows", [axis])
        given = {"size": size, "stride": stride, "dilation": dilation}
        size, stride, dilation = (as_length(n, f"windows: the {what}", 1) for what, n in given.items())
        room = self.shape[axis] - product([size - 1, dilation], "windows") - 1
        count = maximum(room // stride + 1, 0)
        return self._replacing([axis], Embed([count, size], [stride, dilation]), axis)

    def take(self, axis: int, table: Any) -> Self:
        """Position `i` of the axis becomes position `table[i]`, through an `Indexing` transform."""
        [axis] = self._axes("take", [axis])
        length = table.shape[0] if getattr(table, "ndim", 0) else len(as_tuple(table, "take: the table"))
        return self._replacing([axis], Indexing(length, table), axis)

    def __getitem__(self, key: Any) -> Self:
        """Slices, integers, None and `...` work as in NumPy. A step is a constant."""
        view, axis = self, 0
        for item in _expanded(key, self.ndim):
            if item is None:
                view = view._replacing([], Insert(1), axis)
            elif not isinstance(item, slice):
                position = _from_either_end(item, length := view.shape[axis])
                problem = " is outside a dimension of length ", length
                require(position >= 0, "Freeze: the index ", position - length, *problem)
                view = view._replacing([axis], Freeze(position), axis)
                continue
            elif any(part is not None for part in (item.start, item.stop, item.step)):
                view = view._replacing([axis], _slice(item, view.shape[axis]), axis)
            axis += 1
        return view

    def _axes(self, user: str, given: Sequence[Any]) -> list[int]:
        axes = as_tuple(given[0] if len(given) == 1 and is_listed(given[0]) else given, user)
        if all(isinstance(axis, int) and -self.ndim <= axis < self.ndim for axis in axes):
            found = [axis % self.ndim for axis in axes]
            if len(set(found)) == len(found):
                return found
        raise TegulaError(f"{user} needs distinct constant axes below {self.ndim}, but got {list(axes)}")

    def _replacing(self, axes: Sequence[int], transform: Transform, place: int) -> Self:
        """With the transform's upper dimensions, at `place`, instead of `axes`."""
        adaptor = self.adaptor
        top_ids = [id for axis, id in enumerate(adaptor.top_ids) if axis not in axes]
        first = len(adaptor.hidden_lengths)
        top_ids[place:place] = range(first, first + len(transform.upper_lengths))
        lower_ids = tuple(adaptor.top_ids[axis] for axis in axes)
        return self._with_adaptor(adaptor.extended([transform], [lower_ids], tuple(top_ids)))


def _expanded(key: Any, rank: int) -> list[Any]:
    """The items of a subscript, without `...`."""
    items = list(key) if isinstance(key, tuple) else [key]
    spare = rank - sum(item is not None and item is not ... for item in items)
    gaps = [place for place, item in enumerate(items) if item is ...]
    if spare < 0 or len(gaps) > 1:
        raise TegulaError(f"a view with {rank} axes takes at most {rank} indices and one `...`")
    for place in gaps:
        items[place : place + 1] = [slice(None)] * spare
    return items


def _from_either_end(index: Any, length: Index) -> Index:
    position = as_scalar(index, "an index into a view")
    return position + length * (position < 0)


def _slice(item: slice, length: Index) -> Slice:
    step = 1 if item.step is None else constant_step(item.step)
    low, high = (0, length) if step > 0 else (-1, length - 1)
    begin, end = (
        default if bound is None else clamp(_from_either_end(bound, length), low, high)
        for bound, default in zip((item.start, item.stop), (low, high) if step > 0 else (high, low))
    )
    return Slice(length, begin, (maximum if step > 0 else minimum)(begin, end), step)
