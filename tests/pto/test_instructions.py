"""The instructions beyond the 28, and buffers that share bytes."""

import numpy as np
import pytest

import tegula as tg
from tests.pto.writing import Program, conversions, results
from tests.support import assert_close, sample, small

SHAPE = 5, 20
BINARY = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "max": np.maximum,
    "min": np.minimum,
}


def check(program, pairs):
    """The program gives the expected arrays, and so does each conversion of it."""
    initial = [array.copy() for array in program.arrays]
    program.run()
    for label, (actual, expected) in pairs.items():
        assert_close(actual, expected, 1, label)
    with tg.backend("interpreter"):
        for module in conversions(tg.pto.parse(program.text)):
            for again, first in zip(results(module, initial), program.arrays):
                assert_close(again, first, 1)


@pytest.mark.parametrize("level", [1, 2])
def test_scalars_reductions_and_broadcasts(backend, level):
    program, pairs = Program(level), {}
    a, n = small(SHAPE, np.float32) * 2 + 1, sample(SHAPE, np.int32)
    column, row, strip = (small(shape, np.float32, 1) + 5 for shape in ((5, 1), (1, 20), (5, 8)))
    tile, integers, line = map(program.load, (a, n, row))
    upright = program.load(column, shape=(6, 1), options=", blayout=col_major")
    two, three = program.constant(2.0, "f32"), program.constant(3, "i32")

    def expect(name, inputs, expected, label="", attributes="", **options):
        element = {"f": "f32", "i": "i32", "u": "ui8"}[expected.dtype.kind]
        target = program.op(name, inputs, program.tile(element, expected.shape, **options), attributes)
        pairs[name + label] = program.store(target), expected

    for stem, rule in BINARY.items():
        expect(f"t{stem}s", [tile, two], rule(a, 2))
        expect(f"trowexpand{stem}", [tile, upright], rule(a, column))
        expect(f"tcolexpand{stem}", [tile, line], rule(a, row))
    for stem, expected in {
        "and": n & 3,
        "or": n | 3,
        "xor": n ^ 3,
        "shl": n << 3,
        "shr": n >> 3,
        "rem": n % 3,
        "fmod": np.fmod(n, 3),
    }.items():
        expect(f"t{stem}s", [integers, three], expected)
    for stem in ("sum", "max", "min"):
        expect(f"trow{stem}", [tile, line], getattr(a, stem)(1, keepdims=True))
        expect(f"tcol{stem}", [tile], getattr(a, stem)(0, keepdims=True))
    expect("tdivs", [two, tile], 2 / a, " reversed")
    expect("tlrelu", [tile, two], np.where(a > 0, a, 2 * a))
    expect("taddsc", [tile, two, tile], a + 2 + a)
    expect("tsubsc", [tile, two, tile], a - 2 + a)
    expect("tcmps", [tile, two], np.packbits(a > 2, 1, "little"), attributes="{cmpMode = #pto<cmp gt>}")
    expect("texpands", [two], np.full(SHAPE, 2.0))
    expect("trowexpand", [upright], np.broadcast_to(column, SHAPE))
    expect("tcolexpand", [line], np.broadcast_to(row, SHAPE))
    expect(
        "trowexpandmul",
        [tile, program.load(strip, shape=(6, 8))],
        a * np.tile(strip, 3)[:, :20],
        " of a strip",
    )
    expect("trowexpandmul", [tile, program.load(column, shape=(6, 8))], a * column, " of a padded column")
    expect("ttrans", [tile], a.T, shape=(32, 8))
    expect("tmov", [tile], np.maximum(a, 0), attributes="{reluPreMode = #pto<relu_pre_mode normal_relu>}")
    expect("textract", [tile, program.constant(1), program.constant(4)], a[1:4, 4:12], shape=(3, 8))
    check(program, pairs)


