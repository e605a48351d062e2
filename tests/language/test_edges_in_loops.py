"""The edge rules through control flow, and whole kernels that must raise no false alarm."""

import numpy as np
import pytest

import tegula as tg
from tests.support import check, compute, sample, softmax, tile, wide

pytestmark = pytest.mark.usefixtures("backend")

# In tiles of four: [1, 2, 3, 4], then [5, 6], then nothing.
X = np.arange(1, 7, dtype=np.float32)


both_kinds_of_loop = pytest.mark.parametrize("kind", ["range", "tg.static_range"])


def loop(start, body, steps="range(n)"):
    lines = [start, f"for i in {steps}:", "    u = tg.load(x, [4], tile_id=[i])"]
    return "\n".join(lines + [f"    {line}" for line in body.split("\n")])


ACCUMULATIONS = {
    "sum": ("a = tg.zeros([4])", "a = a + (u + 1)", [8, 10, 4, 5]),
    "literal start": ("a = 0", "a += u + 1", [8, 10, 4, 5]),
    "either order": ("a = 1.0", "a = u * a", [5, 12, 3, 4]),
    "difference": ("a = 0.0", "a = a - (u + 1)", [-8, -10, -4, -5]),
    "maximum": ("a = -inf", "a = tg.maximum(-u, a)", [-1, -2, -3, -4]),
    "minimum": ("a = inf", "a = tg.minimum(a, u)", [1, 2, 3, 4]),
    "chain": ("a = 0.0", "a = a * u + (u + 1)", [16, 25, 4, 5]),
    "converted": ("a = tg.zeros([4], tg.float16)", "a = (a + (u + 1)).to(tg.float16)", [8, 10, 4, 5]),
    "logical": ("a = True", "a = a & (u > 1)", [False, True, True, True]),
    "scalar": ("a = 0.0", "a = a + (u.sum() + 1)", 24),
    "bits": ("a = 0", "a = a ^ (u.to(tg.int64) + 1)", [4, 4, 4, 5]),
    "where": ("a = 0.0", "a = tg.where(u > a, u, a)", [5, 6, 3, 4]),
    "where of a step": ("a = 0.0", "a = tg.where(u == 2, a, a + u)", [6, 6, 3, 4]),
    "from itself": ("a = 1.0", "a = a * u + a", [12, 21, 4, 5]),
    "moving average": ("a = 0.0", "a += 0.5 * (u - a)", [2.75, 3.5, 1.5, 2]),
    "padded start": (
        "a = tg.load(x, [5], offsets=[3], pad_value=0)[:-1]",
        "a += u.valid(0, 1)",
        [10, 5, 6, 0],
    ),
    "padded update": (
        "a = 0.0",
        "a += u.valid(0, 1)\na += tg.load(x, [4], offsets=[4], pad_value=1)",
        [21, 18, 3, 3],
    ),
    "made update fits": ("a = tg.load(x, [4], offsets=[3]); b = 0.0", "b += u\na += b", [17, 23, 15, -1]),
    "cut padded update": (
        "a = 0.0",
        "a += tg.load(x, [4], offsets=[3], pad_value=1).valid(0, 1)",
        [12, -1, -1, -1],
    ),
    "loaded start": ("a = tg.load(x, [4], offsets=[0])", "a = tg.maximum(a, u - 1)", [4, 5, 3, 4]),
    "inner is shorter": (
        "a = inf",
        "b = 0.0\nfor j in range(2):\n    b += u\na = tg.minimum(a, b)",
        [2, 4, 6, 8],
    ),
    "under if": ("a = 0.0", "if i > 0:\n    a = a + (u + 1)", [6, 7, -1, -1]),
    "both branches": ("a = 1.0", "if i == 0:\n    a = a + u\nelse:\n    a = a * u", [10, 18, 4, 5]),
    "first replaces": ("a = tg.zeros([4])", "a = u if i == 0 else tg.minimum(a, u)", [1, 2, 3, 4]),
    "continue": ("a = 0.0", "if i == 0:\n    continue\na += u + 1", [6, 7, -1, -1]),
    "break": ("a = 0.0", "if i == 2:\n    break\na += u + 1", [8, 10, 4, 5]),
    "return": ("a = 0.0", "if i == 9:\n    return\na += u + 1", [8, 10, 4, 5]),
    "nested": ("a = 0.0", "for j in range(n - 1):\n    a += u + 1", [16, 20, 8, 10]),
    "unrolled inside": ("a = 0.0", "for j in tg.static_range(2):\n    a += u + 1", [16, 20, 8, 10]),
    "run-time branch": ("a = 0.0", "if i > n - 3:\n    a = a + (u + 1)", [6, 7, -1, -1]),
    "run-time break": ("a = 0.0", "if i == n - 1:\n    break\na += u + 1", [8, 10, 4, 5]),
    "inner restarts": ("a = 0.0", "b = 0.0\nfor j in range(2):\n    b += u + 1\na += b.mean()", 20),
    "replaced": ("a = tg.zeros([4])", "if i < 2:\n    a = u + 1", [6, 7, -1, -1]),
    "replaced before break": ("a = 0.0", "if i == 2:\n    break\na = u + 1", [6, 7, -1, -1]),
    "replaced by nothing": ("a = 0.0", "a = u + 1", [-1] * 4),
    "previous tile": ("a = b = tg.zeros([4])", "a, b = b, u + 1", [6, 7, -1, -1]),
    "scaled": ("t = tg.load(x, [4], tile_id=[1]); a = 0.0", "t = t * 2\na = t.min()", 40),
    "steady recurrence": ("a = 0.0", "a = abs(a - tg.load(x, [4], tile_id=[1]))", [5, 6, -1, -1]),
    "filled recurrence": ("a = 0.0", "a = abs(a - u.fill(1))", [3, 3, 1, 2]),
}


