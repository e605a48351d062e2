"""Each elementary function keeps its promise on all 2³² float32 inputs, with a GPU's own instructions."""

import math

import pytest
import torch

import tegula as tg
from tests.backends.numerics import ELEMENTARY, ulp_limit
from tests.gpu.devices import HAS_GPU

pytestmark = pytest.mark.skipif(not HAS_GPU, reason="there is no GPU")

AT_ONCE = 2**25


@tg.jit
def apply(out, x, NAME: tg.ConstExpr):
    tg.store(getattr(tg, NAME)(tg.load(x, [1024], tile_id=tg.block_idx())), out, tile_id=tg.block_idx())


def ulp_errors(found, exact):
    """A wrong sign, NaN or infinity is an infinite error."""
    rounded, exponent = exact.float(), torch.frexp(exact.abs().clamp(min=2.0**-126)).exponent
    errors = (found - exact).abs() * torch.exp2((24 - exponent).double())
    errors = errors.masked_fill(errors.isnan() | (found.signbit() != exact.signbit()), math.inf)
    return errors.masked_fill((rounded.isinf() & (found == rounded)) | (found.isnan() & exact.isnan()), 0)


@pytest.mark.parametrize("name", ELEMENTARY)
def test_every_float32(name):
    worst, found = (0, 0), torch.empty(AT_ONCE, device="cuda")
    for first in range(-(2**31), 2**31, AT_ONCE):
        x = (torch.arange(AT_ONCE, dtype=torch.int32, device="cuda") + first).view(torch.float32)
        apply[AT_ONCE // 1024](found, x, name)
        error, place = ulp_errors(found, getattr(torch, name)(x.double())).max(0)
        worst = max(worst, (error.item(), x[place].item()))
    print(f"{name} is off by at most {worst[0]:.2f} ulp, at {worst[1]!r}")
    assert worst[0] <= ulp_limit(name), worst
