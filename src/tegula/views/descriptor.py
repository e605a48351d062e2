"""Descriptors: adaptors that end in one dimension, the offset into a buffer."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, Self

from tegula.errors import TegulaError
from tegula.views.adaptor import Dims, TensorAdaptor
from tegula.views.arithmetic import MAX_LENGTH, Index, as_length, as_tuple, clamp, maximum, product, require
from tegula.views.plotting import plot_offsets
from tegula.views.transforms import Embed, Transform, Unmerge


class TensorDescriptor(TensorAdaptor):
    """A layout: the offset, in elements, of each index. Start from `packed`, `strided` or `aligned`."""

    def __init__(self, transforms: Sequence[Transform], lower_dims: Dims, upper_dims: Dims) -> None:
        raise TegulaError("start a TensorDescriptor with .packed, .strided or .aligned, and then .transform")

    @classmethod
    def _based_on(cls, base: Transform, span: Index) -> Self:
        return cls.over((span,)).transform([base], [[0]], [range(len(base.upper_lengths))])

    @classmethod
    def packed(cls, lengths: Sequence[Index]) -> Self:
        """Row-major order without gaps."""
        base = Unmerge(lengths)
        return cls._based_on(base, product(base.upper_lengths, base.name))

    @classmethod
    def strided(cls, lengths: Sequence[Index], strides: Sequence[Index], offset: Index = 0) -> Self:
        """Index `i` lies at `offset + sum(i * strides)`. A negative stride needs an offset to match."""
        base = Embed(lengths, strides, offset)
        lengths, strides, offset = base.arguments
        problem = ", strides ", strides, " and offset ", offset, " reaches below offset 0 or past 2**48"
        require(base.stays_within(MAX_LENGTH), "Embed with lengths ", lengths, *problem)
        last = offset + sum((length - 1) * maximum(stride, 0) for length, stride in zip(lengths, strides))
        return cls._based_on(base, clamp(last + 1, 0, MAX_LENGTH) * (base.is_empty() ^ True))

    @classmethod
    def aligned(cls, lengths: Sequence[Index], alignment: Index) -> Self:
        """Row-major order, with each row starting at a multiple of `alignment`."""
        lengths = [as_length(length, "a length") for length in as_tuple(lengths, "lengths")]
        unit = as_length(alignment, "the alignment", 1)
        widened = [*lengths[:-1], *((length + unit - 1) // unit * unit for length in lengths[-1:])]
        product(widened, "aligned")
        return cls.strided(lengths, packed_strides(widened))

    @property
    def span(self) -> Index:
        """How many elements a buffer needs."""
        return self.bottom_lengths[0]

    def plot(self, axes: Any = None, title: str | None = None) -> Any:
        """Draws the offsets on a grid with invalid cells marked, and returns the matplotlib `Axes`.

        Columns are the last dimension, and rows all the others. It needs the `plot` extra.
        """
        return plot_offsets(self, axes, title)


def packed_strides(lengths: Sequence[Index]) -> list[Index]:
    return [math.prod(lengths[axis + 1 :]) for axis in range(len(lengths))]
