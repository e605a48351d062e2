"""The index algebra: every rewrite must equal lane-by-lane evaluation in Python's integers."""

import operator
import random

import pytest

import tegula as tg
from tegula.errors import Span
from tegula.ir.index import Apply, Broadcast, Const, Ramp, Sum, Var, apply, slope, substitute
from tegula.ir.index.algebra import solvable_comparison
from tegula.ir.index.runs import carries_matter, run_from, run_quotients

MEANINGS = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "floor_divide": lambda a, b: a // b if b else 0,
    "remainder": lambda a, b: a % b if b else 0,
    "minimum": min,
    "maximum": max,
    "less": operator.lt,
    "less_equal": operator.le,
    "equal": operator.eq,
    "not_equal": operator.ne,
    "negative": operator.neg,
    "nonnegative": lambda a: a >= 0,
    "convert": int,
    "bitwise_not": operator.not_,
}
ARITHMETIC, COMPARISONS = list(MEANINGS)[:7], list(MEANINGS)[7:11]
X, Y = Var("x", bounds=(-100, 100)), Var("y", bounds=(-100, 100))
POSITIVE, ANY = Var("n", bounds=(1, 2**48)), Var("w", bounds=tg.int64.limits)


def wrapped(number, dtype=tg.int64):
    low, high = dtype.limits
    return (number - low) % (high - low + 1) + low


def value(expr, values, lane=0):
    if isinstance(expr, Const | Var):
        return values.get(expr, expr.constant)
    args = [value(arg, values, lane) for arg in expr.args]
    if isinstance(expr, Sum):
        known, result = dict(zip(expr.args, args)), 0
        for factors, term in expr.terms.items():
            for factor in factors:
                term *= known[factor]
            result += term
    elif isinstance(expr, Apply):
        result = MEANINGS[expr.name](*args)
    else:
        result = args[0] + lane * args[1] if isinstance(expr, Ramp) else args[0]
    result = wrapped(result, expr.dtype)
    assert expr.bounds[0] <= result <= expr.bounds[1], expr
    return result


def random_values(rng):
    edges = [*tg.int64.limits, 2**63 - 3, -1, rng.randint(-(2**63), 2**63 - 1)]
    lengths = [1, 3, 8, 2**48]
    return {
        X: rng.randint(-100, 100),
        Y: rng.randint(-9, 9),
        POSITIVE: rng.choice(lengths),
        ANY: rng.choice(edges),
    }


def random_tree(rng, depth, leaf):
    if not depth or rng.random() < 0.2:
        return leaf()
    name = rng.choice(ARITHMETIC)
    by_constant = name in ("mul", "floor_divide", "remainder") and rng.random() < 0.7
    right = (
        Const(rng.choice([-4, -2, 0, 1, 2, 3, 4, 8, 16]))
        if by_constant
        else random_tree(rng, depth - 1, leaf)
    )
    return name, random_tree(rng, depth - 1, leaf), right


def built(tree):
    return apply(tree[0], *map(built, tree[1:])) if isinstance(tree, tuple) else tree


def direct(tree, values, lane=0):
    if not isinstance(tree, tuple):
        return value(tree, values, lane)
    return wrapped(MEANINGS[tree[0]](*(direct(part, values, lane) for part in tree[1:])))


def random_scalar(rng):
    return rng.choice([X, Y, POSITIVE, ANY, Const(rng.randint(-9, 9)), 8 * X + rng.randint(-8, 8), 2**61 * Y])


@pytest.mark.parametrize("seed", range(10))
def test_ramp_rewrites_equal_lane_by_lane_evaluation(seed):
    rng = random.Random(seed)

    def leaf():
        stride = rng.choice([-8, -2, -1, 0, 1, 1, 2, 4, 8, Y])
        return Ramp(random_scalar(rng), stride, 4) if rng.random() < 0.7 else Broadcast(random_scalar(rng), 4)

    for _ in range(300):
        tree = random_tree(rng, 3, leaf)
        tree = (rng.choice(COMPARISONS), tree, random_tree(rng, 1, leaf)) if rng.random() < 0.3 else tree
        expr = built(tree)
        for values in (random_values(rng) for _ in range(4)):
            for lane in range(4):
                assert value(expr, values, lane) == direct(tree, values, lane), (tree, values)


@pytest.mark.parametrize("seed", range(10))
def test_a_ramp_pushed_through_scalar_rules_equals_each_lane(seed):
    rng, axis = random.Random(seed), Var("i", bounds=(-50, 50))
    for _ in range(300):
        tree = random_tree(rng, 4, lambda: axis if rng.random() < 0.4 else random_scalar(rng))
        tree = (rng.choice(COMPARISONS), tree, random_scalar(rng)) if rng.random() < 0.3 else tree
        vector = substitute(built(tree), {axis: Ramp(4 * Var("j", bounds=(-10, 10)), 1, 4)})
        for values in (random_values(rng) for _ in range(3)):
            values[Var("j", bounds=(-10, 10))] = j = rng.randint(-10, 10)
            for lane in range(4):
                assert value(vector, values, lane) == direct(tree, values | {axis: 4 * j + lane}), (
                    tree,
                    values,
                )


