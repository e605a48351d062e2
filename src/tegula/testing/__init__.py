"""Tools for kernel authors: checking results, and timing."""

from tegula.testing.checking import check
from tegula.testing.timing import bench

__all__ = ["bench", "check"]
