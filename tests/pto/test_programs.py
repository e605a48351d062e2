"""Whole programs: stored files, control flow, launches, and random programs through both levels."""

import random
from pathlib import Path

import numpy as np
import pytest

import tegula as tg
from tests.pto.writing import Program, conversions, results
from tests.support import assert_close, sample, small, softmax

GOLDEN = Path(__file__).parent / "golden"
X = sample((19, 50), np.float32)


@pytest.mark.parametrize("name", ["strips_level2", "softmax_kernel_level1", "softmax_export_level2"])
def test_stored_files_still_run(backend, name):
    module = tg.pto.read(GOLDEN / f"{name}.pto")
    arguments = [X, np.zeros_like(X), *X.shape][: len(module.parameters("softmax"))]
    for each in [module] if "kernel" in name else [module, *conversions(module)]:
        assert_close(results(each, arguments, 3)[1], softmax(X), 16)


@pytest.mark.parametrize(("turns", "factor", "other"), [(0, 1, False), (6, 13, True)])
def test_loops_carry_tiles_and_branches_yield_windows(backend, turns, factor, other):
    module, arrays = (
        tg.pto.read(GOLDEN / "recurrence_level1.pto"),
        [small((3, 8), np.float32, n) * 9 for n in (0, 1)],
    )
    for each in (module, *conversions(module)):
        after = results(each, [*arrays, 3, turns, other])
        assert_close(after[other], np.fmod(arrays[other] * factor, 100))
        assert_close(after[not other], arrays[not other])


def test_a_level_2_program_fuses_like_a_python_kernel():
    @tg.jit
    def kernel(x, y, out):
        a, b = (tg.load(x, [5, 20], offsets=[0, 0]), tg.load(y, [5, 20], offsets=[0, 0]))
        tg.store(tg.relu(tg.exp(a + b)), out, offsets=[0, 0])

    program = Program()
    a, b = (program.load(sample((5, 20), np.float32, seed)) for seed in (0, 1))
    program.store(program.op("trelu", [program.op("texp", [program.op("tadd", [a, b], a)], b)], a))
    for each in (tg.pto.parse(program.text)["f"], kernel):
        compiled = each.compile(*program.arrays)
        assert len(compiled.explain().passes) == 1
        assert compiled.scratch_bytes == 0


def function(parameters, body):
    constants = "".join(f"%c{n} = arith.constant {n} : index\n" for n in (0, 1, 2, 3, 4, 8, 12, 24))
    text = f"func.func @f({parameters}) {{\n{constants}{body}\nreturn\n}}"
    aliases = "!t = !pto.tile_buf<vec, 2x4xi32>\n!v = !pto.tensor_view<?x?xi32>\n"
    aliases += "!p = !pto.partition_tensor_view<2x4xi32>\n"
    return tg.pto.parse(aliases + text)


WINDOW = """%v = pto.make_tensor_view %x, shape = [%c2, %c4], strides = [%c4, %c1] : !v
%w = pto.partition_view %v, offsets = [%c0, %c0], sizes = [%c2, %c4] : !v -> !p
"""


def test_loops_swap_buffers_and_compute_addresses(backend):
    module = function(
        "%x: !pto.ptr<i32>, %n: index, %at: i64",
        WINDOW
        + """%zero = arith.constant 0 : i64
        %a = pto.alloc_tile addr = %zero : !t
        %b = pto.alloc_tile addr = %at : !t
        pto.tload ins(%w : !p) outs(%a : !t)
        %last, %spare = scf.for %i = %c0 to %n step %c1 iter_args(%from = %a, %to = %b) -> (!t, !t) {
          pto.tadd ins(%from, %from : !t, !t) outs(%to : !t)
          scf.yield %to, %from : !t, !t
        }
        pto.tstore ins(%last : !t) outs(%w : !p)""",
    )
    x = small((2, 4), np.int32)
    for each in (module, *conversions(module)):
        assert_close(results(each, [x, 3, 256])[0], x * 8)
    with pytest.raises(tg.LaunchError, match="addr is -32"):
        module["f"][1](x, 3, -32)


