"""One step of a field or of a set of particles."""

import numpy as np

FEED, KILL, SPREAD_U, SPREAD_V = 0.037, 0.06, 0.2, 0.1
BOX, CUTOFF = 17.6, 2.5
CELLS = 200


def gray_scott(random, shrink=1):
    """Reaction and diffusion of two periodic float32 fields."""
    fields = random.random((2, 1021 // shrink, 1279 // shrink), np.float32)
    u, v = exact = fields.astype(np.float64)
    du, dv = sum(np.roll(exact, step, axis) for step in (-1, 1) for axis in (1, 2)) - 4 * exact
    new_u = u + SPREAD_U * du - u * v * v + FEED * (1 - u)
    return [*fields], (new_u, v + SPREAD_V * dv + u * v * v - (FEED + KILL) * v)


def life(random, shrink=1):
    """Conway's game on a torus of bytes."""
    board = (random.random((2503 // shrink, 3001 // shrink), np.float32) < 0.3).astype(np.uint8)
    around = sum(np.roll(board, (dy, dx), (0, 1)) for dy in (-1, 0, 1) for dx in (-1, 0, 1)) - board
    return [board], ((around == 3) | (around == 2) & (board == 1)).astype(np.uint8)


def lennard_jones(random, shrink=1):
    """Forces between all pairs of xyz positions, with a cut-off, in a periodic box."""
    sites = np.indices((16, 16, 16)).reshape(3, -1).T[random.permutation(16**3)[: 2003 // shrink]]
    positions = ((sites + random.uniform(0.4, 0.6, sites.shape)) * BOX / 16).astype(np.float32, order="C")
    d = positions[:, None].astype(np.float64) - positions
    d -= BOX * np.round(d / BOX)
    squared = np.einsum("ijk,ijk->ij", d, d)
    inverse = 1 / np.where((squared > 0) & (squared < CUTOFF**2), squared, np.inf)
    sixth = inverse * inverse * inverse
    # Shifted to vanish at the cut-off, so that rounding there changes nothing.
    size = 24 * inverse * sixth * (2 * sixth - 1) * (1 - squared / CUTOFF**2)
    return [positions], np.einsum("ij,ijk->ik", size, d)


def deposit(random, shrink=1):
    """Cloud-in-cell deposition of float64 charges on a periodic grid."""
    positions = random.normal(CELLS / 2, CELLS / 4, (500_009 // shrink, 2)) % CELLS
    charges, grid = random.uniform(0.5, 1.5, len(positions)), np.zeros((CELLS, CELLS))
    for corner in np.ndindex(2, 2):
        cells = positions.astype(int) + corner
        np.add.at(grid, tuple(cells.T % CELLS), charges * (1 - np.abs(positions - cells)).prod(1))
    return [positions, charges], grid
