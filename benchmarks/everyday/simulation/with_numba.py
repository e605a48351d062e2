import numpy as np
from numba import float32, prange, uint8, uint32

from benchmarks.everyday.numba_tools import PARTS, THREADS, helper, kernel, serial, share

from .problems import BOX, CELLS, CUTOFF, FEED, KILL, SPREAD_U, SPREAD_V


@helper
def _rows_around(field, y):
    return field[y - 1], field[y], field[y + 1 if y + 1 < len(field) else 0]


@helper
def _laplacian(rows, left, x, right):
    return rows[0][x] + rows[2][x] + rows[1][left] + rows[1][right] - float32(4) * rows[1][x]


@helper
def _react(us, vs, left, x, right):
    u, v = us[1][x], vs[1][x]
    new_u = (
        u + float32(SPREAD_U) * _laplacian(us, left, x, right) - u * v * v + float32(FEED) * (float32(1) - u)
    )
    return new_u, v + float32(SPREAD_V) * _laplacian(vs, left, x, right) + u * v * v - float32(
        FEED + KILL
    ) * v


@serial
def _react_row(to_u, to_v, u, v, y):
    us, vs = _rows_around(u, y), _rows_around(v, y)
    for x in range(len(to_u) - 2):
        to_u[x + 1], to_v[x + 1] = _react(us, vs, x, x + 1, x + 2)
    for x in range(-1, 1):
        to_u[x], to_v[x] = _react(us, vs, x - 1, x, x + 1)


@kernel
def gray_scott(u, v):
    new_u, new_v = np.empty_like(u), np.empty_like(v)
    for y in prange(len(u)):
        _react_row(new_u[y], new_v[y], u, v, np.int64(y))
    return new_u, new_v


@kernel
def life(board):
    out, width = np.empty_like(board), board.shape[1]
    for part in prange(PARTS):
        line = np.empty(width + 2, np.uint8)
        for y in range(*share(len(board), np.int64(part), PARTS)):
            a, b, c = _rows_around(board, y)
            for x in range(width):
                line[x + 1] = a[x] + b[x] + c[x]
            line[0], line[-1], to = line[-2], line[1], out[y]
            for x in range(width):
                to[x] = uint8(uint8(line[x] + line[x + 1] + line[x + 2] - b[x]) | b[x]) == uint8(3)
    return out


@helper
def _nearest_image(d):
    return d - float32(BOX) * np.rint(d * float32(1 / BOX))


@kernel
def lennard_jones(positions):
    forces, (x, y, z) = (
        np.empty_like(positions),
        (positions[:, 0].copy(), positions[:, 1].copy(), positions[:, 2].copy()),
    )
    for i in prange(len(x)):
        fx = fy = fz = float32(0)
        for j in range(len(x)):
            dx, dy, dz = _nearest_image(x[i] - x[j]), _nearest_image(y[i] - y[j]), _nearest_image(z[i] - z[j])
            squared = dx * dx + dy * dy + dz * dz
            inverse = float32(1) / max(squared, float32(0.01))
            sixth = inverse * inverse * inverse
            fade = max(float32(24) - squared * float32(24 / CUTOFF**2), float32(0))
            size = inverse * sixth * (float32(2) * sixth - float32(1)) * fade
            fx, fy, fz = fx + size * dx, fy + size * dy, fz + size * dz
        forces[i, 0], forces[i, 1], forces[i, 2] = fx, fy, fz
    return forces


@kernel
def _partial_grids(positions, charges, parts):
    grids = np.zeros((parts, CELLS, CELLS))
    for part in prange(parts):
        start, stop = share(len(charges), np.int64(part), parts)
        grid, p, q = grids[part], positions[start:stop], charges[start:stop]
        for i in range(len(q)):
            y, x = uint32(p[i, 0]), uint32(p[i, 1])
            lower, fx = q[i] * (p[i, 0] - y), p[i, 1] - x
            upper = q[i] - lower
            next_y, next_x = uint32(y + 1 if y + 1 < CELLS else 0), uint32(x + 1 if x + 1 < CELLS else 0)
            grid[y, x] += upper - upper * fx
            grid[y, next_x] += upper * fx
            grid[next_y, x] += lower - lower * fx
            grid[next_y, next_x] += lower * fx
    return grids


def deposit(positions, charges):
    return _partial_grids(positions, charges, THREADS).sum(0)
