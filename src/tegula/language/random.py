"""Counter-based random numbers: Philox-4x32 with ten rounds (Salmon et al., 2011)."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from tegula.errors import CompileError
from tegula.ir.types import float32, int32, uint32, uint64
from tegula.language.creation import full
from tegula.language.operands import TileLike, as_tile, describe, kind_of
from tegula.language.tracing import builtin

if TYPE_CHECKING:
    from tegula.language.tile import Tile

_MULTIPLIERS = 0xD2511F53, 0xCD9E8D57
_KEY_STEPS = 0x9E3779B9, 0xBB67AE85


def _halves(wide: Tile) -> tuple[Tile, Tile]:
    return wide.to(uint32), (wide >> 32).to(uint32)


def _philox(seed: TileLike, offsets: TileLike) -> tuple[Tile, Tile]:
    """The first two words for the counter (offset, 0) under the key `seed`."""
    for name, operand in ("seed", seed), ("offsets", offsets):
        if not kind_of(operand).dtype.is_integer:
            raise CompileError(f"{name} must be an integer, but is {describe(operand)}; convert it with .to")
    keys = _halves(full([], seed % 2**64, uint64) if isinstance(seed, int) else as_tile(seed).to(uint64))
    a, b = _halves(as_tile(offsets).to(uint64))
    c = d = as_tile(0).to(uint32)
    for _ in range(10):
        low_a, high_a = _halves(a.to(uint64) * _MULTIPLIERS[0])
        low_c, high_c = _halves(c.to(uint64) * _MULTIPLIERS[1])
        a, b, c, d = high_c ^ b ^ keys[0], low_c, high_a ^ d ^ keys[1], low_a
        keys = keys[0] + _KEY_STEPS[0], keys[1] + _KEY_STEPS[1]
    return a, b


def _unit(word: Tile) -> Tile:
    return (word >> 8).to(int32).to(float32) * 2.0**-24


@builtin
def rand(seed: TileLike, offsets: TileLike) -> Tile:
    """A uniform float32 in [0, 1) for each integer offset. It depends on the seed and the offset alone."""
    return _unit(_philox(seed, offsets)[0])


@builtin
def randn(seed: TileLike, offsets: TileLike) -> Tile:
    """A standard normal float32 for each integer offset. It depends on the seed and the offset alone."""
    radius, angle = map(_unit, _philox(seed, offsets))
    return (-2 * (1 - radius).log()).sqrt() * (2 * math.pi * angle).cos()
