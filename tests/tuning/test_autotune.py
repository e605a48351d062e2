import copy
import functools
import inspect
import io
import sys

import numpy as np
import pytest
import torch

import tegula as tg
from tegula.runtime.autotune.agreement import Tolerance, first_difference
from tegula.runtime.autotune.kernel import TunedKernel
from tegula.runtime.settings import skipping_launches
from tests.support import LAYOUTS, bfloat16, kernel_of, sample
from tests.tuning.kernels import blocks, double, increment, scale, tuned

LOAD = "t = tg.load(x, [BLOCK], tile_id=[tg.block_idx()])\n"


@pytest.fixture(autouse=True)
def _on_the_cpu():
    with tg.backend("cpu"):
        yield


def storing(expression, before=""):
    body = f"{before}\n{LOAD}tg.store({expression}, out, tile_id=[tg.block_idx()])"
    return kernel_of(["x", "out", "BLOCK: tg.ConstExpr"], body)


def test_an_increment_tuned_over_three_configurations_leaves_1(backend):
    kernel, x = tuned(increment), np.zeros(37, np.float32)
    kernel[blocks](x)
    assert x.tolist() == [1] * 37
    kernel[blocks](x)
    assert x.tolist() == [2] * 37


@pytest.mark.parametrize("layout", [*LAYOUTS, "torch", "view"])
def test_trials_leave_every_kind_of_array_alone(timings, layout):
    x = LAYOUTS.get(layout, np.copy)(np.zeros(37, np.float32))
    wrap = {"torch": torch.from_numpy, "view": lambda x: tg.views.TensorView(x)[::-1]}.get(layout, np.asarray)
    assert tuned(increment).best_config(blocks, wrap(x)) == {"BLOCK": 8} and not x.any()
    tuned(increment)[blocks](wrap(x))
    assert x.tolist() == [1] * 37


def test_one_array_may_be_input_and_output_but_a_shifted_one_is_refused(timings):
    x = np.arange(37.0)
    tuned(scale)[blocks](x, x)
    with pytest.raises(tg.OverlapError):
        tuned(scale)[blocks](x[1:], x[:-1])
    with pytest.raises(tg.LaunchError, match="read-only"):
        tuned(scale)[blocks](x, np.broadcast_to(0.0, 2**40))
    assert np.array_equal(x, 2 * np.arange(37))


def test_every_timed_run_starts_from_the_original_data():
    kernel = kernel_of(
        ["cursor", "out", "BLOCK: tg.ConstExpr"], "tg.scatter(1.0, out, [tg.atomic_add(1, cursor, [0])])"
    )
    cursor, out = np.zeros(1, np.int64), np.zeros(3)
    tuned(kernel, key=[])[2](cursor, out)
    assert (cursor[0], out.tolist()) == (2, [1, 1, 0])


def test_the_faster_configuration_wins():
    body = """
        t = tg.load(x, [8], offsets=[0])
        for _ in range(IDLE):
            t = tg.sqrt(t * t)
        tg.store(t, x, offsets=[0])
    """
    kernel = tuned(kernel_of(["x", "IDLE: tg.ConstExpr"], body), [{"IDLE": 10**6}, {"IDLE": 1}])
    assert kernel.best_config(1, np.ones(8)) == {"IDLE": 1}


def test_what_tunes_again(timings, threads):
    kernel, x = tuned(scale, key=["x", "factor"]), np.arange(40.0)

    def tunes(*args, **kwargs):
        timings.clear()
        kernel[blocks](*args, **kwargs)
        return bool(timings)

    threads(1)
    assert tunes(x, x.copy()) and not tunes(x.copy(), x.copy())
    assert not tunes(out=x.copy(), factor=2, x=torch.from_numpy(x))
    assert tunes(x[:9], x[:9].copy()) and not tunes(x[:9], x[:8].copy())
    assert tunes(x, x.copy(), 3) and tunes(x, x.copy(), np.nan) and not tunes(x, x.copy(), float("nan"))
    assert tunes(x, x.astype(np.float32))
    threads(2)
    assert tunes(x, x.copy())


def test_other_constants_are_part_of_the_key(timings):
    body = f"assert BLOCK * np.dtype(T).itemsize < 64\n{LOAD}tg.store(t.to(T), x, tile_id=[tg.block_idx()])"
    kernel = tuned(kernel_of(["x", "T: tg.ConstExpr", "BLOCK: tg.ConstExpr"], body))
    x = np.full(9, 0.1)
    kernel[blocks](x, np.float64)
    assert x[8] == 0.1
    kernel[blocks](x, np.float32)
    assert x[8] == np.float32(0.1) and set(timings) == {4, 8}


