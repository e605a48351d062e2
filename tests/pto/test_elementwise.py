"""The 28 elementwise operations against NumPy, at each level and for each type."""

import math
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest

from tests.pto.writing import ELEMENTS, Program, numpy_type
from tests.support import FLOATS, assert_close, sample

SHAPE = 3, 21


def truncated(a, b):
    return a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b


EVERY_TYPE = {
    "tadd": lambda a, b: a + b,
    "tsub": lambda a, b: a - b,
    "tmul": lambda a, b: a * b,
    "tdiv": truncated,
    "tmin": lambda a, b: np.minimum(a, b),
    "tmax": lambda a, b: np.maximum(a, b),
    "trem": lambda a, b: np.remainder(a, b),
    "tfmod": lambda a, b: np.fmod(a, b),
    "tprelu": lambda a, b: np.where(a > 0, a, a * b),
    "tabs": lambda a: np.abs(a),
    "tneg": lambda a: -a,
    "trelu": lambda a: np.maximum(a, 0),
}
OF_INTEGERS = {
    "tand": lambda a, b: a & b,
    "tor": lambda a, b: a | b,
    "txor": lambda a, b: a ^ b,
    "tshl": lambda a, b: a << b,
    "tshr": lambda a, b: a >> b,
    "tnot": lambda a: ~a,
}
OF_FLOATS = {
    "texp": lambda a: np.exp(a),
    "tlog": lambda a: np.log(a),
    "tsqrt": lambda a: np.sqrt(a),
    "trsqrt": lambda a: 1 / np.sqrt(a),
    "trecip": lambda a: 1 / a,
}
COMPARISONS = {
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
}


@pytest.mark.parametrize("level", [1, 2])
@pytest.mark.parametrize("element", ELEMENTS)
@np.errstate(all="ignore")
def test_arithmetic_and_masks(backend, element, level):
    dtype, program = numpy_type(element), Program(level)
    a, b, c = (sample(SHAPE, dtype, seed) for seed in range(3))
    b[0], b[1, :4] = np.arange(SHAPE[1]), a[1, :4]
    if dtype in FLOATS:
        a[2, :3] = np.nan, np.inf, -0.0
    tiles = [program.load(array) for array in (a, b, c)]
    wide = [array.astype(np.float64) if dtype in FLOATS else array for array in (a, b)]
    expected = {"taddc": (a + b) + c, "tsubc": (a - b) + c}
    counts = dict.fromkeys(expected, 3)
    for name, rule in (EVERY_TYPE | (OF_FLOATS if dtype in FLOATS else OF_INTEGERS)).items():
        counts[name] = rule.__code__.co_argcount
        expected[name] = rule(*wide[: counts[name]])
    actual = {
        name: program.store(program.op(name, tiles[:count], program.tile(element, SHAPE)))
        for name, count in counts.items()
    }
    for mode, rule in COMPARISONS.items():
        mask = program.op("tcmp", tiles[:2], program.tile("ui8", (3, 3)), f"{{cmpMode = #pto<cmp {mode}>}}")
        actual[mode], expected[mode] = program.store(mask), np.packbits(rule(*wide), 1, "little")
    bits = sample(SHAPE, bool, 4)
    loaded = program.load(np.packbits(bits, 1, "little").view(np.int8))
    for name, packed, chosen in (("tsel", loaded, bits), ("tsel of tcmp", mask, wide[0] >= wide[1])):
        actual[name] = program.store(
            program.op("tsel", [packed, tiles[0], tiles[2]], program.tile(element, SHAPE))
        )
        expected[name] = np.where(chosen, a, c)
    program.run()
    for name, values in expected.items():
        assert_close(actual[name], values, 4 if name in OF_FLOATS else 0, name)


ROUNDINGS = {
    "RINT": round,
    "CAST_RINT": round,
    "ROUND": lambda x: math.trunc(x + Fraction(1 if x > 0 else -1, 2)),
    "FLOOR": math.floor,
    "CEIL": math.ceil,
    "TRUNC": math.trunc,
    "ODD": lambda x: x if x.denominator == 1 else math.floor(x) | 1,
    "NONE": None,
}
NUMBERS = [
    0,
    1,
    0.5,
    1.5,
    2.5,
    2.75,
    127.5,
    200,
    257,
    2049,
    65519,
    70000,
    2**24 + 1,
    2**31,
    2**40 + 1,
    1e19,
    3.4e38,
    math.inf,
]


def converted(number, source, target, mode, saturate):
    """By exact arithmetic on one number."""
    rounding = ROUNDINGS[mode] or (round if target in FLOATS else math.trunc)
    if target not in FLOATS:
        info = np.iinfo(target)
        if not math.isfinite(number):
            return 0 if math.isnan(number) or not saturate else info.max if number > 0 else info.min
        whole = int(rounding(Fraction(number)))
        return (
            min(max(whole, info.min), info.max) if saturate else (whole - info.min) % 2**info.bits + info.min
        )
    if not math.isfinite(number) or not number:
        return number
    info, exact = ml_dtypes.finfo(target), Fraction(number)
    exponent = abs(number).bit_length() if isinstance(number, int) else math.frexp(number)[1]
    unit = 1 if source == target else Fraction(2) ** (exponent - 1 - info.nmant)
    result, largest = float(rounding(exact / unit) * unit), float(info.max)
    stays_finite = saturate or mode in ("TRUNC", "ODD", "FLOOR" if number > 0 else "CEIL")
    return result if abs(result) <= largest else math.copysign(largest if stays_finite else math.inf, result)


@pytest.mark.parametrize("level", [1, 2])
@pytest.mark.parametrize("element", ELEMENTS)
@np.errstate(all="ignore")
def test_conversions(backend, element, level):
    source, program = numpy_type(element), Program(level)
    numbers = [sign * number for number in NUMBERS for sign in (1, -1)]
    if source in FLOATS:
        values = np.array([[*numbers, math.nan]]).astype(source)
    else:
        info = np.iinfo(source)
        values = np.array([[int(min(max(number, info.min), info.max)) for number in numbers]], source)
    exact = values.astype(np.float64 if source in FLOATS else object)[0].tolist()
    tile, cases = program.load(values), []
    for place, target in enumerate(ELEMENTS):
        choices = [(mode, saturation) for mode in ROUNDINGS for saturation in ("ON", "OFF")]
        # Compiling all 192 takes seconds, so the CPU sees each mode on some pairs of types.
        if backend == "cpu":
            choices = choices[(place + 3 * ELEMENTS.index(element) + level) % 7 :: 7]
        for mode, saturation in choices:
            attributes = f"{{rmode = #pto<round_mode {mode}>, sat_mode = #pto<saturation_mode {saturation}>}}"
            result = program.store(program.op("tcvt", [tile], program.tile(target, values.shape), attributes))
            cases.append((result, mode, saturation))
    program.run()
    for result, mode, saturation in cases:
        expected = [[converted(number, source, result.dtype, mode, saturation == "ON") for number in exact]]
        assert_close(result, expected, 0, f"{result.dtype} {mode} {saturation}")


def test_a_conversion_rounds_to_even_and_saturates_by_default(backend):
    program = Program()
    tile = program.load(np.array([[0.5, 1.5, 300]], np.float32))
    plain = program.store(program.op("tcvt", [tile], program.tile("i8", (1, 3))))
    wrapping = program.store(
        program.op("tcvt", [tile], program.tile("i8", (1, 3)), "{satmode = #pto<saturation_mode OFF>}")
    )
    program.run()
    assert (plain.tolist(), wrapping.tolist()) == ([[0, 2, 127]], [[0, 2, 44]])
