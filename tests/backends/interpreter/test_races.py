"""The interpreter finds blocks that race, and only those."""

import tracemalloc

import numpy as np
import pytest

import tegula as tg
from tegula.views import TensorView
from tests.support import LAYOUTS, kernel_of


@pytest.fixture(autouse=True)
def _interpreted():
    with tg.backend("interpreter"):
        yield


def launch(body, grid, **arrays):
    """The body starts at line 4."""
    kernel_of(arrays, f"i = tg.block_idx()\n{body}")[grid](*arrays.values())


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("tg.store(i, x, offsets=[3])", r"block 0 writes x\[3\] at \S+:4, and block 1 writes it at \S+:4"),
        ("tg.store(tg.arange(3), x, offsets=[2 * i])", r"block 0 writes x\[2\] .* block 1 writes"),
        ("tg.atomic_exchange(i + 1, x, [0])", r"block 0 atomically updates x\[0\] .* either may win a swap"),
        ("tg.atomic_cas(0, i + 1, x, indices=[2])", r"block 0 atomically updates x\[2\] .* either may win"),
        ("tg.atomic_add(1, x, [0]) if i else tg.atomic_exchange(5, x, [0])", "either may win"),
        ("tg.scatter(1, x, [tg.arange(2) * (i + 1) + i])", r"block 0 writes x\[1\] .* block 1 writes"),
        (
            "t = tg.load(x, offsets=[i + 1])\ntg.store(t, x, offsets=[i])",
            r"block 0 reads x\[1\] at \S+:4, and block 1 writes it at \S+:5.*separate array",
        ),
        (
            "t = tg.load(x, [1], offsets=[i - 1], pad_value=0)\ntg.store(t, x, offsets=[i])",
            r"block 0 writes x\[0\] at \S+:5, and block 1 reads it at \S+:4",
        ),
        (
            "t = tg.load(x, offsets=[0])\ntg.store(t, x, offsets=[3 - i])",
            r"block 0 reads x\[0\] .* block 3 writes",
        ),
        (
            "if i == 0:\n    tg.store(0, x, offsets=[0])\ntg.atomic_add(1, x, [0])",
            r"block 0 writes x\[0\] .* block 1 atomically updates it .* before the launch",
        ),
        (
            "tg.atomic_add(1, x, [7])\ntg.store(tg.load(x, offsets=[7]), x, offsets=[i])",
            r"block 0 reads x\[7\] .* block 1 atomically updates",
        ),
        ("tg.store(i, tg.tensor(x, [4, 2], [0, 1]), offsets=[i, 1])", r"writes x\[1\]"),
        (
            "if tg.atomic_add(1, x, [7]) == 3:\n    tg.store(1, x, offsets=[0])\ntg.store(1, x, offsets=[i])",
            r"block 0 writes x\[0\] .* block 3 writes",
        ),
        (
            "tg.store(1, x, offsets=[i])\ntg.atomic_add(1, x, [4 + i])\n"
            "if tg.atomic_add(0, x, [4 + i]) * i == 3:\n    tg.store(1, x, offsets=[0])",
            r"block 0 writes x\[0\] .* block 3 writes",
        ),
    ],
)
def test_a_race_names_both_blocks_their_lines_and_the_element(body, message):
    with pytest.raises(tg.RaceError, match=message):
        launch(body, 4, x=np.zeros(8, np.int64))


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("tg.store(tg.load(x, [3], tile_id=[i]) + i, x, tile_id=[i])", [0, 0, 0, 1, 1, 1, 2, 2]),
        ("tg.store(tg.load(x, offsets=[7]) + i, x, offsets=[i])", [0, 1, 2, 3, 0, 0, 0, 0]),
        ("tg.atomic_add(i, x, [0])\ntg.atomic_max(i, x, [1])", [6, 3, 0, 0, 0, 0, 0, 0]),
        ("tg.scatter(tg.arange(2), x, [tg.full([2], i)])", [1, 1, 1, 1, 0, 0, 0, 0]),
        ("tg.scatter(5, x, [(tg.arange(4) + i).valid(0, 1)])", [5, 5, 5, 5, 0, 0, 0, 0]),
        ("tg.store(i, x, offsets=[tg.atomic_add(1, x, [7])])", [0, 1, 2, 3, 0, 0, 0, 4]),
        (
            "tg.store(i, x, offsets=[i])\nif tg.atomic_add(1, x, [7]) == 3:\n"
            "    tg.store(tg.load(x, [4], offsets=[0]).sum(), x, offsets=[7])",
            [0, 1, 2, 3, 0, 0, 0, 6],
        ),
        (
            "tg.store(i, x, offsets=[i])\n"
            "if tg.atomic_add(1, x, [4 + i // 2]) == 1 and tg.atomic_add(1, x, [6]) == 1:\n"
            "    tg.store(tg.load(x, [4], offsets=[0]).sum(), x, offsets=[7])",
            [0, 1, 2, 3, 2, 2, 2, 6],
        ),
    ],
)
def test_blocks_that_keep_apart_or_wait_for_each_other_pass(body, expected):
    x = np.zeros(8, np.int64)
    launch(body, 4, x=x)
    assert x.tolist() == expected


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_element_is_named_as_the_caller_indexes_it(layout):
    with pytest.raises(tg.RaceError, match=r"block 0 writes x\[1, 2, 3\] .* block \(0, 1\) writes"):
        launch("tg.store(1, x, offsets=[1, 2, 3])", (1, 2), x=LAYOUTS[layout](np.zeros((3, 4, 5))))