def test_windows_of_higher_rank_flatten_into_rows(backend):
    module = function(
        "%x: !pto.ptr<i32>, %out: !pto.ptr<i32>, %row: index",
        """%v = pto.make_tensor_view %x, shape = [%c2, %c3, %c4], strides = [%c12, %c4, %c1] : <?x?x?xi32>
        %w = pto.partition_view %v, offsets = [%c0, %c1, %c0], sizes = [%c2, %c2, %c4] : <?x?x?xi32>
        %o = pto.make_tensor_view %out, shape = [%c2, %c4], strides = [%c1, %c2]
          {layout = #pto.layout<dn>} : !v
        %to = pto.partition_view %o, offsets = [%c0, %c0], sizes = [%c2, %c4] : !v -> !p
        %a = pto.alloc_tile : <vec, 4x4xi32>
        %b = pto.alloc_tile : !t
        pto.tload ins(%w : <2x2x4xi32>) outs(%a : <vec, 4x4xi32>)
        pto.textract ins(%a, %row, %c0 : <vec, 4x4xi32>, index, index) outs(%b : !t)
        pto.tstore ins(%b : !t) outs(%to : !p)""",
    )
    x, out = np.arange(24, dtype=np.int32).reshape(2, 3, 4), np.zeros((4, 2), np.int32)
    assert_close(results(module, [x, out, 1])[1], x[:, 1:].reshape(4, 4)[1:3].T)
    with pytest.raises(tg.LaunchError, match=r"2 x 4 elements at \(3, 0\) do not fit"):
        module["f"][1](x, out, 3)


SCALARS = {
    "arith.subi %a, %b : i32": -10,
    "arith.divsi %a, %b : i32": -2,
    "arith.floordivsi %a, %b : i32": -3,
    "arith.remsi %a, %b : i32": -1,
    "arith.divui %a, %b : i32": (2**32 - 7) // 3,
    "arith.minui %a, %b : i32": 3,
    "arith.maxsi %a, %b : i32": 3,
    "arith.shrui %a, %b : i32": (2**32 - 7) >> 3,
    "arith.xori %a, %b : i32": -7 ^ 3,
    "arith.select %less, %a, %b : i32": -7,
    "arith.select %below, %a, %b : i32": 3,
    "arith.extsi %less : i1 to i32": -1,
    "arith.extui %less : i1 to i32": 1,
    "arith.trunci %sub : i64 to i32": 0,
    "arith.trunci %subs : i64 to i32": 1,
    "arith.index_cast %extent : index to i32": 4,
}


@pytest.mark.parametrize("expression", SCALARS)
def test_scalar_operations(expression):
    body = f"""{WINDOW}%less = arith.cmpi slt, %a, %b : i32
        %below = arith.cmpi ult, %a, %b : i32
        %sub = pto.get_subblock_idx
        %subs = pto.get_subblock_num
        %extent = pto.get_tensor_view_dim %v, %c1 : !v -> index
        %r = {expression}
        %t = pto.alloc_tile : !t
        pto.texpands ins(%r : i32) outs(%t : !t)
        pto.tstore ins(%t : !t) outs(%w : !p)"""
    module = tg.pto.parse(function("%x: !pto.ptr<i32>, %a: i32, %b: i32", body).text())
    assert results(module, [np.zeros(8, np.int32), -7, 3])[0].tolist() == [SCALARS[expression]] * 8


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((X, X.copy(), 20, 50), r"shape \[20, 50\] and strides \[50, 1\] reaches past the 950 elements of x"),
        ((X, X[1:].copy(), 19, 50), "reaches past the 900 elements of out"),
        ((X, X.copy(), 19, 2**62), "is out of range"),
        ((X, X.copy(), -1, 50), r"shape \[-1, 50\] .* is out of range"),
        ((X, X.copy(), 5, 65), "valid extent 65 exceeds the tile's 64"),
        ((X, X.copy(), 2**31, 50), "'rows' is 2147483648, which does not fit in i32"),
        ((X, X.copy(), 1.5, 50), "'rows' must be a number of type i32"),
        (
            (X.astype(np.float64), X.copy(), 19, 50),
            "'x' must be an array of float32, but is an array of float64",
        ),
        ((None, X.copy(), 19, 50), "'x' must be an array.*\n.*, in softmax"),
        ((X[:, ::2], X.copy(), 19, 25), "'x' must be contiguous"),
        ((X[::-1], X.copy(), 19, 50), "'x' must be contiguous"),
        ((X, X.copy()), "cannot take these arguments"),
    ],
)
def test_bad_arguments_are_refused_before_any_write(backend, arguments, message):
    with pytest.raises(tg.LaunchError, match=message):
        tg.pto.read(GOLDEN / "strips_level2.pto")["softmax"][2](*arguments)
    assert (arguments[1] == X[-len(arguments[1]) :]).all()


