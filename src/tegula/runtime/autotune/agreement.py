"""Whether two configurations gave one result. Other tiles sum in another order, and so round differently."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tegula.ir.nodes import Function
from tegula.ir.types import DType, as_dtype, bfloat16, float8_e4m3fn, float8_e5m2, float16, float32, float64

_ROUNDING = {
    float64: 1e-9,
    float32: 1e-3,
    float16: 1e-2,
    bfloat16: 4e-2,
    float8_e4m3fn: 0.13,
    float8_e5m2: 0.26,
}
_CHUNK = 1 << 18


class Tolerance(NamedTuple):
    rtol: float | None
    atol: float | None
    rounding: float
    """The `rtol` of floats, where none is given."""


def rounding_of(function: Function) -> float:
    """The relative error to expect from the narrowest float that a kernel holds."""
    dtypes = {value.dtype for op in function.for_interpreter().body.walk() for value in op.results}
    return max(_ROUNDING.get(dtype, 0.0) for dtype in {float64, *dtypes})


def blank(dtype: DType) -> float:
    """A value that a kernel is unlikely to write."""
    return math.nan if dtype.is_inexact else dtype.limits[1] // 3 * 2 or 1


def first_difference(
    expected: NDArray[Any], found: NDArray[Any], tolerance: Tolerance
) -> tuple[int, ...] | None:
    """The first index at which the arrays differ by more than the tolerance. NaN equals NaN."""
    ours, theirs = expected.reshape(-1), found.reshape(-1)
    for start in range(0, ours.size, _CHUNK):
        differs = _differs(ours[start : start + _CHUNK], theirs[start : start + _CHUNK], tolerance)
        if differs.any():
            return tuple(map(int, np.unravel_index(start + differs.argmax(), expected.shape)))
    return None


def _differs(ours: NDArray[Any], theirs: NDArray[Any], tolerance: Tolerance) -> NDArray[np.bool_]:
    rtol, atol, rounding = tolerance
    is_float = as_dtype(ours.real.dtype) in _ROUNDING
    with np.errstate(all="ignore"):
        differs = ours != theirs
        if not differs.any() or not (is_float or rtol or atol):
            return differs
        wide = np.complex128 if ours.dtype.kind == "c" else np.float64
        ours, theirs = ours.astype(wide), theirs.astype(wide)
        rtol = rounding * is_float if rtol is None else rtol
        if atol is None:
            # An element in which large terms cancel is as uncertain as its neighbours.
            sizes = np.abs(ours[np.isfinite(ours) & (ours != 0)])
            atol = rtol * float(np.median(sizes)) if sizes.size else 0.0
        return ~np.isclose(theirs, ours, rtol, atol, equal_nan=True)
