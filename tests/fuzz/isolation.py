"""Runs cases in another process, so that a crash or a hang is a finding like any other."""

import multiprocessing
import re
import signal
import time
import traceback
from collections import Counter
from typing import NamedTuple

_MOST_CPU_SECONDS = 60
_CASES_PER_PROCESS = 500


class Mismatch(AssertionError):
    """Its second word names the kind of failure."""


class Verdict(NamedTuple):
    fault: str = ""
    """The kind of failure, without the details that shrinking changes. Empty if the case passed."""
    details: str = ""
    counts: Counter | None = None
    cpu_seconds: float = 0.0


def judge(case, backend):
    start = time.process_time()
    try:
        verdict = Verdict(counts=case.check(backend))
    except Mismatch as error:
        verdict = Verdict(str(error).split()[1], str(error))
    except Exception as error:
        words = re.findall(r"[a-z]+", str(error))[:3]
        verdict = Verdict(f"{type(error).__name__} {words}", traceback.format_exc(limit=-4).strip())
    return verdict._replace(cpu_seconds=time.process_time() - start)


def _serve(connection):
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    while True:
        request = connection.recv()
        # Nothing handles this timer's signal, so it ends even a loop in machine code.
        signal.setitimer(signal.ITIMER_PROF, _MOST_CPU_SECONDS)
        connection.send(judge(*request))


class Worker:
    def __init__(self):
        self._process, self._served = None, 0

    def judge(self, case, backend):
        if self._process is None:
            context = multiprocessing.get_context("spawn")
            self._connection, theirs = context.Pipe()
            self._process = context.Process(target=_serve, args=(theirs,), daemon=True)
            self._process.start()
            theirs.close()
        self._connection.send((case, backend))
        try:
            verdict = self._connection.recv()
        except EOFError:
            self._process.join()
            status = self._process.exitcode
            cause = signal.Signals(-status).name if status < 0 else f"exit status {status}"
            self.close()
            return Verdict(cause, "the process hung" if cause == "SIGPROF" else f"the process died: {cause}")
        self._served += 1
        if self._served % _CASES_PER_PROCESS == 0:
            self.close()
        return verdict

    def close(self):
        if self._process is not None:
            self._process.kill()
            self._process.join()
            self._connection.close()
            self._process = None
