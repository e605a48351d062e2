"""A short last axis, such as a pixel's channels, never limits the length of vectors."""

import re

import numpy as np
import pytest

from tests.support import kernel_of, small

FORMS = {
    "t * 2": lambda t: t * 2,
    "t * tg.arange(3).to(t.dtype)": lambda t: t * np.arange(3),
    "t - t.max(1, keep_dims=True)": lambda t: t - t.max(1, keepdims=True),
    "t * (t * t).sum(1)[:, None]": lambda t: t * (t * t).sum(1)[:, None],
    "tg.stack([t[:, 2], t[:, 0] + t[:, 1], t[:, 0]], axis=1)": lambda t: (
        t @ [[0, 1, 1], [0, 1, 0], [1, 0, 0]]
    ),
}


@pytest.mark.parametrize("dtype", [np.int8, np.float32])
@pytest.mark.parametrize("form", FORMS)
def test_one_pass_along_the_long_axis(form, dtype):
    place = "tile_id=[tg.block_idx(), 0]"
    body = f"t = tg.load(x, [128, 3], {place})\ntg.store({form}, out, {place})"
    kernel, x = kernel_of(["x", "out"], body), small((301, 3), dtype)
    kernel[3](x, out := np.zeros_like(x))
    assert np.array_equal(out, FORMS[form](x).astype(dtype))
    lengths = re.findall(r"(\w+) < (\d+) \(vectors along \1\)", kernel.compile(x, out).text("loops"))
    assert min(int(length) for _, length in lengths) >= 128 or "arange" in form


def test_an_index_that_is_halved_reads_densely():
    body = "tg.store(tg.gather(x, [tg.arange(101) // 2]), out, offsets=[0])"
    kernel, x, out = kernel_of(["x", "out"], body), np.arange(51.0), np.zeros(99)
    kernel[1](x, out)
    assert np.array_equal(out, x.repeat(2)[:99])
    assert "reads x: dense" in str(kernel.compile(x, out).explain())


def test_a_short_sum_of_negative_zeros_is_zero():
    body = "tg.store(tg.load(x, [64, 2], offsets=[0, 0]).sum(1), out, offsets=[0])"
    kernel_of(["x", "out"], body)[1](np.full((64, 2), -0.0), out := np.ones(64))
    assert out.tobytes() == bytes(out.nbytes)


@pytest.mark.parametrize("reverse", [False, True])
def test_short_rows_are_scanned_side_by_side(reverse):
    body = f"tg.store(tg.load(x, [64, 11], offsets=[0, 0]).cumsum(1, reverse={reverse}), out, offsets=[0, 0])"
    kernel, x, step = kernel_of(["x", "out"], body), small((61, 10), np.float32), -1 if reverse else 1
    kernel[1](x, out := np.zeros_like(x))
    assert np.array_equal(out, x[:, ::step].cumsum(1)[:, ::step])
    assert " scan " not in kernel.compile(x, out).text("loops")


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.uint8])
@pytest.mark.parametrize("length", [1, 4, 6, 13])
def test_short_rows_are_sorted_side_by_side(length, dtype):
    body = f"tg.store(tg.load(x, [32, {length}], offsets=[0, 0]).argsort(1), out, offsets=[0, 0])"
    kernel, x = kernel_of(["x", "out"], body), small((29, max(length - 1, 1)), dtype)
    if x.dtype.kind == "f":
        x[x == 1], x[x == -1], x[x == 3] = np.nan, -0.0, np.inf
    kernel[1](x, out := np.zeros(x.shape, np.int64))
    assert np.array_equal(out, x.argsort(1, kind="stable"))
