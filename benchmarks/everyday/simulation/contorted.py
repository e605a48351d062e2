"""Padded loads in place of `%`, planar coordinates and private sums."""

from functools import partial

import numpy as np

import tegula as tg

from . import natural
from .problems import BOX, CELLS, FEED, KILL, SPREAD_U, SPREAD_V

_TILES = (8, 256), (4, 1024)


def _at_each_tile(launch, kernel):
    return {f"pad_mode, {h}x{w}": partial(launch, kernel=kernel, rows=h, columns=w) for h, w in _TILES}


@tg.jit
def _patch(field, rows, columns):
    at = [tg.block_idx(1) * rows - 1, tg.block_idx(0) * columns - 1]
    return tg.load(field, [rows + 2, columns + 2], offsets=at, pad_mode="wrap")


@tg.jit
def _gray_scott_kernel(new_u, new_v, old_u, old_v, H: tg.ConstExpr, W: tg.ConstExpr):
    tile, patches = [tg.block_idx(1), tg.block_idx(0)], [_patch(old_u, H, W), _patch(old_v, H, W)]
    u, v = [p[1:-1, 1:-1] for p in patches]
    du, dv = [p[:-2, 1:-1] + p[2:, 1:-1] + p[1:-1, :-2] + p[1:-1, 2:] - 4 * p[1:-1, 1:-1] for p in patches]
    tg.store(u + SPREAD_U * du - u * v * v + FEED * (1 - u), new_u, tile_id=tile)
    tg.store(v + SPREAD_V * dv + u * v * v - (FEED + KILL) * v, new_v, tile_id=tile)


@tg.jit
def _life_kernel(out, board, H: tg.ConstExpr, W: tg.ConstExpr):
    p = _patch(board, H, W)
    alive, p = p[1:-1, 1:-1], p[:-2] + p[1:-1] + p[2:]
    around = p[:, :-2] + p[:, 1:-1] + p[:, 2:] - alive
    tg.store((around | alive) == 3, out, tile_id=[tg.block_idx(1), tg.block_idx(0)])


@tg.jit
def _lennard_jones_kernel(forces, planes, N: tg.ConstExpr):
    i = tg.block_idx()
    d = [planes[axis, i] - tg.load(planes, [N], offsets=[axis, 0]) for axis in range(3)]
    d = [x - BOX * tg.round(x * (1 / BOX)) for x in d]
    size = natural.pair_force(sum([x * x for x in d]))
    for axis in tg.static_range(3):
        forces[i, axis] = (size * d[axis]).sum()


def _planar_lennard_jones(positions):
    forces = np.empty_like(positions)
    _lennard_jones_kernel[len(positions)](forces, positions.T.copy(), len(positions))
    return forces


@tg.jit
def _deposit_kernel(grids, positions, charges):
    part, count = tg.block_idx(), charges.shape[0]
    for i in range(count * part // tg.block_num(0), count * (part + 1) // tg.block_num(0)):
        y, x = int(positions[i, 0]), int(positions[i, 1])
        lower, fx = charges[i] * (positions[i, 0] - y), positions[i, 1] - x
        for row, weight in ((y, charges[i] - lower), (y + 1, lower)):
            grids[part, row, x] += weight - weight * fx
            grids[part, row, x + 1] += weight * fx


def _private_deposit(positions, charges):
    grids = np.zeros((tg.get_num_threads(), CELLS + 1, CELLS + 1))
    _deposit_kernel[len(grids)](grids, positions, charges)
    grid = grids.sum(0)
    grid[0] += grid[-1]
    grid[:, 0] += grid[:, -1]
    return grid[:-1, :-1]


gray_scott = _at_each_tile(natural.gray_scott, _gray_scott_kernel)
life = _at_each_tile(natural.life, _life_kernel)
lennard_jones = {"planar": _planar_lennard_jones}
deposit = {"private sums": _private_deposit}
