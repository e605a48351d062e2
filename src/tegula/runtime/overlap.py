"""The exact rules for arrays that a kernel writes."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tegula.errors import LaunchError, OverlapError
from tegula.host.arrays import Array

# The question is NP-complete. This much search settles all but contrived strides, within a second.
_MAX_SEARCH: Any = 10_000_000


def check_writes(arrays: Mapping[str, Array], written: Collection[str], unaliased: Collection[str]) -> None:
    """Refuses a written array that is read-only, overlaps itself, or overlaps a different argument.

    Two arguments may be the very same array, unless one of them is among the `unaliased`.
    """
    footprints = {name: array.footprint() for name, array in arrays.items()}
    for name, array in arrays.items():
        if name not in written:
            continue
        if array.why_unwritable:
            raise LaunchError(f"the kernel writes argument {name!r}, but {array.why_unwritable}")
        if _overlaps_itself(footprints[name]):
            raise LaunchError(
                f"the kernel writes argument {name!r}, but some of its elements share memory with each other "
                f"(shape {array.shape}, byte strides {array.strides}); pass a copy"
            )
        for other_name, other in arrays.items():
            is_same, marked = array.is_same_as(other), name if name in unaliased else other_name
            if is_same and name != other_name and marked in unaliased:
                raise OverlapError(
                    f"arguments {name!r} and {other_name!r} are the same array, which the kernel writes, but "
                    f"{marked!r} is annotated NoAlias; pass a copy of one of them"
                )
            if not is_same and _share_memory(footprints[name], footprints[other_name]):
                raise OverlapError(
                    f"the kernel writes argument {name!r}, which shares memory with argument {other_name!r} "
                    "without being the very same array, so the result would depend on the order of blocks; "
                    "pass a copy of one of them"
                )


def _overlaps_itself(view: NDArray[Any]) -> bool:
    if view.flags.forc:
        return False
    # Only the difference of two indices matters. So if two elements meet, then two meet whose indices
    # are 0 up to the first axis on which they differ, and one of which is 0 on that axis too.
    for _ in range(view.ndim):
        if _share_memory(view[:1], view[1:]):
            return True
        view = view[0, ...]
    return False


def _share_memory(first: NDArray[Any], second: NDArray[Any]) -> bool:
    try:
        return np.shares_memory(first, second, max_work=_MAX_SEARCH)
    except (np.exceptions.TooHardError, OverflowError):
        return True
