"""How a kernel is read from its function: annotations, decorators and source files."""

import functools
import importlib
import pickle
import py_compile
import sys
import weakref

import numpy as np
import pytest

import tegula as tg
from tests.support import define

ALIASES = """
import types, typing
from tegula import ConstExpr as Renamed

Int, Text, Cycle = tg.ConstExpr[int], "tg.ConstExpr", "Cycle"
shared = types.SimpleNamespace(Int=Int)

def make():
    Local = tg.ConstExpr[int]

    @tg.jit
    def kernel(x: ANNOTATION):
        pass

    return kernel
"""
CONSTANT = [
    "Renamed[int]",
    "Int",
    "shared.Int",
    "Local",
    "'Int'",
    "Text",
    "Int | None",
    "typing.Annotated[Int, 1]",
]
RUN_TIME = ["int", "Cycle", "tg.Tensor | None", "typing.Annotated[int, 'a b']"]


def is_constant(annotation, is_postponed):
    source = "from __future__ import annotations\n" * is_postponed + ALIASES.replace("ANNOTATION", annotation)
    return define(source)["make"]().constant_names == {"x"}


@pytest.mark.parametrize("is_postponed", [False, True])
def test_any_alias_of_const_expr_marks_a_constant(is_postponed):
    assert [each for each in CONSTANT + RUN_TIME if is_constant(each, is_postponed)] == CONSTANT


def test_names_that_only_type_checkers_know():
    assert is_constant("missing.ConstExpr", True) and is_constant("Renamed[Missing]", True)
    assert not is_constant("Missing", True)


LATE = """
from __future__ import annotations
from typing import TYPE_CHECKING, Annotated, Literal

if TYPE_CHECKING:
    import aliases as imported
    from aliases import Count, Size
    from absent import Lost
    from tegula import ConstExpr as Renamed
    from torch.types import Number

    Assigned = Renamed[int]
    Plain = int

def make():
    @tg.jit
    def kernel(out, n: ANNOTATION):
        tg.store(isinstance(n, int), out, offsets=[0])

    Local = tg.ConstExpr[int]
    return kernel

kernel = make()
DECORATED
Below = tg.ConstExpr[int]
"""


@pytest.fixture
def late(tmp_path, monkeypatch):
    """Gives the module `LATE` for an annotation."""
    (tmp_path / "aliases.py").write_text("import tegula as tg\nSize, Count = tg.ConstExpr[int], int")
    monkeypatch.syspath_prepend(tmp_path)
    yield lambda annotation, line="": define(
        LATE.replace("ANNOTATION", annotation).replace("DECORATED", line)
    )
    sys.modules.pop("aliases", None)


def test_aliases_further_down_and_for_type_checkers_are_found(late):
    for annotation in "Below", "Local", "Renamed[int]", "Assigned | None", "Size", "imported.Size":
        assert late(annotation)["kernel"].verdict == ({"n"}, set(), set()), annotation
    for annotation in "Count", "Plain", "Number", "Annotated[int, 'rows']", "Literal['a', 'b']":
        assert late(annotation)["kernel"].verdict == (set(), set(), set()), annotation


def test_a_parameter_can_be_tuned_before_its_alias_is_defined(late):
    tuned = late("Below", "tuned = tg.autotune([{'n': 1}])(kernel)")["tuned"]
    tuned[1](out := np.zeros(1))
    assert out[0] == 1 and tuned.kernel.constant_names == {"n"}


@pytest.mark.parametrize("annotation", ["Lost", "Missing | None", "imported.Missing"])
def test_an_annotation_that_cannot_be_found_takes_no_number(late, annotation):
    kernel, out = late(annotation)["kernel"], np.ones(1)
    for each in kernel, pickle.loads(pickle.dumps(kernel)):
        each[1](out, None)
        each[1](out, np.zeros(1))
        with pytest.raises(tg.LaunchError, match="cannot tell whether n of kernel is a ConstExpr"):
            each[1](out, 3)


def test_a_kernel_does_not_keep_the_variables_of_its_maker():
    source = """
        from __future__ import annotations

        def make(unrelated):
            @tg.jit
            def kernel(x: Missing):
                pass

            return kernel
        """
    array = np.zeros(1)
    kernel, reference = define(source)["make"](array), weakref.ref(array)
    del array
    assert reference() is None and kernel.name == "kernel"


def logged(function):
    @functools.wraps(function)
    def wrapper(*args):
        return function(*args)

    return wrapper


def double(x):
    return 2 * x


def test_a_decorator_below_jit_is_named():
    with pytest.raises(
        tg.CompileError, match=r"double .* logged.<locals>.wrapper .* directly above the `def`"
    ):
        tg.jit(logged(double))


def test_a_decorator_above_jit_is_named():
    helper = logged(tg.jit(double))

    @tg.jit
    def kernel(x):
        helper(x)

    with pytest.raises(tg.CompileError, match=r"double has a decorator above @tg\.jit"):
        kernel[1](1)


def test_a_jit_wrapper_needs_the_parameters_that_it_shows():
    helper = tg.jit(double)
    with pytest.raises(tg.CompileError, match=r"functools\.wraps hides the parameters"):
        tg.jit(logged(helper))

    @tg.jit
    @functools.wraps(helper)
    def plus_one(x):
        return helper(x) + 1

    @tg.jit
    def kernel(out, x):
        tg.store(plus_one(x), out, offsets=[0])

    kernel[1](out := np.zeros(1), 3)
    assert out[0] == 7


def test_a_module_that_is_installed_without_source_is_named(tmp_path, monkeypatch):
    (source := tmp_path / "bare.py").write_text("import tegula as tg\n@tg.jit\ndef kernel(): pass")
    py_compile.compile(source, tmp_path / "bare.pyc")
    source.unlink()
    monkeypatch.syspath_prepend(tmp_path)
    kernel = importlib.import_module("bare").kernel
    del sys.modules["bare"]
    with pytest.raises(tg.CompileError, match=r"the module bare is installed without its \.py file"):
        kernel[1]()
