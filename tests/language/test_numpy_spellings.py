"""Functions under NumPy's names, NumPy's own functions on tiles, and the elements of tensors."""

import numpy as np
import pytest

import tegula as tg
from tests.support import check, compute, kernel_of, sample, small, tile, typed

pytestmark = pytest.mark.usefixtures("backend")

A, B = sample((5, 6), np.float32), sample((5, 6), np.float32, 1)
WHOLE_AND_RAGGED = pytest.mark.parametrize("shape", [(5, 6), (8, 9)], ids=str)


def as_numpy(expressions, shape, ulps=4, **scalars):
    """Each must give what it gives on the arrays, as far as the tiles are present."""
    table = {}
    for expression in expressions:
        expected = eval(expression.replace("tg.", "np."), {"np": np, "a": A, "b": B, **scalars})
        table[f"({expression})[{', '.join(f':{n}' for n in expected.shape) or '()'}]"] = expected
    check(table, ulps=ulps, a=tile(A, shape), b=tile(B, shape), **scalars)


@WHOLE_AND_RAGGED
def test_reductions(shape):
    expressions = ["a.var()", "a.var(0, ddof=1)", "tg.std(a, axis=1, keepdims=True)", "a.std(ddof=2.5)"]
    expressions += ["(a > 2).any(1)", "tg.all(a > -2, axis=0)", "a.all()", "tg.any(a - a)"]
    as_numpy([*expressions, "a.max(1, keepdims=True)", "a.argmin(0, keepdims=True)"], shape)


def test_reductions_of_few_elements():
    table = {"e.any()": False, "e.all()": True, "e.var()": 0, "e.std(ddof=1)": 0, "one.var(ddof=1)": np.nan}
    table |= {
        "tg.concat(one, i).var(ddof=1)": 7 / 3,
        "i.var()": typed(1, float),
        "(one * math.nan).any()": True,
    }
    check(table, e=tile([], (4,)), one=tile([1], (4,)), i=tile(np.int8([2, 4]), (3,)))


def test_a_variance_bears_a_large_mean():
    a = (sample(1000, np.float64) + 1e4).astype(np.float32)
    check({"a.var()": typed(a.astype(np.float64).var(), np.float32)}, ulps=8, a=tile(a, (1024,)))


@WHOLE_AND_RAGGED
def test_rolls_are_among_the_present_elements(shape):
    rolls = [
        "a, 2, 0",
        "a, -1, axis=-1",
        "a, 6, 1",
        "a, n, 1",
        "a, -n, 0",
        "a, (1, n), (0, 1)",
        "a, 1, (0, 1)",
    ]
    as_numpy([f"tg.roll({each})" for each in [*rolls, "a[0], 2**62"]], shape, n=20)


def test_rolls_of_other_regions():
    x = np.arange(5.0)
    table = {
        "late.roll(1).fill(9)": [9, 9, 4, 0, 1, 2, 3, 9],
        "late.valid(0, 5).roll(n).fill(9)": [9, 9, 1, 2, 0, 9, 9, 9],
        "acc.roll(1)": [4, 0, 1, 2, 3, 0, 0, 0],
        "rows.roll(8).fill(9)[:5]": np.roll(A, 8),
        "none.roll(n).sum()": 0,
    }
    setup = "acc = tg.zeros([8], tg.float64)\nfor _ in range(n - 1):\n    acc += x"
    tiles = {"x": tile(x, (8,)), "late": tile(x, (8,), (-2,)), "none": tile(x, (8,), (9,))}
    check(table, setup, n=2, rows=tile(A, (8, 6)), **tiles)


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("a.roll(1).sum()", "roll across the gaps.*pad_value"),
        ("(a[0] + a[:, 0]).roll(1).fill(0)", "undefined"),
    ],
)
def test_rolls_that_have_no_meaning(expression, message):
    with pytest.raises(tg.LaunchError, match=message):
        compute([expression], a=tile(A, (8, 8)))


