import numpy as np
import pytest
import torch

import tegula as tg
from tests.support import COMPLEXES, LAYOUTS, compute, kernel_of, tile

pytestmark = pytest.mark.usefixtures("backend")
each_dtype = pytest.mark.parametrize("dtype", COMPLEXES, ids=str)

COPY = kernel_of(["out", "x"], "tg.store(tg.load(x, [8, 64], offsets=[0, 0]), out, offsets=[0, 0])")


def numbers(shape, dtype, seed=0):
    real, imag = np.random.default_rng(seed).normal(0, 2, (2, *shape))
    return (real + 1j * imag).astype(dtype)


def whole(shape, dtype, seed=0):
    return numbers(shape, dtype, seed).round()


def check(table, setup="", ulps=4, **inputs):
    """Each result is within so many ulps of its modulus, and has the dtype of what is expected."""
    for (text, expected), actual in zip(table.items(), compute(table, setup, **inputs)):
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), text
        if actual.dtype.kind in "fc":
            info = np.finfo(actual.dtype)
            with np.errstate(all="ignore"):
                allowed = abs(expected * (ulps * info.eps)) + ulps * info.smallest_subnormal
                is_close = (actual == expected) | (abs(actual - expected) <= allowed)
            assert is_close.all(), (text, actual[~is_close], expected[~is_close])
        else:
            np.testing.assert_array_equal(actual, expected, text)


@each_dtype
def test_arithmetic(dtype):
    a, b = numbers([37], dtype), numbers([37], dtype, 1)
    b[:3] = a[0], a[1].conj(), -a[2].conj()
    texts = ["a + b", "a - b", "a * b", "a / b", "-a", "a == b", "a != b", "abs(a)", "a.real", "a.imag"]
    texts += ["a.conj()", "2 / a", "a / 3", "a * b.real", "1j * a.real + (2 - 3j)", "a**2", "a**-3", "a**0"]
    table = {text: eval(text, {"a": a, "b": b}) for text in texts}
    table |= {f"tg.{name}(a)": getattr(np, name)(a) for name in ("exp", "log", "sqrt", "angle", "reciprocal")}
    table |= {"a**0.5": a**0.5, "tg.complex(a.imag, b.real)": a.imag + 1j * b.real}
    table |= {"tg.where(a.real > 0, a, 1j)": np.where(a.real > 0, a, 1j), "a.real.imag": 0 * a.real}
    check(table, a=tile(a), b=tile(b))
    check({"a**b": a**b, "2**a": 2**a, "a**7": a**7, "a**1.5": a**1.5}, ulps=40, a=tile(a), b=tile(b))


@each_dtype
def test_nothing_overflows_or_underflows_needlessly(dtype):
    info = np.finfo(dtype)
    huge, tiny = float(info.max), float(info.smallest_subnormal)
    sizes = np.array([huge / 4, huge**0.6, 1, huge**-0.6, tiny])
    a, b = ((sizes * each).astype(dtype) for each in (3 + 4j, 4 - 2j))
    table = {
        "a / b": np.full(5, 0.2 + 1.1j, dtype),
        "tg.sqrt(a)": (np.sqrt(sizes) * (2 + 1j)).astype(dtype),
        "tg.log(a)": (np.log(sizes) + np.log(3 + 4j)).astype(dtype),
        "abs(a[1:])": (5 * sizes[1:]).astype(info.dtype),
    }
    near_one, steep = np.array([1 + 1e-5j, 0.99999], dtype), np.array(np.log(huge) + 0.25 + 0.8j, dtype)
    table |= {"tg.log(c)": np.log(near_one), "tg.exp(d)": np.exp(steep)}
    check(table, ulps=6, a=tile(a), b=tile(b), c=tile(near_one), d=tile(steep))


@np.errstate(all="ignore")
@each_dtype
def test_zeros_infinities_and_the_cut(dtype):
    inf, nan = np.inf, np.nan
    pairs = [(0, 0), (-4, 0), (-4, -0.0), (inf, 0), (-inf, 1), (1, inf), (1, -inf), (nan, 1), (1, nan)]
    a = np.array([complex(*pair) for pair in pairs], dtype)
    names = "sqrt", "log", "exp", "angle", "isnan", "isinf", "isfinite", "abs"
    table = {f"tg.{name}(a)": getattr(np, name)(a) for name in names}
    table |= {
        "(1 + 1j) / a[:1]": (1 + 1j) / a[:1],
        "a[:1] ** a[:3]": a[:1] ** a[:3],
        "a.to(tg.bool_)": a != 0,
    }
    for (text, expected), actual in zip(table.items(), compute(table, a=tile(a))):
        for part in np.real, np.imag:
            np.testing.assert_allclose(part(actual), part(expected), 1e-6, err_msg=text)


