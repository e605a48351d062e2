"""The stages "pto1" and "pto2", read back."""

import re
from functools import partial

import ml_dtypes
import numpy as np
import pytest

import tegula as tg
from tegula.pto.lifting import memory
from tests.pto.kernels import EXPORTS, floats, product, strips, zeros
from tests.pto.writing import Program, results
from tests.support import LAYOUTS, assert_close, kernel_of

EVERYTHING = """
    a = tg.load(x, [2, 4, 8], offsets=[0, -1, n])
    n = n + 1
    while n < 9:
        n = n * 2
        if n == 4:
            break
    source = x if n > 2 else y
    order = tg.argsort(a.fill(0), descending=True)
    picked = tg.gather(source, [0, 1, order % 5])
    joined = tg.concat(tg.sort(a.fill(1))[:, :, ::2], picked.cummax(1, reverse=True)[:, :, 4:], axis=2)
    assert n < 100, "naïve \\"limit\\""
    tg.store(joined.transpose(0, 2, 1) @ tg.rand(7, tg.arange(32)).reshape(4, 8), out, offsets=[0, 0, 0])
    tg.atomic_cas(tg.atomic_exchange(1, y, [0, 0, 0]) * 0 + 1, 2, y, indices=[0, 0, tg.arange(3)])
    tg.atomic_max(a.to(tg.float64).max(), out, offsets=[0, 0, 0])"""
TABLES = """
    a = tg.load(x, [3000], offsets=[-9], pad_mode="reflect").roll(2)
    tg.store(tg.where(tg.array([True, False, True] * 1000), a, tg.array(WEIGHTS)), out, offsets=[0])"""
SCANS = """
    a = tg.load(x, [8, 8], offsets=[0, 0])
    rising = tg.associative_scan(partial(capped, n), a, 1, reverse=True)
    tg.store(rising + tg.reduce(tg.minimum, a, 0), out, offsets=[0, 0])"""


@tg.jit
def capped(cap, left, right):
    return tg.minimum(tg.maximum(left, right), tg.minimum(cap, 2))


KERNELS = {
    **{
        name: EXPORTS[name]
        for name in ("add", "softmax", "rms norm", "matmul", "long rows", "branch", "integers")
    },
    "scans": lambda: (
        kernel_of(["x", "out", "n"], SCANS, partial=partial, capped=capped),
        1,
        [floats(5, 7), zeros(5, 7), 0.5],
    ),
    "tables and padding": lambda: (
        kernel_of(["x", "out"], TABLES, WEIGHTS=np.append(floats(2999), np.float32("inf"))),
        1,
        [floats(7), zeros(3000)],
    ),
    "everything": lambda: (
        kernel_of(["x", "y", "out", "n"], EVERYTHING),
        1,
        [floats(2, 3, 7), floats(2, 3, 7, seed=1), zeros(2, 8, 8), 0],
    ),
}


def launched(kernel, grid, arguments):
    copies = [each.copy() if isinstance(each, np.ndarray) else each for each in arguments]
    kernel[grid](*copies)
    return [each for each in copies if isinstance(each, np.ndarray)]


@pytest.mark.parametrize("name", KERNELS)
def test_level_1_gives_the_same_results(backend, name):
    kernel, grid, arguments = KERNELS[name]()
    text = kernel.compile(*arguments).text("pto1")
    module = tg.pto.parse(text)
    assert module.text(1) == text
    for actual, expected in zip(results(module, arguments, grid), launched(kernel, grid, arguments)):
        assert_close(actual, expected)


@pytest.mark.parametrize("name", KERNELS)
def test_level_1_is_the_same_program_but_for_added_checks(name, monkeypatch):
    def work(compiled):
        ops = compiled.function.body.walk()
        return [
            (op.name, op.attributes, [each.type for each in op.results])
            for op in ops
            if any(each.shape for each in op.operands + op.results)
        ]

    monkeypatch.setattr(memory, "confine", lambda ir, name, operands, size: operands)
    kernel, _, arguments = KERNELS[name]()
    compiled = kernel.compile(*arguments)
    assert work(tg.pto.parse(compiled.text("pto1"))["kernel"].compile(*arguments)) == work(compiled)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_level_1_of_a_kernel_for_any_layout(backend, layout):
    kernel, grid, arguments = strips("a - b")
    examples = [LAYOUTS[layout](array) for array in arguments]
    module = tg.pto.parse(kernel.compile(*examples).text("pto1"))
    x, y, out = examples if layout == "transposed" else arguments
    module["kernel"][grid](x, y, out)
    assert_close(out, x - y)


def test_level_1_of_a_pto_function_with_overlapping_tiles(backend):
    program = Program()
    program.load(floats(4, 8), shape=(4, 8), addr=0)
    program.store(program.tile("i32", (2, 16), (2, 16), addr=0))
    text = tg.pto.parse(program.text)["f"].compile(*program.arrays).text("pto1")
    assert_close(results(tg.pto.parse(text), program.arrays)[1], floats(4, 8).view(np.int32).reshape(2, 16))


