import numpy as np

import tegula as tg

from .problems import BOX, CELLS, CUTOFF, FEED, KILL, SPREAD_U, SPREAD_V


@tg.jit
def periodic(field, y, x):
    return tg.gather(field, [y % field.shape[0], x % field.shape[1]])


@tg.jit
def laplacian(f, y, x):
    around = periodic(f, y - 1, x) + periodic(f, y + 1, x) + periodic(f, y, x - 1) + periodic(f, y, x + 1)
    return around - 4 * periodic(f, y, x)


@tg.jit
def gray_scott_kernel(new_u, new_v, old_u, old_v, H: tg.ConstExpr, W: tg.ConstExpr):
    tile = [tg.block_idx(1), tg.block_idx(0)]
    y, x = tile[0] * H + tg.arange(H)[:, None], tile[1] * W + tg.arange(W)
    u, v = tg.load(old_u, [H, W], tile_id=tile), tg.load(old_v, [H, W], tile_id=tile)
    reaction = u * v * v
    tg.store(u + SPREAD_U * laplacian(old_u, y, x) - reaction + FEED * (1 - u), new_u, tile_id=tile)
    tg.store(v + SPREAD_V * laplacian(old_v, y, x) + reaction - (FEED + KILL) * v, new_v, tile_id=tile)


def gray_scott(u, v, kernel=gray_scott_kernel, rows=32, columns=64):
    new_u, new_v = np.empty_like(u), np.empty_like(v)
    kernel[tg.ceildiv(u.shape[1], columns), tg.ceildiv(len(u), rows)](new_u, new_v, u, v, rows, columns)
    return new_u, new_v


@tg.jit
def life_kernel(out, board, H: tg.ConstExpr, W: tg.ConstExpr):
    top, left = tg.block_idx(1) * H, tg.block_idx(0) * W
    patch = periodic(board, top - 1 + tg.arange(H + 2)[:, None], left - 1 + tg.arange(W + 2))
    alive = patch[1:-1, 1:-1]
    around = sum([patch[i : i + H, j : j + W] for i in range(3) for j in range(3)]) - alive
    tg.store((around == 3) | ((around == 2) & (alive == 1)), out, offsets=[top, left])


def life(board, kernel=life_kernel, rows=64, columns=64):
    out = np.empty_like(board)
    kernel[tg.ceildiv(board.shape[1], columns), tg.ceildiv(len(board), rows)](out, board, rows, columns)
    return out


@tg.jit
def pair_force(squared):
    inverse = 1 / squared
    sixth = inverse * inverse * inverse
    size = 24 * inverse * sixth * (2 * sixth - 1) * (1 - squared / CUTOFF**2)
    return tg.where((squared > 0) & (squared < CUTOFF**2), size, 0)


@tg.jit
def lennard_jones_kernel(forces, positions, M: tg.ConstExpr, N: tg.ConstExpr):
    mine = tg.load(positions, [M, 3], tile_id=[tg.block_idx(), 0])
    total = tg.zeros([M, 3])
    for start in range(0, positions.shape[0], N):
        d = mine[:, None, :] - tg.load(positions, [N, 3], offsets=[start, 0])[None, :, :]
        d = d - BOX * tg.round(d / BOX)
        total += (pair_force((d * d).sum(2))[:, :, None] * d).sum(1)
    tg.store(total, forces, tile_id=[tg.block_idx(), 0])


def lennard_jones(positions):
    forces = np.empty_like(positions)
    lennard_jones_kernel[tg.ceildiv(len(positions), 32)](forces, positions, 32, 64)
    return forces


@tg.jit
def deposit_kernel(grid, positions, charges, N: tg.ConstExpr):
    p = tg.load(positions, [N, 2], tile_id=[tg.block_idx(), 0])
    q = tg.load(charges, [N], tile_id=[tg.block_idx()])
    cell = tg.floor(p).to(tg.int32)
    f = p - cell
    for dy, wy in ((0, 1 - f[:, 0]), (1, f[:, 0])):
        for dx, wx in ((0, 1 - f[:, 1]), (1, f[:, 1])):
            at = [(cell[:, 0] + dy) % grid.shape[0], (cell[:, 1] + dx) % grid.shape[1]]
            tg.scatter_add(q * wy * wx, grid, at)


def deposit(positions, charges):
    grid = np.zeros((CELLS, CELLS))
    deposit_kernel[tg.ceildiv(len(charges), 1024)](grid, positions, charges, 1024)
    return grid
