"""Kernels to export, each with a grid and arguments."""

import numpy as np

from tests.support import bfloat16, kernel_of, sample, small


def zeros(*shape, dtype=np.float32):
    return np.zeros(shape, dtype)


def floats(*shape, seed=0):
    return sample(shape, np.float32, seed)


def strips(expression, dtype=np.float32, result=None, columns=40):
    """An expression of `a` and `b`, which are ragged strips of 8 rows."""
    body = f"""
        place = [tg.block_idx(), 0]
        a, b = tg.load(x, [8, 64], tile_id=place), tg.load(y, [8, 64], tile_id=place)
        tg.store({expression}, out, tile_id=place)"""
    inputs = [sample((13, 40), dtype, seed) for seed in (0, 1)]
    return kernel_of(["x", "y", "out"], body), 2, [*inputs, zeros(13, columns, dtype=result or dtype)]


def product(dtype, result, expression="acc"):
    body = f"""
        i, j = tg.block_idx(0), tg.block_idx(1)
        acc = 0
        for k in range(tg.num_tiles(a, 1, [32, 32])):
            acc += tg.load(a, [32, 32], tile_id=[i, k]) @ tg.load(b, [32, 32], tile_id=[k, j])
        tg.store({expression}, c, tile_id=[i, j])"""
    arguments = [small((40, 70), dtype), small((70, 90), dtype, 1), zeros(40, 90, dtype=result)]
    return kernel_of(["a", "b", "c"], body), (2, 3), arguments


ADD = """
    place = [tg.block_idx()]
    tg.store(tg.load(x, [1024], tile_id=place) + tg.load(y, [1024], tile_id=place), out, tile_id=place)"""
IN_TURN = """
    for i in range(tg.block_idx(), tg.num_tiles(x, 0, [8, 64]), tg.block_num()):
        tg.store(tg.load(x, [8, 64], tile_id=[i, 0]), out, tile_id=[i, 0])"""
RMS_NORM = """
    row = tg.load(x, [128], tile_id=[tg.block_idx(), 0]).to(tg.float32)
    scaled = row * tg.rsqrt((row * row).mean() + eps) * tg.load(weight, [128], tile_id=[0])
    tg.store(scaled, out, tile_id=[tg.block_idx(), 0])"""
LONG_ROWS = """
    total, peak = tg.zeros([8, 64]), tg.full([8, 64], -inf)
    for k in range(tg.num_tiles(x, 1, [8, 64])):
        part = tg.load(x, [8, 64], tile_id=[tg.block_idx(), k])
        total, peak = total + part, tg.maximum(peak, part)
    tg.store(total.sum(1) + peak.max(1), out, tile_id=[tg.block_idx()])"""
BRANCH = """
    tile = tg.load(x, [16, 16], tile_id=[tg.block_idx(0), tg.block_idx(1)], pad_value=3)
    if tg.block_idx(2) < limit:
        tile = tile * (tg.block_idx(0) + tg.block_num(1) + tg.block_num(2))
    tg.atomic_add(tile.T, out, offsets=[tg.block_idx(1) * 16, tg.block_idx(0) * 16])"""

EXPORTS = {
    "add": lambda: (kernel_of(["x", "y", "out"], ADD), 3, [floats(2500), floats(2500, seed=1), zeros(2500)]),
    "tiles in turn": lambda: (kernel_of(["x", "out"], IN_TURN), 4, [floats(100, 64), zeros(100, 64)]),
    "gelu": lambda: strips("0.5 * a * (1 + tg.tanh(0.7978846 * (a + 0.044715 * a**3)))"),
    "exact gelu": lambda: strips("0.5 * a * (1 + tg.erf(a * 0.7071068))", np.float16),
    "softmax": lambda: strips("tg.softmax(a)"),
    "softmax of columns": lambda: strips("tg.softmax(a, 0)", bfloat16),
    "softmax into a wider array": lambda: strips("(tg.softmax(a) + b).fill(0)", columns=50),
    "rms norm": lambda: (
        kernel_of(["x", "weight", "out", "eps"], RMS_NORM),
        9,
        [floats(9, 99), floats(99, seed=1), zeros(9, 99), 1e-5],
    ),
    "centring": lambda: strips("a - a.mean(1, keep_dims=True) + b.min(0) * b.max()"),
    "matmul": lambda: product(np.float32, np.float32),
    "matmul of halves": lambda: product(np.float16, np.float16),
    "matmul of bytes": lambda: product(np.int8, np.int32),
    "long rows": lambda: (kernel_of(["x", "out"], LONG_ROWS), 2, [floats(9, 150), zeros(9)]),
    "branch": lambda: (
        kernel_of(["x", "out", "limit"], BRANCH),
        (2, 3, 2),
        [small((20, 40), np.float32), zeros(48, 32), 1],
    ),
    "choices": lambda: strips("tg.where(((a > b) & ~(a > 1)) | ((b < -2) ^ (a != a)), a, 2) + (a <= 0)"),
    "floats": lambda: strips(
        "tg.prelu(a, b) + tg.relu(-a) - tg.sqrt(abs(b)) / (2 + tg.log(abs(a) + 1)) + tg.remainder(a, b)"
        " + tg.fmod(a, b) + tg.reciprocal(tg.minimum(a, -1)) + 3 / tg.maximum(b, 1) + (1 - a)"
    ),
    "integers": lambda: strips("(((a & b) | 5) ^ ~b) + (a << 3) - (b >> (a & 7)) * abs(a) + a % 7", np.int32),
    "unsigned": lambda: strips("tg.maximum(a, b) + 40000 + ~a", np.uint16),
    "conversions": lambda: strips(
        '(a * 9).to(tg.int32, "floor").to(tg.float16) + (b * 9).to(tg.int8)', result=np.float16
    ),
    "expansions": lambda: strips(
        "tg.sigmoid(a) + tg.sin(a * 9) + tg.cos(b * 9) + tg.tan(a / 9) + tg.sinh(a / 4)"
        " + tg.cosh(b / 4) + tg.exp2(a / 4) + tg.expm1(b / 4) + tg.log2(abs(a))"
        " + tg.log1p(abs(b)) + tg.floor(a) + tg.ceil(b) + tg.round(a) + abs(a) ** 0.3"
    ),
}
