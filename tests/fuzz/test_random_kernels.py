"""Random kernels must do on every back end what they do in the interpreter, and touch nothing else.

`python -m tests.fuzz` runs more of them, and shrinks those that fail.
"""

import ast
import itertools

import numpy as np
import pytest

import tegula as tg
from tegula.backends.cpu.target import host_target, named_target
from tegula.ir.ops import OPS
from tegula.ir.semantics import evaluate
from tegula.ir.type_rules import ROUND_MODES
from tegula.ir.types import ALL_DTYPES
from tests.fuzz.arrays import LAYOUTS, SMALL, Array, Guarded
from tests.fuzz.cases import Case, Launch, compare
from tests.fuzz.expressions import ELEMENTARY, OF_TWO, STEPS
from tests.fuzz.generator import DISTINCT_FORMS, generate
from tests.fuzz.isolation import Mismatch, Verdict, Worker, judge
from tests.fuzz.shrinking import shrink
from tests.support import define

SEEDS = range(max(len(DISTINCT_FORMS), 231))
# The interpreter takes over a minute for this one's scalar loops.
_SLOW_SEED = 142
_OPERATORS = {ast.Lt: "less", ast.LtE: "less_equal", ast.Gt: "greater", ast.GtE: "greater_equal"}
_OPERATORS |= {ast.Eq: "equal", ast.NotEq: "not_equal", ast.LShift: "left_shift", ast.RShift: "right_shift"}
_OPERATORS |= {ast.BitAnd: "bitwise_and", ast.BitOr: "bitwise_or", ast.BitXor: "bitwise_xor"}
_OPERATORS |= {ast.Div: "true_divide", ast.FloorDiv: "floor_divide", ast.Mod: "remainder"}


@pytest.mark.parametrize("seed", [seed for seed in SEEDS if seed != _SLOW_SEED])
def test_the_cpu_agrees_with_the_interpreter(seed):
    compare(generate(seed)[0], ["cpu"])


@pytest.mark.parametrize("seed", range(300, 306))
def test_triton_agrees_with_the_interpreter(seed):
    compare(generate(seed)[0], ["triton"])


@pytest.mark.parametrize("seed", range(210, 220))
@pytest.mark.parametrize("level", ["avx2", "x86-64"])
def test_older_processors_agree_with_the_interpreter(monkeypatch, level, seed):
    if not host_target().is_x86 or not named_target(level).features <= host_target().features:
        pytest.skip(f"this processor lacks {level}")
    monkeypatch.setenv("TEGULA_CPU", level)
    compare(generate(seed)[0], ["cpu"])


def test_the_seeds_use_the_whole_language():
    cases = [generate(seed)[0] for seed in SEEDS]
    nodes = [node for case in cases for node in ast.walk(ast.parse(case.source))]
    names = {node.attr for node in nodes if isinstance(node, ast.Attribute)}
    names |= {f"reduce_{name}" for name in names}
    names |= {name for operator, name in _OPERATORS.items() if operator in set(map(type, nodes))}
    functions = [name for name in tg.__all__ if not name[0].isupper()]
    wanted = {n for n in functions if getattr(getattr(tg, n), "__module__", "").startswith("tegula.language")}
    wanted |= {"valid", "fill", "to", "bitcast", "permute", "pad", "merge", "split", "windows", "take"}
    assert wanted - names == set()
    statements = {ast.If, ast.IfExp, ast.For, ast.While, ast.Break, ast.Continue, ast.Return, ast.With}
    assert statements - set(map(type, nodes)) == set()
    assert set(ROUND_MODES) - {node.value for node in nodes if isinstance(node, ast.Constant)} == set()

    ops = [op for case in cases for op in _function(case).body.walk()]
    # The front end removes padded operations, only PTO makes the next three, and the last needs a person.
    unreachable = {name for name, op in OPS.items() if op.early}
    unreachable |= {"local_buffer", "no_buffer", "unwritten", "breakpoint"}
    unreachable.add("multiply_high")  # The CPU makes it from divisions.
    assert set(OPS) - {op.name for op in ops} - unreachable == set()

    launches = [launch for case in cases for launch in case.launches]
    arguments = [each for launch in launches for each in launch.arguments.values()]
    arrays = [each for each in arguments if isinstance(each, Array)]
    assert {np.dtype(array.dtype) for array in arrays} == {dtype.numpy for dtype in ALL_DTYPES.values()}
    assert {array.layout for array in arrays} == set(LAYOUTS)
    assert {len(launch.grid) for launch in launches} == {1, 2, 3}
    assert any(isinstance(each, str) for each in arguments), "one array as two arguments"
    assert any(0 in array.shape for array in arrays)


