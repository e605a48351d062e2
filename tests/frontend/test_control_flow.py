"""Each helper here must give the same answers in a kernel as it does in plain Python."""

import collections
import itertools

import numpy as np
import pytest

import tegula as tg
from tests.support import check, kernel_of, tile, typed

pytestmark = pytest.mark.usefixtures("backend")


def branches(a, b):
    if a < 0:
        result = 1
    elif a == b:
        result = 2.5
    elif 0 <= b < a <= 5:
        result = a
    else:
        result = -b if b % 2 else b
    return result


def logic(a, b):
    chosen = (a and b) + (a or 7) * 10 + (not a) * 100
    return chosen + 1000 * (a > 0 and (b < 0 or not b % 2)) + (a > b) - (a < b)


def short_circuit(a, b):
    count = 0
    if a > 0 and (count := count + b) > 2:
        count += 100
    return count + (a in (1, 5, b)) + 2 * (b not in [0, 2]) + 4 * ((a, b) == (5, 5))


def builtins(a, b):
    quotient, remainder = divmod(a, 3)
    whole = min(a, b, 2) + max([a, b]) + abs(a) + len([a, b]) + sum([a, b]) + quotient * remainder
    return whole + int(a / 2) + float(b) / 4 + round(b / 2) + bool(a) + a**2


def unpacking(a, b):
    (a, b), c = (b, a), a - b
    first, *middle, last = [a, b, c, a * b]
    x = y = middle[1]
    x += 1
    named = {"first": first, "last": last}
    return named["first"] + 3 * named["last"] + 5 * x + 7 * y + max(*middle)


def ranges(a, b):
    total = 0
    for i in range(a):
        total += i
    for i in range(a, b):
        total = total * 2 + i
    for i in range(a, b, -2):
        total = total * 3 + i
    for i in reversed(range(b, 9, 4)):
        total = total * 2 - i
    if b:
        for i in range(-a, a, b):
            total = total * 2 + i
    return total


def loop_variable(a, b):
    i = -9
    for i in range(a):
        a -= 1
        i += b
    return i * 100 + a


def break_and_continue(a, b):
    total = 0
    for i in range(9):
        if i == a:
            continue
        for j in range(i):
            if j == b:
                break
            if (i + j) % 3 == 0:
                continue
            total += j
        if total > 20 + a:
            break
        total += 1
    return total


def while_loops(a, b):
    steps, n = 0, abs(a * b) + 1
    while n != 1:
        n = n // 2 if n % 2 == 0 else 3 * n + 1
        steps += 1
        if steps % 4:
            continue
        if steps > 12:
            break
    while True:
        b += 3
        if b > a:
            return steps * 100 + b


def early_returns(a, b):
    if a < 0:
        return -1
    for i in range(a):
        for j in range(b):
            if i * j == 2:
                return 10 * i + j
            if j > i:
                break
        if i == 4:
            return 0.5
    if b == 2:
        return 99
    return a


def unrolled_exits(a, b):
    total = 0
    for i, weight in enumerate((3, 5, 7, 11)):
        if i == a:
            continue
        if i == b:
            break
        if total == a + 3:
            return -total
        total += weight
    return total


def carried_structures(a, b):
    pair, named, x = (0, 1), {"sum": 0}, 1
    for _ in range(a):
        pair = pair[1], pair[0] + pair[1]
        named = {"sum": named["sum"] + b}
        x = x / 2
    return pair[0] + named["sum"] + x


Pair = collections.namedtuple("Pair", "first second")


def structures_past_an_exit(a, b):
    if a > 0:
        named = {"pair": Pair(a * b, 1)}
    else:
        return 0
    return named["pair"].first


def iterators_in_a_loop(a, b):
    total = 0
    pairs = zip([a, b], [2, 3])
    for _ in range(1):
        for x, y in pairs:
            total += x / y
    return total + sum([x * k for k, x in enumerate([a, b]) if k])


def retyped_temporaries(a, b):
    for i in range(a):
        scratch = (i, i)
        b += scratch[1]
    for i in range(a):
        scratch = i * 0.5
        b += scratch
    return b


FUNCTIONS = [
    branches,
    logic,
    short_circuit,
    builtins,
    unpacking,
    ranges,
    loop_variable,
    break_and_continue,
    while_loops,
    early_returns,
    unrolled_exits,
    carried_structures,
    structures_past_an_exit,
    iterators_in_a_loop,
    retyped_temporaries,
]


