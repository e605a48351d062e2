"""`breakpoint()` in a kernel."""

import io
import pdb
import sys

import numpy as np
import pytest

import tegula as tg
from tegula.views import TensorView
from tests.support import define

SOURCE = """
@tg.jit
def double(t):
    twice = t * 2
    breakpoint()
    return twice

@tg.jit
def kernel(x, out, N: tg.ConstExpr):
    row = tg.load(x, [N], offsets=[tg.block_idx(), 0])
    unused = {"pair": (row + 1, N)}
    for step in range(2):
        if step == 1:
            breakpoint()
    tg.store(double(row), out, offsets=[tg.block_idx(), 0])
"""


@pytest.fixture
def stops(monkeypatch):
    found = []

    def hook():
        frame = sys._getframe(1)
        found.append((frame.f_code.co_name, frame.f_lineno, dict(frame.f_locals)))

    monkeypatch.setattr(sys, "breakpointhook", hook)
    return found


def test_the_frame_holds_the_variables_as_arrays(stops):
    x, out = np.arange(6.0).reshape(3, 2).T, np.zeros((2, 3))
    with tg.backend("interpreter"):
        define(SOURCE)["kernel"][2](x, out, 4)
    assert [stop[:2] for stop in stops] == [("kernel", 13), ("double", 4)] * 2
    seen = stops[2][2]
    assert set(seen) == {"x", "out", "N", "row", "unused", "step"}
    assert seen["row"].tolist() == [1, 3, 5, 0]
    assert seen["unused"]["pair"][0].tolist() == [2, 4, 6, 1]
    assert (seen["step"], seen["N"]) == (1, 4)
    assert np.array_equal(seen["x"], x)
    assert stops[3][2]["twice"].tolist() == [2, 6, 10, 0]
    assert np.array_equal(out, 2 * x)


def test_a_view_is_shown_as_one(stops):
    x = TensorView(np.arange(6.0).reshape(2, 3))[::-1, 1:]
    with tg.backend("interpreter"):
        define(SOURCE)["kernel"][1](x, np.zeros((2, 2)), 4)
    assert np.asarray(stops[0][2]["x"]).tolist() == [[4, 5], [1, 2]]


def test_pdb_stops_at_the_line(monkeypatch):
    shown = io.StringIO()

    def hook():
        commands = io.StringIO("p row.sum().item()\nll\ncontinue\n")
        pdb.Pdb(stdin=commands, stdout=shown, nosigint=True, readrc=False).set_trace(sys._getframe(1))

    monkeypatch.setattr(sys, "breakpointhook", hook)
    tracer = sys.gettrace()
    with tg.backend("interpreter"):
        define(SOURCE.replace("    breakpoint()\n    return", "\n    return"))["kernel"][1](
            np.ones((1, 3)), np.zeros((1, 3)), 4
        )
    sys.settrace(tracer)
    assert "(13)kernel()\n(Pdb) 3.0\n" in shown.getvalue()
    assert "def kernel(x, out" in shown.getvalue()


def test_other_back_ends_get_the_kernel_without_it(stops):
    x, out = np.ones((2, 3)), np.zeros((2, 3))
    stopping, plain = (define(text)["kernel"] for text in (SOURCE, SOURCE.replace("breakpoint()", "pass")))
    with tg.backend("cpu"), pytest.warns(UserWarning, match="stops only on the interpreter"):
        stopping[2](x, out, 4)
    assert not stops
    assert (out == 2).all()
    assert stopping.compile(x, out, 4).text("tile") == plain.compile(x, out, 4).text("tile")
