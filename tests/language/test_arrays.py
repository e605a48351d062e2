"""Tiles of listed constants."""

import numpy as np
import pytest

import tegula as tg
from tests.support import DTYPES, FLOAT8S, assert_close, check, compute, kernel_of, sample, small, tile, typed

pytestmark = pytest.mark.usefixtures("backend")


def stored(expression, out, *arguments, **captured):
    body = f"tg.store({expression}, out, offsets={[0] * out.ndim})"
    kernel_of(["out", *"xy"[: len(arguments)]], body, **captured)[1](out, *arguments)
    return out


def test_lists_are_typed_like_their_numbers():
    table = {
        "tg.array([[1, 2, 3], (4, 5, 6)])": typed([[1, 2, 3], [4, 5, 6]], np.int64),
        "tg.array([1, 0.1, -inf]) * a": typed([1, 0.1, -np.inf], np.float16),
        "tg.array(range(3)) + a.to(tg.int8)": typed([1, 2, 3], np.int8),
        "tg.array([np.float32(1), 2, 3]) * a": typed([1, 2, 3], np.float32),
        "tg.array([True, False])": typed([True, False], bool),
        "tg.array([2**64 - 1, 0], tg.uint64)": typed([2**64 - 1, 0], np.uint64),
        "1 / tg.array([0.0, -0.0, math.nan])": [np.inf, -np.inf, np.nan],
        "tg.array(np.eye(2), tg.int8)": typed(np.eye(2), np.int8),
        "tg.array(np.arange(3, dtype='>i2')[::-1])": typed([2, 1, 0], np.int16),
        "tg.array([[1, 2], [3, 4]]).T[0, 1] + tg.array(1)": 4,
    }
    check(table, ulps=0, a=tile(np.ones(3, np.float16)))


def test_run_time_scalars_and_edges():
    table = {
        "tg.array([[n, 1], [2.5, a.sum()]])": typed([[7, 1], [2.5, 3]], np.float32),
        "np.array([n, -n])": [7, -7],
        "(tg.array([1, 10, n, 1000]) * a).mean()": 10.5,
        "tg.array([a[1], a[3], 5]).fill(9)": [2, 9, 5],
    }
    check(table, a=tile([1, 2], (4,)), n=7)


@pytest.mark.parametrize("dtype", DTYPES + FLOAT8S, ids=str)
def test_every_dtype(dtype):
    values = (small if dtype in FLOAT8S else sample)((2, 3, 7), dtype)
    expression = "tg.concat(tg.array(VALUES), tg.array(VALUES[:, :, :2]), axis=2)"
    out = stored(expression, np.zeros((2, 3, 9), dtype), VALUES=values)
    assert_close(out, np.concatenate([values, values[:, :, :2]], 2), 0)


def test_a_large_table_is_looked_up_and_multiplied():
    values, indices = small(4096, np.float32), np.array([0, 4095, -2, 77])
    out = stored("tg.array(VALUES)[tg.load(x, [4], offsets=[0])]", np.zeros(4), indices, VALUES=values)
    assert_close(out, values[indices], 0)
    a, matrix = small((5, 63), np.float32), values[: 63 * 65].reshape(63, 65)
    out = stored("tg.load(x, [8, 63], offsets=[0, 0]) @ tg.array(M)", np.zeros((5, 65)), a, M=matrix.tolist())
    assert_close(out, a @ matrix, 0)


def test_a_changed_array_gives_a_new_kernel():
    values, out = np.arange(2000), np.zeros(2000, int)
    kernel = kernel_of(["out"], "tg.store(tg.array(VALUES), out, offsets=[0])", VALUES=values)
    for change in 5, 6:
        values[1000] = change
        kernel[1](out)
        assert out.tolist() == values.tolist()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("[[1, 2], [3]]", "differ in length"),
        ("[1, [2]]", "differ in length"),
        ("[]", "at least 1"),
        ("[1, 'two']", "expected a tile or a number"),
        ("[1, 300, 2], tg.int8", "int8 cannot hold"),
        ("[1, 1.5, 2], tg.int8", "int8 cannot hold"),
        ("[inf, 1e6], tg.float16", "float16 cannot hold"),
        ("[1j], tg.float32", "complex dtype"),
        ("[2**63]", "int64 cannot hold"),
        ("[tg.arange(2)]", "tg.stack"),
        ("np.array(['a'])", "not a dtype"),
        ("np.zeros(2**16 + 1)", "65,536 elements"),
    ],
)
def test_refusals(arguments, message):
    with pytest.raises(tg.CompileError, match=message):
        compute([f"tg.array({arguments})"])


def test_complex_numbers():
    values = (sample(20, np.float32) + 1j * sample(20, np.float32, 1)).astype(np.complex64)
    expression = "tg.array(VALUES) + tg.array([1j, 2] * 10) + tg.load(x, [20], offsets=[-3], pad_mode='wrap')"
    out = stored(expression, np.zeros_like(values), values, VALUES=values)
    assert out.tolist() == (values + np.complex64([1j, 2] * 10) + np.roll(values, 3)).tolist()
