"""Each elementwise operation against its meaning, at the edges and over the whole range."""

import numpy as np
import pytest

from tegula.ir.ops import OPS
from tegula.ir.types import DTYPES, bool_, float32, float64
from tests.backends.numerics import (
    ELEMENTARY,
    ELEMENTWISE,
    Case,
    check,
    conversion_cases,
    edge_values,
    float64_errors,
    point_arguments,
    power_arguments,
    random_bits,
    rounding_boundaries,
    sample_operands,
    sweep_arguments,
    ulp_limit,
)
from tests.support import kernel_of, on_backends

pytestmark = on_backends("triton")


def run(case, *operands):
    names = "abc"[: len(operands)]
    loads = [f"tg.load({name}, [LANES], tile_id=[tg.block_idx()])" for name in names]
    call = (
        f"{loads[0]}.to(out.dtype, mode)" if case.name == "convert" else f"tg.{case.name}({', '.join(loads)})"
    )
    body = f"tg.store({call}, out, tile_id=[tg.block_idx()])"
    out, lanes = np.empty(len(operands[0]), case.result.numpy), 2**13
    kernel_of(["out", *names], body, LANES=lanes, mode=case.round_mode)[len(out) // lanes + 1](out, *operands)
    return out


@pytest.mark.parametrize("dtype", DTYPES.values(), ids=str)
def test_operations_match_their_meaning(dtype):
    for name in set(ELEMENTWISE) - {"convert", "bitcast", "multiply_add"}:
        if dtype.kind in OPS[name].kinds:
            case = Case(name, dtype, bool_ if OPS[name].predicate else dtype, 1)
            check(run, case, sample_operands(case))


@pytest.mark.parametrize("source", DTYPES.values(), ids=str)
def test_conversions_match_their_meaning(source):
    values = np.concatenate([rounding_boundaries(source), edge_values(source), random_bits(source, 2000)])
    for case in conversion_cases(source, 1):
        if source.is_float or case.round_mode is None or case.result.is_float:
            check(run, case, [values])


@pytest.mark.parametrize("name", ELEMENTARY)
def test_functions_are_accurate(name):
    for dtype in float32, float64:
        check(run, Case(name, dtype, dtype, 1), [sweep_arguments(dtype, 4000)])
    if name != "sigmoid":
        few = sweep_arguments(float64, 60)
        assert max(float64_errors(name, run(Case(name, float64, float64, 1), few), few)) <= ulp_limit(name)


@pytest.mark.parametrize("dtype", [float32, float64], ids=str)
def test_powers_are_accurate_up_to_overflow(dtype):
    check(run, Case("pow", dtype, dtype, 1), power_arguments(dtype, 20_000))


@pytest.mark.parametrize("name", ["arctan2", "hypot"])
def test_angles_and_distances_are_accurate_at_any_scale(name):
    for dtype in float32, float64:
        check(run, Case(name, dtype, dtype, 1), point_arguments(dtype, 20_000))


def test_the_float64_nearest_to_a_quarter_turn():
    x, case = np.array([6381956970095103 * 2.0**797]), Case("cos", float64, float64, 1)
    assert run(case, x)[0] == pytest.approx(-4.687165924254627611e-19, rel=1e-15, abs=0)
