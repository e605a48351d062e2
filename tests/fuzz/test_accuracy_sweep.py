"""A sample of the sweep that scripts/sweep_accuracy.py makes over every float32."""

import numpy as np
import pytest

import tegula as tg
from scripts.sweep_accuracy import FUNCTIONS, Function, sweep
from tegula.backends.cpu.target import host_target, named_target
from tegula.ir.ops import OPS

_LEVELS = ["avx512", "avx2", "x86-64"] if host_target().is_x86 else ["cpu"]
CPUS = [name for name in _LEVELS if named_target(name).features <= host_target().features]
STRIDE = 4099


def test_every_elementary_function_is_swept():
    approximate = {name for name, op in OPS.items() if op.approximate} - {"multiply_add"}
    assert {name.partition("(")[0] for name in FUNCTIONS} == approximate


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_sample_keeps_the_promise(name):
    for cpu, worst in sweep(FUNCTIONS[name], CPUS, STRIDE).items():
        assert 0.4 < worst.ulps <= FUNCTIONS[name].promise, (cpu, worst)


@pytest.mark.parametrize(
    ("reference", "ulps"),
    [
        (np.abs, 0),
        (lambda x: np.where(x == 1, 1 + 3.25 * 2.0**-23, abs(x)), 3.25),
        (lambda x: np.where(x == 0, 2.0**-148, abs(x)), 2),
        (lambda x: np.where(x == 0, x, abs(x)), np.inf),
        (lambda x: np.where(x == 1, np.nan, abs(x)), np.inf),
        (lambda x: np.where(np.isnan(x), 1, abs(x)), np.inf),
        (lambda x: np.where(np.isinf(x), 3.4e38, abs(x)), np.inf),
    ],
)
def test_the_sweep_measures_errors(reference, ulps):
    assert sweep(Function(tg.abs, reference), ["cpu"], 1 << 16)["cpu"].ulps == ulps
