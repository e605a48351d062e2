"""A one-hot mask reads or writes only what it marks, wherever its index points."""

import re

import numpy as np
import pytest

from tests.support import kernel_of

LOAD = "t, rows = tg.load(x, [12, 24], tile_id=[0, 0]), tg.arange(12)[:, None]"
INDICES = -(2**63), -1, 0, 4, 10, 11, 12, 2**32 + 4, 2**63 - 1


def ragged():
    x = np.arange(11 * 21, dtype=np.float32).reshape(11, 21)
    x[3, 2], x[4, 5] = np.nan, np.inf
    return x


def passes(kernel, *arguments):
    return kernel.compile(*arguments).text("loops").count("i1 < 12, i0 < 24")


@pytest.mark.parametrize(
    ("picked", "missing"),
    [("tg.where(rows == i, t, 0).sum(0)", 0), ("tg.where(i != rows, -np.inf, t).max(0)", -np.inf)],
)
def test_a_row_is_picked(picked, missing):
    kernel = kernel_of(["x", "out", "i"], f"{LOAD}\ntg.store({picked}, out, tile_id=[0])", np=np)
    x, out = ragged(), np.zeros(21, np.float32)
    for i in INDICES:
        kernel[1](x, out, i)
        assert np.array_equal(out, x[i] if 0 <= i < 11 else np.full(21, missing))
    assert passes(kernel, x, out, 0) == 0


def test_a_row_is_replaced_in_place():
    body = f"""
    {LOAD}
    for step in range(x.shape[0]):
        t = tg.where(rows == i + step, tg.where(rows == step, t, 0).sum(0) + 1, t)
    tg.store(t, out, tile_id=[0, 0])
    """
    kernel, out = kernel_of(["x", "out", "i"], body), ragged()
    for i in INDICES:
        kernel[1](expected := ragged(), out, i)
        for step in range(11):
            if 0 <= i + step < 11:
                expected[i + step] = expected[step] + 1
        assert np.array_equal(out, expected, equal_nan=True)
    [loop] = re.findall(r"\n  for n.*(?:\n    .*)+", kernel.compile(ragged(), out, 0).text("loops"))
    assert "i1 < 12" not in loop


@pytest.mark.parametrize("dtype", [np.int8, np.int32, np.int64])
def test_each_row_has_its_own_label(dtype):
    body = f"""
    {LOAD}
    label = tg.load(labels, [12], tile_id=[0])[:, None]
    tg.store(tg.where(tg.arange(24) == label, t, 0).sum(1), out, tile_id=[0])
    """
    kernel, x, out = kernel_of(["x", "labels", "out"], body), ragged(), np.zeros(11, np.float32)
    labels = np.array([-100, -1, 0, 1, 5, 20, 21, 23, 24, np.iinfo(dtype).max, np.iinfo(dtype).min], dtype)
    kernel[1](x, labels, out)
    assert np.array_equal(out, np.where(np.arange(21) == labels[:, None], x, 0).sum(1))
    assert passes(kernel, x, labels, out) == 0


def test_labels_that_repeat_are_all_counted():
    body = """
    marks = tg.load(x, [40], tile_id=[0])[:, None] == tg.arange(32)
    tg.store(tg.where(marks, 1, 0).sum(0), out, tile_id=[0])
    """
    labels, out = np.arange(40) % 3, np.zeros(32, np.int64)
    kernel_of(["x", "out"], body)[1](labels, out)
    assert np.array_equal(out, np.bincount(labels, minlength=32))
