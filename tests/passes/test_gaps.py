"""Joined tiles whose parts are equally ragged need no mask of gaps."""

import numpy as np
import pytest

import tegula as tg


@tg.jit
def mix(out, x, y, JOIN: tg.ConstExpr):
    a, b = [tg.load(each, [8], offsets=[tg.block_idx(), 0]) for each in (x, y)]
    if JOIN == "stack":
        tg.store(tg.stack([a + b, b - a, a * b], axis=1), out, offsets=[tg.block_idx(), 0, 0])
    else:
        tg.store(tg.interleave(a + b, b - a, a * b), out, offsets=[tg.block_idx(), 0])


@pytest.mark.parametrize(("join", "shape"), [("stack", (2, 5, 3)), ("interleave", (2, 15))])
def test_parts_with_the_same_edges_join_without_gaps(join, shape):
    x, y = np.arange(20.0).reshape(2, 2, 5)
    out = np.zeros(shape)
    mix[2](out, x, y, join)
    np.testing.assert_array_equal(out.reshape(2, 5, 3), np.stack([x + y, y - x, x * y], axis=-1))
    assert "accumulate" not in mix.compile(out, x, y, join).text("loops")
    for short in y[:1], y[:, :4]:
        with pytest.raises(tg.LaunchError, match="undefined element"):
            mix[2](out, x, short, join)