def test_strides_may_interleave():
    x = np.lib.stride_tricks.as_strided(np.zeros(8), (3, 2), (16, 24))
    with pytest.raises(tg.RaceError, match=r"x\[2, 0\]"):
        launch("tg.store(1, x, offsets=[2, 0])", 2, x=x)


@pytest.mark.parametrize("seen", [lambda a: a[:], lambda a: TensorView(a)[::-1]], ids=["alias", "view"])
def test_a_race_through_another_name_for_the_array_is_found(seen):
    x = np.zeros(4)
    with pytest.raises(tg.RaceError, match=r"x\[\d\] \(the same array as y\)"):
        launch("tg.store(tg.load(y, offsets=[i % 2]), x, offsets=[i])", 4, x=x, y=seen(x))


def test_memory_follows_the_elements_touched_and_not_the_array():
    x = np.zeros(2**28, np.int8)
    kernel = kernel_of("x", "tg.store(1, x, offsets=[tg.block_idx() % 64 * 2**22])")
    tracemalloc.start()
    try:
        with pytest.raises(tg.RaceError, match="block 64 writes"):
            kernel[65](x)
        assert tracemalloc.get_traced_memory()[1] < 2**22
    finally:
        tracemalloc.stop()


def test_a_broken_promise_names_the_lane_the_array_and_the_block():
    body = """
        place = tg.views.make_tensor_adaptor_coordinate(x.descriptor, [4 * tg.block_idx()])
        x.set_vectorized_elements(place, tg.arange(4), oob_conditional_check=False)
    """
    with pytest.raises(tg.LaunchError, match=r"oob_conditional_check=False .* lane 2 of x.*block 1") as error:
        kernel_of("x", body)[2](np.zeros(6))
    assert error.value.span.line == 4


def test_blocks_may_all_swap_in_one_value():
    flag = np.zeros(1, np.int32)
    launch("tg.atomic_exchange(1, flag, [0])\ntg.atomic_cas(0, 1, flag, [0])", 3, flag=flag)
    assert flag == 1


def test_a_swap_that_fails_orders_nothing():
    body = "if i == 0:\n    tg.store(1, x, offsets=[0])\n"
    body += "if tg.atomic_cas(N, 0, lock, [0]) < i:\n    tg.store(2, x, offsets=[0])"
    launch(body.replace("N", "0"), 2, x=np.zeros(1), lock=np.zeros(1, np.int32))
    with pytest.raises(tg.RaceError, match=r"block 0 writes x\[0\]"):
        launch(body.replace("N", "7"), 2, x=np.zeros(1), lock=np.zeros(1, np.int32))
