"""The processor that code is generated for."""

from __future__ import annotations

import os
from functools import cache
from pathlib import Path
from typing import NamedTuple

import llvmlite.binding as llvm

from tegula.errors import TegulaError

LINE_BYTES = 64

_X86_V2 = frozenset({"sse2", "sse3", "ssse3", "sse4.1", "sse4.2", "popcnt"})
_X86_V3 = _X86_V2 | {"avx", "avx2", "fma", "f16c", "bmi", "bmi2", "lzcnt"}
_X86_V4 = _X86_V3 | {"avx512f", "avx512vl", "avx512bw", "avx512dq", "avx512cd"}
_LEVELS = {
    "x86-64": ("x86-64", frozenset({"sse2"})),
    "avx2": ("x86-64-v3", _X86_V3),
    "avx512": ("x86-64-v4", _X86_V4),
}


class Target(NamedTuple):
    triple: str
    cpu: str
    features: frozenset[str]
    missing: frozenset[str] = frozenset()
    """What LLVM may assume from the CPU's name, but a virtual machine or the system has turned off."""
    cache_bytes: int = 32 << 20
    """The size of the last-level cache."""

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")

    @property
    def has_avx512(self) -> bool:
        return self.features >= _X86_V4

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
        return f"{self.triple} {self.cpu} {self.feature_string} {self.cache_bytes}"


@cache
def host_target() -> Target:
    """This machine's processor."""
    features = llvm.get_host_cpu_features()
    present = frozenset(name for name, enabled in features.items() if enabled)
    target = Target(
        llvm.get_process_triple(), llvm.get_host_cpu_name(), present, frozenset(features) - present
    )
    # Linux gives sizes such as "32768K". Elsewhere the default stands.
    sizes = [
        path.read_text().strip() for path in Path("/sys/devices/system/cpu/cpu0/cache").glob("index*/size")
    ]
    largest = max((int(size[:-1]) << 10 for size in sizes if size.endswith("K")), default=0)
    return target._replace(cache_bytes=largest or target.cache_bytes)


def named_target(name: str) -> Target:
    """The target called "cpu" (this machine), "x86-64", "avx2" or "avx512"."""
    host = host_target()
    if name == "cpu":
        return host
    if name not in _LEVELS or not host.is_x86:
        choices = ", ".join(["cpu", *(_LEVELS if host.is_x86 else ())])
        raise TegulaError(f"unknown target {name!r}; choose one of {choices}")
    return Target(host.triple, *_LEVELS[name], cache_bytes=host.cache_bytes)


def launch_target() -> Target:
    """The target of kernels that run here: this machine, or the older level that TEGULA_CPU names."""
    name = os.environ.get("TEGULA_CPU") or "cpu"
    target = named_target(name)
    if lacking := target.features - host_target().features:
        raise TegulaError(f"TEGULA_CPU={name} needs {', '.join(sorted(lacking))}, which this CPU lacks")
    return target
