from click.testing import CliRunner

from tegula import ops
from tegula.cli import main


def test_the_demo_checks_and_times_four_kernels():
    result = CliRunner().invoke(main, ["demo"])
    assert result.exit_code == 0
    assert all(word in result.output for word in ("GELU", "softmax", "matmul", "attention", "All four agree"))


def test_the_demo_fails_on_a_wrong_result(monkeypatch):
    monkeypatch.setattr("tegula.cli.demo._TIMED_SECONDS", 0)
    monkeypatch.setattr(ops, "softmax", lambda x, out: out.fill(0))
    result = CliRunner().invoke(main, ["demo"])
    assert result.exit_code == 1
    assert "wrong results from softmax" in result.output