def test_level_1_keeps_what_the_kernel_was_compiled_for():
    kernel, grid, (x, y, out) = strips("a - b")
    function = tg.pto.parse(kernel.compile(x, y, x).text("pto1"))["kernel"][grid]
    with pytest.raises(tg.LaunchError, match="'out' must be the same array as 'x'"):
        function(x, y, out)
    with pytest.raises(tg.LaunchError, match="'y' has 1 axes, but the kernel was compiled for 2"):
        function(x, y.ravel(), x)


def test_edited_level_1_cannot_leave_its_arrays(backend):
    kernel, grid, arguments = EXPORTS["add"]()
    text = re.sub(
        r"arith.minsi (%\w+), (%\w+)", r"arith.maxsi \1, \2", kernel.compile(*arguments).text("pto1")
    )
    with pytest.raises(tg.LaunchError, match="offset 2500 is outside the array"):
        tg.pto.parse(text)["kernel"][grid](*arguments)
    with pytest.raises(tg.pto.PtoError, match=r"tegula\.layout has no form at level 2"):
        tg.pto.parse(text).text(2)


@pytest.mark.parametrize("name", EXPORTS)
def test_an_export_gives_the_same_results(backend, name):
    kernel, grid, arguments = EXPORTS[name]()
    text = kernel.compile(*arguments).text("pto2")
    assert not re.search(r"tegula\.|!pto\.tile<|addr", text)
    module = tg.pto.parse(text)
    assert module.text(2) == text
    for actual, expected in zip(results(module, arguments, grid), launched(kernel, grid, arguments)):
        tolerance = (
            0 if actual.dtype.kind in "iu" else max(1e-5, 2 * float(ml_dtypes.finfo(actual.dtype).eps))
        )
        np.testing.assert_allclose(actual.astype(float), expected.astype(float), tolerance, tolerance)


def test_an_export_reuses_buffers():
    kernel, _, arguments = strips("tg.exp(tg.relu(abs(a + b) * 2) - 1)")
    text = kernel.compile(*arguments).text("pto2")
    assert text.count("alloc_tile") == 2
    assert "set_validshape" not in text


def one_line(line, *arguments):
    return kernel_of(["x", "out"], line), 1, arguments or (floats(300, 300), zeros(300, 300))


REFUSALS = {
    "no operation for argsort": lambda: strips("tg.argsort(a)"),
    "no operation for scan": lambda: strips("tg.cumsum(a, 1)"),
    "computes with positions": lambda: strips("a + tg.arange(64)"),
    "no float64": lambda: strips("a.to(tg.float64) * b"),
    "no pto.tmul for int8": lambda: strips("a * b", np.int8),
    "pow needs": lambda: strips("a**b"),
    "no tiles of bool": lambda: strips("a > b", result=bool),
    "second kernel": lambda: product(np.float32, np.float32, "tg.exp(acc)"),
    "256 KiB, but the vec buffer holds 192 KiB": lambda: one_line(
        "tg.store(tg.load(x, [256, 256], offsets=[0, 0]), out, offsets=[0, 0])"
    ),
    "not to be negative": lambda: one_line(
        "tg.store(tg.load(x, [8, 8], offsets=[-1, 0]), out, offsets=[0, 0])"
    ),
    "adjacent elements|only boxes": lambda: one_line(
        "tg.store(tg.gather(x, [0, tg.arange(8) * 2]), out, offsets=[0, 0])"
    ),
    "no operation for print": lambda: one_line("print(tg.block_idx())"),
    "cannot depend on the elements": lambda: one_line(
        "if tg.load(x, offsets=[0, 0]) > 0: tg.store(1, out, offsets=[0, 0])"
    ),
    "'x' is not contiguous": lambda: one_line("tg.store(1, x, offsets=[0, 0])", zeros(4, 4).T, zeros(1)),
}


@pytest.mark.parametrize("message", REFUSALS)
def test_what_cannot_be_exported_is_refused_at_its_line(message):
    kernel, _, arguments = REFUSALS[message]()
    with pytest.raises(tg.CompileError, match=message) as caught:
        kernel.compile(*arguments).text("pto2")
    assert caught.value.span.file.startswith("kernel_")
    assert caught.value.span.line >= 3


def test_hints_are_read_back(backend):
    module = tg.pto.parse("""func.func @f(%x: !pto.ptr<f32>, %at: index, %yes: i1) {
      %one = arith.constant 1.0 : f32
      tegula.prefetch %x, %at, %yes : (!pto.ptr<f32>, index, i1) -> ()
      tegula.assume %yes {parts = ["promised"]} : i1 -> ()
      tegula.store %x, %at, %yes, %one {unique = true} : (!pto.ptr<f32>, index, i1, f32) -> ()
      return
    }""")
    assert results(module, [zeros(3), 2, True])[0].tolist() == [0, 0, 1]
