"""The instructions that move vectors. `tests/fuzz/nests.py` checks their values at every edge."""

import re

import numpy as np
import pytest

import tegula as tg
from tegula.backends.cpu.target import host_target
from tests.backends.cpu.emulation import emulator  # noqa: F401
from tests.support import kernel_of

on_x86 = pytest.mark.skipif(not host_target().is_x86, reason="compiles for x86-64")

CHANNELS = """
    t = tg.load(x, [64, 3], tile_id=[tg.block_idx(), 0])
    tg.store(tg.concat(t[:, 2:], t[:, :1] + t[:, 1:2], t[:, :1], axis=1), y, tile_id=[tg.block_idx(), 0])
"""
TABLE = """
    table = tg.load(x, [16], offsets=[0]) * 3
    codes = tg.load(x, [64], tile_id=[tg.block_idx()]).to(tg.int32) & 15
    tg.store(table[codes], y, tile_id=[tg.block_idx()])
"""


def assembly(body, x, target):
    return kernel_of("xy", body).compile(x, x.copy(), target=target).text("asm")


@on_x86
def test_channels_of_bytes_are_shuffled():
    code = assembly(CHANNELS, np.zeros((100, 3), np.uint8), "avx2")
    assert "vpshufb" in code
    assert not re.search("pinsrb|pextrb", code)


def test_neon_separates_channels_as_it_loads():
    code = assembly(CHANNELS, np.zeros((100, 3), np.uint8), "aarch64")
    assert "ld3" in code
    assert "st3" in code


@on_x86
def test_a_choice_of_the_old_value_is_no_masked_store():
    body = """
        t = tg.zeros([256])
        for k in range(x.shape[0]):
            new = tg.load(x, [256], offsets=[k, 0], pad_value=0)
            t = tg.where(new > 1, new, t)
        tg.store(t.sum(), y, offsets=[0, 0])
    """
    code = assembly(body, np.zeros((4, 256), np.float32), "avx2")
    at_the_edge = 1
    assert len(re.findall(r"maskmov\w+\s+%ymm\d+, %ymm\d+, .*\(", code)) <= at_the_edge


@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
def test_channels_and_small_tables_on_neon(emulator, dtype):  # noqa: F811
    x = np.random.default_rng(0).integers(0, 99, (150, 3)).astype(dtype)
    y, flat = np.zeros_like(x), x[:, 0].copy()
    found = np.zeros_like(flat)
    with tg.backend("cpu"):
        kernel_of("xy", CHANNELS)[3](x, y)
        kernel_of("xy", TABLE)[3](flat, found)
    np.testing.assert_array_equal(y, np.stack([x[:, 2], x[:, 0] + x[:, 1], x[:, 0]], 1))
    np.testing.assert_array_equal(found, (flat[:16] * 3)[flat.astype(int) & 15])
