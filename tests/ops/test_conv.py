"""Convolution against torch's, in float64."""

import numpy as np
import pytest
import torch

import tegula as tg
from tegula import ops
from tegula.ops.conv import _conv2d
from tests.ops.reference import FLOATS, LAYOUTS, assert_close, exact, normal
from tests.support import on_backends, sample

pytestmark = on_backends("cpu", "triton")


def expected(x, weight, **geometry):
    images, filters = (torch.from_numpy(array.copy()) for array in exact(x, weight))
    result = torch.conv2d(images.permute(0, 3, 1, 2), filters.permute(3, 2, 0, 1), **geometry)
    return result.permute(0, 2, 3, 1).numpy()


@pytest.mark.parametrize(
    ("images", "filters", "geometry"),
    [
        ((2, 12, 13, 64), (3, 3, 64, 64), {"padding": 1}),
        ((1, 23, 20, 3), (7, 7, 3, 20), {"stride": 2, "padding": 3}),
        ((3, 9, 14, 130), (3, 4, 130, 9), {"stride": (1, 3), "padding": (0, 5), "dilation": (2, 3)}),
        ((2, 7, 7, 17), (1, 1, 17, 300), {}),
        ((1, 3, 3, 1), (3, 3, 1, 1), {}),
        ((0, 5, 5, 4), (2, 2, 4, 6), {}),
    ],
)
def test_geometries(images, filters, geometry):
    x, weight = normal(*images), normal(*filters)
    assert_close(ops.conv2d(x, weight, **geometry), expected(x, weight, **geometry))


@pytest.mark.parametrize(
    ("dtype", "layout"),
    [*((dtype, "packed") for dtype in FLOATS[1:]), *((np.float32, layout) for layout in list(LAYOUTS)[1:])],
)
def test_dtypes_and_layouts(dtype, layout):
    shapes = (2, 9, 8, 5), (3, 3, 5, 7), (2, 9, 8, 7)
    x, weight, out = (LAYOUTS[layout](normal(*shape, dtype=dtype)) for shape in shapes)
    assert ops.conv2d(x, weight, padding=1, out=out) is out
    assert_close(out, expected(x, weight, padding=1), dtype)


def test_bytes_are_summed_exactly():
    x, weight = sample((1, 6, 7, 9), np.uint8), sample((3, 3, 9, 5), np.int8)
    found = ops.conv2d(x, weight, padding=2)
    assert found.dtype == np.int32
    assert np.array_equal(found, expected(x, weight, padding=2))


def test_no_channels_give_zeros():
    assert np.array_equal(ops.conv2d(normal(1, 4, 4, 0), normal(2, 2, 0, 3)), np.zeros((1, 3, 3, 3)))


def test_a_channels_last_torch_tensor_is_updated_in_place():
    x, weight = normal(2, 20, 20, 8), normal(3, 3, 8, 8)
    images = torch.tensor(x)
    ops.conv2d(images, torch.tensor(weight), padding=1, out=images)
    assert_close(images.numpy(), expected(x, weight, padding=1))


def test_a_new_geometry_compiles_nothing():
    ops.conv2d(normal(2, 8, 8, 5), normal(3, 3, 5, 6), padding=1)
    before = len(list(_conv2d._specialisations))
    ops.conv2d(normal(2, 16, 16, 7), normal(2, 2, 7, 6), stride=2, padding=1, dilation=(2, 1))
    assert len(list(_conv2d._specialisations)) == before


@pytest.mark.parametrize(
    ("filters", "geometry", "message"),
    [
        ((3, 3, 5, 2), {}, r"\(1, 4, 4, 2\) and \(3, 3, 5, 2\)"),
        ((3, 3, 2), {}, "weight"),
        ((3, 3, 2, 2), {"dilation": 2}, "does not fit"),
        ((3, 3, 2, 2), {"stride": 0}, "stride is 0"),
        ((3, 3, 2, 2), {"padding": (1, -1)}, "padding is -1"),
        ((3, 3, 2, 2), {"padding": "same"}, "padding is 'same'"),
        ((3, 3, 2, 2), {"out": np.zeros(3)}, "out must be"),
    ],
)
def test_mistakes(filters, geometry, message):
    with pytest.raises(tg.LaunchError, match=message):
        ops.conv2d(normal(1, 4, 4, 2), normal(*filters), **geometry)
