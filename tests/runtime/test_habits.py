"""Habits from other kernel languages get advice."""

import numpy as np
import pytest

import tegula as tg


@tg.jit
def fill(out):
    tg.store(1, out, offsets=0)


@pytest.mark.parametrize(
    ("grid", "out", "options", "advice"),
    [
        (lambda meta: 1, np.zeros(1), {}, "compute the grid first"),
        (((2,), (32,)), np.zeros(1), {}, "no count of threads"),
        (1, [0.0], {}, "convert it with `np.asarray`"),
        (1, np.zeros(1), {"num_warps": 4}, "chooses warps and stages"),
    ],
)
def test_launches(grid, out, options, advice):
    with pytest.raises(tg.LaunchError, match=advice):
        fill[grid](out, **options)


@pytest.mark.parametrize("options", [{}, {"debug": True}])
def test_jit_has_no_options(options):
    with pytest.raises(TypeError, match="without parentheses"):
        tg.jit(**options)
