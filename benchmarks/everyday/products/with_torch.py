from itertools import pairwise

import torch
from torch.nn import functional

from .problems import CHOSEN


def matmul_epilogue(a, b, bias, residual):
    return functional.silu(torch.addmm(bias, a, b), inplace=True).add_(residual)


def router(x, weight, bias):
    best, experts = torch.addmm(bias, x, weight).topk(CHOSEN)
    return best.softmax(1), experts


def _moe(x, up, down, tokens, gates, starts):
    out = torch.zeros_like(x)
    for e, (start, stop) in enumerate(pairwise(starts.tolist())):
        hidden = functional.silu(x.index_select(0, tokens[start:stop]) @ up[e], inplace=True)
        out.index_add_(0, tokens[start:stop], (hidden @ down[e]).mul_(gates[start:stop, None]))
    return out


# Its shapes depend on the data, so torch.compile would compile again for each routing.
moe = {"eager": _moe}


def linear_cross_entropy(x, weight, targets):
    logs = (x @ weight.T).log_softmax(1)
    loss = -logs.gather(1, targets[:, None])[:, 0]
    slope = logs.exp_().scatter_add_(1, targets[:, None], x.new_full((len(x), 1), -1))
    return loss, slope @ weight, slope.T @ x
