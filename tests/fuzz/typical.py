"""The shapes and loops of real kernels, which the CPU's optimisations look for, with random parts."""

from typing import NamedTuple

from tests.fuzz.arrays import SMALL
from tests.fuzz.expressions import boxed, tile
from tests.fuzz.images import channels, stencil
from tests.fuzz.one_hots import one_hots
from tests.fuzz.planes import planes
from tests.fuzz.program import (
    ANY,
    BYTES,
    FLOAT32,
    FLOAT64,
    INT32,
    MIXED,
    Tile,
    joined,
    kind,
    own_region,
    spelled,
)
from tests.fuzz.statements import UNDERFLOW, softmax, value
from tests.fuzz.taps import recurrence, taps, window
from tests.support import bfloat16


def _norm(p, depth):
    x = p.let(boxed(p, value(p, FLOAT32, p.shape)).small())
    weight = tile(p, FLOAT32, p.shape[-1:], 0).small()
    centred = p.pick(x, f"({x} - {x}.max(-1, keep_dims=True).fill(0))")
    scale = f"tg.rsqrt(({centred} * {centred}).mean(-1, keep_dims=True) + 1e-5)"
    p.output(Tile(f"({centred} * {scale} * {weight})", FLOAT32, p.shape, region=joined(x, weight)), ulps=8)


def _chunks(p, dtype, shape):
    """The header of a loop along the rows of an array, and the load of each chunk."""
    array, k = p.array(dtype, shape, counts=["b", "k"]), p.name("k")
    load = Tile(f"tg.load({array}, {list(shape)}, tile_id=[b, {k}])", dtype, shape, SMALL, f"chunk {k}")
    return (f"for {k} in range(tg.num_tiles({array}, 1, {list(shape)})):", k), load


def _chunked_rows(p, depth):
    """One pass that reduces long rows, and another that uses the result."""
    dtype, total, early = p.pick(FLOAT32, FLOAT32, FLOAT64, INT32), p.name("t"), p.chance(0.5)
    loop, chunk = _chunks(p, dtype, p.shape)
    p.line(f"{total} = 0")
    with p.suite(*loop):
        p.variables = {}
        p.let(chunk)
        step = boxed(p, tile(p, dtype, p.shape, p.pick(0, 1))).small()
        p.line(f"{total} += {step}{'.sum(1, keep_dims=True)' * early}")
    out = p.array(dtype, p.shape, counts=["b", "k"], written=True, fresh=True)
    with p.suite(*loop):
        p.line(f"tg.store({chunk} - {total}.sum(1, keep_dims=True), {out}, tile_id=[b, {loop[1]}])")


def _online_softmax(p, depth):
    (loop, chunk), peak, total, top = _chunks(p, FLOAT32, p.shape), p.name("m"), p.name("s"), p.name("top")
    p.line(f"{peak}, {total} = -inf, 0.0")
    with p.suite(*loop):
        x = p.let(chunk)
        p.line(f"{top} = tg.maximum({peak}, {x}.max(1, keep_dims=True))")
        p.line(f"{total} = {total} * tg.exp({peak} - {top}) + tg.exp({x} - {top}).sum(1, keep_dims=True)")
        p.line(f"{peak} = {top}")
    p.output(Tile(f"{total}.fill(0)", FLOAT32, (p.shape[0], 1)), ulps=32 + p.shape[1])


def _operand(p, dtype, shape, counts, k):
    place = [k if count == "k" else count for count in counts]
    step = p.pick(1, 1, -1)
    contents = "small" if kind(dtype) == "f" else "any"
    array = p.array(p.pick(dtype, dtype, dtype, p.dtype()), shape[::step], contents, counts[::step])
    text = f"tg.load({array}, {list(shape[::step])}, tile_id=[{', '.join(place[::step])}])"
    return f"{text}{'.T' * (step < 0)}.to({spelled(dtype)})"


def _product_loop(p, depth):
    (rows, columns), inner = p.shape, p.pick(8, 16, 33, 64, 128, 128, 256, 300, 1100)
    dtype, total, k = p.pick(FLOAT32, FLOAT32, bfloat16, BYTES[0], p.dtype("if")), p.name("t"), p.name("k")
    left, right = (p.pick(*BYTES) if dtype in BYTES else dtype for _ in range(2))
    result = dtype if dtype.itemsize > 2 else FLOAT32 if kind(dtype) == "f" else INT32
    a = _operand(p, left, (rows, inner), ["r", "k"], k)
    b = _operand(p, right, (inner, columns), ["k", "c"], k)
    p.line(f"{total} = tg.zeros({list(p.shape)}, {spelled(result)})")
    turns = p.pick("range(3)", "range(n)", "range(tg.ceildiv(n + 4, 2))", "tg.static_range(1)")
    with p.suite(f"for {k} in {turns}:"):
        forms = [f"{total} += {a} @ {b}", f"{total} = tg.matmul({a}, {b}, {total})"]
        p.line(p.pick(*forms * 2, f"{total} = {total} * 2 + {a} @ ({b} - 1)", f"{total} -= abs({a}) @ {b}"))
    p.variables[total] = Tile(total, result, p.shape, ANY, MIXED)
    bias = tile(p, result, p.pick(p.shape, p.shape[1:]), p.pick(0, 1))
    # A lone product may be summed onto what is added to it, so that is scaled first.
    epilogue = p.pick(total, total, f"({total} * 2 + {bias})", f"tg.relu({total} - {bias})")
    p.output(
        Tile(epilogue, result, p.shape, region=None if epilogue == total else bias.region).to(
            p.pick(result, result, p.dtype())
        )
    )


