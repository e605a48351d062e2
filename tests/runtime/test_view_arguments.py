"""Views as arguments of the native launcher."""

import numpy as np
import pytest

import tegula as tg
from tegula.views import TensorView


def copy(out, x, offset):
    tg.store(tg.load(x, [16, 16], offsets=[0, 0]) + offset, out, offsets=[0, 0])


def numbered(*shape):
    return np.arange(np.prod(shape), dtype=np.int32).reshape(shape)


def sources(rows):
    x = numbered(rows, 7)
    view = TensorView(x)
    return [
        x,
        view,
        view[1:, 2:],
        view[::2, 1:],
        view[::-1, 1:],
        TensorView(numbered(2, rows, 5)).merge(0, 2),
    ]


def test_each_form_runs_its_own_code_whatever_its_sizes(misses):
    kernel = tg.jit(copy)
    for rows in 6, 8:
        misses.clear()
        for x in sources(rows):
            out = np.zeros(x.shape, np.int32)
            kernel[1](out, x, 3)
            assert (out == np.asarray(x) + 3).all()
    assert not misses


def test_a_written_view_is_checked_like_its_buffer(misses):
    kernel, x, out = tg.jit(copy), numbered(6, 7), np.zeros((7, 7), np.int32)
    for offset in 1, 2:
        kernel[1](TensorView(out)[1:], x=TensorView(x), offset=offset)
    assert len(misses) == 1 and (out[1:] == x + 2).all() and not out[0].any()
    with pytest.raises(tg.OverlapError):
        kernel[1](TensorView(out)[1:], TensorView(out[:6]), 1)
    out.flags.writeable = False
    with pytest.raises(tg.LaunchError, match="read-only"):
        kernel[1](TensorView(out)[1:], TensorView(x), 1)


def test_a_view_of_a_reshaped_array_is_refused(misses):
    kernel, out = tg.jit(copy), np.zeros((6, 7), np.int32)
    view = TensorView(numbered(6, 7).copy())
    for _ in range(2):
        kernel[1](out, view, 0)
    view.buffer.resize((2, 3, 7), refcheck=False)
    with pytest.raises(tg.LaunchError, match="reshaped"):
        kernel[1](out, view, 0)
