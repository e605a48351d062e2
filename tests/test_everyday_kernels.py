"""The everyday benchmark's natural kernels are right, and its mode runs on a batch from elsewhere."""

import os

import pytest
from click.testing import CliRunner

from benchmarks.__main__ import main
from benchmarks.everyday.batches import find_problems

PROBLEMS = """
def doubling(random):
    x = random.random(100)
    return [x], (2 * x, x.argsort())
"""
NATURAL = "doubling = lambda x: (x + x, x.argsort())"
CONTORTED = (
    "doubling = {'right': lambda x: (x * 2, x.argsort()), 'wrong': lambda x: (x * 2, x.argsort() + 1)}"
)


@pytest.mark.parametrize("problem", find_problems(), ids=lambda problem: problem.name)
def test_a_natural_kernel_agrees_with_its_reference(problem):
    inputs, expected = problem.draw(shrink=7)
    problem.check(problem.forms("natural")["natural"](*inputs), expected)


@pytest.mark.skipif(os.name != "posix", reason="the harness pauses processes with signals")
def test_another_batch_is_measured_and_each_output_checked(tmp_path):
    topic = tmp_path / "fresh_topic"
    topic.mkdir()
    for stem, text in {"problems": PROBLEMS, "natural": NATURAL, "contorted": CONTORTED}.items():
        (topic / f"{stem}.py").write_text(text)
    arguments = ["--batch", str(topic), "-l", "tegula,contorted", "--rounds", "1"]
    result = CliRunner().invoke(main, ["everyday", *arguments, "--output", str(tmp_path / "results")])
    report = (tmp_path / "results.md").read_text("utf-8")
    assert result.exit_code == 1 and report.count("Failed") == 1
    assert "doubling in contorted (wrong): WrongResult" in report
    assert "| right |" in report and "| first call, longest | 1 |" in report
