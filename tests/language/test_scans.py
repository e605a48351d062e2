"""`associative_scan` and `reduce`."""

import functools
from typing import NamedTuple

import numpy as np
import pytest

import tegula as tg
from tests.support import DTYPES, assert_close, kernel_of, sample, small

pytestmark = pytest.mark.usefixtures("backend")


@tg.jit
def affine(left, right):
    return left[0] * right[0], left[1] * right[0] + right[1]


@tg.jit
def first(left, right):
    return left


@tg.jit
def product(left, right):
    return left @ right


@tg.jit
def capped_sum(cap, left, right):
    return tg.minimum(left + right, cap)


@tg.jit
def sum_of_hours(left, right):
    return tg.fmod(left + right, 12)


@tg.jit
def larger(left, right):
    if right.value > left.value:
        return right
    return left


@tg.jit
def matrix_affine(left, right):
    return right[0] @ left[0], (right[0] * left[1][:, None, :]).sum(2) + right[1]


class Best(NamedTuple):
    value: object
    place: object


def run(body, shapes, **arrays):
    """Stores `results`, which has one tile for each of the shapes, in float64 arrays that start as -1."""
    outputs = {f"out{place}": np.full(shape, -1.0) for place, shape in enumerate(shapes)}
    for place, shape in enumerate(shapes):
        body += (
            f"\ntg.store(results[{place}].to(tg.float64).fill(-1), out{place}, offsets={[0] * len(shape)})"
        )
    names = {name: each for name, each in globals().items() if name not in ("tg", "np", "__name__")}
    kernel_of([*arrays, *outputs], body, **names)[1](*arrays.values(), *outputs.values())
    return list(outputs.values())


def recurrence(a, b, axis, reverse=False):
    step = -1 if reverse else 1
    a, b = (np.moveaxis(each, axis, 0)[::step].astype(np.float64) for each in np.broadcast_arrays(a, b))
    for place in range(1, len(a)):
        a[place], b[place] = a[place - 1] * a[place], b[place - 1] * a[place] + b[place]
    return [np.moveaxis(each[::step], 0, axis) for each in (a, b)]


def signs(shape):
    return np.where(sample(shape, np.float32, 5) < 0, -1, 1).astype(np.float32)


@pytest.mark.parametrize("ragged", [False, True])
@pytest.mark.parametrize("shape", [(1,), (37,), (16, 32), (3, 21), (21, 3), (3, 5, 9)], ids=str)
def test_a_linear_recurrence_along_each_axis(shape, ragged):
    a, b = signs(shape), small(shape, np.float32)
    box, at = [n + 3 * ragged for n in shape], [-2 * ragged] * len(shape)
    for axis in range(len(shape)):
        body = f"""ab = tg.load(a, {box}, offsets={at}), tg.load(b, {box}, offsets={at})
results = *tg.associative_scan(affine, ab, {axis}), tg.associative_scan(affine, ab, {axis}, True)[1]
results = *results, tg.reduce(affine, ab, {axis - len(shape)})[1]"""
        expected = [*recurrence(a, b, axis), recurrence(a, b, axis, True)[1]]
        expected.append(expected[1].take(-1, axis))
        expected = [
            np.pad(each, (2, 1), constant_values=-1) if ragged and each.ndim else each for each in expected
        ]
        for actual, wanted in zip(run(body, [each.shape for each in expected], a=a, b=b), expected):
            assert_close(actual, wanted, 0)


def test_the_order_of_operands_is_that_of_jax():
    jax = pytest.importorskip("jax")
    a, b = signs((11,)), small((11,), np.float32)
    body = "ab = [tg.load(x, [11], offsets=[0]) for x in (a, b)]\n"
    body += "results = tg.associative_scan(affine, ab, 0, reverse=True)"
    expected = jax.lax.associative_scan(affine.function, (a, b), reverse=True)
    assert_close(np.stack(run(body, [(11,)] * 2, a=a, b=b)), np.stack(expected), 0)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_every_dtype(dtype):
    x = small((9, 10), dtype)
    body = "t = tg.load(x, [9, 12], offsets=[0, -1])\n"
    body += "results = tg.associative_scan(tg.maximum, t, 1)[:, 1:], tg.reduce(first, t, 1)"
    running, firsts = run(body, [(9, 10), (9,)], x=x)
    assert_close(running, np.maximum.accumulate(x.astype(np.float64), 1), 0)
    assert_close(firsts, x[:, 0].astype(np.float64), 0)


def test_tiles_of_a_tuple_may_broadcast_inside_combine():
    a, b = signs((13, 1)), small((13, 9), np.float32)
    body = "ab = tg.load(a, [16, 1], offsets=[0, 0]), tg.load(b, [16, 12], offsets=[0, 0])\n"
    products, sums = run(body + "results = tg.associative_scan(affine, ab, 0)", [(13, 1), (13, 9)], a=a, b=b)
    assert_close(products, a.cumprod(0), 0)
    assert_close(sums, recurrence(a, b, 0)[1], 0)


def test_combine_may_use_run_time_values():
    x, caps = abs(small((9, 10), np.int32)), np.arange(10, dtype=np.int32)
    body = """t, row = tg.load(x, [9, 16], offsets=[0, 0]), tg.load(caps, [16], offsets=[0])
results = [tg.associative_scan(functools.partial(capped_sum, cap), t, 0)[1:] for cap in (n, row)]"""
    for actual, cap in zip(run(body, [(8, 10)] * 2, x=x, caps=caps, n=7), (7, caps)):
        assert_close(actual, np.minimum(x.cumsum(0), cap)[1:], 0)


