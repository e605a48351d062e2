"""Atomics at indices, exchange, and compare-and-swap."""

import numpy as np
import pytest

import tegula as tg
from tests.support import NUMBERS, assert_close, check, compute, kernel_of, tile, typed

pytestmark = pytest.mark.usefixtures("backend")


@pytest.mark.parametrize("dtype", NUMBERS, ids=str)
def test_swaps_of_every_dtype(dtype):
    x, y, z = (np.arange(1, 7).astype(dtype) for _ in range(3))
    table = {
        "tg.atomic_exchange(a, x, [3]).fill(0)": typed([4, 5, 6, 0], dtype),
        "tg.atomic_cas(a, 9, y, [1], mask=tg.arange(4) < 3)": typed([2, 3, 4, 0], dtype),
        "tg.atomic_cas(5, a, z, indices=[tg.ramp(5, -1, 4)])": typed([6, 5, 4, 3], dtype),
    }
    check(table, x=x, y=y, z=z, a=tile(np.array([2, 7, 4, 5], dtype)))
    assert_close(np.stack([x, y, z]), [[1, 2, 3, 2, 7, 4], [1, 9, 3, 9, 5, 6], [1, 2, 3, 4, 7, 6]], ulps=0)


@pytest.mark.parametrize("dtype", ["int8", "float16", "float32", "int64"])
def test_equal_indices_act_one_after_another(dtype):
    counts, last, first = (np.zeros(3, dtype) for _ in range(3))
    calls = "add(1, counts", "exchange(lane + 1, last", "cas(0, lane + 1, first"
    tickets, displaced, found = compute(
        [f"tg.atomic_{call}, indices=[lane % 3])" for call in calls],
        "lane = tg.arange(21)",
        counts=counts,
        last=last,
        first=first,
    )
    for slot in range(3):
        own = range(slot + 1, 22, 3)
        assert (sorted(tickets[slot::3]), counts[slot]) == ([*range(7)], 7)
        assert sorted([*displaced[slot::3], last[slot]]) == [0, *own]
        assert found[slot::3].tolist() == [0 if each == first[slot] else first[slot] for each in own]
        assert first[slot] in own


def test_a_swap_compares_bits():
    x = np.float32([np.nan, -0.0, 0.0, 0.0])
    check({"tg.atomic_cas(a, 7, x, [0])": x.copy()}, x=x, a=tile([np.nan, 0.0, -0.0, 0.0]))
    assert x.tolist() == [7, 0, 0, 7]


def test_absent_operands_touch_nothing():
    x, y, z = np.zeros((3, 4), np.int64)
    table = {
        "tg.atomic_cas(a - a, 5, x, indices=[tg.ramp(2, 1, 4)]).fill(-1)": [0, 0, -1, -1],
        "tg.atomic_exchange(a, y, [0]).fill(-1)": [0, 0, -1, -1],
        "tg.atomic_max(8, z, indices=[a]).fill(-1)": [0, 0, -1, -1],
    }
    check(table, x=x, y=y, z=z, a=tile(np.array([3, 1]), (4,)))
    assert [x.tolist(), y.tolist(), z.tolist()] == [[0, 0, 5, 5], [3, 1, 0, 0], [0, 8, 0, 8]]
    with pytest.raises(tg.LaunchError, match="undefined"):
        compute(["tg.atomic_cas(a, b, x, [0]).fill(0)"], x=x, a=tile(np.array([3, 1]), (4,)), b=tile(y))


def test_bad_places():
    x = np.zeros(4)
    with pytest.raises(tg.LaunchError, match=r"atomic_exchange: index .* outside axis 0 of x"):
        compute(["tg.atomic_exchange(1, x, indices=[tg.arange(5)])"], x=x)
    for place in "", ", [0], indices=[0]":
        with pytest.raises(tg.CompileError, match=r"exactly one of offsets= .* and indices="):
            compute([f"tg.atomic_add(1, x{place})"], x=x)


def test_a_lock_orders_plain_accesses():
    body = """
        while tg.atomic_cas(0, 1, lock, [0]) != 0:
            pass
        tg.store(tg.load(total, [9], offsets=[0]) + tg.arange(9), total, offsets=[0])
        tg.atomic_exchange(0, lock, [0])"""
    lock, total = np.zeros(1, np.int32), np.zeros(9)
    kernel_of(["lock", "total"], body)[60](lock, total)
    assert lock == 0 and total.tolist() == (60 * np.arange(9)).tolist()
