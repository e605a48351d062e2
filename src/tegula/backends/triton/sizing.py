"""How many warps share a block's tiles, and how many iterations of a loop are loaded ahead."""

from __future__ import annotations

import math

from tegula.backends.triton.abi import GpuTarget
from tegula.backends.triton.tiles import padded
from tegula.ir.nodes import Function, Op, Value


def _lanes(value: Value) -> int:
    return math.prod(padded(value.shape))


def _products(ops: list[Op]) -> list[Op]:
    return [op for op in ops if op.name == "matmul" and min(op.result.shape[-2:]) > 1]


def has_tensor_products(function: Function) -> bool:
    return any(
        op["a"].dtype.bits <= 16 or op.attributes["precision"] for op in _products(list(function.body.walk()))
    )


def choose_warps(function: Function, target: GpuTarget) -> int:
    ops = list(function.body.walk())
    largest = max((_lanes(result) for op in ops for result in op.results), default=1)
    if _products(ops):
        regions = [function.body, *(region for op in ops for region in op.regions)]
        sums = max(sum(_lanes(op.result) for op in _products(region.ops)) for region in regions)
        # Tensor cores take four warps at a time, and a thread has registers for some 128 sums.
        warps = 8 if sums >= 128 * 128 else 4
        if target.architecture == "sm_90" and has_tensor_products(function):
            # With more, a thread's share of the registers is too small for one `wgmma`, and ptxas gives up.
            return 8 if largest > 128 * 128 else warps
        return max(warps, largest // 128 // target.warp_size)
    # Eight elements to a thread make 16-byte accesses. Past 128 threads, more work for each is better.
    threads = max(min(largest // 8, 128), min(largest // 32, 1024))
    return max(1, threads // target.warp_size)


def choose_stages(function: Function, target: GpuTarget) -> int:
    loops = [op for op in function.body.walk() if op.name == "loop" and _products(op.regions[0].ops)]
    if not loops:
        return 1
    loaded = max(
        sum(_lanes(op.result) * op.result.dtype.itemsize for op in loop.regions[0].ops if op.name == "load")
        for loop in loops
    )
    # AMD's pipeline keeps one of its stages in registers.
    return 2 if target.platform == "hip" else max(1, min(3, target.shared_bytes // max(loaded, 1)))
