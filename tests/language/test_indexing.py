"""Picking and replacing parts of a tile at positions that are known only at run time."""

import numpy as np
import pytest

import tegula as tg
from tests.support import DTYPES, check, compute, kernel_of, sample, small, tile

pytestmark = pytest.mark.usefixtures("backend")

A = np.arange(35, dtype=np.float32).reshape(5, 7)
KEYS = [
    "i",
    "i, j",
    ":, j",
    "-i, -j",
    "..., j - 4",
    "i : i + 2",
    "1:-1, 2 * i : (i + 1) * 2 + 1",
    "i, j : j + 4 : 2",
    "::2, j + 2 : j - 2 : -1",
    "-1, -3:",
    ":-1, ::-3",
]


@pytest.mark.parametrize("shape", [(5, 7), (8, 9)], ids=str)
def test_picks_and_replacements_are_those_of_numpy(shape):
    table = {}
    # Reversal goes by position, so on a ragged tile it starts elsewhere.
    for key in KEYS[: None if shape == A.shape else -1]:
        place = eval(f"np.s_[{key}]", {"np": np, "i": 2, "j": 3})
        replaced, added, corner = A.copy(), A.copy(), ", ".join(f":{n}" for n in A[place].shape) or "()"
        replaced[place], added[place] = -A[place], A[place] + 100
        table[f"a[{key}][{corner}]"] = A[place]
        table[f"a.at[{key}].set(-a[{key}])[:5, :7]"] = replaced
        table[f"a.at[{key}].add(100)[:5, :7]"] = added
    check(table, a=tile(A, shape), i=2, j=3)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_every_dtype(dtype):
    a = small((3, 5), dtype)
    swapped = a[[2, 1, 0]]
    check({"a.at[0].set(a[i]).at[i].set(a[0])": swapped, "a[i, i]": a[2, 2]}, a=tile(a), i=2)


def test_tiles_of_indices():
    rows, columns = np.array([[4, 0, -1]]).T, np.array([[6, 0, -2], [1, 1, 3]], np.int32)
    table = {
        "tg.take_along_axis(a, a.argsort(1, descending=True), 1)[:5, :7]": A[:, ::-1],
        "a.take_along_axis(rows, 0)[:, :7]": np.take_along_axis(A, rows, 0),
        "a[:2].take_along_axis(columns)": np.take_along_axis(A[:2], columns, -1),
        "a[1][columns]": A[1][columns],
        "a[:5, columns]": A[:, columns],
        "a[rows, 2:4]": A[rows, 2:4],
        "a[0][tg.arange(8) ^ 1].fill(-1)": [1, 0, 3, 2, 5, 4, -1, 6],
        "a[1][short].mean()": 10,
    }
    check(
        table, a=tile(A, (6, 8)), rows=tile(rows), columns=tile(columns), short=tile(np.array([2, 4]), (4,))
    )


@pytest.mark.parametrize(
    ("expression", "problem"),
    [
        ("a[n + 4]", "index 6 is outside axis 0 of a tile, whose extent is 6"),
        ("a[0, -n - 7]", "index -9 is outside axis 1"),
        ("a[n : n + 5]", "the slice 2:7 is not inside axis 0"),
        ("a[-n : 1 - n]", "the slice -2:-1 is not inside axis 0"),
        ("a.at[n * 9].set(0).sum()", "index 18 is outside"),
        ("a[0][tg.arange(4) * 3].sum()", "index 9 is outside"),
        ("a[n + 3].sum()", "undefined.*pad_value"),
        ("a[-n - 4].sum()", "undefined.*pad_value"),
        ("a[0][tg.arange(8)].sum()", "undefined.*pad_value"),
        ("a.at[n + 3].set(1).sum()", "undefined.*pad_value"),
        ("a.at[n].set(a[5]).sum()", "undefined.*pad_value"),
        ("a.at[n].add(a[5]).fill(0)", "undefined.*pad_value"),
        ("a.at[:3].set(a[3:]).sum()", "undefined.*pad_value"),
        ("a[a[5, 0].to(tg.int64)].fill(0)", "index with.*pad_value"),
    ],
)
def test_an_index_outside_is_an_error(expression, problem):
    with pytest.raises(tg.LaunchError, match=problem):
        compute([expression], a=tile(A, (6, 8)), n=2)


@pytest.mark.parametrize("kind", ["range", "tg.static_range"])
@pytest.mark.parametrize("size", [5, 8])
def test_forward_substitution_over_the_whole_tile(size, kind):
    """Rows past the edge are undefined, and are dropped."""
    body = f"""
        lower, x = tg.load(matrix, [8, 8], offsets=[0, 0]), tg.load(b, [8, 4], offsets=[0, 0])
        doubled = tg.zeros([8, 4], tg.float64)
        for i in {kind}(8):
            row = x[i]
            doubled = doubled.at[i].set(2 * row)
            if i < b.shape[0]:
                x = x.at[i].set(row - tg.where(tg.arange(8) < i, lower[i], 0) @ x)
        tg.store(x + doubled, b, offsets=[0, 0])
    """
    matrix, b = np.tril(sample((size, size), np.float64), -1) + np.eye(size), sample((size, 3), np.float64)
    expected = np.linalg.solve(matrix, b) + 2 * b
    kernel_of(["matrix", "b"], body)[1](matrix, b)
    np.testing.assert_allclose(b, expected)


def test_a_tile_that_is_still_needed_keeps_its_rows():
    setup = """
        sums, history = tg.zeros([3, 8]), 0.0
        for i in range(n + 4):
            before, row = sums, sums[i % 3]
            if i != 3:
                sums = sums.at[i % 3].add(tg.load(x, [8], offsets=[i, 0]))
            history += (before[1] + row).sum()
    """
    sums, history = np.zeros((3, 7)), 0
    for i in range(6):
        history += (sums[1] + sums[i % 3]).sum()
        sums[i % 3] += A[i] if i not in (3, 5) else 0
    check({"sums[:, :7]": sums, "history": history, "sums.mean()": sums.mean()}, setup, x=A, n=2)


def test_rows_that_follow_from_undefined_ones_spoil_no_others():
    setup = """
        sums = tg.zeros([8, 8])
        for i in range(n):
            sums = sums.at[i].set(a[i] + sums[max(i - 1, 0)])
    """
    check({"sums[:5, :7]": A.cumsum(0)}, setup, a=tile(A, (8, 8)), n=8)