@both_kinds_of_loop
@pytest.mark.parametrize(("start", "body", "expected"), ACCUMULATIONS.values(), ids=ACCUMULATIONS)
def test_carried_tiles(start, body, expected, kind):
    check({"a.fill(-1) if a.dtype != tg.bool_ else a": expected}, loop(start, body, f"{kind}(3)"), x=X, n=3)


@pytest.mark.parametrize(
    ("size", "n", "expected"), [(2, 3, [2, 3, -1, -1]), (0, 3, [-1] * 4), (6, 0, [0] * 4)], ids=str
)
def test_an_accumulator_counts_what_it_has_received(size, n, expected):
    check(
        {"a.fill(-1)": expected, "a": np.maximum(expected, 0)},
        loop("a = tg.zeros([4])", "a += u + 1"),
        x=X[:size],
        n=n,
    )


@both_kinds_of_loop
@pytest.mark.parametrize("size", [3, 6, 12])
def test_online_softmax_by_lanes(size, kind):
    x = -100 - np.arange(size, dtype=np.float32)
    body = "m2 = tg.maximum(m, u)\ns = s * tg.exp(m - m2) + tg.exp(u - m2)\nm = m2"
    table = {"m.max()": -100, "(s * tg.exp(m - m.max())).sum()": np.exp(wide(x) + 100).sum()}
    check(table, loop("m = -inf; s = 0.0", body, f"{kind}(4)"), ulps=8, x=x)


@pytest.mark.parametrize(("n", "expected"), [(0, 2.5), (1, 5.5), (2, 1.5)])
def test_a_branch_gives_the_region_of_the_path_taken(n, expected):
    setup = "a = tg.load(x, [4], tile_id=[n]) if n < 2 else tg.arange(4).to(tg.float32)"
    check({"a.mean()": expected}, setup, x=X, n=n)


@pytest.mark.parametrize(
    ("start", "body"),
    [
        ("a = tg.zeros([4])", "a = tg.tanh(a + u)"),
        ("a = tg.zeros([4])", "a = u - a"),
        ("a = tg.zeros([4])", "a = a + u * tg.load(x, [4], offsets=[0])"),
        ("a = tg.zeros([4])", "a = a + u.cumsum(0)[3]"),
        ("a = tg.load(x, [4], offsets=[-1])", "a = tg.maximum(a, u)"),
        ("a = tg.load(x, [4], offsets=[0])", "a += 0.5 * (u - a)"),
    ],
)
@both_kinds_of_loop
def test_updates_that_leave_elements_undefined_are_refused(start, body, kind):
    with pytest.raises(tg.LaunchError, match=r"undefined.*load of x.*pad_value"):
        compute(["a"], loop(start, body, f"{kind}(2)"), x=X)


