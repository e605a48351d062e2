"""What a view is and does, on the host and in a kernel alike. Subclasses only touch the memory."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from tegula.errors import TegulaError
from tegula.views.adaptor import Dims, Link, TensorAdaptor, chain
from tegula.views.arithmetic import (
    FAR,
    Condition,
    Index,
    all_of,
    as_length,
    as_scalar,
    as_tuple,
    clamp,
    is_listed,
    maximum,
    product,
    require,
    within,
)
from tegula.views.coordinate import (
    Coordinate,
    adaptor_coordinate_is_valid,
    make_tensor_adaptor_coordinate,
    padding_tests,
    per_top_dimension,
    require_entries_in_range,
    source_coordinate,
    top_tests,
)
from tegula.views.descriptor import TensorDescriptor
from tegula.views.subscripts import as_slice, expanded, from_either_end
from tegula.views.transforms import (
    CopyingPad,
    Embed,
    Freeze,
    Indexing,
    Indices,
    Insert,
    Merge,
    Pad,
    Transform,
    Unmerge,
    copying_pad,
)

MEMORY_OPERATIONS = "set", "add", "atomic_add", "atomic_max"
BROKEN_PROMISE = "an access with oob_conditional_check=False touches an element that is not valid"


class Elements(NamedTuple):
    """Indices into the array under `view`, and which of them are accessed."""

    view: Any
    indices: Indices
    mask: Condition


@dataclass(frozen=True, eq=False)
class Fetch:
    """What `async_get_vectorized_elements` returns."""

    elements: Elements
    lanes: Any
    other: Any

    def wait(self) -> Any:
        """The elements, as they are in memory now."""
        return self.elements.view._read(self.elements, self.lanes.shape, self.other)


class View:
    """An array, an adaptor on top of it, and the memory operation that updates apply."""

    buffer: Any
    dtype: Any
    op: str
    adaptor: TensorAdaptor
    """From the view's index to that of the array under it."""

    @property
    def shape(self) -> Indices:
        """The length of each axis. In a kernel, those of an argument are run-time scalars."""
        return self.adaptor.lengths

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return self.adaptor.ndim

    @property
    def descriptor(self) -> TensorDescriptor:
        """The layout. Its offsets count the elements of `buffer` in row-major order."""
        if isinstance(self.adaptor, TensorDescriptor):
            return self.adaptor
        return chain(TensorDescriptor.packed(self.adaptor.bottom_lengths), self.adaptor)

    @property
    def size(self) -> Index:
        """The number of positions."""
        return math.prod(self.shape)

    @property
    def is_plain(self) -> bool:
        """Whether the view is just its buffer."""
        return not self.adaptor.transforms and self.adaptor.top_ids == tuple(range(self.ndim))

    # Layouts. Each gives a new view of the same memory. Axes are constants; lengths need not be.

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

    def pad(self, widths: Sequence[Any], mode: str = "constant") -> Self:
        """Adds padding. `widths` holds `(before, after)`, or one width for both, for each axis.

        With the `mode` "edge", "reflect", "symmetric" or "wrap", the padding reads as that of `np.pad`.
        """
        kind = copying_pad(mode, "pad: the mode") or Pad
        if len(widths := as_tuple(widths, "pad: widths")) != self.ndim:
            raise TegulaError(f"pad got {len(widths)} widths, but needs one for each of {self.ndim} axes")
        view = self
        for axis, width in enumerate(widths):
            sides = as_tuple(width, "pad: a width") if is_listed(width) else (width, width)
            if len(sides) != 2:
                raise TegulaError(f"pad needs a width or (before, after) for axis {axis}, but got {width!r}")
            if not all(isinstance(side, int) and side == 0 for side in sides):
                view = view._replacing([axis], kind(self.shape[axis], *sides), axis)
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
        for item in expanded(
            key, self.ndim, f"a view with {self.ndim} axes takes at most {self.ndim} indices and one `...`"
        ):
            if item is None:
                view = view._replacing([], Insert(1), axis)
            elif not isinstance(item, slice):
                position = from_either_end(item, length := view.shape[axis])
                problem = " is outside a dimension of length ", length
                require(position >= 0, "Freeze: the index ", position - length, *problem)
                view = view._replacing([axis], Freeze(position), axis)
                continue
            elif any(part is not None for part in (item.start, item.stop, item.step)):
                view = view._replacing([axis], as_slice(item, view.shape[axis]), axis)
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

    # Access.

    def locate(self, top: Sequence[Index], wanted: Sequence[Condition]) -> Elements:
        """The elements at a top index where `wanted` holds, which must imply that the index is in range."""
        return self._at(make_tensor_adaptor_coordinate(self.adaptor, top), wanted, self.adaptor.links)

    def locate_for_reading(
        self, top: Sequence[Index], wanted: Sequence[Condition], beyond: type[CopyingPad] | None = None
    ) -> Elements:
        """The same, but padding that copies gives the elements that it copies.

        `beyond` pads the view itself in that way, so that every index is wanted.
        """
        if beyond:
            top, wanted = list(map(beyond.source, top, self.shape)), [length > 0 for length in self.shape]
        links = self.adaptor.links
        sources = [
            link.transform.arguments[0] > 0 for link in links if isinstance(link.transform, CopyingPad)
        ]
        others = [link for link in links if not isinstance(link.transform, CopyingPad)]
        return self._at(source_coordinate(self.adaptor, top), [*wanted, *sources], others)

    def _at(self, coord: Coordinate, wanted: Sequence[Condition], padding: Sequence[Link]) -> Elements:
        require_entries_in_range(self.adaptor, coord, wanted)
        return Elements(self, coord.bottom, all_of([*wanted, *padding_tests(padding, coord)]))

    def laid_out(self, layout: TensorAdaptor | None, op: str) -> Self:
        """This plain array under a layout, as `TensorView` makes it."""
        if op not in MEMORY_OPERATIONS:
            raise TegulaError(f"a view's op is one of {', '.join(MEMORY_OPERATIONS)}, but got {op!r}")
        if layout is None:
            return self._with_op(op)
        if not isinstance(layout, TensorDescriptor):
            if not isinstance(layout, TensorAdaptor):
                raise TegulaError(f"TensorView needs a descriptor or an adaptor, but got {layout!r}")
            return self._with_adaptor(chain(self.adaptor, layout))._with_op(op)
        if not self.is_plain:
            raise TegulaError(f"a descriptor needs a plain array, but got {self}; use .transform on a view")
        flat = self._flat()
        problem = " spans ", layout.span, " elements, but its buffer has ", flat.shape[0]
        base = f"a descriptor on {layout.transforms[0].name} of " if layout.transforms else "a descriptor of "
        require(layout.span <= flat.shape[0], base + "lengths ", layout.lengths, *problem)
        return flat._with_adaptor(layout)._with_op(op)

    def get_vectorized_elements(
        self,
        coord: Coordinate,
        lanes: int,
        linear_offset: Index = 0,
        is_valid_element: Condition = True,
        other: Any = 0,
        *,
        oob_conditional_check: bool = True,
    ) -> Any:
        """`lanes` elements along the last axis, from `coord` on. A lane that is not valid holds `other`.

        `linear_offset` is added to each offset, and `is_valid_element` is ANDed with each lane's validity.
        `oob_conditional_check=False` promises that every lane is valid; the buffer's range is still enforced.
        """
        positions = self._positions(lanes)
        elements = self._along(coord, positions, linear_offset, is_valid_element, oob_conditional_check)
        return Fetch(elements, positions, other).wait()

    def async_get_vectorized_elements(
        self,
        coord: Coordinate,
        lanes: int,
        linear_offset: Index = 0,
        is_valid_element: Condition = True,
        other: Any = 0,
        *,
        oob_conditional_check: bool = True,
    ) -> Fetch:
        """Starts to fetch what `get_vectorized_elements` would give. The result's `wait()` gives it."""
        positions = self._positions(lanes)
        elements = self._along(coord, positions, linear_offset, is_valid_element, oob_conditional_check)
        elements.view._prefetch(elements)
        return Fetch(elements, positions, other)

    def set_vectorized_elements(
        self,
        coord: Coordinate,
        values: Any,
        linear_offset: Index = 0,
        is_valid_element: Condition = True,
        *,
        oob_conditional_check: bool = True,
    ) -> None:
        """Writes a vector along the last axis, from `coord` on. Lanes that are not valid are dropped."""
        self._with_op("set").update_vectorized_elements(
            coord, values, linear_offset, is_valid_element, oob_conditional_check=oob_conditional_check
        )

    def update_vectorized_elements(
        self,
        coord: Coordinate,
        values: Any,
        linear_offset: Index = 0,
        is_valid_element: Condition = True,
        *,
        oob_conditional_check: bool = True,
    ) -> None:
        """As `set_vectorized_elements`, but with the view's `op`."""
        values = self._storable(values)
        if len(values.shape) > 1:
            raise TegulaError(f"the values must be a vector or a scalar, but have shape {list(values.shape)}")
        positions = self._positions(math.prod(values.shape))
        elements = self._along(
            coord, positions, linear_offset, is_valid_element, oob_conditional_check, reads=False
        )
        elements.view._write(elements, values, distinct=oob_conditional_check and self.adaptor.injective)

    def _along(
        self, coord: Any, positions: Any, shift: Index, flag: Condition, checked: bool, reads: bool = True
    ) -> Elements:
        """Only the top index of the coordinate is trusted, since it might be another descriptor's."""
        if not isinstance(coord, Coordinate):
            raise TegulaError(f"expected the result of make_tensor_adaptor_coordinate, but got {coord!r}")
        if not isinstance(checked, bool):
            raise TegulaError(f"oob_conditional_check must be a constant True or False, but is {checked!r}")
        if not self.ndim:
            raise TegulaError("a vector lies along the last axis, but this view has no axes")
        entries = per_top_dimension(self.adaptor, coord.top, "the coordinate")
        top = [clamp(as_scalar(entry, "each entry of the coordinate"), -FAR, FAR) for entry in entries]
        # Every entry is a vector, since NumPy's arrays wrap as a kernel does and its scalars complain.
        top = [*(entry + self._positions(1) for entry in top[:-1]), top[-1] + positions]
        shift, flag = as_scalar(shift, "linear_offset"), self._flag(flag, positions.shape)
        shifted = not isinstance(shift, int) or shift != 0
        view = self._flat()._with_adaptor(self.descriptor) if shifted else self
        place = make_tensor_adaptor_coordinate(view.adaptor, top)
        if checked:
            locate = view.locate_for_reading if reads else view.locate
            elements = locate(top, [flag, *top_tests(view.adaptor, place)])
            if not shifted:
                return elements
        else:
            self._assume(adaptor_coordinate_is_valid(view.adaptor, place) | (flag ^ True))
            elements = Elements(view, place.bottom, flag)
        indices = (elements.indices[0] + clamp(shift, -FAR, FAR),) if shifted else elements.indices
        return Elements(view, indices, all_of([elements.mask, *map(within, indices, view.buffer.shape)]))

    # What differs between the host and a kernel.

    def _with_adaptor(self, adaptor: TensorAdaptor) -> Self:
        raise NotImplementedError

    def _with_op(self, op: str) -> Self:
        raise NotImplementedError

    def _flat(self) -> Self:
        """The array under this view, with one axis. One with more must be contiguous."""
        raise NotImplementedError

    def _positions(self, lanes: int) -> Any:
        raise NotImplementedError

    def _flag(self, flag: Any, shape: tuple[int, ...]) -> Condition:
        raise NotImplementedError

    def _storable(self, values: Any) -> Any:
        raise NotImplementedError

    def _assume(self, holds: Condition) -> None:
        raise NotImplementedError

    def _prefetch(self, elements: Elements) -> None:
        raise NotImplementedError

    def _read(self, elements: Elements, shape: tuple[int, ...], other: Any) -> Any:
        raise NotImplementedError

    def _write(self, elements: Elements, values: Any, *, distinct: bool) -> None:
        """Applies `op`. `distinct` says that no two lanes have one index."""
        raise NotImplementedError
