import os
import subprocess
import sys
import textwrap
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import pytest

import tegula as tg
from tegula.backends.cpu import compiler
from tegula.host.system import why_no_native_launcher
from tegula.runtime import specialisation
from tegula.runtime.jit import Kernel
from tegula.runtime.launcher import native_engine

ROOT = Path(__file__).parents[2]
PRELUDE = "import os, sys\nimport numpy as np\nimport tegula as tg\nfrom tests.runtime.kernels import *\n"
NATIVE_PRELUDE = (
    f"{PRELUDE}from tegula.runtime.launcher import native_engine\nnative_engine(compiling=True)\n"
)


def _record_calls(monkeypatch: pytest.MonkeyPatch, owner: object, name: str) -> list[None]:
    calls: list[None] = []
    original = getattr(owner, name)

    def recording(*args: Any) -> Any:
        calls.append(None)
        return original(*args)

    monkeypatch.setattr(owner, name, recording)
    return calls


@pytest.fixture
def traces(monkeypatch: pytest.MonkeyPatch) -> list[None]:
    """Grows whenever a kernel is traced."""
    return _record_calls(monkeypatch, specialisation, "Specialisation")


@pytest.fixture
def compilations(monkeypatch: pytest.MonkeyPatch) -> list[None]:
    """Grows whenever machine code is generated for a kernel."""
    return _record_calls(monkeypatch, compiler, "compile_function")


@pytest.fixture
def native_launcher() -> None:
    if not native_engine(compiling=True):
        pytest.skip(why_no_native_launcher())


@pytest.fixture
def misses(monkeypatch: pytest.MonkeyPatch, native_launcher: None) -> Iterator[list[None]]:
    """Grows whenever the native launcher leaves a launch to Python."""
    with tg.backend("cpu"):
        yield _record_calls(monkeypatch, Kernel, "_bind")


@pytest.fixture
def threads() -> Iterator[Callable[[int], None]]:
    """Sets the number of threads for one test, which runs on the CPU."""
    before = tg.get_num_threads()
    with tg.backend("cpu"):
        yield tg.set_num_threads
    tg.set_num_threads(before)


class Scripts:
    """Runs Python in new processes, with NumPy, Tegula and the shared kernels imported."""

    def __init__(self, folder: Path, prelude: str = PRELUDE, **variables: str) -> None:
        self._folder, self._prelude, self._variables = folder, prelude, variables
        self._count = 0

    def start(self, source: str, prelude: str | None = None, **variables: str) -> subprocess.Popen[str]:
        self._count += 1
        path = self._folder / f"script{self._count}.py"
        path.write_text((self._prelude if prelude is None else prelude) + textwrap.dedent(source))
        environment = {**os.environ, "PYTHONPATH": os.pathsep.join([str(ROOT), *sys.path])}
        environment |= {"TEGULA_BACKEND": "", "TEGULA_NUM_THREADS": "2", **self._variables, **variables}
        pipe = subprocess.PIPE
        return subprocess.Popen([sys.executable, path], env=environment, stdout=pipe, stderr=pipe, text=True)

    def finish(self, process: subprocess.Popen[str], timeout: int = 120) -> str:
        try:
            output, errors = process.communicate(timeout=timeout)
        finally:
            process.kill()
        assert process.returncode == 0, errors
        return output.strip()

    def run(self, source: str, prelude: str | None = None, **variables: str) -> str:
        return self.finish(self.start(source, prelude, **variables))


@pytest.fixture
def scripts(tmp_path: Path) -> Scripts:
    return Scripts(tmp_path)


@pytest.fixture(params=["native", "python"])
def each_launcher(tmp_path: Path, request: pytest.FixtureRequest) -> Scripts:
    """Scripts that use one launcher from their first launch on."""
    return Scripts(tmp_path, NATIVE_PRELUDE, TEGULA_LAUNCHER=request.param)