@tg.jit
def tabulate(out, helper: tg.ConstExpr):
    i, j = tg.block_idx(0), tg.block_idx(1)
    tg.store(helper(i - 3, j - 3), out, offsets=[i, j])


@pytest.mark.parametrize("function", FUNCTIONS)
def test_a_kernel_agrees_with_python(function):
    out = np.zeros((11, 11))
    tabulate[11, 11](out, tg.jit(function))
    expected = [function(a, b) for a, b in itertools.product(range(-3, 8), repeat=2)]
    np.testing.assert_allclose(out.ravel(), expected, rtol=1e-15)


@pytest.mark.parametrize(
    "bounds",
    [(-(2**63), 2**63 - 1, 2**62), (2**63 - 1, -(2**63), -(2**63)), (2**63 - 3, 2**63 - 1, 5)],
    ids=str,
)
def test_ranges_at_the_ends_of_int64(bounds):
    setup = "count = last = 0\nfor last in tg.range(a, b, c, unroll_factor=3):\n    count += 1"
    check({"count": len(range(*bounds)), "last": range(*bounds)[-1]}, setup, **dict(zip("abc", bounds)))


@pytest.mark.parametrize("n", [0, 3])
def test_a_literal_takes_the_type_that_the_body_gives_it(n):
    setup = """
        total, late, later = 0, 0, 0
        for i in tg.range(n, unroll_factor=2):
            later, late, total = late, total, total + a
    """
    table = {
        name: typed([max(n - lag, 0)] * 3, np.float16) for lag, name in enumerate(["total", "late", "later"])
    }
    check(table, setup, n=n, a=tile(np.ones(3, np.float16)))


def test_constant_conditions_compile_one_branch():
    setup = """
        result = tg.arange(2)
        for k in tg.static_range(1, 4):
            if k == 9 or bias is not None:
                undefined(bias)
            result = tg.concat(result, tg.full([k], k))
    """
    check({"result": [0, 1, 1, 2, 2, 3, 3, 3]}, setup, bias=None)


def test_a_kernel_can_return_early():
    out = np.zeros(4)
    body = "if tg.block_idx() % 2:\n    return\ntg.store(1, out, offsets=[tg.block_idx()])"
    kernel_of(["out"], body)[4](out)
    assert out.tolist() == [1, 0, 1, 0]


def test_tensors_can_be_chosen_and_swapped():
    setup = """
        for _ in range(n):
            tg.store(tg.load(x, [2], offsets=[0]) + 1, y, offsets=[0])
            x, y = y, x
        other = y if n > 1 else x
    """
    table = {"tg.load(x, [3], offsets=[0])": [3, 3, 0], "other.shape[0]": 2}
    check(table, setup, x=np.zeros(2), y=np.zeros(6)[::2], n=3)


def test_helpers_take_defaults_keywords_stars_and_recursion():
    @tg.jit
    def power(x, n: tg.ConstExpr = 2):
        return x if n == 1 else x * power(x, n - 1)

    @tg.jit
    def both(*terms, **options):
        return sum(terms), options["scale"] * terms[0]

    out = np.zeros(2)
    body = "a, b = both(*[power(x), power(n=3, x=x)], scale=10)\ntg.store(tg.ramp(a, b, 2), out, offsets=[0])"
    kernel_of(["out", "x"], body, power=power, both=both)[1](out, 2)
    assert out.tolist() == [12, 52]


def test_assertions_name_the_values_the_line_and_the_block():
    kernel = kernel_of(["n"], "assert tg.block_idx(1) != n, f'n is {n}'")
    kernel[1, 3](3)
    with pytest.raises(tg.LaunchError, match=r"(?s)assertion failed: n is 2 \(in block \(0, 2\)\).*:3"):
        kernel[1, 3](2)


def test_a_step_of_zero_is_a_fault():
    with pytest.raises(tg.LaunchError, match="step of a range is 0"):
        kernel_of(["n"], "for i in range(0, 3, n):\n    pass")[1](0)


def test_print(capfd):
    body = """
        for i in range(2):
            print("step", i, tg.arange(3) + i, f"of {n}", (i > 0, 0.5), x.dtype, sep="|")
    """
    kernel_of(["x", "n"], body)[1](np.zeros(1), 1.5)
    lines = ["step|0|[0 1 2]|of 1.5|(False, 0.5)|float64", "step|1|[1 2 3]|of 1.5|(True, 0.5)|float64"]
    assert capfd.readouterr().out.splitlines() == lines
