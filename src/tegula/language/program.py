"""The grid, compile-time parameters and loop ranges."""

from __future__ import annotations

import builtins
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any, Generic, TypeVar

import numpy as np

from tegula.errors import CompileError
from tegula.ir.types import TileType, int64
from tegula.language.limits import MAX_UNROLLED_ITERATIONS
from tegula.language.operands import TileLike, Traced, constant_int, is_numeric, kind_of, scalar_index, wrap
from tegula.language.tracing import builtin, ir

if TYPE_CHECKING:
    from tegula.language.tile import Tile

T = TypeVar("T")

if TYPE_CHECKING:
    # To a type checker, a ConstExpr[T] is a T.
    ConstExpr = Annotated[T, "constant"]
    NoAlias = Any
else:

    class ConstExpr(Generic[T]):
        """Annotates a parameter as a compile-time constant: `BLOCK: tg.ConstExpr` or `tg.ConstExpr[int]`.

        Each new value compiles a new kernel.
        """

    class NoAlias:
        """Annotates an array that cannot be updated in place, like `restrict` in C: `out: tg.NoAlias`.

        A launch raises `OverlapError` if another argument is the same array and the kernel writes either.
        """


def _grid_fact(name: str, axis: int) -> Tile:
    axis = constant_int(axis, "the grid's axis")
    if axis not in (0, 1, 2):
        raise CompileError(f"a grid has no axis {axis}; use 0, 1 or 2")
    return wrap(ir().pure(name, (), TileType(int64), axis=axis), weak=True)


@builtin
def block_idx(axis: int = 0) -> Tile:
    """This block's index along an axis of the grid."""
    return _grid_fact("block_idx", axis)


@builtin
def block_num(axis: int = 0) -> Tile:
    """The number of blocks along an axis of the grid."""
    return _grid_fact("block_num", axis)


def ceildiv(dividend: Any, divisor: Any) -> Any:
    """`dividend / divisor`, rounded up. It works outside kernels too."""
    # A caller works out a grid for every launch, so plain integers come first.
    if type(dividend) is int and type(divisor) is int and divisor:
        return -(-dividend // divisor)
    # A symbolic size of torch's has `__index__`, and must not be asked for its value.
    for operand in dividend, divisor:
        if not hasattr(type(operand), "__index__"):
            kind_of(operand)
    if isinstance(divisor, int | float) and divisor == 0:
        raise CompileError("the divisor is 0; use a tile extent of at least 1")
    if not all(is_numeric(each) or isinstance(each, np.ndarray) for each in (dividend, divisor)):
        return -(-dividend // divisor)
    return dividend // divisor + (dividend % divisor != 0)


@dataclass(frozen=True)
class Range:
    """What `tg.range` returns."""

    start: TileLike
    stop: TileLike
    step: TileLike
    unroll_factor: int

    def __iter__(self) -> Iterator[Any]:
        if any(isinstance(bound, Traced) for bound in (self.start, self.stop, self.step)):
            raise CompileError("this range is only known at run time; loop over it with a plain `for`")
        return iter(static_range(self.start, self.stop, self.step))  # type: ignore[arg-type]


def _check_step(step: object) -> None:
    if step == 0:
        raise CompileError("the step of a range is 0; use a positive or a negative step")


@builtin
def range(
    start: TileLike, stop: TileLike | None = None, step: TileLike = 1, *, unroll_factor: int = 1
) -> Range:
    """Like Python's `range`: a loop at run time. `unroll_factor` is a hint that never changes the result."""
    bounds = (0, start, step) if stop is None else (start, stop, step)
    first, last, stride = (scalar_index(bound, "each bound of a range") for bound in bounds)
    _check_step(stride.constant)
    if constant_int(unroll_factor, "unroll_factor") < 1:
        raise CompileError(f"unroll_factor is {unroll_factor}; use 1 or more")
    start, stop, step = (
        wrap(v, weak=True) if v.constant is None else v.constant for v in (first, last, stride)
    )
    return Range(start, stop, step, int(unroll_factor))


def static_range(start: int, stop: int | None = None, step: int = 1) -> tuple[int, ...]:
    """A range that is unrolled at compile time, so that the loop's variable is a constant."""
    bounds = (0, start, step) if stop is None else (start, stop, step)
    first, last, stride = (constant_int(bound, "each bound of a static_range") for bound in bounds)
    _check_step(stride)
    steps = builtins.range(first, last, stride)
    require_unrollable(len(steps[: MAX_UNROLLED_ITERATIONS + 1]))
    return tuple(steps)


def require_unrollable(iterations: int) -> None:
    if iterations > MAX_UNROLLED_ITERATIONS:
        raise CompileError(
            f"cannot unroll more than {MAX_UNROLLED_ITERATIONS:,} iterations; use a run-time range"
        )
