"""The little that the wrappers need to know about NumPy and torch arrays."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

import tegula as tg

Array = Any
"""A NumPy array or a torch tensor."""

dtype_of = lru_cache(maxsize=None)(tg.as_dtype)

# The kinds of array that can take a result of each kind.
_HOLDERS = {"f": "f", "i": "iuf", "u": "iuf", "b": "biuf"}


def require(holds: bool, problem: str, *values: object) -> None:
    if not holds:
        shown = (tuple(value) if isinstance(value, tuple) else value for value in values)
        raise tg.LaunchError(problem.format(*shown))


def require_array(name: str, array: Array, least_rank: int = 0, kinds: str = "f") -> tg.DType:
    dtype = dtype_of(getattr(array, "dtype", None))
    if dtype is None or dtype.kind not in kinds:
        wanted = {"f": "floats", "iu": "integers"}.get(kinds, "real numbers")
        found = getattr(array, "dtype", type(array).__name__)
        raise tg.LaunchError(f"{name} must be a NumPy or torch array of {wanted}, but got {found}")
    if dtype.is_float8:
        raise tg.LaunchError(f"{name} is {dtype}, which only kernels take; convert it to a wider float")
    if array.ndim < (least_rank or 1):
        require(not least_rank, "{} needs at least {} axes, but has shape {}", name, least_rank, array.shape)
        require(not isinstance(array, np.generic), "{} must be an array, but got a scalar", name)
    return dtype


def require_shape(name: str, array: Array, shape: Sequence[int]) -> None:
    """An optional argument, if it is given, must have this shape."""
    if array is not None and getattr(array, "shape", None) != shape:
        found = tuple(array.shape) if hasattr(array, "shape") else type(array).__name__
        raise tg.LaunchError(f"{name} must be an array of shape {tuple(shape)}, but got {found}")


def strides_of(array: Array) -> tuple[int, ...]:
    """Only their order means anything: NumPy's count bytes, and torch's elements."""
    return array.strides if isinstance(array, np.ndarray) else array.stride()


def new_array(like: Array, shape: Sequence[int], dtype: tg.DType | None = None) -> Array:
    if isinstance(like, np.ndarray):
        return np.empty(shape, dtype.numpy if dtype else like.dtype)
    return like.new_empty(shape, dtype=dtype and getattr(sys.modules["torch"], dtype.name))


def result(
    out: Array, like: Array, shape: Sequence[int] | None = None, dtype: tg.DType | None = None
) -> Array:
    """The array to write: `out`, or a new one. With no shape it is laid out as `like` is.

    With no dtype, `like` holds floats.
    """
    if out is not None:
        require_array("out", out, 0, _HOLDERS[dtype.kind] if dtype else "f")
        require_shape("out", out, like.shape if shape is None else shape)
        return out
    if shape is not None:
        return new_array(like, shape, dtype)
    if isinstance(like, np.ndarray):
        return np.empty_like(like, subok=False)
    return sys.modules["torch"].empty_like(like)


def permuted(array: Array, axes: Sequence[int]) -> Array:
    return np.asarray(array).transpose(axes) if isinstance(array, np.ndarray) else array.permute(axes)