@pytest.mark.parametrize("level", [1, 2])
@pytest.mark.parametrize(
    ("dtype", "summed"), [("float16", "f32"), ("bfloat16", "f32"), ("float32", "f32"), ("int8", "i32")]
)
def test_products(backend, level, dtype, summed):
    program, wide = Program(level), np.dtype("float32" if summed == "f32" else "int32")
    a, b, bias = (
        small((5, 7), getattr(tg, dtype).numpy),
        small((7, 9), getattr(tg, dtype).numpy, 1),
        small((1, 9), wide),
    )
    staged = [program.load(array, shape=(16, 16), loc="mat") for array in (a, b, bias)]
    left, right, biases = (
        program.op("tmov", [tile], program.tile(*program.valid[tile], (16, 16), loc))
        for tile, loc in zip(staged, ("left", "right", "bias"))
    )
    first, second, third = (program.tile(summed, (5, 9), (16, 16), "acc") for _ in range(3))
    product = a.astype(wide) @ b.astype(wide)
    program.op("tmatmul", [left, right], first)
    adding = "{atomicType = #pto<atomic_type atomic_add>}"
    pairs = {
        "plain": (program.store(first), product),
        "acc": (program.store(program.op("tmatmul.acc", [first, left, right], second)), 2 * product),
        "bias": (program.store(program.op("tmatmul.bias", [left, right, biases], third)), product + bias),
        "narrowed": (program.store(first, np.zeros((5, 9), np.float16)), product),
        "added": (program.store(first, attributes=adding), product + 99),
        "relu": (
            program.store(first, attributes="{reluPreMode = #pto<relu_pre_mode normal_relu>}"),
            product.clip(0),
        ),
    }
    check(program, pairs)


def test_padding_and_inserting(backend):
    program, a, pairs = Program(), small((3, 5), np.float32), {}
    tile = program.load(a, shape=(4, 8))
    for pad, value in ((1, 0), (2, np.inf), (3, -np.inf)):
        padded = program.op("tfillpad", [tile], program.tile("f32", (4, 8), (4, 8), options=f", pad={pad}"))
        pairs[pad] = program.store(padded), np.pad(a, ((0, 1), (0, 3)), constant_values=value)
    base = program.load(np.ones((6, 16), np.float32))
    program.op("tinsert", [tile, program.constant(2), program.constant(7)], base)
    pairs["insert"] = program.store(base), np.pad(a, ((2, 1), (7, 4)), constant_values=1)
    check(program, pairs)


def test_tiles_at_one_address_share_bytes(backend):
    program, a = Program(), sample((4, 8), np.float32)
    program.load(a, shape=(4, 8), addr=64)
    program.load(a + 1, shape=(4, 8), addr=64, loc="mat")
    views = {
        "same": (program.tile("f32", (4, 8), (4, 8), addr=64), a),
        "flat": (program.tile("f32", (1, 32), (1, 32), addr=64), a.reshape(1, 32)),
        "by columns": (program.tile("f32", (8, 4), (8, 4), options=", blayout=col_major", addr=64), a.T),
        "bytes": (program.tile("ui8", (2, 32), (2, 32), addr=96), a[1:3].view(np.uint8)),
    }
    pairs = {label: (program.store(tile), expected) for label, (tile, expected) in views.items()}
    # All is read before anything is written.
    later, earlier = (program.tile("f32", (3, 8), (3, 8), addr=addr) for addr in (96, 64))
    program.op("tneg", [earlier], later)
    pairs["shifted"] = program.store(views["same"][0]), np.concatenate([a[:1], -a[:3]])
    check(program, pairs)


def test_reshaping_gives_an_alias(backend):
    program, a = Program(), sample((4, 8), np.float32)
    tile, flat = program.load(a, shape=(4, 8)), program.name("!pto.tile_buf<vec, 2x16xf32>")
    program.lines.append(f"{flat} = pto.treshape {tile} : {program.types[tile]} -> {program.types[flat]}")
    program.valid[flat] = "f32", (2, 16)
    program.op("tneg", [tile], tile)
    check(program, {"alias": (program.store(flat), -a.reshape(2, 16))})


def test_only_overlapping_tiles_stay_in_memory():
    def stages(*addresses):
        program = Program()
        tile = program.load(sample((4, 8), np.float32), shape=(4, 8), addr=0)
        for address in addresses:
            tile = program.op("texp", [tile], program.tile("f32", (4, 8), (4, 8), addr=address))
        program.store(tile)
        return tg.pto.parse(program.text)["f"].compile(*program.arrays).text("tile")

    assert "local_buffer" not in stages(128, 0, 256, 128)
    assert stages(128, 160, 512).count("local_buffer") == 1
