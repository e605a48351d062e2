"""Offsets that come from data take 32 bits, except in huge arrays."""

import mmap

import numpy as np
import pytest

import tegula as tg


@tg.jit
def pick_and_count(out, counts, table, rows, columns):
    at = [tg.load(each, [64], tile_id=[0]) for each in (rows, columns)]
    tg.store(tg.gather(table, at), out, tile_id=[0])
    tg.scatter_add(1, counts, at)


def spread(pitch):
    """Three short rows, so many bytes apart, in memory that is only there once it is touched."""
    memory = np.frombuffer(mmap.mmap(-1, 2 * abs(pitch) + 64), np.uint8)
    return np.lib.stride_tricks.as_strided(memory, (3, 9), (abs(pitch), 1))[:: np.sign(pitch)]


@pytest.mark.parametrize("dtype", [np.uint8, np.int32, np.int64])
def test_a_kernel_for_modest_arrays_is_not_used_for_huge_ones(dtype):
    random = np.random.default_rng(0)
    rows, columns = (random.integers(0, n, 61).astype(dtype) for n in (3, 9))
    for pitch in 9, 9, -9, 2**29 - 5, 5 - 2**29, 2**31 + 64, 2**31 + 64, -(2**31) - 64, 2**29, 9:
        table, counts, out = spread(pitch), spread(pitch), np.zeros(61, np.uint8)
        table[:] = np.arange(27).reshape(3, 9)
        pick_and_count[1](out, counts, table, rows, columns)
        assert out.tolist() == (9 * rows + columns).tolist()
        assert counts.ravel().tolist() == np.bincount(9 * rows + columns, minlength=27).tolist()


def test_only_a_launch_relies_on_the_size_of_its_arrays():
    def compiled(pitch):
        indices = [np.zeros(64, np.int32) for _ in range(2)]
        return pick_and_count.compile(np.zeros(64, np.uint8), spread(pitch), spread(pitch), *indices)

    modest, huge = compiled(9), compiled(2**30)
    assert "int32(table_" in modest.text("loops")
    assert "int32(table_" not in huge.text("loops")
    assert modest.text("tile") != huge.text("tile")
    assert not modest.function.for_any_size().modest_arrays


def test_an_index_may_be_far_larger_than_its_offset():
    @tg.jit
    def kernel(out, x, far, shift):
        index = tg.load(far, [16], tile_id=[0])[:, None] - shift
        tg.store(tg.gather(x, [index, index * 2 + tg.arange(3) + 1]), out, tile_id=[0, 0])

    x, near = np.arange(16.0 * 40).reshape(16, 40)[::-1], np.arange(16)[:, None]
    for shift in 0, 2**31 - 3, -(2**40) - 7:
        out = np.zeros((16, 3))
        kernel[1](out, x, near[:, 0] + shift, shift)
        assert out.tolist() == x[near, near * 2 + np.arange(3) + 1].tolist()


def test_neighbours_share_their_offsets():
    @tg.jit
    def kernel(out, image, rows, columns):
        y, x = [tg.load(each, [16], tile_id=[0]) for each in (rows, columns)]
        tg.store(tg.gather(image, [y, x + 1]) - 2 * tg.gather(image, [y, x + 2]), out, tile_id=[0])

    image, out = np.arange(80.0).reshape(4, 20), np.zeros(16)
    y, x = np.arange(16, dtype=np.int32) % 4, np.arange(-1, 15, dtype=np.int32)
    kernel[1](out, image, y, x)
    assert out.tolist() == (image[y, x + 1] - 2 * image[y, x + 2]).tolist()
    assert kernel.compile(out, image, y, x, target="avx2").text("llvm").count("store volatile") <= 2


@pytest.mark.parametrize("dtype", [np.uint8, np.int16, np.float16, np.float32])
@pytest.mark.parametrize("index", [np.uint8, np.int32])
def test_neighbours_are_read_together_except_where_they_are_none(dtype, index):
    @tg.jit
    def kernel(lefts, rights, line, places, last):
        at = tg.load(places, [128], tile_id=[0])
        pair = tg.gather(line, [at]), tg.gather(line, [tg.minimum(at + 1, last)])
        tg.store(pair[0] - pair[1] * 2, lefts, tile_id=[0])
        tg.store(pair[1], rights, tile_id=[0])

    line, places = (np.arange(256) * 7 % 101).astype(dtype), np.arange(128).astype(index) * 2
    places[[40, 127]] = 255
    for last in index(255), index(200):
        lefts, rights = np.zeros(128, dtype), np.zeros(128, dtype)
        kernel[1](lefts, rights, line, places, last)
        expected = line[np.minimum(places + 1, last)]
        assert (lefts.tolist(), rights.tolist()) == (
            (line[places] - expected * 2).tolist(),
            expected.tolist(),
        )


def test_a_warp_fetches_what_its_next_tile_will_gather():
    @tg.jit
    def kernel(out, image, shear):
        y, x = tg.arange(8)[:, None], tg.block_idx() * 32 + tg.arange(32)
        row = (tg.sqrt(x * shear + y) + 0.25).to(tg.int32)
        tg.store(tg.gather(image, [row, x % 16]), out, tile_id=[0, tg.block_idx()])

    image, out, (y, x) = np.arange(320.0).reshape(20, 16), np.zeros((7, 90)), np.indices((7, 90))
    kernel[3](out, image, 2.0)
    assert np.array_equal(out, image[(np.sqrt(x * 2 + y) + 0.25).astype(int), x % 16])
    assert "prefetch image[" in kernel.compile(out, image, 2.0).text("loops")
