"""Padding that copies elements, for loads and for views, against `np.pad`."""

import numpy as np
import pytest

import tegula as tg
from tegula import views
from tegula.views import TensorView
from tests.support import DTYPES, LAYOUTS, check, compute, kernel_of, sample, small

pytestmark = pytest.mark.usefixtures("backend")

MODES = pytest.mark.parametrize("mode", ["edge", "reflect", "symmetric", "wrap"])
REACH = 40
X = sample((5, 7), np.float32)


@MODES
def test_loads_at_any_place(mode):
    body = """
        tg.store(tg.load(x, [3, 19], offsets=[k, i, j], pad_mode=MODE), box, offsets=[0, 0])
        indices = [k, i + tg.arange(3)[:, None], j + tg.arange(19)]
        tg.store(tg.gather(x, indices, pad_mode=MODE), picked, offsets=[0, 0])
        one[0] = tg.load(x, offsets=[k, i, j], pad_mode=MODE)
    """
    kernel = kernel_of(["x", "box", "picked", "one", "k", "i", "j"], body, MODE=mode)
    box, picked, one = np.empty((3, 19)), np.empty((3, 19)), np.empty(1)
    for shape in (1, 1, 1), (2, 2, 2), (3, 1, 5), (2, 4, 23):
        x = sample(shape, np.float64)
        for place in (0, 0, 0), (1, 1, 2), (-1, -1, -1), (5, 2, 7), (-17, -30, -40), (20, 31, 21):
            kernel[1](x, box, picked, one, *place)
            k, i, j = np.add(place, REACH)
            expected = np.pad(x, REACH, mode)[k, i : i + 3, j : j + 19]
            assert box.tolist() == picked.tolist() == expected.tolist()
            assert one[0] == expected[0, 0]


@MODES
def test_loads_very_far_away(mode):
    x, period = np.arange(7), 12 * 14
    table = {}
    for name, first in {
        "offsets=[n]": 2**63 - 2,
        "offsets=[-n]": 2 - 2**63,
        "tile_id=[n]": 5 * (2**63 - 2),
    }.items():
        near = first % period + period if first > 0 else first % period - 2 * period
        table[f"tg.load(x, [5], {name}, pad_mode={mode!r})"] = np.pad(x, 400, mode)[400 + near :][:5]
    last = np.pad(x, 400, mode)[400 + (2**64 - 1) % period + period]
    table |= {f"tg.load(x, {shape}, offsets=[u], pad_mode={mode!r}).sum()": last for shape in ([1], None)}
    check(table, x=x, n=2**63 - 2, u=np.uint64(2**64 - 1))


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_every_dtype(dtype):
    x = small(70, dtype)
    check({"tg.load(x, [80], offsets=[-3], pad_mode='reflect')": np.pad(x, (3, 7), "reflect")}, x=x)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_padded_tile_is_full_wherever_it_goes(layout):
    x = small((21, 19), np.float32)
    padded = np.pad(x, [(1, 2), (2, 3)], "wrap")
    table = {"t().T": padded.T, "t().sum(0)": padded.sum(0), "t() @ t().T": padded @ padded.T}
    table = {
        key.replace("t()", "tg.load(x, [24, 24], offsets=[-1, -2], pad_mode='wrap')"): value
        for key, value in table.items()
    }
    check(table, x=LAYOUTS[layout](x))


def test_padding_is_read_before_a_store_changes_it():
    x = np.arange(64.0)
    body = "tg.store(tg.load(x[:40], [64], offsets=[0], pad_mode='wrap') + 1, x, offsets=[0])"
    kernel_of("x", body)[1](x)
    assert x.tolist() == (np.arange(64) % 40 + 1).tolist()


def test_absent_indices_gather_absent_elements():
    setup = "t = tg.gather(x, [tg.load(at, [4], offsets=[0])], pad_mode='edge')"
    check({"t.fill(9)": [0, 2, 9, 9]}, setup, x=np.arange(3), at=np.array([-5, 7]))


def test_refusals():
    with pytest.raises(tg.LaunchError, match="axis 0 of x is empty"):
        compute(["tg.load(x, [4], offsets=[0, 0], pad_mode='edge')"], x=np.zeros((0, 3)))
    with pytest.raises(tg.LaunchError, match="WrapPad has no element"):
        compute(["x.pad([1], 'wrap')[0]"], x=np.zeros(0))
    with pytest.raises(tg.TegulaError, match="EdgePad has no element"):
        TensorView(np.zeros(0)).pad([1], "edge")
    problems = {"'edge', pad_value=0": "one of them", "'mean'": "'reflect'", "'constant'": "pad_value="}
    for options, message in problems.items():
        with pytest.raises(tg.CompileError, match=message):
            compute([f"tg.gather(x, [0], pad_mode={options})"], x=np.zeros(3))


@MODES
def test_views(mode):
    widths = [(7, 1), (2, 16)]
    padded, view = np.pad(X, widths, mode), TensorView(X).pad(widths, mode)
    assert np.array_equal(view, padded)
    coord = views.make_tensor_adaptor_coordinate(view.descriptor, [0, 20])
    assert view.get_vectorized_elements(coord, 6, other=9).tolist() == [*padded[0, 20:], 9]

    setup = f"""
        made, mode = x.pad({widths}, {mode!r}), {mode!r}
        taken = x.pad([1, 1]).take(0, rows)
        coord = tg.views.make_tensor_adaptor_coordinate(made.descriptor, [0, 20])
    """
    mixed = np.pad(np.pad(np.pad(X, 1)[[6, 2, 1]], 2, mode), 1, "edge")
    windows = np.lib.stride_tricks.sliding_window_view(padded, 3, 1)
    table = {
        "tg.load(made, [13, 25], offsets=[0, 0])": padded,
        "tg.load(view, [14, 26], offsets=[0, 0], pad_value=9)": np.pad(padded, (0, 1), constant_values=9),
        "tg.load(view, [16, 32], offsets=[0, 0]).min(1)[:13]": padded.min(1),
        "tg.load(made.windows(1, 3).merge(0, 1, 2), [99], offsets=[0])": windows.ravel()[:99],
        "tg.load(taken.pad([2, 2], mode), [9, 15], offsets=[-1, -1], pad_mode='edge')": mixed,
        "made.get_vectorized_elements(coord, 6, other=9)": [*padded[0, 20:], 9],
        "made[0, -1]": padded[0, -1],
    }
    check(table, setup, x=X, view=view, rows=np.array([6, 2, 1]))


def test_writes_to_padding_are_dropped():
    x = np.zeros(3)
    kernel_of("x", "tg.store(tg.arange(7), x.pad([2], 'wrap'), offsets=[0])")[1](x)
    assert x.tolist() == [2, 3, 4]
    view = TensorView(x).pad([2], "edge")
    view.set_vectorized_elements(views.make_tensor_adaptor_coordinate(view.descriptor, [0]), -np.arange(7))
    assert x.tolist() == [-2, -3, -4]