def test_a_tuned_launch_neither_binds_nor_chooses(timings, monkeypatch):
    kernel, x, out = tuned(scale), np.arange(9.0), np.zeros(9)
    for factor in 2, 3:
        kernel[lambda BLOCK: tg.ceildiv(9, BLOCK)](x, out, factor=factor)
        assert np.array_equal(out, factor * x)
        for owner, name in (TunedKernel, "_bind"), (TunedKernel, "_choose"), (inspect, "signature"):
            monkeypatch.setattr(owner, name, None)
    monkeypatch.undo()


@pytest.mark.parametrize(
    "grid",
    [
        10,
        lambda args: (tg.ceildiv(len(args["x"]), args["BLOCK"]),),
        lambda BLOCK, size=37: tg.ceildiv(size, BLOCK),
        lambda out, **rest: tg.ceildiv(len(out), rest["BLOCK"]),
        lambda: 10,
        functools.partial(lambda size, BLOCK: tg.ceildiv(size, BLOCK), 37),
    ],
)
def test_forms_of_a_grid(timings, grid):
    kernel, x, out = tuned(scale), np.arange(37.0), np.zeros(37)
    for factor in 2, 3:
        kernel[grid](x, out, factor)
        assert np.array_equal(out, factor * x)


def test_grids_that_share_a_wrapper_are_told_apart(timings):
    def wrapped(function):
        return functools.wraps(function)(lambda **given: function(**given))

    kernel, x = tuned(increment), np.zeros(8)
    for grid in 2 * [wrapped(blocks), wrapped(lambda BLOCK: 8 // BLOCK), functools.partial(blocks, x=x), 2]:
        kernel[grid](x)
    assert x.tolist() == [8] * 8


def test_a_tuned_constant_may_stand_anywhere(timings):
    body = f"{LOAD}tg.store(t + n, x, tile_id=[tg.block_idx()])"
    kernel, x = tuned(kernel_of(["BLOCK: tg.ConstExpr", "x", "/", "n=5"], body)), np.zeros(9)
    for _ in range(2):
        kernel[blocks](x)
        kernel[blocks](x, 1)
    assert x.tolist() == [12] * 9


def test_a_configuration_that_disagrees_is_an_error_naming_both(backend, folder):
    x, out = np.ones(40, np.float32), np.zeros(40, np.float32)
    with pytest.raises(tg.LaunchError, match=r"out\[0\] is 1.0 with \(BLOCK=4\), but 2.0 with \(BLOCK=16\)"):
        tuned(storing("t + BLOCK // 16"))[blocks](x, out)
    assert not out.any() and not list(folder.rglob("*.json"))


@pytest.mark.parametrize("dtype", [np.float32, bfloat16, np.int8, np.uint64])
def test_a_grid_that_falls_short_is_found_even_if_the_output_is_right_already(dtype):
    x = np.arange(40).astype(dtype)
    with pytest.raises(tg.LaunchError, match=r"out\[32\] .*BLOCK=16.*trials fill an output"):
        tuned(storing("t"))[lambda BLOCK: 40 // BLOCK](x, x.copy())


def test_sums_in_another_order_agree(timings):
    kernel = kernel_of(["x", "out", "BLOCK: tg.ConstExpr"], f"{LOAD}tg.atomic_add(t.sum(), out, [0])")
    x, out = sample(5000, np.float32), np.zeros(1, np.float32)
    tuned(kernel)[blocks](x, out)
    assert out[0] == pytest.approx(x.sum(dtype=np.float64), rel=1e-3)


def test_bounds_and_arrays_to_ignore(timings):
    x, drifting, counting = np.ones(9), storing("t + BLOCK * 1e-4"), storing("BLOCK // 8 + t")
    for kernel, dtype, options in [
        (drifting, float, {"rtol": 1e-2}),
        (drifting, float, {"atol": 1e-2}),
        (counting, int, {"atol": 2}),
        (counting, int, {"ignore": ["out"]}),
    ]:
        arguments = x.astype(dtype), x.astype(dtype)
        assert tuned(kernel, **options).best_config(blocks, *arguments) == {"BLOCK": 8}
        with pytest.raises(tg.LaunchError, match="disagree"):
            tuned(kernel).best_config(blocks, *arguments)


@pytest.mark.parametrize(
    ("expected", "found", "index"),
    [
        ([np.nan, np.inf, -0.0], [np.nan, np.inf, 0.0], None),
        ([1, np.inf], [1, -np.inf], (1,)),
        ([1, 2], [1, np.nan], (1,)),
        ([[5, 5], [5, 1e-9]], [[5, 5], [5, -1e-4]], None),
        ([[1e30, 1], [1, 1]], [[1e30, 1], [1.1, 1]], (1, 0)),
        ([1e-20, 1e-20], [1e-20, 2e-20], (1,)),
    ],
)
def test_what_counts_as_a_difference(expected, found, index):
    assert first_difference(np.float32(expected), np.float32(found), Tolerance(None, None, 1e-3)) == index


@pytest.mark.parametrize(
    "check",
    ["assert BLOCK > 8", "assert x.shape[0] <= BLOCK", "wide = tg.zeros([2**40 >> BLOCK])"],
)
def test_a_configuration_that_cannot_compile_or_fit_is_skipped(backend, check):
    kernel, x, out = tuned(storing("t", check)), np.arange(12.0), np.zeros(12)
    kernel[blocks](x, out)
    assert np.array_equal(out, x) and kernel.best_config(blocks, x, out) == {"BLOCK": 16}


@pytest.mark.parametrize(
    ("check", "kind"), [("missing", tg.CompileError), ("x.shape[0] < BLOCK", tg.LaunchError)]
)
def test_if_all_fail_the_first_error_is_raised(check, kind):
    with pytest.raises(kind, match=r"(?s)assert .*Every configuration fails. This is \(BLOCK=4\)"):
        tuned(storing("t", f"assert {check}"))[blocks](np.ones(99), np.ones(99))


def test_a_launch_without_blocks_decides_nothing(timings):
    kernel = tuned(increment, key=[])
    kernel[blocks](np.zeros(0))
    assert not timings
    kernel[blocks](np.zeros(9))
    assert timings


def test_nothing_is_timed_when_printing_interpreting_or_skipping(timings, folder):
    x = np.zeros(4)
    tuned(storing("t", "print(BLOCK)"))[blocks](x, x.copy())
    with tg.backend("interpreter"):
        tuned(increment)[blocks](x)
    with skipping_launches():
        tuned(increment)[lambda: 1 / 0](x)
    assert not timings and not folder.exists() and x.tolist() == [1] * 4


@pytest.mark.parametrize("is_terminal", [True, False])
def test_progress_shows_on_a_terminal_only(timings, monkeypatch, capsys, is_terminal):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setattr(sys, "stderr", type("Screen", (io.StringIO,), {"isatty": lambda _: is_terminal})())
    tuned(increment)[blocks](np.zeros(9))
    shown = sys.stderr.getvalue()
    assert ("Tuning increment" in shown and "100%" in shown) if is_terminal else not shown
    assert not capsys.readouterr().out


def test_a_launch_resolves_to_a_plain_one(timings):
    kernel, grid, args, kwargs = tuned(scale).resolve(blocks, x := np.ones(37), out=x)
    assert (kernel, grid, args, kwargs) == (scale, 5, (x, x, 2), {"BLOCK": 8})


def test_it_keeps_its_name_and_shows_the_arguments_that_remain():
    assert (double.__name__, double.__doc__) == ("double", "Twice x.")
    assert list(inspect.signature(double).parameters) == ["x", "out"]
    assert copy.deepcopy(double) is double


X = np.zeros(4)
MISTAKES = {
    "needs a list of configurations": lambda: tg.autotune(increment),
    "at least one": lambda: tg.autotune([]),
    "is a dict": lambda: tg.autotune([4, 8]),
    "no constant": lambda: tg.autotune([{"BLOCK": X}]),
    "key is a list": lambda: tuned(increment, key=[0]),
    "rtol is a number": lambda: tuned(increment, rtol=-1),
    "line above `@tg.jit`": lambda: tuned(increment.function),
    "names 'num_warps', but increment takes x, BLOCK": lambda: tuned(increment, [{"num_warps": 4}]),
    "key names 'n'": lambda: tuned(increment, key=["n"]),
    "which the configurations set": lambda: tuned(increment, key=["BLOCK"]),
    "`factor: tg.ConstExpr`": lambda: tuned(scale, [{"factor": 1}]),
    "lacks BLOCK": lambda: tuned(increment, [{"BLOCK": 4}, {}]),
    "launch `increment.kernel`": lambda: tuned(increment)[1](X, BLOCK=4),
    "missing a required argument: 'x'": lambda: tuned(increment)[1](),
    "argument 'x' has type list": lambda: tuned(increment)[1]([1.0]),
    "grid function takes n, but": lambda: tuned(increment)[lambda n, BLOCK: 1](X),
    "`tg.ceildiv": lambda: tuned(increment)[lambda BLOCK: 4 / BLOCK](X),
    "launched over a grid": lambda: tuned(increment)(X),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_mistakes(message):
    with pytest.raises(tg.TegulaError, match=message):
        MISTAKES[message]()


def test_a_dict_named_like_an_argument_gets_advice():
    with pytest.raises(IndexError, match="rename it `args`"):
        tuned(increment)[lambda x: x["BLOCK"]](X)


def test_what_needs_one_configuration_points_to_the_plain_kernel():
    @tg.autotune([{"WIDTH": 4}, {"WIDTH": 8}])
    @tg.jit
    def clear(x, WIDTH: tg.ConstExpr):
        tg.store(tg.zeros([WIDTH]), x, offsets=[0])

    @tg.jit
    def caller(x):
        clear(x)

    with pytest.raises(tg.TegulaError, match=r"clear\.kernel\.compile"):
        clear.compile(np.ones(4))
    with pytest.raises(tg.CompileError, match=r"call clear\.kernel"):
        caller[1](np.ones(4))
