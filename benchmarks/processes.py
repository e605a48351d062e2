"""One process for each library, paused whenever it is not being asked something."""

import os
import signal
import subprocess
import sys
from multiprocessing import Pipe
from pathlib import Path
from typing import NamedTuple

import platformdirs

from benchmarks.cases import MALLOC_OFFSET

ROOT = Path(__file__).parent.parent
_TIMEOUT_SECONDS = 900

_THREAD_VARIABLES = ("TEGULA", "OMP", "MKL", "OPENBLAS", "NUMBA")
# Page faults on fresh outputs cost several times a kernel's own time, so freed memory is kept.
# NumPy asks for huge pages itself; `hugetlb` gives them to the other libraries' arrays too.
_TUNED_MALLOC = ":".join(
    f"glibc.malloc.{setting}"
    for setting in ("mmap_max=0", f"trim_threshold={2**36}", "arena_max=1", "hugetlb=1")
)
_AVX2 = {
    "TEGULA_CPU": "avx2",
    "ATEN_CPU_CAPABILITY": "avx2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
}


class Settings(NamedTuple):
    threads: int
    rounds: int = 5
    avx2: bool = False
    offset: int = MALLOC_OFFSET
    """Where arrays start, in bytes past a page boundary."""
    tuned_malloc: bool = True

    def environment(self):
        cache = Path(platformdirs.user_cache_dir("tegula-benchmarks", appauthor=False))
        defaults = {
            "TORCHINDUCTOR_CACHE_DIR": str(cache / ("inductor-avx2" if self.avx2 else "inductor")),
            "NUMBA_CACHE_DIR": str(cache / "numba"),
            # Inductor's helper processes would not be paused with their parent.
            "TORCHINDUCTOR_COMPILE_THREADS": "1",
            "JAX_PLATFORMS": "cpu",
            # The peers' chatter would break up the progress bar.
            "PYTHONWARNINGS": "ignore",
            "HF_HUB_DISABLE_PROGRESS_BARS": "1",
        }
        environment = defaults | os.environ | (_AVX2 if self.avx2 else {})
        environment |= {f"{prefix}_NUM_THREADS": str(self.threads) for prefix in _THREAD_VARIABLES}
        if self.tuned_malloc:
            environment["GLIBC_TUNABLES"] = _TUNED_MALLOC
        return environment


class WorkerError(Exception):
    pass


class Worker:
    """It starts when first asked something, and again after a crash."""

    def __init__(self, settings, unset=(), overrides=None):
        self.settings = settings
        self._environment = {name: text for name, text in settings.environment().items() if name not in unset}
        self._environment |= overrides or {}
        self._process = None

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._stop()

    def ask(self, function, *arguments):
        """Calls "module:function" in the process."""
        if not self._process:
            self._start()
        self._process.send_signal(signal.SIGCONT)
        try:
            self._connection.send((function, arguments))
            if not self._connection.poll(_TIMEOUT_SECONDS):
                self._stop()
                raise WorkerError(f"no answer in {_TIMEOUT_SECONDS} s")
            answer, error = self._connection.recv()
        except (EOFError, OSError):
            raise WorkerError(f"the process ended with status {self._stop()}") from None
        # Idle pools spin, and would take cores from the next library.
        self._process.send_signal(signal.SIGSTOP)
        if error:
            raise WorkerError(error)
        return answer

    def _start(self):
        self._connection, theirs = Pipe()
        command = [
            sys.executable,
            "-m",
            "benchmarks.worker",
            str(theirs.fileno()),
            str(self.settings.threads),
        ]
        with theirs:
            self._process = subprocess.Popen(
                command, cwd=ROOT, env=self._environment, pass_fds=[theirs.fileno()]
            )

    def _stop(self):
        process, self._process = self._process, None
        if not process:
            return None
        process.kill()
        self._connection.close()
        return process.wait()
