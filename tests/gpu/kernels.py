"""Small kernels that several files launch, so that each is compiled once."""

import tegula as tg


@tg.jit
def axpy(x, y, out, factor=2.0, *, BLOCK: tg.ConstExpr = 64):
    place = tg.block_idx()
    total = factor * tg.load(x, [BLOCK], tile_id=place) + tg.load(y, [BLOCK], tile_id=place)
    tg.store(total, out, tile_id=place)


@tg.jit
def shifted(x, out, start):
    assert start >= 0, f"start is {start}"
    tg.store(tg.load(x, [64], offsets=start, pad_value=-1), out, offsets=0)


@tg.jit
def put(value, out):
    tg.store(value, out, offsets=0)
