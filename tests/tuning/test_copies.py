import numpy as np
import pytest
import torch

from tegula import views
from tegula.runtime import copies
from tegula.runtime.arguments import Arguments
from tegula.runtime.copies import Copies
from tests.support import LAYOUTS, bfloat16, sample


def signature(values):
    return Arguments(values, ()).signature


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", [np.float32, bfloat16])
def test_a_copy_has_the_layout_of_its_original(layout, dtype):
    x = LAYOUTS[layout](sample((5, 7), dtype))
    copied = Copies({"x": x, "n": 3, "none": None})
    copy = copied.values["x"]
    assert copy.strides == x.strides and copy.ctypes.data % 4096 == x.ctypes.data % 4096
    assert np.array_equal(copy, x) and not np.shares_memory(copy, x)
    assert signature(copied.values) == signature({"x": x, "n": 3, "none": None})
    copy[...] = 0
    assert not copied.elements("x").any()
    copied.reset()
    assert np.array_equal(copy, x)


def test_copies_share_memory_as_their_originals_do():
    x = np.arange(12.0)
    values = {"x": x, "same": torch.from_numpy(x), "odd": x[1::2], "bytes": x.view(np.uint8), "y": x.copy()}
    copied = Copies(values).values
    assert signature(copied) == signature(values)
    copied["x"][:] = 0
    assert not any(copied[name].any() for name in ("same", "odd", "bytes"))
    assert np.array_equal(copied["y"], np.arange(12)) and np.array_equal(x, np.arange(12))


def test_only_the_named_arrays_and_those_that_they_touch_are_copied():
    x, y = np.zeros(8), np.zeros(8)
    copied = Copies({"x": x, "tail": x[4:], "y": y}, only={"x"}).values
    assert copied["y"] is y
    assert np.shares_memory(copied["x"], copied["tail"]) and not np.shares_memory(copied["tail"], x)


def test_broadcast_empty_and_scalar_arrays():
    values = {"wide": np.broadcast_to(np.arange(3), (2**40, 3)), "none": np.ones((0, 3)), "one": np.array(7)}
    copied = Copies(values).values
    assert signature(copied) == signature(values)
    assert copied["wide"][-1].tolist() == [0, 1, 2] and not copied["wide"].flags.writeable
    assert copied["none"].shape == (0, 3) and copied["one"] == 7


def test_a_view_gets_a_copy_of_its_buffer_and_of_its_table():
    x, table = np.arange(12.0).reshape(4, 3), np.array([2, 0])
    paged = views.TensorView(x).transform(
        [views.Indexing(2, table), views.PassThrough(3)], [[0], [1]], [[0], [1]]
    )
    flat = views.TensorView(x, views.TensorDescriptor.strided([3, 4], [1, 3]), "add")
    copied = Copies({"paged": paged, "flat": flat, "x": x})
    assert signature(copied.values) == signature({"paged": paged, "flat": flat, "x": x})
    table[:] = 1
    copied.values["x"] += 100
    assert np.array_equal(copied.values["paged"], x[[2, 0]] + 100)
    assert np.array_equal(copied.values["flat"], x.T + 100)


def test_tensors_on_a_device_are_copied_by_torch(monkeypatch):
    monkeypatch.setattr(copies, "HostArray", ())  # No array is of these types, so torch copies all.
    x = torch.arange(24.0, dtype=torch.bfloat16).reshape(4, 6).requires_grad_()
    values = {"x": x, "part": x[1:, 1::2].T, "wide": x[3].expand(5, 6), "empty": x[:0]}
    copied = Copies(values)
    for name, tensor in values.items():
        copy = copied.values[name]
        assert torch.equal(copy, tensor) and copy.stride() == tensor.stride()
        assert copy.data_ptr() % 256 == tensor.data_ptr() % 256
    copied.values["x"].zero_()
    assert not copied.elements("part").any() and x[3, 5] == 23
    copied.reset()
    assert copied.elements("wide")[4].tolist() == [18, 19, 20, 21, 22, 23]

    on_host = Copies(values, on_host=True).values
    assert on_host["part"].strides == (4, 12) and on_host["wide"][4, 5] == 23
    assert np.shares_memory(on_host["part"], on_host["x"])
