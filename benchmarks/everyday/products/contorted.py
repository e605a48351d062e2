"""Larger tiles."""

from functools import partial

import numpy as np

import tegula as tg

from . import natural
from .problems import CHOSEN


def _at_each_tile(launch, *tiles):
    return {"x".join(map(str, tile)): partial(launch, tile=tile) for tile in tiles}


@tg.jit
def _router_kernel(gates, experts, x, weight, bias, M: tg.ConstExpr, K: tg.ConstExpr):
    """Tokens lie along the vectors, and each expert is inserted among the best so far."""
    i = tg.block_idx()
    logits = tg.load(x, [M, K], tile_id=[i, 0], pad_value=0) @ tg.load(
        weight, [K, 64], offsets=[0, 0], pad_value=0
    )
    logits = logits.transpose()
    best, which = tg.full([CHOSEN, M], -np.inf, dtype=tg.float32), tg.zeros([CHOSEN, M], dtype=tg.int32)
    for e in range(bias.shape[0]):
        value, index, values, indices = logits[e] + bias[e], tg.full([M], e, dtype=tg.int32), [], []
        for c in tg.static_range(CHOSEN):
            wins = value > best[c]
            values, indices = (
                [*values, tg.where(wins, value, best[c])],
                [*indices, tg.where(wins, index, which[c])],
            )
            value, index = tg.where(wins, best[c], value), tg.where(wins, which[c], index)
        best, which = tg.stack(values), tg.stack(indices)
    tg.store(best.softmax(0).transpose(), gates, tile_id=[i, 0])
    tg.store(which.transpose(), experts, tile_id=[i, 0])


matmul_epilogue = _at_each_tile(natural.matmul_epilogue, (256, 128, 600), (128, 384, 200), (256, 192, 128))
router = _at_each_tile(natural.router, (96, 256)) | {
    "insertion across tokens": partial(natural.router, kernel=_router_kernel, tile=(96, 256))
}
moe = _at_each_tile(natural.moe, (48, 176), (96, 176), (48, 352))
linear_cross_entropy = _at_each_tile(natural.linear_cross_entropy, (192, 128), (96, 256))
