"""Valid regions in straight-line code: rules 1, 3 and 4."""

import numpy as np
import pytest

import tegula as tg
from tests.support import check, compute, tile

pytestmark = pytest.mark.usefixtures("backend")

BLOCK = np.arange(1, 7, dtype=np.float32).reshape(2, 3)


def test_absent_elements_compute_and_store_as_zero():
    table = {
        "a + 1": [2, 3, 4, 1],
        "a.exp()[3]": 1,
        "(a + 1).fill(9)": [2, 3, 4, 9],
        "a.valid(0, 1)": [1, 2, 3, 0],
    }
    check(table, a=tile([1, 2, 3], (4,)))


def test_reductions_leave_absent_elements_out():
    table = {
        "((a - a.mean()) ** 2).mean()": 2 / 3,
        "(a - 4).max()": -1,
        "(a - 4).argmax()": 2,
        "a.min()": 1,
        "a.prod()": 6,
        "(a + 1).sum()": 9,
        "(a + 1).cumsum(0)[:3]": [2, 5, 9],
        "(a * 0).softmax()": [1 / 3, 1 / 3, 1 / 3, 0],
        "(a + 1) @ (1 / a)": 2 + 3 / 2 + 4 / 3,
        "(a + tg.arange(4)).sum()": 9,
        "a.valid(0, 2).mean()": 1.5,
        "a.valid(0, 9).mean()": 2,
        "a.fill(6).mean()": 3,
        "tg.arange(4).valid(0, n).max()": 1,
        "tg.load(x, [4], offsets=[0], pad_value=-2).mean()": 1,
        "max(-a)": -1,
        "sum(a + 1)": 9,
        "0 in a": False,
    }
    check(table, a=tile([1, 2, 3], (4,)), x=np.float32([1, 2, 3]), n=2)


def test_reducing_nothing_gives_an_absent_identity():
    identities = {"sum": 0, "prod": 1, "max": -np.inf, "min": np.inf, "mean": 0, "argmax": 0}
    table = {f"(a + 5).{name}()": value for name, value in identities.items()}
    table |= {f"(a + 5).{name}().fill(7)": 7 for name in identities}
    table |= {"a.to(tg.int8).max()": -128, "a.softmax()": [0, 0], "(a.sum() + tg.arange(2)).fill(7)": [7, 7]}
    check(table, a=tile([1, 2], (2,), at=(2,)))


def test_broadcast_and_dropped_axes_limit_only_when_absent():
    setup = "inside, outside = tg.load(x, [4], offsets=[1, 0]), tg.load(x, [4], offsets=[2, 0])"
    table = {
        "(inside + tg.zeros([5, 1])).sum()": 75,
        "(outside + tg.zeros([5, 1]) + 1).sum()": 0,
        "(a - a.max(1, keep_dims=True)).min()": -2,
        "(a.sum(1)[:, None] + a.sum(0)).mean()": 17.5,
        "(a[1] + 1).sum()": 18,
        "(a[2] + 1).fill(-1)": [-1] * 4,
        "(a + inside).sum(0).fill(-1)": [13, 17, 21, -1],
    }
    check(table, setup, x=BLOCK, a=tile(BLOCK, (3, 4)))


def test_matmul_keeps_the_regions_of_rows_columns_and_batches():
    product = (BLOCK + 1) @ (BLOCK.T + 1)
    table = {
        "((a + 1) @ (a.T + 1)).fill(-1)": np.pad(product, (1, 1), constant_values=-1),
        "((a + 1) @ tg.full([5, 2], 1.0)).min()": 9,
        "((b + 1) @ (a.T + 1)).mean()": product.mean(),
        "((b + 1) @ (a.T + 1))[1].fill(-1)": np.full((4, 4), -1),
    }
    check(table, a=tile(BLOCK, (4, 5), at=(-1, -1)), b=tile(BLOCK[None], (2, 4, 5), at=(0, 0, -1)))


REARRANGEMENTS = [
    "{}.T",
    "{}[1:, ::-1]",
    "{}[::-2, 1::3]",
    "{}[:, None, 2]",
    "{}.reshape(-1)",
    "{}.reshape(2, 2, 3, 2)",
    "{}.reshape(3, 8).T[::3]",
    "{}.T.reshape(4, 6).reshape(1, 24)[:, 3:17]",
    "concat([{0}, {0}], axis=0)",
    "concat([{0}[:, 3:], {0}[:, :3]], axis=1).reshape(8, 3)",
]