def test_each_rule_gives_its_simple_form():
    ramp, splat = Ramp(X, 2, 4), Broadcast(Y, 4)
    rules = [
        (ramp + Ramp(Y, 3, 4), Ramp(X + Y, 5, 4)),
        (ramp - Ramp(Y, 2, 4), Broadcast(X - Y, 4)),
        (ramp + splat, Ramp(X + Y, 2, 4)),
        (splat - ramp, Ramp(Y - X, -2, 4)),
        (ramp * splat, Ramp(X * Y, 2 * Y, 4)),
        (ramp < Ramp(Y, 2, 4), Broadcast(X < Y, 4)),
        (apply("minimum", splat, Broadcast(X, 4)), Broadcast(apply("minimum", Y, X), 4)),
        (ramp // 2, Ramp(X // 2, 1, 4)),
        (ramp % 2, Broadcast(X % 2, 4)),
        (Ramp(8 * X + 1, 1, 4) // 8, Broadcast(X, 4)),
        (Ramp(8 * X + 1, 1, 4) % 8, Ramp(1, 1, 4)),
        (Ramp(-1, 2, 4) // 2, Ramp(-1, 1, 4)),
    ]
    assert [found for found, _ in rules] == [simple for _, simple in rules]
    assert isinstance(ramp * ramp, Apply)
    assert isinstance(Ramp(8 * X + 5, 1, 4) // 8, Apply)


def test_narrow_ramps_wrap_at_their_own_width():
    ramp = Ramp(Const(120, tg.int8), Const(4), 4)
    assert (ramp.dtype, ramp.stride.dtype) == (tg.int8, tg.int8)
    assert [value(ramp // 4, {}, lane) for lane in range(4)] == [30, 31, -32, -31]


def test_equality_is_structural_and_ignores_the_span():
    span = Span("kernel.py", 1, 0, 4, "ramp", "kernel")
    assert {Ramp(X + 1, 1, 4, span), Ramp(1 + X, 1, 4)} == {tg.views.Ramp(X + 1, 1, 4)}
    assert Ramp(X, 1, 4) != Ramp(X, 1, 8)
    assert (Ramp(X, 1, 4, span) * 3).span is span


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Ramp(X, 1, 1), "lanes above 1"),
        (lambda: Ramp(X, 1, Y), "constant number of lanes"),
        (lambda: Ramp(0.5, 1, 4), "integers"),
        (lambda: Broadcast(Ramp(X, 1, 4), 4), "scalars"),
        (lambda: Ramp(X, 1, 4) + Ramp(X, 1, 8), "4 and 8 lanes"),
    ],
)
def test_malformed_vectors_are_refused(make, message):
    with pytest.raises(tg.TegulaError, match=message):
        make()


def test_splitting_an_index_and_joining_it_cancels():
    assert ANY // POSITIVE * POSITIVE + ANY % POSITIVE is ANY
    assert (ANY % POSITIVE).bounds == (0, 2**48 - 1)


def test_known_ranges_make_a_comparison_solvable():
    digit = (X + ANY) % POSITIVE + Y
    assert (digit < POSITIVE).name == "less"
    found = solvable_comparison("less", [digit, POSITIVE], [(-100, 2**48 + 100), POSITIVE.bounds])
    assert (found.name, slope(found.args[0], Y)) == ("nonnegative", Const(-1))


@pytest.mark.parametrize("seed", range(5))
def test_quotients_stay_the_same_over_each_run(seed):
    rng, axis, start = random.Random(seed), Var("i", bounds=(0, 19)), Var("start", bounds=(0, 19))
    quotients = run_quotients([(axis + X) // 5 + (axis + ANY) // POSITIVE + 2 * axis // 7], axis)
    assert len(quotients) == 2
    steady, stop = run_from(quotients, axis, start, Const(20))
    for _ in range(200):
        values = random_values(rng) | {start: rng.randint(0, 19)}
        assert values[start] < value(stop, values) <= 20
        for position in range(values[start], value(stop, values)):
            assert all(value(q, values | {axis: position}) == value(steady[q], values) for q in quotients)


def test_carries_matter_unless_every_quotient_has_a_factor_of_zero():
    axis = Var("i", bounds=(0, 19))
    row, column = (axis + X) // POSITIVE, (axis + X) % POSITIVE
    matter = carries_matter([row * Y + column], axis)
    assert [value(matter, {POSITIVE: 3, Y: stride}) for stride in (3, 4, 0)] == [False, True, True]
    for root in row, row * axis + 1, apply("minimum", row, 5), (row + 1) < Y:
        assert carries_matter([root], axis).constant is True


@pytest.mark.parametrize("make", [lambda: Ramp(0, 1, 4) + 1.5, lambda: Ramp("a", 1, 4)])
def test_only_integers_make_indices(make):
    with pytest.raises(tg.TegulaError, match="made from integers"):
        make()