def _attention(p, depth):
    """The values are not negative, so that no sum cancels and errors stay relative."""
    (rows, width), keys, k = p.shape, p.pick(16, 33, 64), p.name("k")
    q = _operand(p, FLOAT32, (rows, width), ["b", "0"], k)
    key = _operand(p, FLOAT32, (width, keys), ["0", "k"], k)
    values = p.array(FLOAT32, (keys, width), "natural", ["k", "0"])
    peak, total, mixed, top, scores = map(p.name, ["m", "s", "o", "top", "scores"])
    causal = f"tg.arange({keys}) + {k} * {keys} <= tg.arange({rows})[:, None] + b * {rows}"
    p.line(f"{peak}, {total}, {mixed} = -inf, 0.0, 0.0")
    with p.suite(f"for {k} in range(tg.num_tiles({values}, 0, [{keys}, {width}])):"):
        p.line(f"{scores} = ({q} @ {key}).clamp(-8, 8)")
        if p.chance(0.5):
            p.line(f"{scores} = tg.where({causal}, {scores}, -inf)")
        p.line(f"{top} = tg.maximum({peak}, {scores}.max(1, keep_dims=True))")
        weights, rescale = p.let(Tile(f"tg.exp({scores} - {top})", None, ())), f"tg.exp({peak} - {top})"
        p.line(f"{total} = {total} * {rescale} + {weights}.sum(1, keep_dims=True)")
        rows_of_values = f"tg.load({values}, [{keys}, {width}], tile_id=[{k}, 0])"
        p.line(f"{mixed} = {mixed} * {rescale} + {weights} @ {rows_of_values}")
        p.line(f"{peak} = {top}")
    out = p.array(
        FLOAT32, p.shape, counts=["b", "0"], written=True, fresh=True, ulps=8 * keys, floor=UNDERFLOW
    )
    p.line(f"tg.store(({mixed} / {total}).fill(0), {out}, tile_id=[b, 0])")


def _transpose(p, depth):
    made = tile(p, None, p.shape, p.pick(0, 0, 1))
    out = p.array(made.dtype, p.shape[::-1], counts=["c", "r"], written=True, fresh=True)
    # The output is ragged as the transpose of the block's own tile is.
    region = None if made.region == own_region(p.shape) else made.region
    p.store(Tile(f"tg.transpose({made})", made.dtype, p.shape[::-1], region=region), out, "tile_id=[c, r]")


class Style(NamedTuple):
    extents: list[list[int]]
    """The choices for each axis of the kernel's usual tile."""
    grid_ranks: list[int]
    statements: tuple = ()
    most_blocks: int = 7
    length: int = 0
    """How many statements to add."""


_ODD, _FEW = [1, 2, 3, 4, 5, 7, 8, 16, 17, 19, 32, 33, 40, 64, 70], [1, 2, 3, 5]
_ANY_GRID = [0, 0, 0, 1, 1, 2, 3]
ROWS = Style(
    [[1, 1, 1, 2, 4], [128, 256, 300, 520, 1024, 2100, 4096]],
    [1],
    (_norm, softmax, _chunked_rows, _online_softmax),
    most_blocks=37,
)
LONG = Style([_FEW, [3, 16, 19]], _ANY_GRID, length=60)
"""Enough loop nests for the CPU back end to cut the kernel into functions."""
STYLES = [
    *[Style([_ODD[:12], _ODD], _ANY_GRID)] * 6,
    Style([[*_ODD, 128, 300, 1024]], _ANY_GRID, most_blocks=20),
    Style([[1024, 2500, 4096]], [1], most_blocks=20),
    Style([[16], [16]], _ANY_GRID),
    Style([[130, 300], [2, 5, 16, 33]], _ANY_GRID),
    Style([_FEW, [1, 4, 9, 17], [1, 3, 16, 21]], _ANY_GRID),
    Style([_FEW, _FEW, [2, 9], [3, 8, 18]], [0, 1, 2]),
    *[ROWS] * 3,
    *[Style([[1, 4, 6, 14, 32, 50, 64], [1, 16, 24, 48, 64, 100]], [2], (_product_loop,))] * 2,
    Style([[1, 2, 5, 16, 33, 64], [1, 2, 3, 4, 8, 9, 32]], [2], (_product_loop,)),
    Style([[1, 8, 16, 32], [16, 40, 64]], [1], (_attention,)),
    Style([[8, 16, 20, 32, 64, 128], [8, 16, 33, 64, 128]], [2], (_transpose,)),
    Style([[1, 3, 8], [8, 33, 64, 70]], [2], (stencil,)),
    Style([[1, 3, 8], [8, 33, 64], [2, 3, 3, 4]], [2], (stencil, channels)),
    Style([[2, 8, 16, 19], [3, 16, 33, 64]], [0, 1, 2], (one_hots,)),
    Style([[1, 3, 8], [8, 33, 64, 96]], [2], (taps, taps, recurrence, window)),
    Style([[16, 40, 256]], [1], (taps, recurrence)),
    Style([[1, 3, 8], [3, 8, 33, 64]], [0], (planes,)),
]
