"""What a kernel may write."""

import numpy as np
import pytest
import torch
from numpy.lib.stride_tricks import as_strided

import tegula as tg
from tests.runtime.kernels import add, copy, copy_matrix


def read_only(array):
    view = array.view()
    view.flags.writeable = False
    return view


def test_one_array_as_input_and_output(backend):
    x = np.ones(40)
    for _ in range(2):
        add[3](x, x[:], x)
        add[3](x, torch.from_numpy(x), x)
    assert (x == 16).all()


def test_inputs_may_overlap(backend):
    x, out = np.arange(9.0), np.zeros(8)
    add[1](x[:-1], x[1:], out)
    np.testing.assert_array_equal(out, x[:-1] + x[1:])


@pytest.mark.parametrize(
    "views",
    [
        lambda x: (x, x.T),
        lambda x: (x[1:], x[:-1]),
        lambda x: (x, x[::-1]),
        lambda x: (x[:, :3], x[:, 2:5]),
        lambda x: (x, x[:3]),
        lambda x: (x.view(np.int32), x),
        lambda x: (torch.from_numpy(x), x.T),
    ],
)
def test_other_sharing_is_refused_before_anything_runs(backend, views):
    x = np.arange(36, dtype=np.float32).reshape(6, 6)
    copy_matrix[1](views(x.copy())[0], views(x.copy())[1])
    with pytest.raises(tg.LaunchError, match="writes argument 'out', which shares memory with argument 'x'"):
        copy_matrix[1](*views(x))
    assert x.ravel().tolist() == list(range(36))


@pytest.mark.parametrize(
    "views",
    [
        lambda x: (x[:3], x[3:]),
        lambda x: (x[:, :3], x[:, 3:]),
        lambda x: (x[:, 4:], x[::-1, :2]),
        lambda x: (x[:, ::2], x[:, 1::2]),
        lambda x: (x[::2], x[1::2]),
    ],
)
def test_views_that_share_no_element_stay_on_the_fast_path(misses, views):
    for _ in range(2):
        source, out = views(np.arange(36, dtype=np.float32).reshape(6, 6))
        misses.clear()
        copy_matrix[1](source, out)
        np.testing.assert_array_equal(out, source)
    assert not misses


def test_writes_are_refused_exactly_when_bytes_are_shared():
    @tg.jit
    def touch(x, out):
        tg.store(0, out, offsets=[0, 0])

    random, memory = np.random.default_rng(0), np.zeros(400, np.int16)

    def random_view():
        shape, strides, start = random.integers(1, 4, 2), random.integers(-14, 15, 2), random.integers(90, 98)
        places = [2 * start + strides @ index + byte for index in np.ndindex(*shape) for byte in (0, 1)]
        return as_strided(memory[start:], shape, strides), places

    with tg.backend("cpu"):
        for _ in range(3000):
            (x, read), (out, written) = random_view(), random_view()
            is_same = x.shape == out.shape and read == written
            is_safe = len(set(written)) == len(written) and (is_same or set(read).isdisjoint(written))
            try:
                touch[1](x, out)
            except tg.LaunchError:
                assert not is_safe
            else:
                assert is_safe


@pytest.mark.parametrize("strides", [(0, 4), (4, 0), (4, 4), (8, 4), (16, 2)])
def test_an_output_that_overlaps_itself_is_refused(backend, strides):
    x = np.ones((3, 3), np.float32)
    copy_matrix[1](x, x.copy())
    with pytest.raises(tg.LaunchError, match=r"'out', but some of its elements share memory"):
        copy_matrix[1](x, as_strided(np.zeros(32, np.float32), (3, 3), strides))


def test_an_output_whose_axes_interleave_works(backend):
    x = np.arange(9, dtype=np.float32).reshape(3, 3)
    out = as_strided(np.zeros(32, np.float32), (3, 3), (12, 20))
    copy_matrix[1](x, out)
    np.testing.assert_array_equal(out, x)


def test_unwritable_outputs_are_refused(backend):
    x, out = np.ones(4), np.zeros(4)
    copy[1](x, out.copy())
    copy[1](x, torch.zeros(4, dtype=torch.float64))
    with pytest.raises(tg.LaunchError, match="'out', but it is read-only"):
        copy[1](x, read_only(out))
    with pytest.raises(tg.LaunchError, match="'out', but it is a lazily negated view"):
        copy[1](x, torch.from_numpy(out)._neg_view())
    assert not out.any()


def test_of_two_views_of_one_array_the_written_one_must_be_writable(backend):
    x, one = np.zeros(4), np.ones(4)
    add[1](x, one, x)
    add[1](read_only(x), one, x)
    with pytest.raises(tg.LaunchError, match="'out', but it is read-only"):
        add[1](x, one, read_only(x))
    assert x.tolist() == [2] * 4


@tg.jit
def _shifted_sum(out: "tg.NoAlias", x: tg.NoAlias, y):
    tg.store(tg.load(x, [4], offsets=[1], pad_value=0) + tg.load(y, [4], offsets=[0]), out, offsets=[0])


def test_a_no_alias_array_may_be_passed_twice_only_to_be_read(backend):
    x, out = np.arange(4.0), np.empty(4)
    for _ in range(3):
        _shifted_sum[1](out, x, x)
        for arguments in (x, out, x[:]), (x, x, out):
            with pytest.raises(tg.OverlapError, match="'out' is annotated NoAlias"):
                _shifted_sum[1](*arguments)
    assert out.tolist() == [1, 3, 5, 3] and x.tolist() == [0, 1, 2, 3]
