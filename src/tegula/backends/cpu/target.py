"""The processor that code is generated for."""

from __future__ import annotations

import os
from functools import cache
from typing import NamedTuple

import llvmlite.binding as llvm

from tegula.errors import TegulaError
from tegula.host.system import read_system_file

LINE_BYTES = 64

_X86_V2 = frozenset({"sse2", "sse3", "ssse3", "sse4.1", "sse4.2", "popcnt"})
_X86_V3 = _X86_V2 | {"avx", "avx2", "fma", "f16c", "bmi", "bmi2", "lzcnt"}
_X86_V4 = _X86_V3 | {"avx512f", "avx512vl", "avx512bw", "avx512dq", "avx512cd"}
_X86_LEVELS = {
    "x86-64": ("x86-64", frozenset({"sse2"})),
    "avx2": ("x86-64-v3", _X86_V3),
    "avx512": ("x86-64-v4", _X86_V4),
}
_NEON = frozenset({"neon"})
_ARM_EXTRAS = frozenset({"lse"})
"""What an Arm host adds to NEON. Given SVE, LLVM would choose instructions that no test has run."""
_USUAL_CACHE_SIZES = (32 << 10, 1 << 20, 32 << 20)


class Target(NamedTuple):
    triple: str
    cpu: str
    features: frozenset[str]
    missing: frozenset[str] = frozenset()
    """What LLVM may assume from the CPU's name, but a virtual machine or the system has turned off."""
    cache_bytes: int = _USUAL_CACHE_SIZES[-1]
    """The size of the last-level cache."""
    tuned_for: str = ""
    """A processor to schedule for in place of `cpu`. It adds no instructions."""
    near_caches: tuple[int, ...] = _USUAL_CACHE_SIZES[:2]
    """The sizes of a core's own caches: the first level and the second."""

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")

    @property
    def is_windows(self) -> bool:
        return "windows" in self.triple

    @property
    def has_avx512(self) -> bool:
        return self.features >= _X86_V4

    def has_masks(self, itemsize: int) -> bool:
        """Whether instructions load and store chosen lanes of this size."""
        return self.has_avx512 or ("avx2" in self.features and itemsize >= 4)

    @property
    def has_fma(self) -> bool:
        return "fma" in self.features or not self.is_x86

    @property
    def vector_bytes(self) -> int:
        return 64 if self.has_avx512 else 32 if "avx2" in self.features else 16

    @property
    def vector_registers(self) -> int:
        return 16 if self.is_x86 and not self.has_avx512 else 32

    @property
    def feature_string(self) -> str:
        return ",".join(sorted([*(f"+{name}" for name in self.features), *(f"-{n}" for n in self.missing)]))

    def __str__(self) -> str:
        caches = *self.near_caches, self.cache_bytes
        return f"{self.triple} {self.cpu} {self.tuned_for} {self.feature_string} {caches}"


@cache
def cache_sizes() -> tuple[int, ...]:
    """The bytes in each of this machine's data caches, first level first. Only Linux tells; else a guess."""
    sizes = []
    folder = "/sys/devices/system/cpu/cpu0/cache/index"
    for index in range(8):
        size = read_system_file(f"{folder}{index}/size").strip()
        if size.endswith("K") and read_system_file(f"{folder}{index}/type").strip() != "Instruction":
            sizes.append(int(size[:-1]) << 10)
    return tuple(sorted(filter(None, sizes))) or _USUAL_CACHE_SIZES


@cache
def host_target() -> Target:
    """This machine's processor."""
    triple, cpu, features = llvm.get_process_triple(), llvm.get_host_cpu_name(), llvm.get_host_cpu_features()
    present, sizes = frozenset(name for name, enabled in features.items() if enabled), cache_sizes()
    near = sizes[:2] if len(sizes) > 1 else _USUAL_CACHE_SIZES[:2]
    if triple.startswith("x86_64"):
        return Target(triple, cpu, present, frozenset(features) - present, sizes[-1], near_caches=near)
    if triple.startswith(("aarch64-", "arm64-")):
        return Target(triple, "generic", _NEON | present & _ARM_EXTRAS, frozenset(), sizes[-1], cpu, near)
    raise TegulaError(
        f"the CPU back end runs on x86-64 and AArch64, but this machine is {triple}; "
        "set TEGULA_BACKEND=interpreter to run kernels with NumPy"
    )


def named_target(name: str) -> Target:
    """The target called "cpu" (this machine), "x86-64", "avx2", "avx512" or "aarch64"."""
    host = host_target()
    if name == "cpu":
        return host
    if name == "aarch64":
        if host.is_x86:
            return Target("aarch64-unknown-linux-gnu", "generic", _NEON)
        return Target(
            host.triple, "generic", _NEON, cache_bytes=host.cache_bytes, near_caches=host.near_caches
        )
    if name not in _X86_LEVELS or not host.is_x86:
        choices = ", ".join(["cpu", *(_X86_LEVELS if host.is_x86 else ()), "aarch64"])
        raise TegulaError(f"unknown target {name!r}; choose one of {choices}")
    return Target(host.triple, *_X86_LEVELS[name], cache_bytes=host.cache_bytes, near_caches=host.near_caches)


def launch_target() -> Target:
    """The target of kernels that run here: this machine, or the older level that TEGULA_CPU names."""
    name = os.environ.get("TEGULA_CPU") or "cpu"
    target = named_target(name)
    if lacking := target.features - host_target().features:
        raise TegulaError(f"TEGULA_CPU={name} needs {', '.join(sorted(lacking))}, which this CPU lacks")
    return target
