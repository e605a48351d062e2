"""Attention without a dim, and the totals that a backward pass needs."""

import numpy as np
import pytest
import torch

from tegula import ops
from tests.ops.reference import assert_close, exact, normal


@pytest.mark.parametrize("library", [np.asarray, torch.from_numpy])
def test_queries_without_a_dim_average_the_values_that_they_see(backend, library):
    q, k, v, totals = normal(1, 1, 5, 0), normal(1, 1, 4, 0), normal(1, 1, 4, 3), normal(1, 1, 5)
    found = ops.attention(*map(library, (q, k, v)), causal=True, log_sum_exp=library(totals))
    means = np.cumsum(exact(v)[0], 2) / np.arange(1, 5)[:, None]
    assert_close(np.asarray(found), np.pad(means, [(0, 0), (0, 0), (1, 0), (0, 0)]))
    np.testing.assert_allclose(totals[0, 0], [-np.inf, *np.log([1, 2, 3, 4])], atol=1e-6)


def test_one_query_reads_nothing_before_its_window():
    q, k, v = normal(1, 1, 1, 8), normal(1, 1, 100, 8), normal(1, 1, 100, 8)
    expected = ops.attention(q, k[:, :, -32:], v[:, :, -32:])
    k[:, :, :-32] = v[:, :, :-32] = np.nan
    assert np.array_equal(ops.attention(q, k, v, window=32), expected)
