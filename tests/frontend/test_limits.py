"""Past a limit a kernel is refused at once. Below the limits, work is linear in its length."""

import cProfile
import pstats
import re
from pathlib import Path

import numpy as np
import pytest

import tegula as tg
from tegula.frontend import budget
from tegula.language import limits
from tests.support import define, kernel_of

HELPERS = define(
    """
@tg.jit
def ping(t): return pong(t) + 1
@tg.jit
def pong(t): return ping(t) + 1
@tg.jit
def fibonacci(k):
    if k < 2:
        return k
    else:
        return fibonacci(k - 1) + fibonacci(k - 2)
@tg.jit
def halves(t): return t if len(t) == 1 else halves(t[::2]) + halves(t[1::2])
@tg.jit
def f0(t): return t * t
"""
    + "".join(f"@tg.jit\ndef f{k + 1}(t): return f{k}(f{k}(t))\n" for k in range(20))
)
del HELPERS["__builtins__"]
ADD = "t += tg.load(x, [8], offsets=[i])"


def trace(body):
    """Makes the tile IR, and runs no block."""
    lines = f"t = tg.load(x, [8], offsets=[0])\n{body}\ntg.store(t, x, offsets=[0])"
    with tg.backend("interpreter"):
        kernel_of("xn", lines, **HELPERS)[0](np.zeros(8, np.float32), 3)


