"""A pytest plugin for a run that is cut short at TEGULA_DEADLINE, in seconds since 1970.

Later tests are skipped. Each outcome is printed at once, since pytest may be stopped before its summary.
"""

import math
import os
import random
import sys
import time

import pytest

_LATE = "out of time"


def has_passed():
    return time.time() > float(os.environ.get("TEGULA_DEADLINE", math.inf))


def pytest_collection_modifyitems(items):
    """Those that do run are then a fair sample. Every worker must arrive at the same order."""
    random.Random(0).shuffle(items)


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup():
    if has_passed():
        pytest.skip(_LATE)


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_teardown():
    """A fault on the device would fail all of a worker's later tests, so xdist must start another."""
    cuda = getattr(sys.modules.get("torch"), "cuda", None)
    if "PYTEST_XDIST_WORKER" in os.environ and cuda and cuda.is_initialized():
        try:
            cuda.synchronize()
        except RuntimeError:
            os._exit(1)


def pytest_runtest_logreport(report):
    if "PYTEST_XDIST_WORKER" in os.environ or (report.passed and report.when != "call"):
        return
    outcome = _LATE if report.skipped and _LATE in report.longreprtext else report.outcome
    print(f"\n[{outcome}] {report.nodeid}\n{report.longreprtext if report.failed else ''}", flush=True)
    print(report.capstdout, end="", flush=True)


def pytest_collectreport(report):
    if report.failed:
        print(f"\n[failed] {report.nodeid}\n{report.longreprtext}", flush=True)