def _function(case):
    given = case.launches[0].arguments
    made = {n: np.zeros([2] * len(x.shape), x.dtype) if isinstance(x, Array) else x for n, x in given.items()}
    arguments = {name: made[each] if isinstance(each, str) else each for name, each in made.items()}
    return define(case.source)["kernel"].compile(**arguments).function


def test_rounded_elementary_functions_cannot_differ():
    """The generator treats them as exact, which holds if a few ulp never reach a tie."""
    numbers = np.arange(-SMALL, SMALL + 1.0)
    for name in *ELEMENTARY, *OF_TWO:
        operands = [numbers, numbers[:, None]] if name in OF_TWO else [numbers]
        steps = evaluate(name, operands, tg.float64) * STEPS
        steps = steps[np.isfinite(steps)]
        assert (abs(steps % 1 - 0.5) > 16 * 2.0**-23 * abs(steps)).all(), name


@pytest.mark.parametrize(("layout", "at_end"), [*itertools.product(LAYOUTS[:-1], [False, True])])
def test_a_write_beside_an_array_is_noticed(layout, at_end):
    values = np.arange(6, dtype=np.int16).reshape(2, 3)
    tidy, spoiled = (Guarded(Array("int16", (2, 3), layout=layout), values, at_end) for _ in range(2))
    spoiled.memory[100] = 0
    assert [(found.tolist(), ok) for found, ok in (tidy.release(), spoiled.release())] == [
        (values.tolist(), True),
        (values.tolist(), False),
    ]


def test_a_difference_in_the_last_place_is_noticed():
    source = "@tg.jit\ndef kernel(x):\n    tg.store(tg.load(x, [999], offsets=[0]).tanh(), x, offsets=[0])\n"
    array = Array("float32", (999,), "any")
    assert compare(Case(source, [Launch((1,), {"x": array._replace(ulps=5)})]), ["cpu"]) == 1
    with pytest.raises(Mismatch, match=r"cpu leaves .* in x\["):
        compare(Case(source, [Launch((1,), {"x": array})]), ["cpu"])


def test_a_worker_survives_a_crash():
    worker, launches = Worker(), [Launch((1,), {})]
    crash = Case("import os, signal; os.kill(os.getpid(), signal.SIGKILL)", launches)
    try:
        assert worker.judge(crash, "cpu").fault == "SIGKILL"
        assert worker.judge(Case("@tg.jit\ndef kernel():\n    pass", launches), "cpu").counts["finished"] == 1
    finally:
        worker.close()


def test_a_failure_shrinks_to_a_valid_kernel_that_still_fails():
    class FailsOnSorting:
        def judge(self, case, backend):
            return Verdict("sorts" if "tg.sort(" in case.source else "")

    sorting = [seed for seed in SEEDS if "tg.sort(" in generate(seed)[0].source]
    seed = max(sorting, key=lambda seed: len(generate(seed)[0].source))
    small, _ = shrink(generate, seed, "cpu", Verdict("sorts"), FailsOnSorting(), 500)
    assert "tg.sort(" in small.source and len(small.source) < len(generate(seed)[0].source) / 3
    assert not judge(small, "cpu").fault
    exec(small.reproducer("cpu"), {})
