"""Vectorised get, set and update. The same text runs on the host and as a kernel."""

import numpy as np
import pytest

import tegula as tg
from tegula.views import TensorDescriptor, TensorView, make_tensor_adaptor_coordinate
from tests.support import check, kernel_of

NAMES = {"TensorView": TensorView, "TensorDescriptor": TensorDescriptor, "at": make_tensor_adaptor_coordinate}
SETUP = """
view = tg.views.TensorView(x, tg.views.TensorDescriptor.packed([3, 4])).pad([0, 1])
here = tg.views.make_tensor_adaptor_coordinate(view.descriptor, [1, n])
last = tg.views.make_tensor_adaptor_coordinate(view.descriptor, [2, n + 1])
far = tg.views.make_tensor_adaptor_coordinate(view.descriptor, [n + 2**62, n - 2**62])
foreign = tg.views.make_tensor_adaptor_coordinate(tg.views.TensorDescriptor.packed([99, 99]), [50, n])
odd = tg.arange(4) % 2 == 1
"""
GETS = {
    "view.get_vectorized_elements(here, 7)": [0, 5, 6, 7, 8, 0, 0],
    "view.get_vectorized_elements(here, 4, other=-1)": [-1, 5, 6, 7],
    "view.get_vectorized_elements(here, 4, is_valid_element=odd, other=-tg.arange(4))": [0, 5, -2, 7],
    "view.get_vectorized_elements(here, 2, is_valid_element=n > 0, other=9)": [9, 9],
    "view.get_vectorized_elements(here, 4, linear_offset=n + 4)": [0, 9, 10, 11],
    "view.get_vectorized_elements(last, 4, linear_offset=2)": [11, 12, 0, 0],
    "view.get_vectorized_elements(last, 2, linear_offset=-9)": [0, 1],
    "view.get_vectorized_elements(last, 2, linear_offset=2**63 - 1)": [0, 0],
    "view.get_vectorized_elements(last, 4, oob_conditional_check=False)": [9, 10, 11, 12],
    "view.get_vectorized_elements(last, 4, 1, oob_conditional_check=False)": [10, 11, 12, 0],
    "view.get_vectorized_elements(far, 2)": [0, 0],
    "view.get_vectorized_elements(foreign, 2)": [0, 0],
    "view.async_get_vectorized_elements(here, 40, other=3).wait()[:7]": [3, 5, 6, 7, 8, 3, 3],
}


class HostNames:
    views, arange = tg.views, np.arange


@pytest.fixture(params=["host", "interpreter", "cpu", "triton"])
def run(request):
    def run(body, **arguments):
        if request.param == "host":
            return exec(body, NAMES | arguments | {"tg": HostNames})
        with tg.backend(request.param):
            kernel_of(arguments, body, **NAMES)[1](*arguments.values())

    return run


@pytest.mark.parametrize("step", [1, -2])
def test_get(backend, step):
    x = np.full(36, 77)[12:24] if step == 1 else np.full(24, 77)[::step]
    x[:] = range(1, 13)
    check(GETS, SETUP, x=x, n=0)
    exec(SETUP, space := {"tg": HostNames, "x": x, "n": 0})
    assert {code: eval(code, space).tolist() for code in GETS} == GETS


@pytest.mark.parametrize(
    ("op", "expected"),
    [("set", [3, 4, 5]), ("add", [7, 8, 9]), ("atomic_add", [7, 8, 9]), ("atomic_max", [4, 4, 5])],
)
def test_only_update_applies_the_operation(run, op, expected):
    x = np.full((3, 3), 4, np.float32)
    body = f"""
view = TensorView(x, op={op!r}).pad([0, 1])
view.update_vectorized_elements(at(view.descriptor, [0, 0]), tg.arange(9) + 2)
view.set_vectorized_elements(at(view.descriptor, [0, 1]), tg.arange(3), 3, tg.arange(3) != 1)
view.set_vectorized_elements(at(view.descriptor, [2, 2]), 8)
view.set_vectorized_elements(at(view.descriptor, [2, 1]), tg.arange(3), 2, oob_conditional_check=False)
"""
    run(body, x=x)
    assert x.tolist() == [expected, [0, 4, 2], [4, 8, 0]]


