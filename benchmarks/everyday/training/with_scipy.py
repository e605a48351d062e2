import numpy as np
from scipy import sparse

from .problems import VOCABULARY


def _bags(ids, starts):
    sizes = np.diff(starts)
    weights = np.repeat(1 / sizes.astype(np.float32), sizes)
    return sparse.csr_array((weights, ids, starts), (len(sizes), VOCABULARY))


def embedding_bag(table, ids, starts):
    return _bags(ids, starts) @ table


def embedding_bag_backward(slopes, ids, starts):
    return _bags(ids, starts).T @ slopes
