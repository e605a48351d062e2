"""The state of the kernel being compiled, through which the functions of the language emit IR."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import wraps
from typing import TYPE_CHECKING, ParamSpec, TypeVar

from tegula.errors import TegulaError
from tegula.ir.builder import Builder

if TYPE_CHECKING:
    from tegula.language.tile import Tile

P = ParamSpec("P")
R = TypeVar("R")


@dataclass
class Trace:
    builder: Builder
    tile_class: type[Tile]
    """Its methods are the functions of the language, so they cannot import it."""
    apply_mask: Callable[[Tile], Tile] | None = None
    """What the innermost `with mask(...)` does to an elementwise result."""


_current: ContextVar[Trace] = ContextVar("trace")


@contextmanager
def tracing(builder: Builder, tile_class: type[Tile]) -> Iterator[Trace]:
    trace = Trace(builder, tile_class)
    token = _current.set(trace)
    try:
        yield trace
    finally:
        _current.reset(token)


def current_trace(user: str = "a tile") -> Trace:
    trace = _current.get(None)
    if trace is None:
        raise TegulaError(f"{user} can only be used inside a kernel; decorate the function with @tg.jit")
    return trace


def ir() -> Builder:
    return current_trace().builder


def builtin(function: Callable[P, R]) -> Callable[P, R]:
    """Marks a function of the language. `with mask(...)` does not reach the arithmetic inside it."""
    user = f"tg.{function.__name__}"

    @wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        trace = current_trace(user)
        outer, trace.apply_mask = trace.apply_mask, None
        try:
            return function(*args, **kwargs)
        finally:
            trace.apply_mask = outer

    return call


def elementwise(function: Callable[P, Tile]) -> Callable[P, Tile]:
    """Marks a function of the language whose result `with mask(...)` applies to."""
    unmasked = builtin(function)

    @wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> Tile:
        result = unmasked(*args, **kwargs)
        apply_mask = current_trace().apply_mask
        return apply_mask(result) if apply_mask and result.shape else result

    return call