@pytest.mark.parametrize("offset", [1, -1, 2**61 - 1, -(2**61), 2**63 - 1])
def test_a_window_cannot_leave_its_array(backend, offset):
    body = WINDOW.replace("offsets = [%c0,", "offsets = [%at,")
    module = function(
        "%x: !pto.ptr<i32>, %at: index",
        f"{body}%t = pto.alloc_tile : !t\npto.tstore ins(%t : !t) outs(%w : !p)",
    )
    with pytest.raises(tg.LaunchError, match=r"(?s)reaches past the 8 elements of x.*pto\.tstore"):
        module["f"][1](np.zeros(8, np.int32), offset)


def test_one_array_may_be_input_and_output(backend):
    x = X.copy()
    tg.pto.read(GOLDEN / "strips_level2.pto")["softmax"][2, 2](x, out=x, rows=19, columns=50)
    assert_close(x, softmax(X), 16)


def random_program(seed):
    """Level 2 text, and what NumPy makes of it. Valid shapes change, so that writes are partial."""
    rng, program = random.Random(seed), Program()
    type, lines = "!pto.tile_buf<vec, 4x8xi32, valid=?x?>", program.lines
    numbers = [program.constant(n) for n in range(9)]
    memory, tiles = np.zeros(256, np.int32), {}
    for place, start in enumerate([0, rng.choice([0, 8, 32]), 128, 192]):
        address = f"addr = {program.constant(4 * start, 'i64')}" if place < 2 else ""
        name, data = program.name(type), small((4, 8), np.int32, seed + place)
        lines.append(
            f"{name} = pto.alloc_tile {address} valid_row = {numbers[4]} valid_col = {numbers[8]} : {type}"
        )
        program.op("tload", [program.window(data)], name)
        tiles[name] = memory[start : start + 32].reshape(4, 8)
        tiles[name][:] = data
    rules = {
        "tadd": np.add,
        "tsub": np.subtract,
        "tmul": np.multiply,
        "txor": np.bitwise_xor,
        "tneg": np.negative,
        "tmov": np.positive,
    }
    valid = dict.fromkeys(tiles, (4, 8))

    def resize(name, rows, columns):
        lines.append(f"pto.set_validshape {name}, {numbers[rows]}, {numbers[columns]} : {type}")
        return lambda: valid.update({name: (rows, columns)})

    def instruction():
        name, target = rng.choice(list(rules)), rng.choice(list(tiles))
        sources = rng.choices(list(tiles), k=rules[name].nin)
        program.op(name, sources, target)

        def run():
            corner = tuple(map(slice, valid[target]))
            tiles[target][corner] = rules[name](*(tiles[source][corner] for source in sources))

        return run

    def block(depth, counter):
        steps = [statement(depth, counter) for _ in range(rng.randint(1, 3) if depth else 8)]
        return lambda: [step() for step in steps]

    turn = {numbers[1]: 1}

    def statement(depth, counter):
        kind = rng.choice(["op", "op", "op", "resize", "for", "if"][: 6 if depth < 3 else 4])
        if kind == "op":
            return instruction()
        if kind == "resize":
            return resize(rng.choice(list(tiles)), rng.randint(0, 4), rng.randint(1, 8))
        name, bound = program.name("index"), rng.randint(0, 3)
        if kind == "for":
            lines.append(f"scf.for {name} = {numbers[0]} to {numbers[bound]} step {numbers[1]} {{")
            body = block(depth + 1, name)
            lines.append("}")
            return lambda: [(turn.update({name: each}), body()) for each in range(bound)]
        lines.append(f"{name} = arith.cmpi slt, {counter}, {numbers[bound]} : index scf.if {name} {{")
        then = block(depth + 1, counter)
        lines.append("} else {")
        otherwise = block(depth + 1, counter)
        lines.append("}")
        return lambda: then() if turn[counter] < bound else otherwise()

    block(0, numbers[1])()
    for name in tiles:
        resize(name, 4, 8)
        program.valid[name] = "i32", (4, 8)
        program.store(name)
    return program, list(tiles.values())


@pytest.mark.parametrize("seed", range(40))
def test_random_programs_keep_their_results_through_both_levels(seed):
    program, expected = random_program(seed)
    module = tg.pto.parse(program.text)
    assert tg.pto.parse(module.text()).text() == module.text()
    for place, each in enumerate([module, *conversions(module)]):
        with tg.backend("cpu" if place == seed % 4 else "interpreter"):
            assert_close(np.array(results(each, program.arrays)[4:]), expected)
