import torch
from torch.nn import functional

from .problems import DROPPED, VOCABULARY


def _bag_mean(table, ids, starts):
    return functional.embedding_bag(ids, table, starts, mode="mean", include_last_offset=True)


def _bag_sum(table, ids, starts):
    """Only the sum has a fast path."""
    sums = functional.embedding_bag(ids, table, starts, mode="sum", include_last_offset=True)
    return sums.div_(starts.diff()[:, None])


embedding_bag = {"eager mean": _bag_mean, "sum": _bag_sum}


def _backward_by_index_add(slopes, ids, starts):
    sizes = starts.diff()
    shares = (slopes / sizes[:, None]).repeat_interleave(sizes, 0, output_size=len(ids))
    return slopes.new_zeros(VOCABULARY, slopes.shape[1]).index_add_(0, ids, shares)


def _backward_as_autograd_does(slopes, ids, starts):
    sizes = starts.diff()
    bags = torch.repeat_interleave(sizes, output_size=len(ids))
    return torch.ops.aten._embedding_bag_dense_backward(
        slopes, ids, bags, sizes, sizes, VOCABULARY, False, 1, None
    )


embedding_bag_backward = {"index_add": _backward_by_index_add, "eager native": _backward_as_autograd_does}


def _dropout_by_rand(x):
    return x * (torch.rand_like(x) >= DROPPED) * (1 / (1 - DROPPED))


dropout = {"rand": _dropout_by_rand, "eager native": lambda x: functional.dropout(x, DROPPED)}


def norm_backward(dy, x, weight, mean, scale):
    return torch.ops.aten.native_layer_norm_backward(
        dy, x, weight.shape, mean[:, None], scale[:, None], weight, weight, [True] * 3
    )