MISTAKES = {
    "x.get_vectorized_elements(start, 4, other=1.5)": "other is 1.5, which uint8 cannot hold",
    "x.get_vectorized_elements(start, 4, other=-1)": "other is -1, which uint8 cannot hold",
    "y.get_vectorized_elements(start, 4, other=1e9)": "which float16 cannot hold",
    "x.get_vectorized_elements(start, 4, other=tg.arange(3))": r"does not fit \[4\]",
    "y.get_vectorized_elements(start, 4, other=None)": "but got None",
    "y.get_vectorized_elements(start, 4, 0, [[True], []])": r"\[\[True\], \[\]\]",
    "y.set_vectorized_elements(start, 'one')": "but got 'one'",
    "y.set_vectorized_elements(start, [[1], []])": r"but got \[\[1\], \[\]\]",
    "at(TensorDescriptor.packed([4, 4]), [tg.arange(4), tg.arange(3)])": "do not broadcast",
}


@pytest.mark.parametrize("code", MISTAKES)
def test_mistakes(run, code):
    x, y = (TensorView(np.zeros(2, dtype)) for dtype in (np.uint8, np.float16))
    with pytest.raises(tg.TegulaError, match=MISTAKES[code]):
        run(f"start = at(x.descriptor, [0])\n{code}", x=x, y=y)


def test_the_host_takes_the_torch_tensors_that_a_kernel_does():
    torch = pytest.importorskip("torch")
    view = TensorView(torch.ones(3, dtype=torch.bfloat16, requires_grad=True)).pad([1])
    start = make_tensor_adaptor_coordinate(view.descriptor, [0])
    view.set_vectorized_elements(start, torch.arange(3, dtype=torch.bfloat16))
    assert view.get_vectorized_elements(start, 5, other=9).tolist() == [9, 1, 2, 1, 9]
    with pytest.raises(tg.LaunchError, match="on device meta"):
        np.asarray(TensorView(torch.ones(3, device="meta")))


def test_lanes_that_meet_all_add(run):
    body = """
view = TensorView(x, TensorDescriptor.strided([40], [0], 1), "add")
view.update_vectorized_elements(at(view.descriptor, [0]), tg.arange(40))
"""
    run(body, x=(x := np.ones(3, np.int32)))
    assert x.tolist() == [1, 781, 1]


def test_atomic_updates_from_many_blocks(backend):
    view = TensorView(np.zeros(6, np.int64), op="atomic_add")[::-1]
    body = "view.update_vectorized_elements(at(view.descriptor, [tg.block_idx() % 2]), tg.full([8], 1))"
    kernel_of(["view"], body, **NAMES)[400](view)
    assert view.buffer.tolist() == [400] * 5 + [200]


def test_a_broken_promise_is_caught_or_else_stays_in_the_buffer():
    frame = np.zeros(24, np.int64)
    body = "x.set_vectorized_elements(at(x.descriptor, [n]), tg.arange(16) + 1, oob_conditional_check=False)"
    view, kernel = TensorView(frame[8:16], TensorDescriptor.packed([4])), kernel_of("xn", body, **NAMES)
    with pytest.raises(tg.LaunchError, match="oob_conditional_check"):
        exec(body, NAMES | {"tg": HostNames, "x": view, "n": -4})
    with tg.backend("interpreter"), pytest.raises(tg.LaunchError, match="oob_conditional_check"):
        kernel[1](view, -4)
    with tg.backend("cpu"):
        kernel[1](view, -4)
    assert frame.tolist() == [0] * 8 + list(range(5, 13)) + [0] * 8


def test_a_mask_does_not_reach_addresses(backend):
    masked = """
with tg.mask(count=1, other=1):
    now, later = view.get_vectorized_elements(last, 6), view.async_get_vectorized_elements(last, 6).wait()
"""
    check(dict.fromkeys(["now", "later"], (8, 9, 10, 11, 0, 0)), SETUP + masked, x=np.arange(12), n=0)


def test_async_get_prefetches():
    body = "fetch = x.async_get_vectorized_elements(at(x.descriptor, [n]), 64)"
    assert "prefetch" in kernel_of("xn", body, **NAMES).compile(np.zeros(9), 0).text("llvm")
