"""Kernels as a user would first write them: a row or a few in each block, and no tricks."""

import math

import tegula as tg
from benchmarks.cases import EPSILON, SINES
from benchmarks.timing import Unsupported

FLAT_BLOCK = 4096
TRANSPOSE_TILE = 64
MATMUL_TILE = (256, 256, 256)


@tg.jit
def load_rows(x, TILE: tg.ConstExpr):
    return tg.load(x, TILE, tile_id=[tg.block_idx(), 0])


@tg.jit
def store_rows(rows, out):
    tg.store(rows, out, tile_id=[tg.block_idx(), 0])


@tg.jit
def load_vector(vector, TILE: tg.ConstExpr):
    return tg.load(vector, [TILE[1]], tile_id=[0])


@tg.jit
def bias_gelu(x, bias, out, TILE: tg.ConstExpr):
    y = load_rows(x, TILE) + load_vector(bias, TILE)
    store_rows(0.5 * y * (1 + tg.tanh(math.sqrt(2 / math.pi) * (y + 0.044715 * y * y * y))), out)


@tg.jit
def swiglu(gate, up, out, TILE: tg.ConstExpr):
    gates = load_rows(gate, TILE)
    store_rows(gates * tg.sigmoid(gates) * load_rows(up, TILE), out)


@tg.jit
def softmax(x, out, TILE: tg.ConstExpr):
    store_rows(tg.softmax(load_rows(x, TILE)), out)


@tg.jit
def normalised(rows):
    return rows * tg.rsqrt((rows * rows).mean(1, keep_dims=True) + EPSILON)


@tg.jit
def layer_norm(x, weight, bias, out, TILE: tg.ConstExpr):
    rows = load_rows(x, TILE)
    centred = rows - rows.mean(1, keep_dims=True)
    store_rows(normalised(centred) * load_vector(weight, TILE) + load_vector(bias, TILE), out)


@tg.jit
def rms_norm(x, residual, weight, out, TILE: tg.ConstExpr):
    store_rows(normalised(load_rows(x, TILE) + load_rows(residual, TILE)) * load_vector(weight, TILE), out)


@tg.jit
def cross_entropy(logits, labels, out, TILE: tg.ConstExpr):
    row = tg.block_idx()
    scores = load_rows(logits, TILE)
    peak = scores.max()
    labelled = tg.load(logits, offsets=[row, tg.load(labels, offsets=[row])])
    tg.store(tg.log(tg.exp(scores - peak).sum()) + peak - labelled, out, offsets=[row])


@tg.jit
def transpose(x, out):
    i, j = tg.block_idx(0), tg.block_idx(1)
    tg.store(tg.load(x, [TRANSPOSE_TILE, TRANSPOSE_TILE], tile_id=[i, j]).T, out, tile_id=[j, i])


@tg.jit
def matmul(a, b, out, M: tg.ConstExpr, K: tg.ConstExpr, N: tg.ConstExpr):
    i, j = tg.block_idx(0), tg.block_idx(1)
    total = tg.zeros([M, N])
    for k in range(tg.num_tiles(a, 1, [M, K])):
        total += tg.load(a, [M, K], tile_id=[i, k]) @ tg.load(b, [K, N], tile_id=[k, j])
    tg.store(total, out, tile_id=[i, j])


@tg.jit
def add(x, y, out, BLOCK: tg.ConstExpr):
    place = [tg.block_idx()]
    tg.store(tg.load(x, [BLOCK], tile_id=place) + tg.load(y, [BLOCK], tile_id=place), out, tile_id=place)


@tg.jit
def elementwise(x, out, FUNCTION: tg.ConstExpr):
    place = [tg.block_idx()]
    tg.store(FUNCTION(tg.load(x, [FLAT_BLOCK], tile_id=place)), out, tile_id=place)


@tg.jit
def repeated_sine(x):
    for _ in range(SINES):
        x = tg.sin(x)
    return x


@tg.jit
def row_sum(x, out, TILE: tg.ConstExpr):
    tg.store(load_rows(x, TILE).sum(1), out, tile_id=[tg.block_idx()])


@tg.jit
def column_sum(x, out, TILE: tg.ConstExpr):
    total = tg.zeros([TILE[1]])
    for i in range(tg.num_tiles(x, 0, TILE)):
        total += tg.load(x, TILE, tile_id=[i, tg.block_idx()]).sum(0)
    tg.store(total, out, tile_id=[tg.block_idx()])


class Launch:
    """A kernel with its grid and arguments. Indexing the kernel is part of the timed call."""

    def __init__(self, kernel, grid, *arguments):
        self.call = lambda: kernel[grid](*arguments)
        self.kernel, self.arguments = kernel, arguments


def _by_rows(kernel, narrow_rows=8):
    def launch(x, *others):
        tile = (narrow_rows if x.shape[1] < 512 else 1, x.shape[1])
        return Launch(kernel, tg.num_tiles(x, 0, tile), x, *others, tile)

    return launch


def _grid(array, *tile):
    return tuple(tg.num_tiles(array, axis, tile) for axis in range(len(tile)))


def _launch_matmul(a, b, out):
    if a.dtype != "float32":
        raise Unsupported
    m, k, n = map(min, MATMUL_TILE, (*a.shape, b.shape[1]))
    return Launch(matmul, _grid(out, m, n), a, b, out, m, k, n)


def launch_add(x, y, out):
    block = min(len(x), FLAT_BLOCK)
    return Launch(add, tg.ceildiv(len(x), block), x, y, out, block)


def _launch_elementwise(function):
    return lambda x, out: Launch(elementwise, tg.ceildiv(len(x), FLAT_BLOCK), x, out, function)


def _launch_column_sum(x, out):
    tile = (8, 2048)
    return Launch(column_sum, tg.num_tiles(x, 1, tile), x, out, tile)


def variants_of(launches):
    return {
        workload: {"kernel": lambda *arrays, launch=launch: launch(*arrays).call}
        for workload, launch in launches.items()
    }


LAUNCHES = {
    "bias_gelu": _by_rows(bias_gelu),
    "swiglu": _by_rows(swiglu),
    "softmax": _by_rows(softmax),
    "layer_norm": _by_rows(layer_norm),
    "rms_norm": _by_rows(rms_norm),
    "cross_entropy": _by_rows(cross_entropy, narrow_rows=1),
    "transpose": lambda x, out: Launch(transpose, _grid(x, TRANSPOSE_TILE, TRANSPOSE_TILE), x, out),
    "matmul": _launch_matmul,
    "repeated_sine": _launch_elementwise(repeated_sine),
}

VARIANTS = variants_of(LAUNCHES)

WITHOUT_AN_OP = variants_of(
    {
        "add": launch_add,
        **{name: _launch_elementwise(getattr(tg, name)) for name in ("exp", "erf", "tanh", "sin", "log")},
        "row_sum": _by_rows(row_sum),
        "column_sum": _launch_column_sum,
    }
)
"""The plain kernel is the only one, so these count as Tegula's own entry."""
