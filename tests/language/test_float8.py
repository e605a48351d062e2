import ml_dtypes
import numpy as np
import pytest
import torch

import tegula as tg
from tegula.ir.type_rules import ROUND_MODES
from tests.support import DTYPES, FLOAT8S, LAYOUTS, check, compute, kernel_of, small, tile, typed, wide

pytestmark = [pytest.mark.usefixtures("backend"), pytest.mark.parametrize("dtype", FLOAT8S, ids=str)]

CODES = np.arange(256, dtype=np.uint8)


@np.errstate(all="ignore")
def rounded(values, dtype, mode):
    """Chooses between the two neighbours in a table of the format, which goes on one step past its end."""
    sizes = wide(CODES[:128].view(dtype))
    sizes = sizes[np.isfinite(sizes)]
    sizes, size = np.append(sizes, 2 * sizes[-1] - sizes[-2]), abs(wide(values))
    end = len(sizes) - 1
    below = np.searchsorted(sizes, size, "right") - 1
    above = np.minimum(below + (sizes[below] != size), end)
    middle = (sizes[below] + sizes[above]) / 2
    away = {
        "rint": (size > middle) | ((size == middle) & (below % 2 == 1)),
        "round": size >= middle,
        "floor": values < 0,
        "ceil": values > 0,
        "trunc": False,
        "odd": below % 2 == 0,
    }[mode]
    overflows = {"rint": True, "round": True, "odd": False}.get(mode, away)
    codes = np.minimum(np.where(away, above, below), np.where(overflows, end, end - 1))
    return np.copysign(
        np.where(np.isfinite(size), wide(codes.astype(np.uint8).view(dtype)), size), wide(values)
    )


def near_every_boundary(dtype, source):
    points = np.unique(wide(CODES[np.isfinite(CODES.view(dtype))].view(dtype)))
    points = np.r_[points, (points[1:] + points[:-1]) / 2, 464, 480, 61440, 65536].astype(source)
    info = np.finfo(source)
    far = np.array([info.max, info.smallest_subnormal, info.smallest_normal, np.inf, np.nan], source)
    values = np.r_[points, np.nextafter(points, source(np.inf)), np.nextafter(points, source(-np.inf)), far]
    return np.r_[values, -values]


def assert_same_codes(actual, expected):
    np.testing.assert_array_equal(actual.view(np.uint8), expected.view(np.uint8))


def assert_same_numbers(actual, expected):
    """Zeros have a sign, but NaN need not keep its own."""
    actual, expected = wide(actual), wide(expected)
    np.testing.assert_array_equal(actual, expected)
    np.testing.assert_array_equal(np.signbit(actual[actual == 0]), np.signbit(expected[actual == 0]))


@np.errstate(all="ignore")
def test_every_code_converts_to_every_dtype(dtype):
    a, targets = CODES.view(dtype), DTYPES + FLOAT8S
    results = compute([f"{x}.to('{each}')" for each in targets for x in "ab"], a=tile(a), b=tile(wide(a)))
    for target, direct, from_float64 in zip(targets, results[::2], results[1::2]):
        assert direct.dtype == target
        np.testing.assert_array_equal(wide(direct), wide(from_float64))
        if target.kind not in "biu":
            assert_same_numbers(direct, a.astype(target))


@np.errstate(all="ignore")
@pytest.mark.parametrize("source", ["float16", "bfloat16", "int16"])
def test_every_16_bit_value_converts_as_in_ml_dtypes(dtype, source):
    values = np.arange(2**16, dtype=np.uint16).view(source)
    out = np.empty(2**16, dtype)
    place = "tile_id=[tg.block_idx()]"
    kernel_of(["out", "x"], f"tg.store(tg.load(x, [2**14], {place}), out, {place})")[4](out, values)
    assert_same_numbers(out, values.astype(dtype))


@np.errstate(all="ignore")
@pytest.mark.parametrize("source", [np.float32, np.float64])
def test_each_mode_rounds_once(dtype, source):
    values = near_every_boundary(dtype, source)
    results = compute([f"a.to('{dtype}', {mode!r})" for mode in (None, *ROUND_MODES)], a=tile(values))
    for mode, result in zip(("rint", *ROUND_MODES), results):
        assert_same_numbers(result, rounded(values, dtype, mode).astype(dtype))
    assert_same_numbers(results[0], values.astype(dtype))


def test_integers_and_constants_round_in_each_mode(dtype):
    values = np.array([0, 17, -19, 449, -465, 57345, 2**24 + 1, 2**63 - 1, -(2**63)])
    table = {f"a.to('{dtype}', '{mode}')": rounded(values, dtype, mode) for mode in ROUND_MODES}
    table |= {
        f"tg.full([], -0.3).to('{dtype}', '{m}')": rounded(np.array(-0.3), dtype, m) for m in ROUND_MODES
    }
    table[f"b.to('{dtype}', 'floor')"] = [1, -2]
    check(table, ulps=0, a=tile(values), b=tile(np.array([1.5, -1.5], dtype)))


