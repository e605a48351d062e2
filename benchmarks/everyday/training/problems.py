"""Embeddings, dropout and backward passes."""

import numpy as np

from benchmarks.contestant import WrongResult
from benchmarks.everyday.checks import agree
from benchmarks.everyday.inputs import normal, token_ids

VOCABULARY = 20_011
DROPPED, SEED = 0.1, 1234


def _agrees_where_kept(result, expected):
    is_dropped = result == 0
    agree(result, np.where(is_dropped, 0, expected))
    # Neighbours must be dropped independently.
    for events, rate in (is_dropped, DROPPED), (is_dropped[1:] & is_dropped[:-1], DROPPED**2):
        if abs(events.mean() - rate) > 6 * (rate / events.size) ** 0.5:
            raise WrongResult(f"a share of {events.mean():.4f} is dropped instead of {rate:.4f}")


CHECKS = {"dropout": _agrees_where_kept}


def _bags(random, shrink):
    sizes = random.integers(1, 60, 4099 // shrink)
    return token_ids(random, VOCABULARY, sizes.sum()), np.append(0, sizes.cumsum()), sizes


def embedding_bag(random, shrink=1):
    """The mean of 1 to 59 rows of 96 floats."""
    table, (ids, starts, sizes) = normal(random, VOCABULARY, 96), _bags(random, shrink)
    return [table, ids, starts], np.add.reduceat(table[ids], starts[:-1], dtype=float) / sizes[:, None]


def embedding_bag_backward(random, shrink=1):
    """Its dense gradient for the table."""
    ids, starts, sizes = _bags(random, shrink)
    slopes = normal(random, len(sizes), 96)
    columns = [np.bincount(ids, np.repeat(column / sizes, sizes), VOCABULARY) for column in slopes.T]
    return [slopes, ids, starts], np.stack(columns, 1)


def dropout(random, shrink=1):
    """Each library draws its own mask."""
    x = normal(random, 1_500_007 // shrink)
    return [x], x / (1 - DROPPED)


def norm_backward(random, shrink=1):
    """Layer norm's gradients for its input, weight and bias, from the saved statistics."""
    (x, dy), weight = normal(random, 2, 2003 // shrink, 760), 1 + normal(random, 760, scale=0.1)
    mean, scale = x.mean(1), 1 / np.sqrt(x.var(1) + 1e-5)
    unit, slope = (x.astype(float) - mean[:, None]) * scale[:, None], dy * weight
    dx = (slope - unit * (slope * unit).mean(1, keepdims=True) - slope.mean(1, keepdims=True)) * scale[
        :, None
    ]
    return [dy, x, weight, mean, scale], (dx, (dy * unit).sum(0), dy.sum(0, float))