@WHOLE_AND_RAGGED
def test_joining_and_cutting(shape):
    stacks = [f"tg.stack([a, b, a], {axis})" for axis in (0, 1, -1)]
    parts = [f"tg.split(a, [1, 3], axis=1)[{part}]" for part in range(3)]
    as_numpy([*stacks, *parts, "tg.stack((a.max(), b.min()))", "tg.stack([a, b]).sum(0)"], shape)


def test_flips_splits_and_interleaving_go_by_position():
    table = {
        "tg.flip(a)": A[::-1, ::-1],
        "a.flip(1)": A[:, ::-1],
        "a.split(3, 1)[2]": A[:, 4:],
        "tg.interleave(a, -a, a * 2, axis=0)": np.stack([A, -A, A * 2], 1).reshape(15, 6),
        "odd.flip().fill(9)": [9, 9, 3, 1],
        "odd.split(2)[1].fill(9)": [9, 9],
        "even.split([-2])[1].fill(9)": [4, 9],
        "tg.interleave(even, odd)[:5]": range(5),
        "tg.interleave([even, odd]).mean()": 2,
        "tg.interleave(odd, tg.zeros([4]))[:4]": [1, 0, 3, 0],
    }
    check(table, a=tile(A), even=tile([0, 2, 4], (4,)), odd=tile([1, 3], (4,)))


@WHOLE_AND_RAGGED
def test_the_functions_of_numpy(shape):
    expressions = """
        np.exp(a); np.maximum(a, 0); np.float32(2) * a; np.subtract(a, b); np.multiply(2, a); np.divide(a, b)
        np.absolute(a); np.rint(a); np.power(a, 2); np.invert(a > 0); np.mod(a, 2); np.float16(a)
        np.where(a > b, a, 1); np.clip(a, -1, 1); np.max(a, 1); np.mean(abs(a), axis=0, keepdims=True)
        np.sum(a > 0); np.sort(a, 0); np.var(a, ddof=1); np.transpose(a); a.astype(np.int8); a.astype(int)
        np.concatenate([a[:2], b], 0)
    """
    as_numpy(expressions.strip().replace("\n        ", "; ").split("; "), shape)


def test_reading_and_writing_elements():
    body = """
        out[0, 0] = x[i, -1]
        out[-1, i], out[1, -i] = x[-i, 0], x[1:, ::-1][0, 0]
        for k in range(4):
            out[2, 1] += x[k][k]
        out[2, 1] *= 2
        out.pad([1, 1])[0, 0] = 5
        total[()] = x.pad([1, 1])[0, 0] + total[...] + 1
    """
    x, out, total = small((4, 5), np.int32), np.zeros((3, 3), np.float32), np.array(2)
    kernel_of(["out", "x", "i", "total"], body)[1](out, x, np.int8(2), total)
    assert out.tolist() == [[x[2, -1], 0, 0], [0, x[1, -1], 0], [0, 2 * np.trace(x), x[-2, 0]]]
    assert total == 3


@pytest.mark.parametrize("statement", ["x[0] = x[i]", "x[i] = 1", "x[i] += 1"])
def test_an_element_outside_is_a_fault(statement):
    kernel, x = kernel_of("xi", statement), np.zeros(5)
    for index in 3, -4, -(2**63):
        with pytest.raises(tg.LaunchError, match=f"index {index} is outside axis 0 of x, whose extent is 3"):
            kernel[1](x[1:4], index)
    assert not x.any()


@pytest.mark.parametrize("statement", ["x[0] = t[6]", "x[t[6]] = 1", "x[0] = x[t[6]]"])
def test_an_undefined_element_is_neither_a_value_nor_an_index(statement):
    with pytest.raises(tg.LaunchError, match="pad_value"):
        kernel_of("x", f"t = tg.load(x, [8], offsets=[0])\n{statement}")[1](np.zeros(5, int))
