"""What is shipped, and the commands that look after an installation."""

import os
import tarfile
import tomllib
import zipfile
from pathlib import Path

import numpy as np
from click.testing import CliRunner
from hatchling.build import build_sdist, build_wheel

import tegula as tg
from tegula.cli import main
from tegula.runtime import cache
from tests.support import kernel_of

ROOT = Path(__file__).parent.parent
VERSION = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]


def test_a_wheel_built_from_the_sdist_has_everything(tmp_path, monkeypatch):
    monkeypatch.chdir(ROOT)
    with tarfile.open(tmp_path / build_sdist(str(tmp_path))) as sdist:
        sdist.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path / f"tegula-{VERSION}")
    with zipfile.ZipFile(tmp_path / build_wheel(str(tmp_path))) as wheel:
        info, names = f"tegula-{VERSION}.dist-info", set(wheel.namelist())
        assert "License-Expression: Apache-2.0" in wheel.read(f"{info}/METADATA").decode()
        assert "Apache License" in wheel.read(f"{info}/licenses/LICENSE").decode()
        assert f"## {VERSION}" in wheel.read(f"{info}/extra_metadata/CHANGELOG.md").decode()
        assert "tegula = tegula.cli:main" in wheel.read(f"{info}/entry_points.txt").decode()
    sources = {path.relative_to(ROOT / "src").as_posix() for path in (ROOT / "src").rglob("*.py")}
    assert {name for name in names if not name.startswith(info)} == {*sources, "tegula/py.typed"}


def test_the_version_is_that_of_the_project():
    assert tg.__version__ == VERSION


def run(*words):
    result = CliRunner().invoke(main, words)
    return result.exit_code, result.output


def test_info_and_clearing_the_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TEGULA_CACHE_DIR", str(folder := tmp_path / "cache"))
    assert run("cache", "clear") == (0, f"Removed 0 entries, 0 bytes from {folder}\n")
    assert kernel_of(["x"], "tg.store(1.0, x, offsets=[0])").compile(np.ones(1)).binary
    (folder / "notes.txt").write_text("mine")

    status, shown = run("info")
    rows = {line[:10].strip(): line[11:] for line in shown.splitlines()}
    assert status == 0 and "-bit vectors" in rows["CPU"] and "interpreter" in rows["back ends"]
    assert rows["threads"].startswith(f"{tg.get_num_threads()} ")
    assert rows["cache"].startswith(f"{folder}: 1 entry")

    assert run("cache", "clear")[1].startswith("Removed 1 entry")
    assert cache.usage().entries == 0 and os.listdir(folder) == ["notes.txt"]


def test_a_bad_setting_does_not_hide_the_rest(monkeypatch):
    monkeypatch.setenv("TEGULA_CPU", "pentium")
    status, shown = run("info")
    assert status == 1 and "error: unknown target 'pentium'" in shown and "back ends" in shown


def test_a_cache_that_cannot_be_cleared_is_reported(monkeypatch):
    def refuse():
        raise PermissionError(13, "Permission denied")

    monkeypatch.setattr(cache, "clear", refuse)
    status, shown = run("cache", "clear")
    assert status == 1 and "cannot clear" in shown and "Permission denied" in shown
