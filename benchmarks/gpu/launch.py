"""The host's cost of launching a small sum, through Tegula and through Triton."""

from statistics import median
from time import perf_counter

import triton
import triton.language as tl

import tegula as tg


@tg.jit
def _tegula_add(x, y, out, BLOCK: tg.ConstExpr):
    i = tg.block_idx()
    tg.store(tg.load(x, [BLOCK], tile_id=i) + tg.load(y, [BLOCK], tile_id=i), out, tile_id=i)


@triton.jit
def _triton_add(x, y, out, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + i, tl.load(x + i, i < n) + tl.load(y + i, i < n), i < n)


def launch_seconds(x, y, out, synchronize, rounds, calls):
    """The times of Tegula and of Triton, which take turns. A round is too short to fill the queue."""
    n = len(x)
    launches = lambda: _tegula_add[1](x, y, out, 1024), lambda: _triton_add[(1,)](x, y, out, n, 1024)
    samples = [[], []]
    for _ in range(rounds):
        # Tegula goes last, so that it is its result that the caller checks.
        for launch, times in reversed([*zip(launches, samples)]):
            out.zero_()
            launch()
            synchronize()
            start = perf_counter()
            for _ in range(calls):
                launch()
            times.append((perf_counter() - start) / calls)
    return [*map(median, samples)]
