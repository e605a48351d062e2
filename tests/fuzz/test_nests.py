"""The CPU's loops over rows, at every kind of edge and stride."""

import pytest

from tests.fuzz.nests import check


@pytest.mark.parametrize("seed", range(80))
def test_a_random_nest(seed):
    check(seed)
