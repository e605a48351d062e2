"""The edge rules in straight-line code."""

import numpy as np
import pytest

import tegula as tg
from tests.support import check, compute, kernel_of, softmax, tile

pytestmark = pytest.mark.usefixtures("backend")

BLOCK = np.arange(1, 7, dtype=np.float32).reshape(2, 3)


FIVE, THREE = np.float32([3, 1, 4, 1, 5]), np.float32([20, 70, 10])
RAGGED = {"a": tile(FIVE, (8,)), "b": tile(THREE, (8,)), "none": tile(FIVE[:0], (8,))}


def padded(values, extent):
    """What `.fill(-1)` makes of a tile that has these values."""
    return np.pad(np.float64(values), (0, extent - len(values)), constant_values=-1)


def test_reductions_leave_absent_elements_out():
    table = {
        "((a - a.mean()) ** 2).mean()": 2 / 3,
        "(a - 4).max()": -1,
        "(a - 4).argmax()": 2,
        "a.min()": 1,
        "a.prod()": 6,
        "(a + 1).sum()": 9,
        "(a + 1).cumsum(0)[:3]": [2, 5, 9],
        "(a * 0).softmax().fill(9)": [1 / 3, 1 / 3, 1 / 3, 9],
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


def test_reducing_nothing_gives_an_ordinary_identity():
    identities = {"sum": 0, "prod": 1, "max": -np.inf, "min": np.inf, "mean": 0, "argmax": 0}
    table = {f"(a + 5).{name}()": value for name, value in identities.items()}
    table |= {f"(a + 5).{name}().fill(7)": value for name, value in identities.items()}
    table |= {"a.to(tg.int8).max()": -128, "a.sum() + tg.arange(2)": [0, 1], "a @ a": 0, "a[:1] @ a[:1]": 0}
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
        "inside.sum() + outside.sum()": 15,
        "(a[0, 1] * outside).sum()": 0,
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
        tg.atomic_add(a[3:] + 1, least, [3])
    """
    table = {
        "tg.gather(x, [index]).fill(-1)": [30, 20, -1, -1],
        "tg.gather(x, [index * 9 - 9], pad_value=5).fill(-1)": [5, 10, -1, -1],
        "tg.gather(x, [2 * index - 2]).min()": 10,
        "tg.load(x, [2], offsets=[index[3:]]).fill(-1)": [-1, -1],
    }
    tiles = {"index": tile(np.array([2, 1]), (4,)), "a": tile([1, 2, 3], (4,))}
    check(table, setup, x=x, scattered=scattered, added=added, least=least, **tiles)
    assert (scattered.tolist(), added.tolist(), least.tolist()) == ([0, 7, 7], [6, 3, 0], [1, 2, 3, 9])


UNEQUAL = {"a": tile([1, 2, 3], (4,)), "b": tile([10, 20], (4,))}


@pytest.mark.parametrize(
    "expression",
    [
        "a + b",
        "(a + b).sum()",
        "a @ b",
        "(a * b).softmax()",
        "(a + b).cumsum(0)",
        "(a + b).sort()",
        "(a + b)[-1]",
        "(a + b)[:-1].sum()",
        "(a + b)[:, None].T.mean(1)",
        "(a + b)[:, None].sum(1)",
        "(a + b).reshape(2, 2).sum()",
        "(a.reshape(2, 2) + b.reshape(2, 2)).sum()",
        "tg.gather(x, [(a + b).to(tg.int64) * 0]).fill(0)",
        "tg.atomic_add(a + b, x, [0]).fill(0)",
        "a.sum() if (a + b)[2] > 0 else b.sum()",
    ],
)
def test_a_mismatch_is_refused_with_its_loads_and_its_remedy(expression):
    loads = r"load of a at \S+:3 has \[0:3\], the load of b at \S+:4 has \[0:2\]"
    with pytest.raises(tg.LaunchError, match=rf"undefined.*{loads}; give a pad_value=.*valid.*block 0"):
        compute([expression], **UNEQUAL, x=np.zeros(4, np.float32))


@pytest.mark.parametrize(
    "expression",
    [
        "a[5]",
        "a[-6]",
        "none[-1]",
        "a.valid(0, 2)[2]",
        "(a + none).sum()",
        "(a[6] * b).sum()",
        "tg.concat(b, a)[4]",
        "a.reshape(2, 4)[:, -2].sum()",
        "(a + tg.load(x, [8], offsets=[-1, 0])).sum()",
        "(tg.load(x, [1, 8], offsets=[2, 0]) + tg.load(x, [2, 8], offsets=[0, 0])).sum()",
        "tg.load(x, [], offsets=[0, 0]) + tg.load(x, [], offsets=[-1, 0])",
        "tg.load(x, [2], offsets=[a[7].to(tg.int64), 0]).fill(0)",
        "a.valid(0, a[7].to(tg.int64)).sum()",
        "a[-7:3].sum()",
        "a.reshape(4, 2)[3].sum()",
        "(tg.concat(a, b) + tg.concat(b, a)).max()",
    ],
)
def test_what_is_past_the_end_is_refused(expression):
    with pytest.raises(tg.LaunchError, match="a pad_value="):
        compute([expression], **RAGGED, x=np.ones((2, 5), np.float32))


def test_undefined_elements_may_be_dropped():
    table = {
        "(a + b)[:3]": FIVE[:3] + THREE,
        "((a + b)[:, None] * a).sum(1)[:3]": (FIVE[:3] + THREE) * FIVE.sum(),
        "(a[7] + b).fill(-1)": [-1] * 8,
    }
    check(table, **RAGGED)


FROM_THE_END = "-1 -5 -3: -7: -4:-1 -4::2 -1::-1 -2::-2 :-4:-1 -2:-5:-1 -7::-1"


@pytest.mark.parametrize(
    ("start", "keys"), [(0, f"{FROM_THE_END} :-1 1:-1 :-6 :-2:2 -1:0:-1"), (-2, FROM_THE_END)]
)
def test_negative_indices_count_from_the_last_present_element(start, keys):
    table = {"(a[:, None] * a)[-1, -2]": 5}
    for key in keys.split():
        full, expected = eval(f"np.zeros(9)[{key}], FIVE[{key}]")
        table[f"a[{key}].fill(-1)"] = padded(expected, len(full)) if full.ndim else expected
    check(table, a=tile(FIVE, (9,), (start,)))


def test_a_smaller_tile_acts_as_one():
    both = np.concatenate([FIVE, THREE])
    table = {
        "a.cumsum(0)[-1]": 14,
        "abs(a[1:] - a[:-1]).sum()": 12,
        "a[::-1].cumsum(0)[::-1].fill(-1)": padded([14, 11, 10, 6, 5], 8),
        "tg.full_like(a, 1).sum() + tg.zeros_like(b).fill(10).sum()": 55,
        "a.sum() + none.sum()": 14,
        "a.reshape(4, 2).max(1).fill(-1)": [3, 4, 5, -1],
        "a.reshape(4, 2)[:, -1].fill(-1)": [1, 1, 5, -1],
        "a.reshape(2, 4).cumsum(1)[:, -1].sum()": 14,
        "a[:4].reshape(2, 2)[:, -1]": [1, 1],
        "a.reshape(4, 2)[-1].fill(-1)": [5, -1],
        "a.reshape(2, 4).mean(0)": [4, 1, 4, 1],
        "a.reshape(2, 2, 2).min(2).min(0)": [1, 1],
        "(-a).reshape(2, 4).argmax(1)": [1, 0],
        "a.reshape(4, 2).softmax(1).fill(-1).reshape(8)": padded(
            [*softmax(FIVE[:4].reshape(2, 2)).flat, 1], 8
        ),
        "a.reshape(2, 4).sort(1).fill(-1)": [[1, 1, 3, 4], [5, -1, -1, -1]],
        "(a.reshape(4, 2) * b[:4, None]).sum()": 80 + 350 + 50,
        "a.reshape(2, 4) @ tg.full([4, 1], 2.0)": [[18], [10]],
        "tg.concat(a, b).mean()": both.mean(),
        "tg.concat(a, none, b).min()": 1,
        "tg.concat(a, b).cumsum(0)[-1]": both.sum(),
        "tg.concat(a, b).topk(9)[0].fill(-1)": padded(np.sort(both)[::-1], 9),
        "tg.concat(a, b) @ tg.concat(a, b)": both @ both,
        "tg.concat(a[None], b[None]).min(0).fill(-1)": padded(FIVE, 8),
        "(tg.concat(tg.zeros([1]), a[:-1]) + a).fill(-1)": padded([3, 4, 5, 5, 6], 8),
    }
    check(table, **RAGGED)


def stored(statement, **arrays):
    """What a statement leaves in eight nines. `a` and `b` are loads of 8 that find 5 and 3 elements."""
    out, loads = np.full(8, 9, np.float32), "a, b = [tg.load(each, [8], offsets=[0]) for each in (x, y)]"
    kernel_of(["out", "x", "y", *arrays], f"{loads}\n{statement}")[1](out, FIVE, THREE, *arrays.values())
    return out.tolist()


WRITES = {
    "tg.store(b, out, offsets=[5])": [9, 9, 9, 9, 9, 20, 70, 10],
    "tg.store(b, out[1:4], offsets=[0])": [9, 20, 70, 10, 9, 9, 9, 9],
    "tg.store(a + b, out[:3], offsets=[0])": [23, 71, 14, 9, 9, 9, 9, 9],
    "tg.store(a.valid(0, 2) + b, out, offsets=[1])": [9, 23, 71, 9, 9, 9, 9, 9],
    "tg.store(a.valid(0, 3).reshape(2, 4), tg.tensor(out, [2, 4]), offsets=[0, 0])": [3, 1, 4, 9, 9, 9, 9, 9],
    "tg.store(b, out, offsets=[1], mask=tg.arange(8) < 2)": [9, 20, 70, 9, 9, 9, 9, 9],
    "tg.store(a, out, offsets=[0], mask=a > 2)": [3, 9, 4, 9, 5, 9, 9, 9],
    "tg.store(b, out, offsets=[0], mask=a > 99)": [9] * 8,
    "tg.store(b, out, offsets=[0], mask=x.shape[0] > 5)": [9] * 8,
    "tg.store(0, out, offsets=[7], mask=True)": [9] * 7 + [0],
    "tg.scatter(b, out, [tg.arange(8) * 3])": [20, 9, 9, 70, 9, 9, 10, 9],
    "tg.scatter(1, out, [tg.arange(8) * 5 - 5], mask=(tg.arange(8) - 1) // 2 == 0)": [1, 9, 9, 9, 9, 1, 9, 9],
    "tg.scatter_add(a, out, [a.to(tg.int64) * 2], mask=a < 4)": [9, 9, 11, 9, 9, 9, 12, 9],
    "tg.scatter_add(b, out, [tg.arange(8) + 5])": [9, 9, 9, 9, 9, 29, 79, 19],
    "tg.atomic_min(a, out, [0], mask=a > 1)": [3, 9, 4, 9, 5, 9, 9, 9],
    "tg.atomic_max(b, out, [0], mask=tg.arange(8) > 0)": [9, 70, 10, 9, 9, 9, 9, 9],
    "tg.store(tg.atomic_add(b, out, [0], mask=b > 15), out, offsets=[5])": [29, 79, 9, 9, 9, 9, 9, 0],
}


@pytest.mark.parametrize("statement", WRITES)
def test_writes(statement):
    assert stored(statement) == WRITES[statement]


@pytest.mark.parametrize(
    ("statement", "problem"),
    [
        ("tg.store(b, out, offsets=[4])", r"absent.*load of y at \S+ has \[0:3\].*pad_value=0.*mask="),
        ("tg.store(b, out, offsets=[0], mask=tg.arange(8) != 5)", "absent"),
        ("tg.store(tg.concat(b, b), out, offsets=[-1])", "absent.*a concat keeps each part.*one by one"),
        ("tg.scatter(b, out, [tg.arange(8)])", "absent"),
        ("tg.store((a - a[::-1]).sum(), out, offsets=[0])", r"undefined.*reversal.*load from x\[::-1\]"),
        ("tg.store((a + b)[::-1].max(), out, offsets=[0])", "undefined.*pad_value"),
        ("tg.store(a + b, out[:4], offsets=[0])", "undefined"),
        ("tg.store(a, out, offsets=[0], mask=b > 0)", "mask with an undefined"),
        ("at = (a + b).to(tg.int64) % 8\ntg.scatter_add(a, out, [at], mask=at < 9)", "undefined"),
        ("tg.scatter_add(a + b, out, [tg.arange(8)])", "undefined"),
        ("tg.scatter(1, out, [tg.arange(8) + 1], mask=tg.arange(8) > 5)", "index 8 is outside.*mask="),
    ],
)
def test_writes_that_are_refused(statement, problem):
    with pytest.raises(tg.LaunchError, match=problem):
        stored(statement)


def test_a_product_of_reshaped_tiles_that_turn_out_whole():
    check(
        {"a.reshape(3, 2) @ a.reshape(2, 3)": [[3, 4, 5], [9, 14, 19], [15, 24, 33]]}, a=tile(range(6), (6,))
    )


def test_valid_fill_and_pad_value_settle_a_mismatch():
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
