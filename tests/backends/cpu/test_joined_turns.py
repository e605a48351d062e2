"""Loops over shallow tiles, whose turns the CPU takes several at a time; and tiles of every size."""

import re

import numpy as np
import pytest

from tegula.backends.cpu.target import host_target
from tests.support import kernel_of, small

A, B = "tg.load(a, [20, 32], tile_id=[0, k]{})", "tg.load(b, [32, 40], tile_id=[k, 0]{})"
PLAIN, PADDED = (f"{A.format(more)} @ {B.format(more)}" for more in ("", ", pad_value=0"))
TILES = "range(tg.num_tiles(a, 1, 32))"


def loop(turns, step):
    body = f"""
    acc = tg.zeros([20, 40], tg.float32)
    for k in {turns}:
        {step}
    tg.store(acc, out, tile_id=[0, 0])
    """
    return kernel_of(["a", "b", "out", "n"], body)


def one_product(m, k, n):
    product = f"tg.load(a, [{m}, {k}], tile_id=[0, 0]) @ tg.load(b, [{k}, {n}], tile_id=[0, 0])"
    return kernel_of(["a", "b", "out"], f"tg.store({product}, out, tile_id=[0, 0])")


def operands(terms):
    return small((19, terms), np.dtype("f4")), small((terms, 37), np.dtype("f4")), np.zeros((19, 37), "f4")


def is_joined(kernel):
    return bool(re.search(r"for i1 < 128, i0", kernel.compile(*operands(99), 1).text("loops")))


@pytest.mark.parametrize(
    ("turns", "step"),
    [
        (TILES, f"acc += {PLAIN}"),
        ("range(tg.ceildiv(n, 32) + 2)", f"acc += {PADDED}"),
        (
            "range(0, n, 32)",
            "acc += tg.load(a, [20, 32], offsets=[0, k]) @ tg.load(b, [32, 40], offsets=[k, 0])",
        ),
    ],
)
def test_consecutive_slices_are_one_product(turns, step):
    kernel = loop(turns, step)
    assert is_joined(kernel)
    for terms in 1, 32, 65, 128, 129, 600:
        a, b, out = operands(terms)
        kernel[1](a, b, out, terms)
        assert np.array_equal(out, a @ b)


@pytest.mark.parametrize(
    ("turns", "step", "weights"),
    [
        (TILES, f"acc += ({A.format('')} * k) @ {B.format('')}", [0, 1, 2]),
        (TILES, f"acc = acc * 2 + {PLAIN}", [4, 2, 1]),
        ("range(0, 3, 2)", f"acc += {PLAIN}", [1, 0, 1]),
        (TILES, f"acc += {PLAIN}\n        if k == n:\n            break", [1, 1, 0]),
        ("range(3)", f"k = min(k, 1)\n        acc += {PLAIN}", [1, 2, 0]),
    ],
)
def test_other_turns_keep_their_meaning(turns, step, weights):
    a, b, out = operands(96)
    loop(turns, step)[1](a, b, out, 1)
    assert np.array_equal(out, (a * np.repeat(weights, 32)) @ b)


def test_a_very_tall_tile_goes_in_bands():
    a, b = small((4001, 555), np.dtype("f2")), small((555, 20), np.dtype("f2"))
    kernel, out = one_product(4100, 600, 24), np.zeros((4001, 20), "f4")
    kernel[1](a, b, out)
    assert np.array_equal(out, a.astype("f4") @ b.astype("f4"))
    assert "i1 < 4100, i0 < 3" not in kernel.compile(a, b, out).text("loops")


@pytest.mark.parametrize("dtypes", [("i1", "i1"), ("u1", "i1"), ("i2", "i2")])
def test_narrow_integers_are_multiplied_in_pairs_and_wrap_as_int32(dtypes):
    random, kernel, out = (
        np.random.default_rng(0),
        one_product(20, 80, 24),
        np.zeros((19, 21), "i4"),
    )
    a, b = (
        random.choice([np.iinfo(dtype).min, np.iinfo(dtype).max, 1], shape).astype(dtype)
        for dtype, shape in zip(dtypes, [(19, 77), (77, 21)])
    )
    kernel[1](a, b, out)
    assert np.array_equal(out, a.astype("i4") @ b.astype("i4"))


@pytest.mark.skipif(not host_target().is_x86, reason="reads x86 assembly")
@pytest.mark.parametrize("target", ["x86-64", "avx2", "avx512"])
def test_every_x86_has_the_instruction_for_pairs(target):
    a, out = np.zeros((8, 8), "i1"), np.zeros((8, 8), "i4")
    assert "pmaddwd" in one_product(2, 8, 16).compile(a, a, out, target=target).text("asm")