def test_promotion():
    inputs = {
        name: tile(np.ones(2, dtype)) for name, dtype in zip("zwhfdi", ["c8", "c16", "f2", "f4", "f8", "i8"])
    }
    narrow = [
        "z + f",
        "z * 1.5",
        "z * i",
        "h * 1j",
        "f * s",
        "(i * 1j) * f",
        "tg.complex(h, f)",
        "w.to(z.dtype)",
    ]
    narrow += ["z * t", "tg.zeros([2], tg.complex64)", "tg.full([2], 1j, tg.complex64)", "complex(f[0], 1)"]
    broad = [
        "z + w",
        "z + d",
        "d * 1j",
        "i * 1j",
        "d * t",
        "z * u",
        "i.to(tg.complex128)",
        "tg.full([2], 1j)",
    ]
    results = compute(narrow + broad, **inputs, s=1j, t=np.complex64(1), u=np.complex128(1))
    assert [each.dtype for each in results] == [COMPLEXES[0]] * len(narrow) + [COMPLEXES[1]] * len(broad)


@each_dtype
def test_sums_and_products_leave_absent_elements_out(dtype):
    a, b = whole([5, 7], dtype), whole([7, 3], dtype, 1)
    table = {
        "a.sum()": a.sum(),
        "a.sum(0)[:7]": a.sum(0),
        "a.mean(1)[:5]": a.mean(1),
        "a.prod(1)[:5]": a.prod(1),
        "a[:2, 4:].prod()": a[:2, 4:].prod(),
        "a.cumsum(1)[:5, :7]": a.cumsum(1),
        "a.cumprod(0)[:5, :7]": a.cumprod(0),
        "a.cumprod(1, reverse=True)[:5, :7]": a[:, ::-1].cumprod(1)[:, ::-1],
        "(a @ b)[:5, :3]": a @ b,
        "(1j + a.real @ b)[:5, :3]": 1j + a.real @ b,
        "(a @ b.imag)[:5, :3]": a @ b.imag,
        "a.fill(2j)": np.pad(a, [(0, 3), (0, 2)], constant_values=2j),
        "np.real(a.var(1))[:5]": a.var(1),
        "a.roll(2, 1)[:5, :7]": np.roll(a, 2, 1),
        "a[-1, -1]": a[-1, -1],
    }
    check(table, ulps=3, a=tile(a, (8, 9)), b=tile(b, (9, 4)))


@each_dtype
def test_shapes_loops_and_branches(dtype):
    a = whole([4, 6], dtype)
    setup = """
        total, turn, product = 0, 1 + 0j, 0
        for at in range(0, n, 4):
            total += tg.load(x, [4], offsets=[1, at])
            product += tg.load(x, [4, 4], offsets=[0, at]) @ tg.load(x, [4, 4], offsets=[0, at]).T.conj()
            turn = turn * 1j if at else turn * s
        chosen = a if a[0, 0] != 99j else -a
    """
    table = {
        "a.T.reshape(2, 12)[::-1]": a.T.reshape(2, 12)[::-1],
        "tg.concat(a, a.real)": np.concatenate([a, a.real]),
        "a.at[n - 5].add(1j)[n - 5]": a[1] + 1j,
        "tg.gather(x, [tg.arange(3) * 2, 5], pad_value=3j)": np.array([*a[::2, 5], 3j], dtype),
        "tg.load(x, [40], offsets=[1, -2], pad_mode='wrap')": np.pad(a[1], (2, 32), "wrap"),
        "x[-1, 2]": a[-1, 2],
        "total.sum()": a[1].sum(),
        "product": a @ a.T.conj(),
        "turn": np.complex128((2 + 3j) * 1j),
        "chosen": a,
    }
    check(table, setup, ulps=0, a=tile(a), x=a, n=6, s=2 + 3j)


@each_dtype
def test_a_linear_recurrence(dtype):
    @tg.jit
    def compose(left, right):
        return left[0] * right[0], left[1] * right[0] * (1 + 0j) + right[1]

    a, b = (1j ** np.arange(11)).astype(dtype).round(), whole([11], dtype)
    states = [b[0]]
    for factor, term in zip(a[1:], b[1:]):
        states.append(states[-1] * factor + term)
    body = "a, b = (tg.load(each, [16], offsets=[0]) for each in (x, y))\n"
    body += "tg.store(tg.associative_scan(compose, (a, b), 0)[1], y, offsets=[0])"
    kernel_of(["x", "y"], body, compose=compose)[1](a, b)
    np.testing.assert_array_equal(b, states)


