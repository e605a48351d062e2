"""torch.compile takes minutes to unroll these loops, so at most their steps are compiled."""

from functools import cache, partial

import torch

from .problems import ITERATIONS


@cache
def _compiled(step):
    return torch.compile(step, dynamic=False)


def _csr_product(starts, columns, values, x):
    return torch.sparse_csr_tensor(starts, columns, values, (len(starts) - 1, len(x))) @ x


csr_product = {"eager sparse": _csr_product}


def _tridiagonal(*arrays):
    lower, diagonal, upper, x = (each.T.contiguous().unbind() for each in arrays)
    for i in range(len(x)):
        if i:
            diagonal[i].addcmul_(lower[i], upper[i - 1], value=-1)
            x[i].addcmul_(lower[i], x[i - 1], value=-1)
        upper[i].div_(diagonal[i])
        x[i].div_(diagonal[i])
    for i in range(len(x) - 2, -1, -1):
        x[i].addcmul_(upper[i], x[i + 1], value=-1)
    return torch.stack(x, 1)


tridiagonal = {"eager": _tridiagonal}


def _four_steps(x, y, steps, cx, cy):
    for _ in range(4):
        steps = steps + (x * x + y * y <= 4)
        x, y = x * x - y * y + cx, 2 * x * y + cy
    return x, y, steps


def _mandelbrot(prepare, xs, ys):
    shape = len(ys), len(xs)
    state = torch.zeros(shape), torch.zeros(shape), torch.zeros(shape, dtype=torch.int32)
    for _ in range(ITERATIONS // 4):
        state = prepare(_four_steps)(*state, xs, ys[:, None])
    return state[2]


mandelbrot = {
    "eager": partial(_mandelbrot, lambda step: step),
    "compiled steps": partial(_mandelbrot, _compiled),
}
