"""Valid regions through control flow: rule 2, and whole kernels that must raise no false alarm."""

import numpy as np
import pytest

import tegula as tg
from tests.support import check, compute, sample, softmax, wide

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
    "scalar": ("a = 0.0", "a = a + (u.max() + 1)", 12),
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
    "inner restarts": ("a = 0.0", "b = 0.0\nfor j in range(2):\n    b += u + 1\na += b.min()", 16),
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
def test_an_accumulator_is_absent_where_its_operands_always_were(size, n, expected):
    check({"a.fill(-1)": expected}, loop("a = tg.zeros([4])", "a += u + 1"), x=X[:size], n=n)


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
    ("body", "problem"),
    [
        ("a = tg.tanh(a + u)", "would lose"),
        ("a = u - a", "would lose"),
        ("a = a + a * u", "would lose"),
        ("a = tg.where(u > a, u, a)", "would lose"),
        ("a = a + u * tg.load(x, [4], offsets=[0])", "different valid regions"),
        ("a = a + tg.load(x, [4], offsets=[3]).reshape(2, 2).T.reshape(4)", "reshape"),
        ("b = (a.valid(0, 3) + u.valid(0, 2)).sum()\na = u + b", "different valid regions"),
    ],
)
@both_kinds_of_loop
def test_ambiguous_updates_are_refused(body, problem, kind):
    with pytest.raises(tg.LaunchError, match=f"{problem}.*load of x.*pad_value"):
        compute(["a"], loop("a = tg.zeros([4])", body, f"{kind}(2)"), x=X)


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