@both_kinds_of_loop
def test_accumulators_have_their_size_inside_their_loop(kind):
    setup = f"""
        h, other, means = tg.zeros([4]), tg.zeros([4]), 0.0
        for i in {kind}(2):
            h += tg.load(x, [4], offsets=[3])
            other += tg.load(x, [4], offsets=[4])
            means += h.mean() + (h * 0).softmax().max()
        level, steps = tg.zeros([4]), 0
        while level.min() < 10 and steps < 99:
            level, steps = level + tg.load(x, [4], offsets=[4]), steps + 1
    """
    table = {
        "means": 15 + 2 / 3,
        "steps": 2,
        "h[-1]": 12,
        "(h + other).mean()": 52 / 3,
        "(other + tg.load(x, [4], offsets=[0])).mean()": 8,
        "(other + tg.load(x, [4], offsets=[3], pad_value=0)).sum()": 37,
        "other.valid(0, 3).min()": 0,
        "tg.concat(other, tg.load(x, [2], offsets=[0], pad_value=0)).min()": 1,
        "h.reshape(2, 2).min()": 8,
    }
    check(table, setup, x=X)


@both_kinds_of_loop
def test_an_accumulated_index_touches_only_what_it_has_received(kind):
    counts, last = np.zeros((2, 3))
    setup = f"""
        best, at = inf, -1
        for i in {kind}(3):
            distance = abs(tg.load(x, [8], offsets=[0]) - 3 * i)
            best, at = tg.minimum(best, distance), tg.where(distance < best, i, at)
        tg.scatter_add(1, counts, [at])
        tg.scatter(tg.load(x, [8], offsets=[0]), last, [at])
    """
    check({"tg.gather(x, [at]).sum()": 13}, setup, x=X, counts=counts, last=last)
    assert (counts.tolist(), last.tolist()) == ([1, 3, 2], [1, 4, 6])


@both_kinds_of_loop
def test_gaps_are_carried(kind):
    body = "a = tg.maximum(a, -tg.load(x, [8], offsets=[i]).reshape(2, 4))\nb = tg.concat(u, u)"
    table = {"a.max(1)": [-1, -5], "a.mean()": -3.5, "b.mean()": 5.5}
    check(table, loop("a = tg.full([2, 4], -9.0); b = 0.0", body, f"{kind}(2)"), x=X)


@both_kinds_of_loop
def test_rows_past_the_last_are_left_out(kind):
    setup = f"""
        total, least = 0.0, inf
        for i in {kind}(4):
            row = tg.load(x, [4], offsets=[i, 0])
            total, least = total + tg.log(row.sum()), min(least, row.sum())
    """
    check({"total": np.log(90), "least": 6}, setup, x=X.reshape(2, 3))


@pytest.mark.parametrize("size", [4, 6])
def test_a_loop_over_a_tile_visits_its_present_rows(size):
    setup = """
        count, digits, pairs, backwards = 0, 0.0, 0.0, 0.0
        for place, value in enumerate(a):
            count, digits = count + 1, digits * 10 + value
        for first, second in zip(a, b):
            if first < 0:
                continue
            term = first * second
            pairs += term
        for each in reversed(tg.concat(b, a)):
            backwards = backwards * 10 + each
    """
    digits = "123456"[:size]
    table = {"count": size, "digits": int(digits), "value": size, "place": size - 1, "pairs": 5}
    table["backwards"] = int(digits[::-1] + "21")
    check(table, setup, a=tile(wide(X[:size]), (6,)), b=tile(wide(X[:2]), (3,)))


def test_a_loop_that_lists_rows_needs_them_all():
    setup = "rows = []\nfor row in a:\n    rows = [*rows, row]"
    check({"rows[-1] * len(rows)": 36}, setup, a=tile(X))
    with pytest.raises(tg.LaunchError, match=r"builds a list.*pad_value"):
        compute(["rows[0] * len(rows)"], setup, a=tile(X, (8,)))


@both_kinds_of_loop
def test_products_of_empty_tiles_add_nothing(kind):
    setup = f"""
        acc = 0.0
        for k in {kind}(0, 3, 2):
            places = [0, k], [0, k + 1], [k, 0], [k + 1, 0]
            a0, a1, b0, b1 = [tg.load(x, [2, 2], tile_id=place) for place in places]
            acc += a0 @ b0 + a1 @ b1
    """
    x = sample((5, 5), np.int8).astype(np.float32)
    check({"acc": (x @ x)[:2, :2]}, setup, x=x)


