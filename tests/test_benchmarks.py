"""The harness runs, and believes no wrong result. Speeds are the benchmark's own business."""

import json
import os
from functools import partial

import numpy as np
import pytest
from click.testing import CliRunner

from benchmarks.__main__ import main
from benchmarks.cases import LAYOUTS, Case, arrange
from benchmarks.harness import measure
from benchmarks.libraries import Library
from benchmarks.modes.random_shapes import draw_cases
from benchmarks.processes import Settings
from benchmarks.report import Report

pytestmark = pytest.mark.skipif(os.name != "posix", reason="the harness pauses processes with signals")

MISBEHAVING = {
    "add": {
        "right": lambda x, y, out: partial(np.add, x, y, out),
        "idle": lambda x, y, out: lambda: None,
        "wrong": lambda x, y, out: partial(np.add, x * 1.01, y, out),
        "raising": lambda x, y, out: lambda: 1 / 0,
    },
    "exp": {"crashing": lambda x, out: partial(os._exit, 3)},
}


def test_a_filtered_run_writes_its_tables(tmp_path):
    stem = tmp_path / "results"
    arguments = ["add 4096", "-l", "tegula,numpy,floor", "--rounds", "1", "--output", str(stem)]
    result = CliRunner().invoke(main, arguments)
    assert result.exit_code == 0, result.output
    [row] = json.loads(stem.with_suffix(".json").read_bytes())["measurements"]
    assert all(library["seconds"] > 0 for library in row["libraries"].values())
    assert "| add 4096 |" in stem.with_suffix(".md").read_text("utf-8")


def test_failures_are_reported_and_the_run_goes_on():
    crashing, adding = Case("exp", (8,)), Case("add", (8,))
    report = Report(Settings(threads=1, rounds=1))
    libraries = {"tegula": Library("tests.test_benchmarks:MISBEHAVING")}
    results = report.record(measure([crashing, adding], libraries, report.settings))
    assert results[crashing]["tegula"].failures == {"process": "the process ended with status 3"}
    timing = results[adding]["tegula"]
    assert timing.variant == "right" and timing.seconds > 0
    errors = {label: reason.partition(":")[0] for label, reason in timing.failures.items()}
    assert errors == {"idle": "WrongResult", "wrong": "WrongResult", "raising": "ZeroDivisionError"}
    assert report.has_failed


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts_change_the_strides_alone(layout):
    values = np.arange(24.0).reshape(2, 3, 4)
    array = arrange(values, layout)
    np.testing.assert_array_equal(array, values)
    assert array.flags.c_contiguous == (layout == "contiguous")


def test_a_seed_repeats_its_cases():
    assert draw_cases(1, 20) == draw_cases(1, 20) != draw_cases(2, 20)
