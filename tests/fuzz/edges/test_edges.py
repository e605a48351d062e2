"""All back ends share the pass for edges, so random kernels check it against two oracles of their own.

`python -m tests.fuzz.edges` runs more of them, and shrinks those that fail.
"""

import runpy
from collections import Counter
from unittest import mock

import pytest

from tests.fuzz.edges import cases
from tests.fuzz.edges.cases import Case, Launch, Outcome
from tests.fuzz.edges.generator import generate
from tests.fuzz.isolation import Mismatch

_COPY = "@tg.jit\ndef kernel(x, out):\n    tg.store(tg.load(x, [4], offsets=[0]) + 1, out, offsets=[0])\n"


def _copy(size):
    return Case(_COPY, [Launch({}, {"x": (3,), "out": (size,)}, seed=1)])


@pytest.mark.parametrize("first", range(0, 120, 40))
def test_most_launches_are_judged_and_all_agree(first):
    counts = sum((generate(seed)[0].check("interpreter") for seed in range(first, first + 40)), Counter())
    assert counts["by the model"] > 0.9 * counts["launches"]
    assert counts["by NumPy"] > 0.4 * counts["launches"] > counts["refused"] > 0


@pytest.mark.parametrize(("backend", "seeds"), [("cpu", range(120, 135)), ("triton", range(135, 138))])
def test_compiled_kernels_agree(backend, seeds):
    assert sum(generate(seed)[0].check(backend)["by NumPy"] for seed in seeds)


@pytest.mark.parametrize(
    ("size", "refusal", "complaint"),
    [
        (3, "", "the NumPy answer"),
        (3, "give a pad_value", "the slices run in NumPy"),
        (4, "", "the kernel ran, in spite of storing"),
        (4, "no", "the remedy is missing"),
    ],
)
def test_a_wrong_outcome_is_noticed(size, refusal, complaint):
    case = _copy(size)
    assert case.check("interpreter")["refused"] == (size == 4)
    outcome = Outcome(refusal=refusal) if refusal else Outcome(case.launches[0].arguments())
    with mock.patch.object(cases, "_run", return_value=outcome), pytest.raises(Mismatch, match=complaint):
        case.check("interpreter")


def test_a_reproducer_runs_on_its_own(tmp_path):
    script = tmp_path / "reproducer.py"
    script.write_text(_copy(3).reproducer("interpreter"))
    found = runpy.run_path(str(script))
    assert found["out"].tolist() == (found["x"] + 1).tolist()
