"""A pytest plugin that skips the tests that have not started by TEGULA_DEADLINE, in seconds since 1970."""

import math
import os
import random
import time

import pytest


def has_passed():
    return time.time() > float(os.environ.get("TEGULA_DEADLINE", math.inf))


def pytest_collection_modifyitems(items):
    """Those that do run are then a fair sample. Every worker must arrive at the same order."""
    random.Random(0).shuffle(items)


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup():
    if has_passed():
        pytest.skip("out of time")
