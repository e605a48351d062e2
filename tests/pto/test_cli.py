"""`tegula pto`."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

from tegula.cli.pto import pto
from tests.support import assert_close, sample, softmax

X = sample((11, 5), np.float32)


@pytest.fixture(autouse=True)
def _folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(Path(__file__).parent / "golden" / "strips_level2.pto", "k.pto")
    np.save("x.npy", np.asfortranarray(X).astype(">f4"))


def tegula_pto(line, status=0):
    result = CliRunner().invoke(pto, line.split(), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output


def test_check():
    assert "softmax(x: !pto.ptr<f32>, out: !pto.ptr<f32>, rows: i32, columns: index)" in tegula_pto(
        "check k.pto"
    )
    Path("bad.pto").write_text("func.func @f() {\n  pto.tnope\n}")
    assert tegula_pto("check bad.pto", 1).startswith("bad.pto:2:3: unsupported operation `pto.tnope`")
    assert "cannot read missing.pto" in tegula_pto("check missing.pto", 1)


def test_convert_and_run():
    tegula_pto("convert k.pto --level 1 -o one.pto")
    assert Path("one.pto").read_text() == tegula_pto("convert k.pto --level 1")
    tegula_pto("run one.pto x.npy 11x5 columns=5 11 --grid 2 --entry softmax -o out=y.npy")
    assert_close(np.load("y.npy"), softmax(X), 16)
    assert tegula_pto("run k.pto 1x2 1x2 1 2") == "out =\n[[0.5 0.5]]\n"


def test_inputs_are_overwritten_only_when_asked():
    Path("link.npy").symlink_to("x.npy")
    for line in ("run k.pto x.npy x.npy 11 5 -o out=link.npy", "convert k.pto --level 1 -o ./k.pto"):
        assert "--overwrite" in tegula_pto(line, 2)
    tegula_pto("run k.pto x.npy x.npy 11 5")
    assert (np.load("x.npy") == X).all()
    tegula_pto("run k.pto x.npy x.npy 11 5 -o out=x.npy --overwrite")
    assert_close(np.load("x.npy"), softmax(X), 16)


@pytest.mark.parametrize(
    ("rest", "status", "message"),
    [
        ("x.npy 11x5 11", 2, "no value is given for columns"),
        ("x.npy 11x5 11 5 6", 2, "unexpected argument '6'"),
        ("k.pto 11x5 11 5", 2, "cannot take 'k.pto' for x"),
        ("x.npy 11x5 1.5 5", 2, "cannot take '1.5' for rows"),
        ("x.npy 11x5 11 5 --grid many", 2, "must look like 8 or 4x2"),
        ("x.npy 11x5 11 5 -o y.npy", 2, "NAME is one of x, out"),
        ("x.npy 11x5 11 5 --entry other", 1, "no function 'other'"),
        ("x.npy 11x5 11 5 -o out=no/y.npy", 1, "y.npy: No such file or directory"),
        ("x.npy 11x5 12 5", 1, "reaches past the 55 elements of x"),
    ],
)
def test_mistaken_runs(rest, status, message):
    assert message in tegula_pto(f"run k.pto {rest}", status)
