"""The machine code of elementwise ops, against their NumPy meaning and against mpmath."""

from __future__ import annotations

import ctypes
import itertools
import math
import re
from collections.abc import Sequence

import numpy as np
import pytest

from tegula.backends.cpu.elementwise import cost, emit_elementwise
from tegula.backends.cpu.llvm.builder import BOOL, I32, I64, PTR, U8, VOID, LlvmModule, register_type
from tegula.backends.cpu.llvm.machine import emit_assembly, emit_object
from tegula.backends.cpu.native.loader import LoadedCode
from tegula.backends.cpu.target import Target, host_target, named_target
from tegula.ir.ops import OPS
from tegula.ir.semantics import Array
from tegula.ir.types import DTYPES, DType, bfloat16, bool_, float16, float32, float64, int32
from tegula.passes.elementwise import EXPANSIONS
from tests.backends.numerics import (
    ELEMENTARY,
    ELEMENTWISE,
    INTERNAL,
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

HOST = host_target()
LEVELS = ["x86-64", "avx2", "avx512"] if HOST.is_x86 else ["cpu"]
AARCH64 = Target("aarch64-unknown-linux-gnu", "generic", frozenset({"neon"}))
MOST_LANES = 256


@pytest.fixture(params=LEVELS)
def target(request: pytest.FixtureRequest) -> Target:
    target = named_target(request.param)
    if not target.features <= HOST.features:
        pytest.skip(f"this processor lacks {request.param}")
    return target


def array_loops(cases: Sequence[Case], target: Target) -> str:
    """A module with a function `case<i>(count, output, *inputs)` for each case."""
    module = LlvmModule(target)
    for number, case in enumerate(cases):
        dtypes = case.operand_dtypes
        builder = module.function(f"case{number}", VOID, [I64, PTR, *[PTR] * len(dtypes)], exported=True)
        count, output, *inputs = builder.parameters
        with builder.range(0, count, case.lanes) as index:
            operands = []
            for pointer, dtype in zip(inputs, dtypes):
                stored = (U8 if dtype.is_bool else register_type(dtype)).times(case.lanes)
                value = builder.load(stored, builder.offset(pointer, index, dtype.itemsize))
                operands.append(value.cast(BOOL) if dtype.is_bool else value)
            value = emit_elementwise(case.name, operands, case.source, case.result, **case.attributes)
            assert value.type == register_type(case.result, case.lanes), case
            value = value.cast(U8) if case.result.is_bool else value
            builder.store(value, builder.offset(output, index, case.result.itemsize))
        builder.finish()
    return str(module)


class Compiled:
    """Runs cases on arrays."""

    def __init__(self, cases: Sequence[Case], target: Target) -> None:
        self.cases = list(cases)
        code = emit_object(array_loops(cases, target), target)
        assert not re.search(rb"__(trunc|extend|gnu_|float|fix)|\0(floor|ceil|trunc|round|fma)", code)
        self.code = LoadedCode(code, [f"case{number}" for number in range(len(cases))])

    def __call__(self, case: Case, *operands: Array) -> Array:
        count = len(operands[0])
        padded = count + -count % MOST_LANES
        arrays = [np.empty(padded, case.result.numpy), *(np.resize(operand, padded) for operand in operands)]
        signature = ctypes.CFUNCTYPE(None, ctypes.c_int64, *[ctypes.c_void_p] * len(arrays))
        function = signature(self.code.addresses[f"case{self.cases.index(case)}"])
        function(padded, *(array.ctypes.data for array in arrays))
        return arrays[0][:count]


def native(name: str, dtype: DType, target: Target) -> Case:
    lanes = target.vector_bytes // max(4, dtype.itemsize)
    return Case(name, dtype, bool_ if OPS[name].predicate else dtype, lanes)


def check_all(cases: Sequence[Case], target: Target) -> None:
    run = Compiled(cases, target)
    for case in cases:
        check(run, case, sample_operands(case))


def plain_cases(dtype: DType, target: Target) -> list[Case]:
    names = [name for name in ELEMENTWISE + INTERNAL if name not in ("convert", "bitcast", "multiply_add")]
    return [native(name, dtype, target) for name in names if dtype.kind in OPS[name].kinds]


def test_every_elementwise_op_has_an_expansion() -> None:
    assert set(EXPANSIONS) == set(ELEMENTWISE + INTERNAL)
    assert cost("add", float32) < cost("exp", float32) < cost("exp", float64)


@pytest.mark.parametrize("dtype", DTYPES.values(), ids=str)
def test_ops_match_their_meaning(dtype: DType, target: Target) -> None:
    check_all(plain_cases(dtype, target), target)


@pytest.mark.parametrize("source", DTYPES.values(), ids=str)
def test_conversions_match_their_meaning(source: DType, target: Target) -> None:
    cases = conversion_cases(source, target.vector_bytes // 4)
    run = Compiled(cases, target)
    values = np.concatenate([rounding_boundaries(source), edge_values(source), random_bits(source, 2000)])
    for case in cases:
        check(run, case, [values])


@pytest.mark.parametrize("lanes", [1, 2, 64])
def test_any_lane_count_works(lanes: int, target: Target) -> None:
    cases = [Case(name, float32, float32, lanes) for name in ("exp", "tanh", "log", "sin", "rsqrt", "fmod")]
    cases += [Case("exp", float64, float64, lanes), Case("add", float16, float16, lanes)]
    cases += [Case(name, int32, int32, lanes) for name in ("floor_divide", "pow", "left_shift")]
    cases += [Case("convert", float64, half, lanes) for half in (float16, bfloat16)]
    cases += [Case("convert", int32, float16, lanes), Case("bitcast", float32, int32, lanes)]
    check_all(cases, target)


def test_multiply_add(target: Target) -> None:
    cases = [native("multiply_add", dtype, target) for dtype in (bfloat16, float32, float64)]
    run = Compiled(cases, target)
    for case in cases:
        operands = np.array([[2, -0.5], [3, 8], [1, 0.25]], case.source.numpy)
        assert run(case, *operands).tolist() == [7, -3.75]


def test_float32_functions_are_accurate(target: Target) -> None:
    cases = [native(name, float32, target) for name in ELEMENTARY]
    run, arguments = Compiled(cases, target), sweep_arguments(float32, 20_000)
    for case in cases:
        check(run, case, [arguments])


def test_float64_functions_are_accurate(target: Target) -> None:
    cases = [native(name, float64, target) for name in ELEMENTARY]
    run, few, many = Compiled(cases, target), sweep_arguments(float64, 60), sweep_arguments(float64, 5000)
    for case in cases:
        assert max(float64_errors(case.name, run(case, few), few)) <= ulp_limit(case.name), case
        check(run, case, [many])


def test_powers_are_accurate_up_to_overflow(target: Target) -> None:
    cases = [native("pow", dtype, target) for dtype in (float32, float64)]
    run = Compiled(cases, target)
    for case in cases:
        check(run, case, power_arguments(case.source, 20_000))


def test_angles_and_distances_are_accurate_at_any_scale(target: Target) -> None:
    cases = [native(name, dtype, target) for name in ("arctan2", "hypot") for dtype in (float32, float64)]
    run = Compiled(cases, target)
    for case in cases:
        check(run, case, point_arguments(case.source, 20_000))


def test_bounded_functions_reach_their_bounds_and_stay_within_them(target: Target) -> None:
    names = ["tanh", "erf", "sigmoid", "sin", "cos"]
    cases = [native(name, dtype, target) for name, dtype in itertools.product(names, (float32, float64))]
    run = Compiled(cases, target)
    for case in cases:
        near_peaks = np.arange(8)[:, None] * math.pi / 2 + np.linspace(-1, 1, 9999) * 2.0 ** -(
            case.source.bits / 3
        )
        arguments = np.concatenate([np.linspace(0, 40, 200_000), near_peaks.ravel()]).astype(
            case.source.numpy
        )
        assert np.abs(run(case, arguments)).max() == 1, case
        peaks = {"sin": [math.pi / 2], "cos": [0]}.get(case.name, [50, math.inf])
        assert (run(case, np.array(peaks, case.source.numpy)) == 1).all(), case


def test_integer_division_by_a_constant_does_not_divide(target: Target) -> None:
    module, type = LlvmModule(target), I32.times(target.vector_bytes // 4)
    builder = module.function("sevenths", type, [type], exported=True)
    seven = builder.splat(builder.const(I32, 7), type.lanes)
    builder.finish(emit_elementwise("floor_divide", [builder.parameters[0], seven], int32, int32))
    assert "div" not in emit_assembly(str(module), target)


@pytest.mark.skipif(not HOST.is_x86, reason="only an x86 host names this target")
def test_floats_compile_for_avx512() -> None:
    target = named_target("avx512")
    cases = [case for dtype in (float32, float64) for case in plain_cases(dtype, target)]
    assembly = emit_assembly(array_loops(cases, target), target)
    assert all(name in assembly for name in ("vscalefps", "vscalefpd", "vgetmantpd", "vrsqrt14ps"))


def test_everything_compiles_for_aarch64() -> None:
    cases = [case for dtype in (float16, float64, int32) for case in plain_cases(dtype, AARCH64)]
    cases += conversion_cases(float64, 4)
    called = set(re.findall(r"\bbl\s+(\w+)", emit_assembly(array_loops(cases, AARCH64), AARCH64)))
    assert {name.partition("_of_lanes")[0] for name in called} == {"sin", "cos", "tan", "fmod"}
