import numpy as np
import pytest

import tegula as tg
from tests.support import check, tile

pytestmark = pytest.mark.usefixtures("backend")


@pytest.mark.parametrize("count", [-1, 2, 9])
def test_count(count):
    a = np.arange(10, dtype=np.float32).reshape(2, 5)
    enabled = np.arange(5) < count
    setup = """
        with tg.mask(count=count, other=-1):
            total, root, scalar, reduced = a + 1, a.sqrt(), count + 1, a.sum(0)
        with tg.mask(count):
            compared = a >= 0
    """
    table = {
        "total": np.where(enabled, a + 1, -1),
        "root": np.where(enabled, np.sqrt(a), -1),
        "compared": enabled & (a >= 0),
        "scalar": count + 1,
        "reduced": a.sum(0),
        "a + 1": a + 1,
    }
    check(table, setup, a=tile(a), count=count)


def test_bits_repeat_every_128_positions_and_masks_nest():
    setup = """
        with tg.mask(bits=(2**63 + 1, low)):
            outer = tg.arange(200) + 1
            with tg.mask(count=100):
                inner = tg.arange(200) + 1
    """
    expected = np.where(np.isin(np.arange(200) % 128, [0, 2, 64, 127]), np.arange(1, 201), 0)
    check({"outer": expected, "inner": expected * (np.arange(200) < 100)}, setup, low=0b101)


def test_loads_and_stores_are_unaffected():
    @tg.jit
    def copy(x, out):
        with tg.mask(count=1):
            tg.store(tg.load(x, [4], offsets=[0]), out, offsets=[0])

    out = np.zeros(4)
    copy[1](np.arange(4.0), out)
    assert out.tolist() == [0, 1, 2, 3]
