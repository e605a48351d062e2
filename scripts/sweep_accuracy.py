"""Runs each elementary function on every float32, and prints its worst error in ulp and where that is.

    python scripts/sweep_accuracy.py [--cpu avx512 --cpu avx2] [--stride N] [FUNCTION ...]

The reference is NumPy in float64, or torch for erf and erfc.
The exit status is 1 if a function breaks its promise.
"""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Sequence
from typing import NamedTuple
from unittest import mock

import click
import numpy as np
import torch

import tegula as tg

TILE = 1 << 12
CHUNK = 1 << 16
"""Inputs per launch: few enough to stay in the cache."""

# A function of two operands is swept along each with the other held.
HELD = float(np.float32(1.7))


@tg.jit
def power_of(x):
    return tg.pow(x, HELD)


@tg.jit
def power_to(x):
    return tg.pow(HELD, x)


@tg.jit
def angle_of_rise(y):
    return tg.arctan2(y, HELD)


@tg.jit
def angle_of_run(x):
    return tg.arctan2(HELD, x)


@tg.jit
def hypotenuse(x):
    return tg.hypot(x, HELD)


class Function(NamedTuple):
    tested: Callable
    reference: Callable[[np.ndarray], np.ndarray]
    promise: int = 4


def _nan_below(least: float, reference: Callable) -> Callable:
    """NumPy is many times slower outside a function's domain than inside."""
    return lambda x: np.full_like(x, np.nan) if x.max() < least else reference(x)


def _nan_beyond_one(reference: Callable) -> Callable:
    return lambda x: np.full_like(x, np.nan) if abs(x).min() > 1 else reference(x)


FUNCTIONS = {
    "exp": Function(tg.exp, np.exp, 2),
    "exp2": Function(tg.exp2, np.exp2, 2),
    "log": Function(tg.log, _nan_below(0, np.log), 2),
    "log2": Function(tg.log2, _nan_below(0, np.log2), 2),
    "expm1": Function(tg.expm1, np.expm1),
    "log10": Function(tg.log10, _nan_below(0, np.log10)),
    "log1p": Function(tg.log1p, _nan_below(-1, np.log1p)),
    "rsqrt": Function(tg.rsqrt, lambda x: 1 / np.sqrt(x)),
    "sigmoid": Function(tg.sigmoid, lambda x: 1 / (1 + np.exp(-x))),
    "erf": Function(tg.erf, lambda x: torch.erf(torch.from_numpy(x)).numpy()),
    "erfc": Function(tg.erfc, lambda x: torch.erfc(torch.from_numpy(x)).numpy()),
    "tanh": Function(tg.tanh, np.tanh),
    "sinh": Function(tg.sinh, np.sinh),
    "cosh": Function(tg.cosh, np.cosh),
    "sin": Function(tg.sin, np.sin),
    "cos": Function(tg.cos, np.cos),
    "tan": Function(tg.tan, np.tan),
    "arcsin": Function(tg.arcsin, _nan_beyond_one(np.arcsin)),
    "arccos": Function(tg.arccos, _nan_beyond_one(np.arccos)),
    "arctan": Function(tg.arctan, np.arctan),
    "arctan2(x,1.7)": Function(angle_of_rise, lambda y: np.arctan2(y, HELD)),
    "arctan2(1.7,x)": Function(angle_of_run, lambda x: np.arctan2(HELD, x)),
    "hypot(x,1.7)": Function(hypotenuse, lambda x: np.hypot(x, HELD)),
    "pow(x,1.7)": Function(power_of, lambda x: np.power(x, HELD)),
    "pow(1.7,x)": Function(power_to, lambda x: np.power(HELD, x)),
}


class Worst(NamedTuple):
    ulps: float
    input: np.float32


def apply(x, results, FUNCTION: tg.ConstExpr):
    place = [tg.block_idx()]
    tg.store(FUNCTION(tg.load(x, [TILE], tile_id=place)), results, tile_id=place)


@tg.jit
def measure(results, references, errors):
    """Errors in units of the reference's last float32 place. A wrong sign, NaN or infinity is infinite."""
    place = [tg.block_idx()]
    actual = tg.load(results, [TILE], tile_id=place).to(tg.float64)
    exact = tg.load(references, [TILE], tile_id=place)
    exponent = ((exact.bitcast(tg.int64) >> 52 & 0x7FF) - 1023).clamp(-126, 127)
    places_per_unit = (1023 + 23 - exponent << 52).bitcast(tg.float64)
    error = abs(actual - exact) * places_per_unit
    rounded = exact.to(tg.float32).to(tg.float64)
    error = tg.where(abs(rounded) == math.inf, tg.where(actual == rounded, 0, math.inf), error)
    wrong = error.isnan() | (actual.bitcast(tg.int64) ^ exact.bitcast(tg.int64) < 0)
    error = tg.where(actual.isnan() & exact.isnan(), 0, tg.where(wrong, math.inf, error))
    tg.store(error, errors, tile_id=place)


def _compiled_for(cpu: str, tested: Callable) -> tg.Kernel:
    kernel, example = tg.jit(apply), np.zeros((2, TILE), np.float32)
    with mock.patch.dict(os.environ, TEGULA_CPU=cpu):
        kernel[1](*example, tested)
    return kernel


@np.errstate(all="ignore")
def sweep(function: Function, cpus: Sequence[str], stride: int = 1) -> dict[str, Worst]:
    """The worst error on each kind of processor, over every `stride`th bit pattern."""
    kernels = {cpu: _compiled_for(cpu, function.tested) for cpu in cpus}
    worst = dict.fromkeys(cpus, Worst(0.0, np.float32(0)))
    steps = (np.arange(CHUNK) * stride).astype(np.uint32)
    results, errors = np.empty(CHUNK, np.float32), np.empty(CHUNK)
    for start in range(0, 1 << 32, CHUNK * stride):
        x = (steps + np.uint32(start)).view(np.float32)
        references = function.reference(x.astype(np.float64))
        for cpu, kernel in kernels.items():
            kernel[CHUNK // TILE](x, results, function.tested)
            measure[CHUNK // TILE](results, references, errors)
            place = errors.argmax()
            if errors[place] > worst[cpu].ulps:
                worst[cpu] = Worst(float(errors[place]), x[place])
    return worst


@click.command(help=__doc__)
@click.argument("names", nargs=-1, type=click.Choice(list(FUNCTIONS)), metavar="[FUNCTION]...")
@click.option("--cpu", "cpus", multiple=True, help="A value of TEGULA_CPU. Several share the references.")
@click.option("--stride", type=click.IntRange(1, 1 << 16), default=1, help="Take every Nth bit pattern.")
def main(names: Sequence[str], cpus: Sequence[str], stride: int) -> None:
    # Launches are too short to share, and waiting threads would only spin.
    tg.set_num_threads(1)
    torch.set_num_threads(1)
    broken = False
    for name in names or FUNCTIONS:
        function = FUNCTIONS[name]
        for cpu, worst in sweep(function, cpus or [os.environ.get("TEGULA_CPU") or "cpu"], stride).items():
            verdict = f"  more than {function.promise}" if worst.ulps > function.promise else ""
            click.echo(f"{name:14} {cpu:7} {worst.ulps:6.3f} ulp at {worst.input!s}{verdict}")
            broken |= bool(verdict)
    raise SystemExit(broken)


if __name__ == "__main__":
    main()
