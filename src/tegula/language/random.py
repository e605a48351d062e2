"""Counter-based random numbers: Philox-4x32 with ten rounds (Salmon et al., 2011)."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from tegula.errors import CompileError
from tegula.ir.types import float32, int32, uint32, uint64
from tegula.language.arithmetic import apply
from tegula.language.creation import full
from tegula.language.operands import TileLike, as_tile, describe, kind_of
from tegula.language.tracing import builtin

if TYPE_CHECKING:
    from tegula.language.tile import Tile


def _words(seed: TileLike, offsets: TileLike, *halves: str) -> list[Tile]:
    """Two uint32 words for each half of the output for the counter (offset, 0) under the key `seed`."""
    for name, operand in ("seed", seed), ("offsets", offsets):
        if not kind_of(operand).dtype.is_integer:
            raise CompileError(f"{name} must be an integer, but is {describe(operand)}; convert it with .to")
    key = full([], seed % 2**64, uint64) if isinstance(seed, int) else as_tile(seed).to(uint64)
    pairs = [apply(f"philox_{half}", key, as_tile(offsets).to(uint64)) for half in halves]
    return [word.to(uint32) for pair in pairs for word in (pair, pair >> 32)]


def _unit(word: Tile) -> Tile:
    return (word >> 8).to(int32).to(float32) * 2.0**-24


def _polar(first: Tile, second: Tile) -> tuple[Tile, Tile]:
    """The radius and the angle of a point whose coordinates are independent and normal."""
    return (-2 * (1 - _unit(first)).log()).sqrt(), 2 * math.pi * _unit(second)


@builtin
def rand(seed: TileLike, offsets: TileLike) -> Tile:
    """A uniform float32 in [0, 1) for each integer offset. It depends on the seed and the offset alone."""
    return _unit(_words(seed, offsets, "low")[0])


@builtin
def randn(seed: TileLike, offsets: TileLike) -> Tile:
    """A standard normal float32 for each integer offset. It depends on the seed and the offset alone."""
    radius, angle = _polar(*_words(seed, offsets, "low"))
    return radius * angle.cos()


@builtin
def randint4(seed: TileLike, offsets: TileLike) -> tuple[Tile, ...]:
    """Four independent tiles of random uint32, for about the price of one."""
    return tuple(_words(seed, offsets, "low", "high"))


@builtin
def rand4(seed: TileLike, offsets: TileLike) -> tuple[Tile, ...]:
    """Four independent tiles like that of `rand`, which is the first, for about the price of one."""
    return tuple(map(_unit, _words(seed, offsets, "low", "high")))


@builtin
def randn4(seed: TileLike, offsets: TileLike) -> tuple[Tile, ...]:
    """Four independent tiles like that of `randn`, which is the first, for much less than four calls."""
    words = _words(seed, offsets, "low", "high")
    points = _polar(*words[:2]), _polar(*words[2:])
    return tuple(radius * wave for radius, angle in points for wave in (angle.cos(), angle.sin()))
