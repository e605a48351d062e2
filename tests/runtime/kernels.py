"""Small kernels that the runtime's tests share, also with the processes that they start."""

import itertools

import numpy as np

import tegula as tg


@tg.jit
def copy(x, out):
    block = [tg.block_idx()]
    tg.store(tg.load(x, [16], tile_id=block), out, tile_id=block)


@tg.jit
def copy_matrix(x, out):
    tg.store(tg.load(x, [8, 8], tile_id=[0, 0]), out, tile_id=[0, 0])


@tg.jit
def add(x, y, out):
    block = [tg.block_idx()]
    tg.store(tg.load(x, [16], tile_id=block) + tg.load(y, [16], tile_id=block), out, tile_id=block)


@tg.jit
def put(value, out):
    tg.store(value, out, offsets=[0])


@tg.jit
def count_visits(visits):
    tg.atomic_add(1, visits, [tg.block_idx()])


@tg.jit
def churn(out, steps):
    value = tg.load(out, offsets=[0])
    for _ in range(steps):
        value = value * 0.5 + 1.0
    tg.store(value, out, offsets=[1])


_sizes = itertools.count(1)


@tg.jit
def meet(arrivals, seen):
    """Each block waits, though not for ever, until all have started."""
    arrived = tg.atomic_add(1, arrivals, [0]) + 1
    tries = 0
    while arrived < tg.block_num() and tries < 2_000_000_000:
        arrived = tg.atomic_add(0, arrivals, [0])
        tries += 1
    tg.store(arrived, seen, offsets=[tg.block_idx()])


def run_at_once(blocks: int) -> bool:
    """Whether so many blocks run at the same time."""
    seen = np.zeros(blocks, np.int64)
    # A new size, or a launch that was quick last time would start alone.
    meet[blocks](np.zeros(next(_sizes), np.int64), seen)
    return bool((seen == blocks).all())


def visits_each_block_once(blocks: int) -> bool:
    visits = np.zeros(blocks, np.int32)
    count_visits[blocks](visits)
    return bool((visits == 1).all())
