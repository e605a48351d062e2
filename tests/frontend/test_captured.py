"""Constants from outside a kernel, and the places where a kernel can be defined."""

import collections
import enum
import subprocess
import sys
import types

import numpy as np
import pytest

import tegula as tg
from tegula.ir.signature import ArrayArgument
from tests.support import define, kernel_of

PRELUDE = """
import collections, dataclasses, enum, types, typing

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
    def __index__(self): return self.k

class Record(typing.NamedTuple):
    one: int
    shared = 2
    def scaled(self, factor=1): return self.one * factor * K
    @property
    def computed(self): return self.one * K

class Other:
    def scaled(self, factor): return 3

class Number(Record):
    def __rmul__(self, other): return other * self.one * K
    def __getitem__(self, index): return K + index
    def __len__(self): return K

class Made(Record):
    def __new__(cls, one): return super().__new__(cls, one * K)

class Mode(enum.IntEnum):
    A = 1
    def __add__(self, other): return K + other
    @property
    def computed(self): return K

class Options(dict):
    def __missing__(self, key): return K
    def scale(self): return K

record, number, options, table = Record(1), Number(1), Options(), {"k": 2}
options.k = 2
values, look_up, chain = table.values(), table.get, collections.ChainMap(table)
row, each = np.array([(2,)], [("k", int)])[0], np.frompyfunc(lambda x: x * K, 1, 1)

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
    "thing * (tg.block_idx() + 1)": "thing.k = 3",
    "2 + (tg.block_idx() + 3 in thing)": "thing.k = 3",
    "[0, 1, 2, 3][thing]": "thing.k = 3",
    "len(range(thing))": "thing.k = 3",
    "record.scaled()": "K = 3",
    "record.scaled(tg.block_idx() + 1)": "K = 3",
    "record.computed": "K = 3",
    "record.shared": "Record.shared = 3",
    "getattr(record, 'computed')": "K = 3",
    "Record(tg.block_idx() + 1).scaled()": "K = 3",
    "Record(tg.block_idx() + 1).computed": "K = 3",
    "Record(tg.block_idx() + 1).scaled(1)": "Record.scaled = Other.scaled",
    "1 * number": "K = 3",
    "1 * Number(tg.block_idx() + 1)": "K = 3",
    "number[0]": "K = 3",
    "number[tg.block_idx()]": "K = 3",
    "len(number)": "K = 3",
    "Made(1).one": "K = 3",
    "Mode.A + 0": "K = 3",
    "Mode.A.computed": "K = 3",
    "options.k": "options.k = 3",
    "options['k']": "K = 3",
    "options.scale()": "K = 3",
    "sum(values)": "table['k'] = 3",
    "look_up('k')": "table['k'] = 3",
    "{**chain}['k']": "table['k'] = 3",
    "dict(**chain)['k']": "table['k'] = 3",
    "row.item()[0]": "row['k'] = 3",
    "each(1)": "K = 3",
}


@pytest.mark.parametrize(("expression", "change"), CHANGES.items(), ids=CHANGES)
def test_a_change_to_captured_state_gives_a_new_kernel(expression, change):
    space = define(f"{PRELUDE}\n@tg.jit\ndef kernel(out): tg.store({expression}, out, offsets=[0])")
    out, seen = np.zeros(1), []
    for statement in "", "", change, "":
        exec(statement, space)
        space["kernel"][1](out)
        seen.append(out[0])
    assert seen == [2, 2, 3, 3]


@pytest.mark.parametrize("statement", ["print(thing)", "assert tg.block_idx() < 0, thing"])
def test_a_change_to_a_shown_object_gives_a_new_kernel(statement, capsys):
    thing = types.SimpleNamespace()
    kernel = kernel_of([], statement, thing=thing)
    for thing.k in 2, 2, 3:
        try:
            kernel[1]()
        except tg.LaunchError as error:
            print(error)
        assert f"k={thing.k}" in capsys.readouterr().out


def test_added_builtins_and_the_number_of_threads_are_read_at_each_launch(monkeypatch):
    kernel, out = kernel_of(["out"], "tg.store(ADDED + tg.get_num_threads(), out, offsets=[0])"), np.zeros(1)
    for added, threads in (0, 1), (0, 1), (10, 1), (10, 2):
        monkeypatch.setattr("builtins.ADDED", added, raising=False)
        monkeypatch.setattr("tegula.runtime.settings._chosen_threads", threads)
        kernel[1](out)
        assert out[0] == added + threads


def test_equal_constants_with_other_attributes_compile_apart():
    class Shape(tuple):
        pass

    kernel, out = kernel_of(["out", "S: tg.ConstExpr"], "tg.store(S.scale, out, offsets=[0])"), np.zeros(1)
    for scale in 2, 2, 3:
        shape = Shape([4])
        shape.scale = scale
        kernel[1](out, shape)
        assert out[0] == scale


def test_plain_tuples_enums_and_pure_functions_cost_a_launch_no_call():
    body = """
        width, _ = pair._replace(b=len(pair))
        total = pair.a + pair[1:][0] + (mode == 1) + math.sqrt(width) + np.float32(2).itemsize
        tg.store(total, out, offsets=[0])
    """
    pair, mode = collections.namedtuple("Pair", "a b")(4, 2), enum.IntEnum("Mode", "A").A
    _, guards = kernel_of(["out"], body, pair=pair, mode=mode).trace({"out": ArrayArgument(tg.float32, 1, 0)})
    assert guards.checks == []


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
