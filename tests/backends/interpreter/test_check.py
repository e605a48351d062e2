"""`tg.testing.check`: it passes what is right, and finds the smallest thing that is wrong."""

import numpy as np
import pytest
import torch

import tegula as tg
from tegula.errors import CheckError
from tegula.runtime.launcher import Launcher
from tegula.testing import check
from tegula.views import TensorView
from tests.pto.kernels import strips
from tests.support import LAYOUTS, bfloat16, define, kernel_of, sample


def rows(expression, setup="pass"):
    """A kernel that computes the expression at line 6, from tiles `a` and `b` of 8 x 64."""
    loads = "a, b = [tg.load(each, [8, 64], tile_id=[tg.block_idx(), 0]) for each in (x, y)]"
    store = "tg.store(result, out, tile_id=[tg.block_idx(), 0])"
    return kernel_of(["x", "y", "out"], f"{loads}\n{setup}\n\nresult = {expression}\n{store}")


def arrays(dtype="float32"):
    return sample((20, 50), dtype, 1), sample((20, 50), dtype, 2), np.zeros((20, 50), dtype)


@pytest.fixture
def miscompile(monkeypatch):
    """Makes the CPU back end change `out` after each launch."""

    def install(damage):
        launch = Launcher.launch

        def faulty(self, specialisation, grid, arguments):
            launch(self, specialisation, grid, arguments)
            damage(arguments.arrays["out"].view)

        monkeypatch.setattr(Launcher, "launch", faulty)

    with tg.backend("cpu"):
        yield install


@pytest.mark.parametrize(
    ("expression", "dtype"),
    [
        ("a * b + a - tg.exp(b) / tg.sqrt(abs(a))", "float32"),
        ("tg.exp(a) - 1 - tg.expm1(a)", "float32"),
        ("tg.floor(tg.tanh(a) * 1e6) + tg.sin(a * b) % 0.01", "float32"),
        ("tg.softmax(a * 10)", "float32"),
        ("tg.softmax(a) + tg.erf(b)", "float16"),
        ("(a - a.mean(1, keep_dims=True)) * tg.rsqrt((a * a).sum(1, keep_dims=True))", "float64"),
        ("(a @ b.T) @ a", bfloat16),
        ("tg.cumsum(a, 1) * a.prod(0)", "float32"),
        ("tg.associative_scan(tg.add, a, 1) * tg.reduce(tg.mul, b, 0)", "float16"),
        ("a.cumprod(1, reverse=True) + a.cummax(0)", "float32"),
        ("tg.argsort(tg.tanh(a * 3)) + tg.sort(tg.exp(b), descending=True)", "float32"),
        ("a * b + a.sum(0)", "int32"),
    ],
)
def test_rounding_is_no_difference(expression, dtype):
    x, y, out = arrays(dtype)
    check(rows(expression), 3, x, y, out)
    assert not out.any()


