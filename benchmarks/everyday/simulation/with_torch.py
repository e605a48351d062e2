import torch

from .problems import BOX, CELLS, CUTOFF, FEED, KILL, SPREAD_U, SPREAD_V


def _wrapped(field):
    """Compiled, this is much faster than `roll`."""
    field = torch.cat([field[-1:], field, field[:1]])
    return torch.cat([field[:, -1:], field, field[:, :1]], 1)


def _laplacian(field):
    p = _wrapped(field)
    return p[:-2, 1:-1] + p[2:, 1:-1] + p[1:-1, :-2] + p[1:-1, 2:] - 4 * field


def gray_scott(u, v):
    reaction = u * v * v
    new_u = u + SPREAD_U * _laplacian(u) - reaction + FEED * (1 - u)
    return new_u, v + SPREAD_V * _laplacian(v) + reaction - (FEED + KILL) * v


def life(board):
    p = _wrapped(board)
    p = p[:-2] + p[1:-1] + p[2:]
    return (((p[:, :-2] + p[:, 1:-1] + p[:, 2:] - board) | board) == 3).to(torch.uint8)


def lennard_jones(positions):
    d = [x[:, None] - x for x in positions.T.contiguous()]
    d = [x - BOX * torch.round(x * (1 / BOX)) for x in d]
    squared = sum(x * x for x in d)
    inverse = 1 / squared
    sixth = inverse * inverse * inverse
    size = 24 * inverse * sixth * (2 * sixth - 1) * (1 - squared / CUTOFF**2)
    size = torch.where((squared > 0) & (squared < CUTOFF**2), size, 0)
    return torch.stack([(size * x).sum(1) for x in d], 1)


def deposit(positions, charges):
    grid, positions = positions.new_zeros(CELLS * CELLS), positions.T.contiguous()
    cells = positions.long()
    (y, x), (next_y, next_x), (fy, fx) = (
        cells,
        torch.where(cells == CELLS - 1, 0, cells + 1),
        positions - cells,
    )
    for row, share in (y * CELLS, charges * (1 - fy)), (next_y * CELLS, charges * fy):
        grid.scatter_add_(0, row + x, share * (1 - fx)).scatter_add_(0, row + next_x, share * fx)
    return grid.view(CELLS, CELLS)
