"""Faults that random programs found, with the right answers."""

import numpy as np
import pytest

import tegula as tg
from tests.support import check, compute, tile


@pytest.mark.parametrize("change", ["[:]", "[::-1]", ".reshape([2, 2]).reshape([4])", ".sort()"])
@pytest.mark.parametrize("biased", [False, True])
def test_a_branch_that_loads_nothing_sets_no_limit(backend, biased, change):
    setup = f"""
        start = (bias if biased else tg.full([4], 1, tg.float32)){change}
        total = start + tg.zeros([4])
        for _ in range(2):
            total += x
    """
    mean = (3 + 5 + 7 + 1) / 4 if biased else (3 + 5 + 7) / 3
    check({"total.mean()": mean}, setup, x=tile([1, 2, 3], (4,)), bias=tile([1, 1, 1, 1]), biased=biased)


@pytest.mark.parametrize(
    "empty", ["wide[::-2]", "shifted[:4]", "shifted[2:6].valid(0, 1)", "shifted[2:6].valid(0, 2)"]
)
def test_tiles_with_nothing_present_have_one_region(backend, empty):
    x = np.ones(3, np.float32)
    inputs = {"outside": tile(x, (4,), (5,)), "wide": tile(x, (8,), (5,)), "shifted": tile(x, (8,), (-4,))}
    check({f"({empty} + outside).sum()": 0}, **inputs)


def test_a_loop_refuses_to_lose_a_whole_loaded_tile(backend):
    setup = """
        for k in range(1):
            x = tg.where(x > 1, tg.load(rows, [4], offsets=[row + k, 0]), x)
    """
    inputs = {"x": tile([1, 2, 3], (4,)), "rows": np.ones((2, 3), np.float32)}
    check({"x.sum()": 3}, setup, row=1, **inputs)
    with pytest.raises(tg.LaunchError, match="cannot accumulate an undefined element"):
        compute(["x.sum()"], setup, row=2, **inputs)


def test_a_refusal_names_a_few_of_many_loads():
    setup = "t = x\n" + "t = t + tg.load(y, [4], offsets=[0])\n" * 20
    with tg.backend("interpreter"), pytest.raises(tg.LaunchError, match=r"load of x .* and more;") as raised:
        compute(["t.sum()"], setup, x=tile([1, 2, 3], (4,)), y=np.ones(2, np.float32))
    assert raised.value.message.count("the load of") == 10


def test_softmax_allows_regions_that_differ_along_another_axis(backend):
    x = np.ones((2, 4), np.float32)
    expected = {"(a + b).softmax(0).fill(7)": [[7, 0.5, 0.5, 0.5]] * 2}
    check(expected, a=tile(x), b=tile(x, (2, 4), (0, -1)))
