"""Softmax. Any shift of a row gives the same answer, so a guess is tried before a pass finds the maximum."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from tegula.ir.nodes import Region
from tegula.ir.types import TileType, bool_
from tegula.language.absence import filled, received
from tegula.language.arithmetic import where
from tegula.language.operands import TileLike, axis_of, floating, kind_of, to_value, widened, wrap
from tegula.language.tracing import builtin, ir

if TYPE_CHECKING:
    from tegula.language.tile import Tile

# A row whose first element is this far from 0 is shifted by it. Up to half as far above it, that is exact.
_FAR = 48
# Between these sums of unshifted weights, nothing that matters has underflowed or overflowed.
_LEAST_TOTAL, _GREATEST_TOTAL = 2.0**-10, 2.0**100


@builtin
def softmax(input: TileLike, axis: int = -1) -> Tile:
    """`exp(input)`, scaled stably to sum to 1 along `axis`. It is 0 where all are -inf."""
    dtype, weak = floating(kind_of(input))
    tile, builder = wrap(to_value(input, widened(dtype))), ir()
    axis = axis_of(axis, tile.ndim)

    def weigh(shift: Tile) -> list[Tile]:
        weights = (tile - shift).exp()
        return [weights, weights.sum(axis, keep_dims=True)]

    first = filled(tile[(slice(None),) * axis + (slice(1),)], 0, [axis])
    is_far = (abs(first) > _FAR) & (abs(first) < math.inf)
    guess = where(is_far, first, 0)
    tried = weigh(guess)
    suits = (tried[1] >= _LEAST_TOTAL) & (tried[1] <= where(is_far, math.exp(_FAR / 2), _GREATEST_TOTAL))
    all_suit, row_suits = (_speculate(each) for each in (filled(suits, True).min(), suits))

    branches = Region(), Region()
    with builder.inside(branches[1]):
        # A row that the guess suits keeps it, so that no row's result depends on another.
        peak = tile.max(axis, keep_dims=True)
        retried = weigh(filled(where(row_suits, guess, where(peak == -math.inf, 0, peak)), 0))
    for region, results in zip(branches, (tried, retried)):
        region.yields = [result.value for result in results]
    weights, total = map(
        wrap, builder.op("if", [all_suit.value], [t.value.type for t in tried], branches).results
    )
    scaled = weights * where(total == 0, 0, 1 / total)
    return wrap(to_value(where(received(tile, [axis]), scaled, 0), dtype), weak)


def _speculate(condition: Tile) -> Tile:
    return wrap(ir().pure("speculate", [condition.value], TileType(bool_, condition.shape)))
