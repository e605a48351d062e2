"""AArch64 code under an emulator, against the interpreter."""

import numpy as np
import pytest

import tegula as tg
from tegula import ops
from tests.backends.cpu.emulation import emulator  # noqa: F401
from tests.support import DTYPES, FLOATS, LAYOUTS, assert_close, compute, kernel_of, sample, small, tile, wide

ELEMENTARY = "exp exp2 log log2 cos cosh erf expm1 log1p rsqrt sigmoid sin sinh tan tanh sqrt reciprocal"
ELEMENTARY += " arccos arcsin arctan erfc log10"
SPECIAL = [0, -0.0, np.inf, -np.inf, np.nan, 1e-40, 6e4, 0.5, 2.5]


@pytest.fixture
def on_both(emulator):  # noqa: F811
    def run(action):
        before = emulator.launches
        with tg.backend("cpu"):
            actual = action()
        assert emulator.launches > before
        with tg.backend("interpreter"):
            return actual, action()

    return run


@pytest.fixture
def agree(on_both):
    def check(expressions, ulps=0, **inputs):
        for label, actual, expected in zip(expressions, *on_both(lambda: compute(expressions, **inputs))):
            assert_close(actual, expected, ulps, label)

    return check


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_elementwise_functions(agree, dtype):
    x, y = sample(37, dtype), sample(37, dtype, 1)
    expressions = ["x < y", "x == y", "tg.where(x > y, x, y)", "tg.maximum(x, y)", "tg.minimum(x, y)"]
    expressions += [
        f"x.to(tg.{name})" for name in ("int8", "uint32", "int64", "float16", "bfloat16", "float64")
    ]
    if dtype in FLOATS:
        x[: len(SPECIAL)] = SPECIAL
        agree([*(f"tg.{name}(x)" for name in ELEMENTARY.split()), "x ** y"], 5, x=tile(x), y=tile(y))
        expressions += ["x / y", "x.floor()", "x.ceil()", "x.round()", "tg.fmod(x, y)"]
    else:
        expressions += ["x & y", "x ^ y", "~x"]
    if dtype.kind != "b":
        expressions += ["x + y", "x * y", "x // y", "x % y", "abs(x)"]
    if dtype.kind in "iu":
        expressions += ["x << (y & 7)", "x >> y"]
    agree(expressions, x=tile(x), y=tile(y))


@pytest.mark.parametrize("dtype", ["int8", "float32", "float64"])
def test_reductions_order_and_transposes_with_ragged_edges(agree, dtype):
    expressions = [f"x.{name}({axis})" for name in ("sum", "max", "argmin") for axis in (0, 1)]
    expressions += ["x.T", "x.sum()", "tg.cumsum(x, 1)", "tg.sort(x)", "tg.argsort(x, 0)", "tg.topk(x, 3)[1]"]
    agree([f"{each}.fill(0)" for each in expressions], x=tile(small((19, 29), dtype), (24, 32), (-2, -1)))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts_masks_gathers_and_atomics(on_both, layout):
    body = """
        t = tg.load(x, [8, 16], tile_id=[tg.block_idx(), 0])
        picks = tg.arange(16) * 7 % 15 - 1
        with tg.mask(count=11, other=2):
            t = t + tg.gather(x, [tg.block_idx(), picks], pad_value=9)
        tg.store(t, out, tile_id=[tg.block_idx(), 0])
        tg.atomic_add(t, sums, [0, 0])
        tg.atomic_max(t.to(tg.int32), most, [0, 0])
        tg.scatter_add(tg.full([16], 1, tg.int32), counts, [tg.arange(16) % 5])
        place = [8 * tg.block_idx(), 0]
        tg.atomic_cas(t + 1, tg.atomic_exchange(t + t % 2, out, place) * 3, out, place)
    """
    kernel = kernel_of(["x", "out", "sums", "most", "counts"], body)

    def launch():
        x, out = (LAYOUTS[layout](small((21, 13), np.float32, seed)) for seed in (0, 1))
        totals = np.zeros((8, 13), np.float32), np.zeros((8, 13), np.int32), np.zeros(5, np.int32)
        totals = [LAYOUTS[layout](each) for each in totals]
        kernel[3](x, out, *totals)
        return [each.tolist() for each in (out, *totals)]

    actual, expected = on_both(launch)
    assert actual == expected


@pytest.mark.parametrize("dtype", [*FLOATS, np.dtype("int8")], ids=str)
def test_matmul(agree, dtype):
    a, b = small((37, 45), dtype), small((45, 50), dtype, 1)
    agree(["(a @ b)[:, :50]", "(b.T @ a.T)[:50]", "(a[:1] @ b)[:, :50]"], a=tile(a), b=tile(b, (45, 64)))


def test_a_fault_is_reported():
    with tg.backend("cpu"), pytest.raises(tg.LaunchError, match=r"found 1.5 \(in block 2\)"):
        kernel_of(["x"], "assert tg.block_idx() < 2, f'found {x}'")[5](1.5)


X, ROW, HEADS = sample((33, 70), np.float32), sample(70, np.float32), sample((1, 2, 37, 16), np.float32)
READY = {
    "softmax": lambda: ops.softmax(X),
    "layer_norm": lambda: ops.layer_norm(X, ROW, ROW),
    "rms_norm": lambda: ops.rms_norm(X, ROW),
    "gelu": lambda: ops.gelu(X),
    "swiglu": lambda: ops.swiglu(X, X + 1),
    "transpose": lambda: ops.transpose(X),
    "matmul": lambda: ops.matmul(X, X.T),
    "attention": lambda: ops.attention(HEADS, HEADS, HEADS, causal=True),
}


@pytest.mark.parametrize("name", READY)
def test_ready_kernels(on_both, name):
    np.testing.assert_allclose(*map(wide, on_both(READY[name])), rtol=1e-4, atol=1e-4)