@pytest.mark.parametrize(
    ("expression", "error"),
    [
        ("a + b", 2e-7),
        ("tg.exp(a)", 1e-6),
        ("tg.softmax(a)", 2e-5),
        ("tg.where(tg.exp(-inf - abs(a)) == 0, b, a)", 2e-7),
        ("(abs(a) @ abs(b).T) @ abs(a)", 2e-5),
    ],
)
def test_an_error_past_the_accuracy_rules_is_found(miscompile, expression, error):
    def damage(out):
        out[[17, 19], 3] *= np.float32(1 + error)

    miscompile(damage)
    message = (
        r"out\[17, 3\] is \S+ from the compiled kernel, but \S+ from the interpreter.*block 2 wrote it.*2 of"
    )
    with pytest.raises(CheckError, match=message) as caught:
        check(rows(expression), 3, *arrays())
    assert caught.value.span.line == 7
    check(rows(expression), 3, *arrays(), rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize("dtype", ["float32", "int64", "bool"])
def test_a_stray_write_is_found(miscompile, dtype):
    miscompile(lambda out: out[19].fill(1))
    with pytest.raises(CheckError, match=r"out\[19, 0\] .* never wrote it"):
        check(rows("a"), 2, *arrays(dtype))


def test_a_difference_that_no_bound_covers_is_a_warning(miscompile):
    miscompile(lambda out: out.fill(7))
    with pytest.warns(UserWarning, match="any value"):
        check(rows("1 / (tg.exp(a) - tg.exp(a))"), 3, *arrays())


def test_float_atomics_may_come_in_any_order(miscompile):
    x = sample(4096, "float32")
    miscompile(lambda out: out.fill(np.cumsum(x[::-1])[-1]))
    body = "tg.scatter_add(tg.load(x, [64], tile_id=[tg.block_idx()]), out, [tg.zeros([64], tg.int64)])"
    check(kernel_of(["x", "out"], body), 64, x, np.zeros(1, np.float32))
    with pytest.raises(CheckError, match="block 0 wrote it"):
        check(kernel_of(["x", "out"], body), 64, x + 1, np.zeros(1, np.float32))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_copies_keep_strides_and_aliasing(layout):
    x = LAYOUTS[layout](np.ones((3, 4), np.float32))
    body = """
        tg.store(5, out, offsets=[1, 1])
        assert tg.load(x, offsets=[1, 1]) == 5 and x.strides[1] == stride
    """
    check(kernel_of(["x", "out", "stride"], body), 1, x, out=x, stride=x.strides[1] // 4)
    assert (x == 1).all()


def test_tensors_views_and_errors_pass_through():
    x, y, out = arrays()
    check(rows("a + b"), 3, torch.from_numpy(x), TensorView(y)[::-1], TensorView(out)[:, ::2])
    assert not out.any()
    with pytest.raises(tg.OverlapError):
        check(rows("a"), 3, x, y, x[::-1])
    with pytest.raises(tg.RaceError):
        check(rows("a"), (3, 2), x, y, out)
    with pytest.raises(tg.TegulaError, match="a kernel and then its grid"):
        check(rows("a")[3], x, y, out)


@pytest.mark.parametrize(
    ("setup", "expression", "line"),
    [
        ("r = tg.sqrt(a)", "tg.exp(r).sum(1, keep_dims=True) + b", 4),
        ("r = tg.sqrt(a)", "tg.where(a > 0, r, tg.log(b))", 6),
        ("r = (a * 0) * inf", "r + b", 4),
        ("r = tg.sqrt(a)", "r.to(tg.int32)", 4),
        ("r = tg.sqrt(a)", "(b @ r.T) @ b", 4),
        ("r = 0.0\nfor k in range(3): r = r + tg.sqrt(1.0 - k)", "a + r", 5),
    ],
)
def test_find_nan_shows_the_line_where_it_first_appears(setup, expression, line):
    kernel = rows(expression, setup)
    with pytest.raises(CheckError, match=r"NaN first appears .* reaches out\[0, \d+\].*block 0") as caught:
        check(kernel, 3, *arrays(), find_nan=True)
    assert caught.value.span.line == line


def test_find_nan_names_the_input_that_held_one():
    x, y, out = arrays()
    y[9, 4] = np.nan
    check(rows("a + b"), 3, x, y, out)
    with pytest.raises(CheckError, match=r":3, in y\[9, 4\], and reaches out\[9, 4\].*block 1"):
        check(rows("a + b"), 3, x, y, out, find_nan=True)


def test_find_nan_passes_over_absent_and_unselected_elements():
    kernel = rows(
        "(a / b).sum(1, keep_dims=True) + tg.where(a > 0, r, 0) + tg.where(r.isnan(), 0, r)"
        " + (a / b @ b.T) @ a",
        "r = tg.sqrt(a)",
    )
    x, y, out = arrays()
    check(kernel, 3, x, y, out, find_nan=True)
    assert not out.any()


def test_a_tuned_kernel_is_checked_in_one_configuration():
    source = """
        @tg.autotune([{"N": 16}, {"N": 64}])
        @tg.jit
        def kernel(x, N: tg.ConstExpr):
            tg.store(tg.load(x, [N], tile_id=[tg.block_idx()]).exp(), x, tile_id=[tg.block_idx()])
    """
    x = np.ones(100, np.float32)
    check(define(source)["kernel"], lambda N: tg.ceildiv(100, N), x)
    assert (x == 1).all()


def test_a_pto_program_may_fuse_its_products():
    kernel, grid, arguments = strips("a * b + a")
    check(tg.pto.parse(kernel.compile(*arguments).text("pto2"))["kernel"], grid, *arguments)
