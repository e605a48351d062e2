"""A loop over indices fetches later rows, and reads no index beyond its array to do so."""

import ctypes
import mmap

import numpy as np
import pytest

import tegula as tg


@tg.jit
def move_rows(sums, table, ids, count):
    for at in range(count):
        tg.atomic_add(tg.load(table, [32], offsets=[ids[at], 0]), sums, offsets=[ids[at], 0])


def before_a_guard_page(values):
    memory = np.frombuffer(mmap.mmap(-1, 2 * mmap.PAGESIZE), np.uint8)
    guard = ctypes.c_void_p(memory.ctypes.data + mmap.PAGESIZE)
    assert ctypes.CDLL(None).mprotect(guard, ctypes.c_size_t(mmap.PAGESIZE), 0) == 0
    ids = memory[: mmap.PAGESIZE].view(np.int64)[-len(values) :]
    ids[:] = values
    return ids


@pytest.mark.parametrize("count", [1, 3, 40])
def test_looking_ahead_stops_at_the_end_of_the_indices(count):
    table = np.arange(5000 * 32, dtype=np.float32).reshape(5000, 32)
    ids, sums = before_a_guard_page(np.arange(count) * 113), np.zeros_like(table)
    move_rows[1](sums, table, ids, count)
    assert np.array_equal(sums, table * np.isin(np.arange(5000), ids)[:, None])
    with pytest.raises(tg.LaunchError, match="outside axis 0 of ids"):
        move_rows[1](sums, table, ids, count + 20)


def test_rows_that_are_fetched_early_still_take_no_locked_instructions():
    table = np.zeros((9, 32), np.float32)
    text = move_rows.compile(table.copy(), table, np.zeros(4, np.int64), 4).text("loops")
    assert "ids[minimum(" in text
    assert "unlocked: rows" in text