def test_combine_may_need_loops_on_a_gpu():
    x = abs(small((3, 19), np.float32))
    body = "results = [tg.associative_scan(sum_of_hours, tg.load(x, [3, 21], offsets=[0, 0]), 1, True)]"
    assert_close(*run(body, [x.shape], x=x), x[:, ::-1].cumsum(1)[:, ::-1] % 12, 0)


def test_combine_may_branch_on_the_elements_of_a_vector():
    body = "results = tg.reduce(larger, Best(tg.load(x, [8], offsets=[-1]), tg.arange(8)), 0)"
    assert run(body, [(), ()], x=np.float32([-5, -2, -7, -2])) == [-2, 2]


@pytest.mark.parametrize("reverse", [False, True])
def test_matrices_at_an_edge_of_every_axis(reverse):
    x, step = small((5, 3, 3), np.float32), -1 if reverse else 1
    body = "t = tg.load(x, [8, 4, 4], offsets=[-1, 0, 0]) + 1\n"
    body += f"results = tg.associative_scan(product, t, 0, {reverse})[1:], tg.reduce(product, t, 0)"
    running, total = run(body, [(5, 3, 3), (3, 3)], x=x - 1)
    expected = [functools.reduce(np.matmul, x[::step][: count + 1]) for count in range(5)]
    assert_close(running, expected[::step], 0)
    assert_close(total, functools.reduce(np.matmul, x), 0)


def test_tiles_of_different_ranks():
    m, v = small((6, 2, 2), np.float32), small((6, 2), np.float32, 1)
    body = "mv = tg.load(m, [8, 2, 2], offsets=[0, 0, 0]), tg.load(v, [8, 2], offsets=[0, 0])\n"
    [states] = run(body + "results = tg.associative_scan(matrix_affine, mv, 0)[1:]", [(6, 2)], m=m, v=v)
    for place in range(1, 6):
        v[place] += m[place] @ v[place - 1]
    assert_close(states, v, 0)


LOADS = "a, b = tg.load(x, [4], offsets=[-1]), tg.load(x, [4], offsets=[1])\n"


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        (
            "t = tg.concat(b, a)\nr = tg.associative_scan(affine, (t, t), 0)[1]",
            [3, -1, -1, -1, -1, 8, 27, -1],
        ),
        ("t = tg.concat(a, b)\nr = tg.associative_scan(first, t, 0, True)", [-1, 3, 3, -1, 3, -1, -1, -1]),
        ("r = tg.reduce(tg.mul, tg.concat(a, a), 0)", 36),
        ("r = tg.reduce(tg.mul, tg.concat(a, b, a).reshape(3, 4), 1)", [6, 3, 6]),
        ("r = tg.reduce(tg.add, (tg.arange(4) + 1).valid(0, x.shape[0]), 0)", 3),
        ("r = tg.reduce(affine, (tg.full([4], 2.0), a), 0)[1]", 7),
        ("r = tg.reduce(tg.add, a.valid(0, 0), 0)", -1),
        ("s = 0.0\nfor _ in range(x.shape[0]):\n    s += a\nr = tg.reduce(tg.mul, s, 0)", 24),
        (
            "s = 0.0\nfor _ in range(x.shape[0]):\n    s += a\nr = tg.associative_scan(tg.mul, s, 0)",
            [-1, 4, 24, -1],
        ),
    ],
)
def test_only_present_elements_take_part(code, expected):
    [actual] = run(f"{LOADS}{code}\nresults = [r]", [np.shape(expected)], x=np.float64([2, 3]))
    assert actual.tolist() == expected


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("results = tg.associative_scan(affine, (a, b), 0)", "cannot scan an undefined element"),
        (
            "results = tg.reduce(affine, (a[:, None], b[:, None] + tg.zeros([2])), 0)",
            "cannot reduce an undefined",
        ),
        (
            "tg.store(tg.reduce(tg.add, a.valid(0, 0), 0), x, offsets=[0])",
            "cannot store an undefined element",
        ),
        ("results = tg.reduce(product, tg.concat(a, b).reshape(2, 2, 2), 0)", "left some partly absent"),
    ],
)
def test_what_is_refused_at_an_edge(code, message):
    with pytest.raises(tg.LaunchError, match=message):
        run(LOADS + code, [], x=np.float64([2, 3]))


@pytest.mark.parametrize(
    ("body", "call", "message"),
    [
        ("return left + tg.load(x, offsets=[0])", "t, 0", "combine cannot touch memory"),
        ("tg.store(left, x, offsets=[0])\nreturn left", "t, 0", "combine cannot touch memory"),
        ("assert left > 0\nreturn left", "t, 0", "cannot print, pause or check"),
        ("return left > right", "t, 0", r"takes a tile float32\[1\], but gives a tile bool\[1\]"),
        ("return tg.concat(left, right)", "t, 0", r"but gives a tile float32\[2\]"),
        ("return left[0]", "(t, t), 0", "but takes a tuple of 2"),
        ("return left", "(t, t[:2]), 0", r"\[4\] and \[2\] differ along axis 0"),
        ("return left", "(), 0", "no tiles to combine"),
        ("return left", "t, 1", "axis 1 is out of range"),
    ],
)
def test_mistakes(body, call, message):
    combine = kernel_of(["x", "left", "right"], body)
    code = f"t = tg.load(x, [4], offsets=[0])\nr = tg.reduce(partial(combine, x), {call})"
    with pytest.raises(tg.CompileError, match=message):
        kernel_of(["x"], code, combine=combine, partial=functools.partial)[1](np.zeros(4, np.float32))
