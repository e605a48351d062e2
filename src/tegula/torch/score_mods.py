"""Names for jit functions, since an operator's arguments can be strings but not functions."""

from __future__ import annotations

import uuid
from collections.abc import Callable
from typing import Any

import torch

import tegula as tg

_names: dict[Callable[..., Any], str] = {}
_kernels: dict[str, tg.Kernel] = {}


def name_of(parameter: str, kernel: Any) -> str | None:
    if kernel is None:
        return None
    if not isinstance(kernel, tg.Kernel):
        raise tg.LaunchError(f"{parameter} is {kernel!r}; use a jit function")
    return _register(kernel.function, id(kernel))


def named(name: str | None) -> tg.Kernel | None:
    if name is not None and name not in _kernels:
        raise tg.LaunchError("a graph that uses `score_mod` runs only in the process that traced it")
    return None if name is None else _kernels[name]


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _register(function: Callable[..., Any], identity: int) -> str:
    """`torch.compile` calls this while it traces. Asking for `identity` makes it trace again for another."""
    if function not in _names:
        name = uuid.uuid4().hex
        _kernels[name] = tg.jit(function)
        _names[function] = name
    return _names[function]
