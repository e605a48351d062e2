"""Constants from outside a kernel, and the places where a kernel can be defined."""

import subprocess
import sys

import numpy as np
import pytest

import tegula as tg
from tests.support import define, kernel_of

PRELUDE = """
import collections, dataclasses, types

class Plain:
    shared = 2
    def __init__(self): self.k = 2
    def __len__(self): return self.k
    def __mul__(self, other): return self.k * other
    def __bool__(self): return self.k == 3
    def __iter__(self): return iter([self.k])
    def get(self): return self.k
    @property
    def computed(self): return self.k

K, items, nested, array = 2, [2], {"a": ([2],)}, np.array([2])
thing, module, queue = Plain(), types.ModuleType("settings"), collections.deque([2])
module.k = 2

def plain(): return K

@tg.jit
def helper(): return K

@tg.jit
def with_default(given=items): return given[0]

@tg.jit
def three(): return 3
"""
CHANGES = {
    "K": "K = 3",
    "helper()": "K = 3",
    "helper() + 0": "helper = three",
    "plain()": "K = 3",
    "with_default()": "items[0] = 3",
    "items[0]": "items[0] = 3",
    "len(items) + 1": "items.append(0)",
    "nested['a'][0][0]": "nested['a'][0][0] = 3",
    "array[0]": "array[0] = 3",
    "array.sum()": "array += 1",
    "sum(queue)": "queue.append(1)",
    "module.k": "module.k = 3",
    "thing.k": "thing.k = 3",
    "thing.shared": "Plain.shared = 3",
    "thing.shared + 0": "thing.shared = 3",
    "thing.computed": "thing.k = 3",
    "thing.get()": "thing.k = 3",
    "getattr(thing, 'k')": "thing.k = 3",
    "len(thing)": "thing.k = 3",
    "thing * 1": "thing.k = 3",
    "3 if thing else 2": "thing.k = 3",
    "[k for k in thing][0]": "thing.k = 3",
    "list(thing)[0]": "thing.k = 3",
}


@pytest.mark.parametrize(("expression", "change"), CHANGES.items(), ids=CHANGES)
def test_a_change_to_captured_state_gives_a_new_kernel(backend, expression, change):
    space = define(f"{PRELUDE}\n@tg.jit\ndef kernel(out): tg.store({expression}, out, offsets=[0])")
    out, seen = np.zeros(1), []
    for statement in "", "", change, "":
        exec(statement, space)
        space["kernel"][1](out)
        seen.append(out[0])
    assert seen == [2, 2, 3, 3]


def test_a_closure_value_is_read_at_each_launch(backend):
    @tg.jit
    def kernel(out):
        tg.store(tg.full([1], value), out, offsets=[0])

    out = np.zeros(1)
    for value in 2, 3, 0.0, -0.0:
        kernel[1](out)
        assert out.tobytes() == np.float64(value).tobytes()


def test_constants_that_python_calls_equal_compile_apart(backend):
    kernel, out = (
        kernel_of(["out", "K: tg.ConstExpr"], "tg.store(len(str(K)), out, offsets=[0])"),
        np.zeros(1),
    )
    for constant in 1, 1.0, True, (1,), [1], "1", None, tg.int8, 0.0, -0.0:
        kernel[1](out, constant)
        assert out[0] == len(str(constant))


def test_functions_and_dtypes_as_constants(backend):
    parameters = ["out", "F: tg.ConstExpr", "T: 'tg.ConstExpr[tg.DType]'"]
    kernel, out = kernel_of(parameters, "tg.store(F(-2.5).to(T), out, offsets=[0])"), np.zeros(1)
    for function, dtype, expected in (tg.abs, np.float32, 2.5), (tg.abs, tg.int8, 2), (tg.relu, tg.int8, 0):
        kernel[1](out, function, dtype)
        assert out[0] == expected


def test_kernels_can_be_defined_and_redefined_in_ipython(backend, tmp_path, monkeypatch):
    pytest.importorskip("IPython")
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    monkeypatch.setenv("TEGULA_BACKEND", backend)
    cells = ["import numpy as np, tegula as tg; out = np.zeros(1)"]
    for value in 2, 3:
        cells += [
            f"@tg.jit\ndef fill(out):\n    tg.store({value}, out, offsets=[0])",
            "fill[1](out); print(out)",
        ]
    script = f"import IPython\nshell = IPython.InteractiveShell()\nfor cell in {cells}: shell.run_cell(cell)"
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert result.stdout.split() == ["[2.]", "[3.]"]


def test_a_new_global_that_hides_a_builtin_gives_a_new_kernel(backend):
    space = define("@tg.jit\ndef kernel(out):\n    tg.store(abs(-2), out, offsets=[0])")
    out, seen = np.zeros(1, np.int64), []
    for hidden in ({}, {}, {"abs": tg.relu}):
        space.update(hidden)
        space["kernel"][1](out)
        seen.append(out[0])
    assert seen == [2, 2, 0]
