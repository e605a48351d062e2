"""What views cost: a convolution over an im2col view against torch's, and copies through views.

python -m benchmarks.views [--threads N]
"""

import argparse
from collections.abc import Callable
from time import perf_counter
from typing import Any

import numpy as np
import torch

import tegula as tg
from tegula import ops

Calls = dict[str, Callable[[], Any]]

_TILE = 4096
_ROUNDS = 15
_BURST_SECONDS = 0.03


@tg.jit
def plain(x: Any, inner: Any) -> Any:
    return x


@tg.jit
def split_then_merge(x: Any, inner: Any) -> Any:
    return x.split(0, [-1, 4, inner]).merge(0, 1, 2)


@tg.jit
def split_then_merge_in_steps(x: Any, inner: Any) -> Any:
    return x.split(0, [-1, inner]).split(0, [-1, 4]).merge(1, 2).merge(0, 1)


@tg.jit
def copy(out: Any, x: Any, inner: int, VIEW: tg.ConstExpr[Any]) -> None:
    place = [tg.block_idx()]
    tg.store(tg.load(VIEW(x, inner), [_TILE], tile_id=place), VIEW(out, inner), tile_id=place)


def fastest(calls: Calls) -> dict[str, float]:
    """The least time of each call. They take turns, so that a disturbance meets them all."""
    best = dict.fromkeys(calls, float("inf"))
    for _ in range(_ROUNDS):
        for name, call in calls.items():
            deadline = perf_counter() + _BURST_SECONDS
            while (start := perf_counter()) < deadline:
                call()
                best[name] = min(best[name], perf_counter() - start)
    return best


def report(title: str, calls: Calls) -> None:
    """Prints each time, and the speed relative to the first call."""
    print(title)
    times = fastest(calls)
    for name, seconds in times.items():
        print(f"  {name:34}{seconds * 1e3:9.3f} ms{next(iter(times.values())) / seconds:7.2f}x")


def convolution() -> None:
    x, weight = torch.randn(8, 56, 56, 64), torch.randn(3, 3, 64, 64)
    images = x.permute(0, 3, 1, 2)
    filters = weight.permute(3, 2, 0, 1).contiguous(memory_format=torch.channels_last)
    expected = torch.conv2d(images, filters, padding=1).permute(0, 2, 3, 1)
    torch.testing.assert_close(ops.conv2d(x, weight, padding=1), expected, rtol=0, atol=1e-3)
    patches = torch.randn(8 * 56 * 56, 9 * 64)
    calls: Calls = {
        "torch conv2d, channels-last": lambda: torch.conv2d(images, filters, padding=1),
        "tegula conv2d": lambda: ops.conv2d(x, weight, padding=1),
        "tegula matmul of the same size": lambda: ops.matmul(patches, weight.reshape(-1, 64)),
    }
    report("conv2d, 3x3, 8x56x56x64 to 64, NHWC, float32", calls)


def copies(size: int, inner: int) -> None:
    x, out = np.arange(size, dtype=np.float32), np.empty(size, np.float32)
    launch, calls = copy[tg.ceildiv(size, _TILE)], Calls()
    for view in plain, split_then_merge, split_then_merge_in_steps:
        calls[view.function.__name__.replace("_", " ")] = call = lambda view=view: launch(out, x, inner, view)
        out.fill(-1)
        call()
        np.testing.assert_array_equal(out, x)
    report(f"copy of {size:,} float32, innermost axis of {inner}", calls)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=tg.get_num_threads())
    threads = parser.parse_args().threads
    tg.set_num_threads(threads)
    torch.set_num_threads(threads)
    print(f"threads: {threads}")
    convolution()
    for size in 3 << 15, 3 << 23:
        copies(size, 3)


if __name__ == "__main__":
    main()
