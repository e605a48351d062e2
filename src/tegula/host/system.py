"""What the operating system and the interpreter grant this process."""

from __future__ import annotations

import math
import os
import sys
from collections.abc import Iterator

from tegula.errors import TegulaError

MAX_THREADS = 512
OBJECT_HEADER_BYTES = object.__basicsize__
"""The size of a `PyObject`, whose last field is its type."""

_IMPORTING_PROCESS = os.getpid()
_PF_FORKNOEXEC = 0x40


def why_no_native_launcher() -> str | None:
    """Why every launch must go through Python and its threads, or None if the generated launcher serves."""
    choice = os.environ.get("TEGULA_LAUNCHER") or "native"
    if choice not in ("native", "python"):
        raise TegulaError(f"TEGULA_LAUNCHER must be native or python, not {choice!r}")
    if choice == "python":
        return "TEGULA_LAUNCHER is python"
    if sys.platform == "win32":
        return "the native launcher does not support Windows"
    if "t" in sys.abiflags:
        return "the native launcher relies on the GIL, and this Python is free-threaded"
    return None


def available_cpus() -> int:
    """How many threads can run at once, given the CPU affinity and any container's quota."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(allowed, MAX_THREADS, *cgroup_quotas())


def cgroup_quotas(membership: str = "/proc/self/cgroup", mount: str = "/sys/fs/cgroup") -> Iterator[int]:
    """The whole CPUs that this process's control group, and each one above it, may use."""
    for line in read_system_file(membership).splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers:
            root, files = mount, ["cpu.max"]
        elif "cpu" in controllers.split(","):
            root, files = f"{mount}/{controllers}", ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
        else:
            continue
        steps = path.split("/")
        for depth in range(len(steps)):
            folder = root + "/".join(steps[: depth + 1])
            words = [word for file in files for word in read_system_file(f"{folder}/{file}").split()]
            # No limit is spelt "max" in version 2, and "-1" in version 1.
            if len(words) == 2 and all(word.isdigit() for word in words):
                yield math.ceil(int(words[0]) / int(words[1]))


def is_forked_child() -> bool:
    """Whether this process has its parent's memory, in which libraries remember threads that are gone."""
    if os.getpid() != _IMPORTING_PROCESS:
        return True
    # Linux can also tell of a fork from before this module was imported.
    fields_after_name = read_system_file("/proc/self/stat").rpartition(")")[2].split()
    return len(fields_after_name) > 6 and bool(int(fields_after_name[6]) & _PF_FORKNOEXEC)


def read_system_file(path: str) -> str:
    """The text of a file in Linux's /proc or /sys, or nothing where there is no such file."""
    try:
        with open(path, errors="replace") as file:
            return file.read()
    except OSError:
        return ""