def test_regions_follow_elements_through_shape_operations():
    setup = "concat = tg.concat; a = tg.load(x, [4, 6], offsets=[i, j])"
    outputs = [f"({form.format('a')} * 0 + 1).fill(0)" for form in REARRANGEMENTS]
    for rows, columns, i, j in (3, 6, 0, 0), (3, 4, -1, -1), (1, 5, -2, 2), (4, 6, 4, 0), (9, 9, 1, 1):
        present = np.pad(np.ones((rows, columns)), 9)[9 + i :, 9 + j :][:4, :6]
        names = {"a": present, "concat": np.concatenate}
        table = {text: eval(form.format("a"), names) for text, form in zip(outputs, REARRANGEMENTS)}
        check(table, setup, x=np.ones((rows, columns)), i=i, j=j)


def test_regions_that_stay_boxes_can_be_reduced():
    table = {
        "(rows + 1).reshape(-1).mean()": 4.5,
        "(rows + 1).reshape(-1).reshape(2, 2, 3).mean()": 4.5,
        "tg.concat(rows + 1, rows + 3, axis=1).mean()": 5.5,
        "tg.concat(tg.full([1, 3], 9.0), rows).min()": 1,
        "(a + 1).T[::-1].mean()": 4.5,
        "a[:, None, :].reshape(1, 4, 4).min()": 1,
        "(spare + 1).reshape(2, 2).sum()": 0,
    }
    check(table, rows=tile(BLOCK, (4, 3)), a=tile(BLOCK, (4, 4)), spare=tile(BLOCK, (1, 4), at=(2, 0)))


def test_absent_indices_and_values_touch_nothing():
    x, scattered, added, least = np.float32([10, 20, 30]), np.zeros(3), np.zeros(3), np.full(4, 9.0)
    setup = """
        tg.scatter(7, scattered, [index])
        tg.scatter_add(a + 1, added, [tg.arange(4) % 2])
        tg.atomic_min(a, least, [0])
        tg.atomic_add(a.valid(0, 0).sum() + 1, least, [3])
    """
    table = {
        "tg.gather(x, [index]).fill(-1)": [30, 20, -1, -1],
        "tg.gather(x, [index * 9 - 9], pad_value=5).fill(-1)": [5, 10, -1, -1],
        "tg.gather(x, [2 * index - 2]).min()": 10,
        "tg.load(x, [2], offsets=[index[3]]).fill(-1)": [-1, -1],
    }
    tiles = {"index": tile(np.array([2, 1]), (4,)), "a": tile([1, 2, 3], (4,))}
    check(table, setup, x=x, scattered=scattered, added=added, least=least, **tiles)
    assert (scattered.tolist(), added.tolist(), least.tolist()) == ([0, 7, 7], [6, 3, 0], [1, 2, 3, 9])


UNEQUAL = {"a": tile([1, 2, 3], (4,)), "b": tile([10, 20], (4,))}


@pytest.mark.parametrize(
    "expression",
    [
        "(a + b).sum()",
        "a @ b",
        "(a * b).softmax()",
        "(a + b).cumsum(0)",
        "(a + b).sort()",
        "(a + b)[::-1].max()",
        "(a + b)[:, None].T.mean(1)",
        "(a.reshape(2, 2) + b[0]).sum()",
        "tg.concat(a, b).max()",
        "tg.concat(a, b).reshape(4, 2) @ tg.concat(b, a).reshape(2, 4)",
    ],
)
def test_ambiguous_regions_are_refused(expression):
    advice = r"(?s)load of a at \S+:3.*load of b at \S+:4.*pad_value.*valid.*fill.*block 0"
    with pytest.raises(tg.LaunchError, match=advice):
        compute([expression], **UNEQUAL)


def test_a_product_of_reshaped_tiles_that_turn_out_whole():
    check(
        {"a.reshape(3, 2) @ a.reshape(2, 3)": [[3, 4, 5], [9, 14, 19], [15, 24, 33]]}, a=tile(range(6), (6,))
    )


def test_valid_fill_and_pad_value_settle_the_ambiguity():
    table = {
        "(a + b).valid(0, 2).sum()": 33,
        "(a.valid(0, 2) + b).sum()": 33,
        "(a + b)[:2].sum()": 33,
        "(a + b.fill(0)).sum()": 36,
        "a @ tg.load(x, [4], offsets=[0], pad_value=1)": 53,
        "a.fill(4).reshape(2, 2).sum()": 10,
        "tg.concat(a, b).fill(0).sum()": 36,
        "(a + b + tg.zeros([2, 1])).sum(0).fill(-1)": [22, 44, -1, -1],
    }
    check(table, x=np.float32([10, 20]), **UNEQUAL)
