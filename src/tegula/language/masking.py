"""`with mask(...)`, which disables positions of the last axis in elementwise results."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING

from tegula.errors import CompileError
from tegula.ir.types import int64, uint64
from tegula.language.arithmetic import where
from tegula.language.creation import arange
from tegula.language.operands import (
    TileLike,
    Traced,
    as_sequence,
    as_tile,
    common_shape,
    describe,
    held_value,
    kind_of,
    scalar_index,
    to_value,
    wrap,
)
from tegula.language.tracing import builtin, current_trace, ir

if TYPE_CHECKING:
    from tegula.language.tile import Tile


@dataclass(frozen=True, eq=False)
class Mask(AbstractContextManager[None]):
    """What `mask` returns."""

    _count: Tile | None
    _words: list[Tile]
    _other: TileLike

    def __exit__(self, *details: object) -> None:
        """Never called: the compiler enters `active` instead."""

    @contextmanager
    def active(self) -> Iterator[None]:
        trace = current_trace()
        outer = trace.apply_mask
        trace.apply_mask = (lambda tile: outer(self._apply(tile))) if outer else self._apply
        try:
            yield
        finally:
            trace.apply_mask = outer

    @builtin
    def _apply(self, tile: Tile) -> Tile:
        if common_shape(tile, self._other) != tile.shape:
            raise CompileError(f"the mask's other is {describe(self._other)}, too large here; use a scalar")
        positions = arange(tile.shape[-1])
        enabled: TileLike = True if self._count is None else positions < self._count
        if self._words:
            word = where(positions % 128 < 64, self._words[1], self._words[0])
            enabled &= (word >> (positions % 64).to(uint64)) & 1 == 1
        other = (
            bool(self._other) if tile.dtype.is_bool and not isinstance(self._other, Traced) else self._other
        )
        return wrap(
            ir().where(to_value(enabled), tile.value, held_value(other, tile.dtype, "other")), tile.weak
        )


def _word(bits: TileLike) -> Tile:
    if isinstance(bits, int):
        if not int64.limits[0] <= bits <= uint64.limits[1]:
            raise CompileError(f"a word of bits has {bits.bit_length()} bits; split it into (high, low)")
        return wrap(ir().constant(bits, uint64))
    scalar_index(bits, "each word of bits")
    return as_tile(bits).reshape([]).to(uint64)


@builtin
def mask(
    count: TileLike | None = None, bits: tuple[TileLike, TileLike] | None = None, other: TileLike = 0
) -> Mask:
    """Inside `with mask(...)`, elementwise results hold `other` at disabled positions of the last axis.

    `count` enables the first so many positions. `bits=(high, low)` enables position `i` if bit `i % 128` of
    the two 64-bit words is set. Loads and stores are unaffected.
    """
    if count is None and bits is None:
        raise CompileError("mask does not say what to enable; give count= or bits=")
    kind_of(other)
    words = [] if bits is None else [_word(word) for word in as_sequence(bits)]
    if bits is not None and len(words) != 2:
        raise CompileError("bits must be two 64-bit words; write bits=(high, low)")
    return Mask(None if count is None else wrap(scalar_index(count, "count")), words, other)
