"""Attention without a dim, and the totals that a backward pass needs."""

import numpy as np
import pytest
import torch

import tegula as tg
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


@tg.jit
def without_key_3(scores, head, query_index, key_index):
    return tg.where(key_index == 3, -1e30, scores)


@pytest.mark.parametrize("queries", [1, 4, 70])
def test_what_no_query_sees_changes_nothing(backend, queries):
    q, k, v = normal(1, 1, queries, 8), normal(1, 1, 150, 8), normal(1, 1, 150, 8, seed=1)
    options = {"window": 40}, {"score_mod": without_key_3}
    for hidden, each in zip((slice(150 - queries - 39), 3), options):
        expected, spoilt = ops.attention(q, k, v, **each), np.stack([k, v])
        spoilt[..., hidden, :] = [np.nan, np.inf, -np.inf, 1] * 2
        assert_close(ops.attention(q, *spoilt, **each), expected)


def test_a_value_reaches_only_the_queries_that_see_it(backend):
    q, k, v = normal(1, 1, 40, 4), normal(1, 1, 40, 4, seed=1), normal(1, 1, 40, 4, seed=2)
    expected = ops.attention(q, k, v, causal=True)
    v[..., 10, :3], v[..., 20, 0] = (np.inf, -np.inf, np.nan), -np.inf
    expected[..., 10:, :3], expected[..., 20:, 0] = (np.inf, -np.inf, np.nan), np.nan
    for out in None, q:
        np.testing.assert_allclose(ops.attention(q, k, v, causal=True, out=out), expected, atol=1e-6)
