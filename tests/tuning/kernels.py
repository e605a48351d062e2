"""Kernels that tests tune and pickle. The tuned constant is BLOCK, and comes last."""

import tegula as tg

CONFIGS = [{"BLOCK": 4}, {"BLOCK": 8}, {"BLOCK": 16}]


def blocks(x, BLOCK):
    return tg.ceildiv(x.shape[0], BLOCK)


def tuned(kernel, configs=CONFIGS, key=("x",), **options):
    return tg.autotune(configs, key, **options)(kernel)


@tg.jit
def increment(x, BLOCK: tg.ConstExpr):
    tg.store(tg.load(x, [BLOCK], tile_id=[tg.block_idx()]) + 1, x, tile_id=[tg.block_idx()])


@tg.jit
def scale(x, out, factor=2, *, BLOCK: tg.ConstExpr = 4):
    tg.store(tg.load(x, [BLOCK], tile_id=[tg.block_idx()]) * factor, out, tile_id=[tg.block_idx()])


@tg.autotune(CONFIGS, key=["x"])
@tg.jit
def double(x, out, BLOCK: tg.ConstExpr):
    """Twice x."""
    tg.store(tg.load(x, [BLOCK], tile_id=[tg.block_idx()]) * 2, out, tile_id=[tg.block_idx()])