def test_moves_keep_every_code(dtype):
    a = CODES.view(dtype).reshape(16, 16)
    table = {
        "a.T[::-1]": a.T[::-1],
        "tg.concat(a, a[:1])": np.concatenate([a, a[:1]]),
        "tg.where(tg.arange(16) < 3, a, 2)": np.where(np.arange(16) < 3, a, dtype.type(2)),
        "tg.gather(x, [tg.arange(3) * 7, 15])": a[::7, 15],
        "tg.load(x.permute([1, 0]), [3], offsets=[1, 14], pad_value=-1.5)": np.array(
            [*a[14:, 1], -1.5], dtype
        ),
        "tg.load(x, [3], offsets=[1, 14]).fill(s)": np.array([*a[1, 14:], 3], dtype),
        "a.bitcast(tg.int8).bitcast(a.dtype)": a,
        "a.at[n].set(a[0])[n]": a[0],
        "carried": a.T,
    }
    setup = "carried = a\nfor _ in range(n):\n    carried = carried.T if n > 2 else carried"
    for actual, expected in zip(compute(table, setup, a=tile(a), x=a, s=dtype.type(3), n=3), table.values()):
        assert actual.dtype == dtype
        assert_same_codes(actual, expected)


def test_arithmetic_is_in_float32(dtype):
    a = np.array([448, -3, 0.25, 20], dtype)
    x = wide(a)
    table = {
        "a * a": x * x,
        "a * 1000.0 + 1": x * 1000 + 1,
        "a / tg.full([4], 3, tg.int8)": x / 3,
        "-a": -x,
        "a**2": x**2,
        "tg.sqrt(abs(a))": np.sqrt(abs(x)),
        "a.sum()": x.sum(),
        "a.cumsum(0)": x.cumsum(),
        "a.mean()": x.mean(),
        "a.valid(0, 0).max()": -np.inf,
        "tg.where(a > 0, a, tg.full([], 1001, tg.int32))": np.where(x > 0, x, 1001),
    }
    table = {text: typed(values, np.float32) for text, values in table.items()}
    table |= {"a > 19.9": x > 19.9, "a.sort()": typed(np.sort(x), dtype), "a.argmin()": 1}
    check(table | {"a * a.to(tg.bfloat16)": typed(x * x, ml_dtypes.bfloat16)}, a=tile(a))


@pytest.mark.parametrize("other", [*FLOAT8S, "bfloat16", "float32"], ids=str)
def test_products_at_an_edge(dtype, other):
    a, b = (wide(small((13, 29), "i1")) * 128).astype(dtype), small((29, 17), other, 1)
    [product] = compute(["(a @ b)[:13, :17]"], a=tile(a, (16, 32)), b=tile(b, (32, 32)))
    assert product.dtype == np.float32
    np.testing.assert_array_equal(product, wide(a) @ wide(b))


def test_a_scan_that_keeps_the_dtype(dtype):
    @tg.jit
    def latest(left, right):
        return tg.where(right == 0, left, right)

    x = np.array([1, 0, 0, -2, 0], dtype)
    body = "tg.store(tg.associative_scan(latest, tg.load(x, [8], offsets=[0]), 0), x, offsets=[0])"
    kernel_of(["x"], body, latest=latest)[1](x)
    assert wide(x).tolist() == [1, 1, 1, -2, -2]


def test_layouts_and_tensors(dtype):
    copy = kernel_of(["out", "x"], "tg.store(tg.load(x, [8, 64], offsets=[0, 0]), out, offsets=[0, 0])")
    x = small((5, 37), dtype)
    for layout in LAYOUTS.values():
        out = layout(np.zeros_like(x))
        copy[1](out, layout(x))
        assert_same_codes(out, x)
    out = torch.zeros(37, 5, dtype=getattr(torch, dtype.name)).T
    values = torch.linspace(-440, 440, 185).reshape(5, 37)
    for _ in range(3):
        copy[1](out, values)
        assert torch.equal(out.float(), values.to(out.dtype).float())


def test_print(dtype, capsys):
    kernel_of(["x"], "print(tg.load(x, [2], offsets=[0]))")[1](np.array([1.5, -448], dtype))
    assert capsys.readouterr().out == f"{np.float32([1.5, -448])}\n"


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ("tg.atomic_add(t, x, [0])", "cannot accumulate in the tensor x"),
        ("tg.where(t > 0, t, 1e6)", "is 1000000.0, which float8"),
        ("tg.load(x, [8], offsets=[0], pad_value=1e6)", "pad_value is 1000000.0"),
        ("t << 1", "needs integers"),
    ],
)
def test_refusals(dtype, line, complaint):
    with pytest.raises(tg.CompileError, match=complaint):
        kernel_of(["x"], f"t = tg.load(x, [8], offsets=[0])\n{line}")[1](np.zeros(8, dtype))


def test_an_infinity_is_kept_or_refused(dtype):
    kernel = kernel_of(["x"], "tg.store(tg.full([2], -inf), x, offsets=[0])")
    x = np.zeros(2, dtype)
    if dtype == ml_dtypes.float8_e4m3fn:
        with pytest.raises(tg.CompileError, match="-448 to 448"):
            kernel[1](x)
    else:
        kernel[1](x)
        assert wide(x).tolist() == [-np.inf] * 2
