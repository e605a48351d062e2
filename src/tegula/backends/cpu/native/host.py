"""What the operating system grants this process. Importing this module loads no LLVM."""

from __future__ import annotations

import math
import os
from collections.abc import Iterator

MAX_THREADS = 512

_IMPORTING_PROCESS = os.getpid()
_PF_FORKNOEXEC = 0x40


def available_cpus() -> int:
    """How many threads can run at once, given the CPU affinity and any container's quota."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(allowed, MAX_THREADS, *cgroup_quotas())


def cgroup_quotas(membership: str = "/proc/self/cgroup", mount: str = "/sys/fs/cgroup") -> Iterator[int]:
    """The whole CPUs that this process's control group, and each one above it, may use."""
    for line in _read(membership).splitlines():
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
            words = [word for file in files for word in _read(f"{folder}/{file}").split()]
            # No limit is spelt "max" in version 2, and "-1" in version 1.
            if len(words) == 2 and all(word.isdigit() for word in words):
                yield math.ceil(int(words[0]) / int(words[1]))


def is_forked_child() -> bool:
    """Whether this process has its parent's memory, in which libraries remember threads that are gone."""
    if os.getpid() != _IMPORTING_PROCESS:
        return True
    # Linux can also tell of a fork from before this module was imported.
    fields_after_name = _read("/proc/self/stat").rpartition(")")[2].split()
    return len(fields_after_name) > 6 and bool(int(fields_after_name[6]) & _PF_FORKNOEXEC)


def _read(path: str) -> str:
    try:
        with open(path, errors="replace") as file:
            return file.read()
    except OSError:
        return ""