def test_an_undefined_element_is_not_stored():
    body = "tg.store(tg.load(x, [8], offsets=[0]) * tg.load(x, [8], offsets=[1]), out, offsets=[0])"
    with pytest.raises(tg.LaunchError, match="undefined"):
        kernel_of(["out", "x"], body)[1](np.zeros(4, "c8"), np.ones(4, "c8"))


@each_dtype
def test_writes(dtype):
    body = """
        z = tg.load(x, [8], offsets=[0])
        tg.scatter(z, last, [tg.arange(8) // 2])
        tg.scatter_add(z, sums, [tg.arange(8) % 2])
        tg.store(tg.atomic_add(z, total, [0]), old, offsets=[0])
        tg.store(z * z, x, offsets=[0], mask=tg.arange(8) != 2)
    """
    x, total = whole([8], dtype), whole([8], dtype, 1)
    given = [x.copy(), np.zeros(4, dtype), np.zeros(2, dtype), total.copy(), np.zeros(8, dtype)]
    kernel_of(["x", "last", "sums", "total", "old"], body)[1](*given)
    expected = [np.where(np.arange(8) != 2, x * x, x), x[1::2], x.reshape(4, 2).sum(0), total + x, total]
    for actual, wanted in zip(given, expected):
        np.testing.assert_array_equal(actual, wanted)


@each_dtype
@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts(dtype, layout):
    x = numbers([5, 37], dtype)
    for _ in range(2):
        out = LAYOUTS[layout](np.zeros_like(x))
        COPY[1](out, LAYOUTS[layout](x))
        np.testing.assert_array_equal(out, x)


@pytest.mark.parametrize("dtype", [torch.complex64, torch.complex128], ids=str)
def test_lazy_views_of_torch(dtype):
    x = torch.randn(5, 37, dtype=dtype)
    out = torch.empty_like(x)
    for view in x, x, x, x.conj(), torch._neg_view(x), torch._neg_view(x.conj()):
        COPY[1](out, view)
        assert torch.equal(out, view)
    with pytest.raises(tg.LaunchError, match="resolve_conj"):
        COPY[1](out.conj(), x)


@pytest.mark.parametrize("kind", [complex, np.complex64, np.complex128])
def test_scalar_arguments(kind):
    kernel = kernel_of(["a", "n", "b", "out"], "tg.store(a * n + b, out, offsets=[])")
    out = np.zeros((), "c16")
    for n in range(4):
        kernel[1](kind(1.5 - 2j + n), n, kind(4j), out)
        assert out == (1.5 - 2j + n) * n + 4j


def test_constants_differ_in_the_sign_of_a_zero():
    kernel = kernel_of(["out", "Z: tg.ConstExpr"], "tg.store(tg.sqrt(Z), out, offsets=[])")
    out = np.zeros((), "c8")
    for zero, root in [(0.0, 2j), (-0.0, -2j)] * 2:
        kernel[1](out, complex(-4, zero))
        assert out == root


@each_dtype
def test_print(dtype, capsys):
    x = np.array([1.5 - 2j, 0.1j], dtype)
    kernel_of(["x"], "z = tg.load(x, [2], offsets=[0])\nprint(z, f'and {z[1]}', 1j)")[1](x)
    assert capsys.readouterr().out == f"{x} and {x[1]!s} 1j\n"


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        *(
            (f"tg.{name}(z, z)", "needs real numbers")
            for name in ("less", "maximum", "remainder", "bitwise_and")
        ),
        *((f"z.{name}()", "needs real numbers") for name in ("floor", "sign", "relu", "tanh")),
        *((f"r = z.{name}(0)", "has no order") for name in ("max", "argmin", "sort", "softmax", "cummax")),
        ("tg.atomic_max(z, x, [0])", "has no order"),
        ("tg.atomic_exchange(z, x, [0])", "cannot take complex64"),
        ("z.to(tg.float32)", r"take its \.real"),
        ("float(z[0])", r"take its \.real"),
        ("tg.store(z, y, offsets=[0])", r"take its \.real"),
        ("tg.load(y, [8], offsets=[0], pad_value=1j)", r"take its \.real"),
        ("z.bitcast(tg.int64)", "bitcast needs real numbers"),
        ("tg.complex(z, 1)", "needs real parts"),
        ("tg.gather(y, [z])", "must be an integer"),
    ],
)
def test_refusals(line, complaint):
    with pytest.raises(tg.CompileError, match=complaint):
        kernel_of(["x", "y"], f"z = tg.load(x, [8], offsets=[0])\n{line}")[1](np.zeros(8, "c8"), np.zeros(8))