def nest(depth, header, last):
    return "".join(f"{' ' * k}a{k} = 0\n{' ' * k}{header}:\n" for k in range(depth)) + " " * depth + last


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("t = ping(t)", "keeps calling itself"),
        ("t = t + fibonacci(23)", "keeps calling itself"),
        ("t = f20(t)", "unrolls to over"),
        ("for i in tg.static_range(10**10): pass", "65,536 iterations"),
        ("rows = list(tg.zeros([2**22]))", "65,536 iterations"),
        ("for i in tg.static_range(60_000): t += tg.load(x, [8], offsets=[i])", "unrolls to over"),
        (f"for i in tg.static_range(30_000):\n if i % 2: {ADD}", "unrolls to over"),
        (f"k = 3\nfor i in tg.static_range(20_000):\n if i and i != k: {ADD}", "unrolls to over"),
        (nest(3, "for i in tg.static_range(100)", "t = t * t"), "unrolls to over"),
        (nest(2, "for i in tg.static_range(60_000)", "pass"), "unrolls to over"),
        ("for i in tg.static_range(60_000):\n for j in tg.static_range(i): t = t * t", "unrolls to over"),
        ("a = [i for i in range(60_000) for j in range(60_000) if False]", "unrolls to over"),
        (nest(9, "for i in range(n)", "; ".join(f"a{k} += t" for k in range(9))), "tg.zeros"),
        ("if n == 1: return\n" * 1000, "nests too deeply"),
        ("a = tg.zeros([1] * 17)", "16 axes"),
        ("a = 2**10**10", "65,536 bits"),
        ("a = pow(3, 10**9)", "65,536 bits"),
        ("a = 1 << 10**10", "65,536 bits"),
        ("a = math.factorial(10**8)", "65,536 bits"),
        ("a = 3\nfor i in tg.static_range(60): a *= a", "65,536 bits"),
        ("a = [0] * 10**10", "131,072 items"),
        ("a = 10**10 * 'a'", "131,072 items"),
        ("a = [[0] * 1000] * 1000", "131,072 items"),
        ("a = 'a'\nfor i in tg.static_range(60): a += a", "131,072 items"),
        ("a = [0] * 100_000\nb = a, a", "131,072 items"),
        ("a = sum(range(10**10))", "4,194,304 numbers"),
        ("a = 0.5 in range(10**10)", "4,194,304 numbers"),
    ],
    ids=lambda text: text[:30],
)
def test_past_a_limit_no_more_work_is_done(monkeypatch, body, message):
    if message == "unrolls to over":
        # The real limits take seconds to reach.
        monkeypatch.setattr(budget, "MAX_STEPS", limits.MAX_STEPS // 50)
        monkeypatch.setattr(budget, "MAX_OPERATIONS", limits.MAX_OPERATIONS // 50)
    spend, calls = budget.Budget.spend, iter(range(min(budget.MAX_STEPS, limits.MAX_STEPS // 16)))

    def counted(self, steps):
        if next(calls, None) is None:
            pytest.fail("still compiling")
        spend(self, steps)

    monkeypatch.setattr(budget.Budget, "spend", counted)
    with pytest.raises(tg.CompileError, match=message):
        trace(body)


@pytest.mark.parametrize(
    "body",
    [
        f"for i in tg.static_range(60_000): {ADD}",
        nest(2, "for i in tg.static_range(900)", "t = t * t"),
        "a = [f2(t + i) for i in range(65_000)]",
    ],
    ids=["a loop", "a nest", "a comprehension"],
)
def test_a_steady_loop_is_refused_long_before_the_limit(monkeypatch, body):
    spend = budget.Budget.spend

    def watched(self, steps):
        if self._builder.count > limits.MAX_OPERATIONS // 20:
            pytest.fail("still compiling")
        spend(self, steps)

    monkeypatch.setattr(budget.Budget, "spend", watched)
    with pytest.raises(tg.CompileError, match="unrolls to over"):
        trace(body)


@pytest.mark.parametrize(
    "body",
    [
        "assert pow(3, 10**18, 7) == 4 and 1**10**10 == 1 and math.comb(10**9, 2) > 0 and 5 in range(10**10)",
        "assert halves(tg.arange(64)).shape == (1,)",
        "for i in tg.static_range(60_000):\n if i == 400: break\n t += tg.load(x, [8], offsets=[i])",
        f"for i in tg.static_range(15_000):\n if i < 400: {ADD}",
        f"for i in tg.static_range(60_000):\n i += 1\n if i and 401 // i == 0: break\n {ADD}",
    ],
    ids=[
        "constants",
        "recursion that ends",
        "a loop that ends early",
        "a costly start",
        "a changed variable",
    ],
)
def test_what_only_looks_large_compiles(body):
    with pytest.raises(tg.CompileError, match="reached the end"):
        trace(f"{body}\nassert False, 'reached the end'")


@pytest.mark.parametrize(
    "program",
    [
        lambda n: "".join(f"a{k} = t + {k}\nt = a{k} * t\n" for k in range(n)),
        lambda n: "".join(f"a{k} = t + {k}\nif n > {k}: t = a{k} * t\n" for k in range(n)),
        lambda n: "".join(f"a{k} = t + {k}\nfor j in range(n): t = a{k} * t\n" for k in range(n)),
        lambda n: f"for i in tg.static_range({n}): t += f0(tg.load(x, [8], offsets=[i]))",
        lambda n: f"for i in tg.static_range({n}):\n if n == i: break\n t = t * t",
        lambda n: f"a = []\nfor i in tg.static_range({n}): a = a + [t * i]\nt = sum(a)",
    ],
    ids=["lines", "branches", "loops", "loads", "breaks", "a growing list"],
)
def test_ten_times_the_length_takes_about_ten_times_the_calls(program):
    def calls(length):
        profile = cProfile.Profile()
        profile.runcall(trace, program(length))
        return pstats.Stats(profile).total_calls

    trace(program(1))
    assert calls(150) < 14 * calls(15)


def test_the_reference_states_each_limit():
    page = (Path(__file__).parents[2] / "docs/language.md").read_text(encoding="utf-8")
    stated = re.findall(r"\d[\d,]*\d%?|\d%?", page.partition("## Limits")[2].replace("2²⁶", f"{2**26:,}"))
    for name, value in vars(limits).items():
        if name.startswith("MAX_"):
            assert (f"{value:.0%}" if value < 1 else f"{value:,}") in stated, name
