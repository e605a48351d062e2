"""Random chains of transforms: the host, the interpreter and compiled code against a NumPy model."""

import contextlib

import numpy as np
import pytest

import tegula as tg
from tegula import views
from tegula.views import (
    TensorView,
    adaptor_coordinate_is_valid,
    make_tensor_adaptor_coordinate,
    move_tensor_adaptor_coordinate,
)
from tests.views.model import random_chain, read_offsets, window

COMPILED_SEEDS = range(40)


def test_the_compiled_chains_cover_every_transform():
    used = {type(each) for seed in COMPILED_SEEDS for each in random_chain(seed).descriptor.transforms}
    exported = (getattr(views, name) for name in views.__all__)
    assert len(used) == 19
    assert used == {t for t in exported if isinstance(t, type) and views.Transform in t.__mro__[1:]}


@pytest.mark.parametrize("group", range(10))
def test_the_host_agrees_with_the_model(group):
    for seed in range(group * 50, group * 50 + 50):
        descriptor, offsets = random_chain(seed)
        assert descriptor.lengths == offsets.shape, seed
        expected = np.pad(np.maximum(offsets, -1), 1, constant_values=-1)
        coord = make_tensor_adaptor_coordinate(descriptor, list(np.indices(expected.shape) - 1))
        assert np.array_equal(
            np.where(adaptor_coordinate_is_valid(descriptor, coord), coord.offset, -1), expected
        )
        assert np.array_equal(
            TensorView(np.arange(descriptor.span) + 1, descriptor), read_offsets(offsets) + 1
        ), seed
        if descriptor.injective:
            assert len(np.unique(offsets[offsets >= 0])) == (offsets >= 0).sum(), seed


@pytest.mark.parametrize("group", range(10))
def test_move_equals_make(group):
    for seed in range(group * 50, group * 50 + 50):
        descriptor, random = random_chain(seed).descriptor, np.random.default_rng(seed)
        top = np.zeros(descriptor.ndim, int)
        coord = make_tensor_adaptor_coordinate(descriptor, list(top))
        for _ in range(8):
            step = random.integers(-7, 8, len(top)) * random.integers(0, 2, len(top))
            moved, change = move_tensor_adaptor_coordinate(descriptor, coord, list(step))
            top += step
            assert moved == make_tensor_adaptor_coordinate(descriptor, list(top)), seed
            assert change == (moved.offset - coord.offset,), seed
            coord = moved


@tg.jit
def exercise(source, target, corner, loaded, stored, steps, walked, BOX: tg.ConstExpr):
    """Loads and stores a box, and walks a coordinate."""
    place = [tg.load(corner, offsets=[axis]) for axis in range(source.ndim)]
    origin = [0] * source.ndim
    tg.store(tg.load(source, BOX, offsets=place, pad_value=0), loaded, offsets=origin)
    tg.store(tg.load(stored, BOX, offsets=origin), target, offsets=place)
    layout = source.descriptor
    coord = make_tensor_adaptor_coordinate(layout, origin)
    for turn in range(len(steps)):
        step = [tg.load(steps, offsets=[turn, axis]) for axis in range(source.ndim)]
        coord, _ = move_tensor_adaptor_coordinate(layout, coord, step)
        offset = tg.where(adaptor_coordinate_is_valid(layout, coord), coord.offset, -1)
        tg.store(offset, walked, offsets=[turn, 0])
        tg.store(source.get_vectorized_elements(coord, 5) - 1, walked, offsets=[turn, 1])


@pytest.mark.parametrize("seed", COMPILED_SEEDS)
def test_kernels_agree_with_the_model(backend, seed):
    descriptor, offsets = random_chain(seed)
    random, box = np.random.default_rng(seed), tuple(length + 2 for length in offsets.shape)
    source = TensorView(np.arange(descriptor.span, dtype=np.int32) + 1, descriptor)
    stored = np.arange(np.prod(box), dtype=np.int32).reshape(box) + 1
    places = random.integers(-1, np.add(offsets.shape, 1), (12, offsets.ndim))
    for corner in (np.full(offsets.ndim, -1), places[0], np.full(offsets.ndim, 2**63 - 1)):
        frame, loaded, walked = np.zeros(descriptor.span + 64, np.int32), -stored, np.zeros((12, 6), int)
        target, steps = TensorView(frame[32:-32], descriptor), np.diff(places, axis=0, prepend=0)
        exercise[1](source, target, corner, loaded, stored, steps, walked, box)

        touched, expected = window(offsets, corner.tolist(), box), np.zeros_like(frame)
        assert np.array_equal(loaded, read_offsets(touched) + 1)
        for offset, value in zip(touched[touched >= 0], stored[touched >= 0]):
            expected[32 + offset] = value
        assert np.array_equal(frame, expected)
    vectors = [window(offsets, place, (*[1] * (offsets.ndim - 1), 5)).ravel() for place in places]
    assert np.array_equal(walked, [[max(vector[0], -1), *read_offsets(vector)] for vector in vectors])


@pytest.mark.parametrize("seed", range(100, 130))
def test_constant_layouts_agree_with_the_model(seed):
    """Constant lengths meet other rules of the index algebra than run-time ones do."""
    chains = map(random_chain, range(seed, 10_000, 100))
    chain = next(each for each in chains if views.Indexing not in map(type, each.descriptor.transforms))
    descriptor, box = chain.descriptor, [length + 1 for length in chain.offsets.shape]

    @tg.jit
    def read(out, buffer, shift):
        tile = tg.load(TensorView(buffer, descriptor), box, offsets=[shift] * len(box), pad_value=0)
        tg.store(tile, out, offsets=[0] * len(box))

    for shift in -1, 0, 1:
        read[1](out := np.empty(box, np.float32), np.arange(descriptor.span, dtype=np.float32) + 1, shift)
        assert np.array_equal(out, window(read_offsets(chain.offsets), [shift] * len(box), box) + 1)


@tg.jit
def overwrite(out, x, a, b, c, d, KIND: tg.ConstExpr):
    if KIND == "windows":
        view = x.pad([(a, 1)]).windows(0, b, c, 2)
    elif KIND == "split":
        view = x[a:].pad([(0, b)]).split(0, [c, -1]).permute(1, 0).merge(0, 1)[None]
    elif KIND == "strided":
        view = TensorView(x, views.TensorDescriptor.strided([a, 3], [b, c], 20))
    else:
        view = x.transform([views.Modulo(a, b)], [0], [0]).pad([c])[None]
    tile = tg.load(view, [4, 40], offsets=[0, d], pad_value=0)
    tg.store(tile, out, offsets=[0, 0])
    tg.store(-tile, view, offsets=[0, d])


@pytest.mark.parametrize("kind", ["windows", "split", "strided", "modulo"])
def test_no_run_time_value_reaches_outside_the_buffer(kind):
    numbers = [0, 1, 1, 2, 2, 3, 5, 37, -1, -7, 2**31, 2**47, 2**48, 2**62, 2**63 - 1, -(2**63)]
    accepted = 0
    for arguments in np.random.default_rng(0).choice(numbers, (400, 4)).tolist():
        outcomes = []
        for backend in "cpu", "interpreter":
            frame, out = np.pad(np.arange(1, 49), 100, constant_values=99), np.zeros((4, 40), int)
            with tg.backend(backend), contextlib.suppress(tg.LaunchError):
                overwrite[1](out, frame[100:-100], *arguments, kind)
            assert (frame == 99).sum() == 200 and 99 not in out, arguments
            outcomes.append((frame.tolist(), out.tolist()))
        assert outcomes[0] == outcomes[1], arguments
        accepted += out.any()
    assert accepted > 5
