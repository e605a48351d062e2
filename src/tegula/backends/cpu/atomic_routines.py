"""Descriptions of the routines that stand in for locked instructions. Arguments are as in `routines`."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum

from tegula.ir.types import DType


class Locking(Enum):
    TAKE_BYTES = "lock_bytes"
    """(address, size): waits until no other thread has taken any of these bytes. It touches none."""
    RELEASE_BYTES = "unlock_bytes"
    """(address, size)"""
    ENTER_ARRAY = "lock_array"
    """(array, answer): writes 1 to the int64 `answer` if the thread now has the array to itself.

    If too many are waiting, it writes 0, and they all go on together, with locked instructions.
    """
    LEAVE_ARRAY = "unlock_array"
    """(array, was_alone)"""

    def __str__(self) -> str:
        return self.value


@dataclass(frozen=True)
class ClearCopy:
    """(copy, count): fills whole vectors with what changes nothing under `combine`."""

    dtype: DType
    combine: str

    def __str__(self) -> str:
        return f"clear_{self.dtype}"


@dataclass(frozen=True)
class MergeCopy:
    """(array, copy, count, replicas, distance, is_alone): combines a copy's replicas into an array.

    It touches only elements that the copy changes: by locked instructions, unless `is_alone`.
    """

    dtype: DType
    combine: str

    def __str__(self) -> str:
        return f"merge_{self.dtype}"