@pytest.mark.parametrize("outer", ["range", "tg.static_range"])
@both_kinds_of_loop
def test_max_pooling_leaves_out_the_halo(kind, outer):
    setup = f"""
        best = [-inf, 0]
        for i in {outer}(-1, 2):
            for j in {kind}(-1, 2):
                u = tg.load(x, [2, 3], offsets=[i, j])
                best = [tg.maximum(best[0], -u), best[1] + (u > -1)]
    """
    check({"best[0]": [[-1, -1, -2]] * 2, "best[1]": [[4, 6, 4]] * 2}, setup, x=X.reshape(2, 3))


@tg.jit
def attention(q, k, v, out, CAUSAL: tg.ConstExpr):
    head, block = tg.block_idx(0), tg.block_idx(1)
    queries = tg.load(q, [5, 8], tile_id=[head, block, 0])
    peak, total, result = tg.full([5], -np.inf), tg.zeros([5]), tg.zeros([5, 8])
    for step in range(tg.num_tiles(k, 1, [6, 8]) + 1):
        scores = queries @ tg.load(k, [6, 8], tile_id=[head, step, 0]).T
        if CAUSAL:
            scores = tg.where(tg.ramp(block * 5, 1, 5)[:, None] >= tg.ramp(step * 6, 1, 6), scores, -np.inf)
        raised = tg.maximum(peak, scores.max(1))
        weights, decay = tg.exp(scores - raised[:, None]), tg.exp(peak - raised)
        total = total * decay + weights.sum(1)
        result = tg.matmul(weights, tg.load(v, [6, 8], tile_id=[head, step, 0]), result * decay[:, None])
        peak = raised
    tg.store(result / total[:, None], out, tile_id=[head, block, 0])


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize(("queries", "keys", "depth"), [(13, 17, 7), (5, 6, 8), (2, 2, 3)])
def test_attention(queries, keys, depth, causal):
    q, k, v = (sample((2, n, depth), np.float32, seed) for seed, n in enumerate([queries, keys, keys]))
    out = np.zeros_like(q)
    attention[3, 4](q, k, v, out, causal)
    scores = np.where(np.tri(queries, keys) + (not causal), wide(q) @ wide(k).mT, -np.inf)
    np.testing.assert_allclose(out, softmax(scores) @ v, atol=2e-5)


@tg.jit
def layer_norm(x, weight, out, ROWS: tg.ConstExpr, COLUMNS: tg.ConstExpr):
    shape, block = [ROWS, COLUMNS], tg.block_idx()
    steps = range(tg.num_tiles(x, 1, shape))
    total = squares = 0.0
    for step in steps:
        total += tg.load(x, shape, tile_id=[block, step])
    mean = total.sum(1, keep_dims=True) / x.shape[1]
    for step in steps:
        squares += (tg.load(x, shape, tile_id=[block, step]) - mean) ** 2
    scale = tg.rsqrt(squares.sum(1, keep_dims=True) / x.shape[1])
    for step in steps:
        centred = tg.load(x, shape, tile_id=[block, step]) - mean
        tg.store(centred * scale * tg.load(weight, [COLUMNS], tile_id=[step]), out, tile_id=[block, step])


@pytest.mark.parametrize("shape", [(1, 64), (3, 10)], ids=str)
def test_layer_norm(shape):
    x, weight, out = sample((7, 37), np.float32) + 5, sample(37, np.float32), np.zeros((7, 37), np.float32)
    layer_norm[9](x, weight, out, *shape)
    expected = (wide(x) - x.mean(1, keepdims=True)) / wide(x).std(1, keepdims=True) * weight
    np.testing.assert_allclose(out, expected, atol=2e-5)


def test_an_index_whose_loop_never_ran_excuses_no_absent_value():
    setup = (
        loop("at = tg.arange(4)", "at += u.to(tg.int64)")
        + "\ntg.scatter(tg.load(x, [4], offsets=[4]), x, [at])"
    )
    with pytest.raises(tg.LaunchError, match="absent"):
        compute(["at"], setup, x=X.copy(), n=0)
