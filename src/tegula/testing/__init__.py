"""Tools for kernel authors: checking results, timing and profiling."""

from tegula.errors import CheckError
from tegula.testing.checking import check
from tegula.testing.profiling import Profile, profile
from tegula.testing.timing import bench

__all__ = ["CheckError", "Profile", "bench", "check", "profile"]
