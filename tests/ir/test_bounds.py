"""The known range of an operation holds every value that it can give."""

import random

import numpy as np
import pytest

from tegula.ir import semantics
from tegula.ir.bounds import result_bounds
from tegula.ir.ops import OPS
from tegula.ir.types import int8, int32, uint8

ON_INTEGERS = [
    name
    for name, op in OPS.items()
    if op.elementwise and "i" in op.kinds and not op.predicate and name not in ("where", "convert", "bitcast")
]


@pytest.mark.parametrize("dtype", [int8, uint8], ids=str)
def test_ranges_hold_every_result(dtype):
    rng, (low, high) = random.Random(0), dtype.limits
    ends = [end for end in (*range(-9, 10), -128, -127, -64, 15, 16, 100, 127, 255) if low <= end <= high]
    for name in ON_INTEGERS:
        for _ in range(150):
            ranges = [tuple(sorted(rng.choices(ends, k=2))) for _ in OPS[name].operands]
            operands = np.ix_(*(np.arange(a, b + 1).astype(dtype.numpy) for a, b in ranges))
            results = semantics.evaluate(name, operands, dtype)
            least, most = result_bounds(name, ranges, dtype)
            assert least <= results.min() and results.max() <= most, (name, ranges)


def test_shifts_and_counts_have_tight_ranges():
    assert result_bounds("right_shift", [(-256, 65535), (8, 8)], int32) == (-1, 255)
    assert result_bounds("left_shift", [(0, 15), (0, 4)], int32) == (0, 240)
    assert result_bounds("bitwise_count", [int32.limits], int32) == (0, 32)
    assert result_bounds("bitwise_xor", [(0, 15), (-8, 7)], int32) == (-16, 15)
