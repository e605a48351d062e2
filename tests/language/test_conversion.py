import numpy as np
import pytest

from tests.support import DTYPES, FLOATS, INTEGERS, NUMBERS, check, sample, tile, typed, wide

pytestmark = [pytest.mark.usefixtures("backend"), pytest.mark.filterwarnings("ignore::RuntimeWarning")]


def converted(array, dtype):
    if array.dtype not in FLOATS or dtype not in INTEGERS:
        return wide(array) if dtype in FLOATS else array.astype(dtype)
    limits = np.iinfo(dtype)
    return [0 if np.isnan(x) else int(min(max(x, limits.min), limits.max)) for x in wide(array).tolist()]


@pytest.mark.parametrize("source", DTYPES, ids=str)
def test_every_pair_of_dtypes(source):
    a = sample(21, source)
    if source in FLOATS:
        a[:9] = 0, np.nan, np.inf, -np.inf, 300, -300, 2.0**31, 2.0**63, -1e30
    table = {f"a.to('{dtype}')": typed(converted(a, dtype), dtype) for dtype in DTYPES}
    check(table, ulps=0, a=tile(a))


def test_round_modes_to_integers():
    table = {
        "rint": [-2, -2, 0, 0, 2, 2, 3],
        "round": [-3, -2, 0, 1, 2, 3, 3],
        "floor": [-3, -2, -1, 0, 2, 2, 2],
        "ceil": [-2, -1, 0, 1, 2, 3, 3],
        "trunc": [-2, -1, 0, 0, 2, 2, 2],
        "odd": [-3, -1, -1, 1, 2, 3, 3],
    }
    a = tile([-2.5, -1.5, -0.25, 0.5, 2, 2.5, 2.75])
    check({f"a.to(tg.int32, '{mode}')": values for mode, values in table.items()}, a=a)


@pytest.mark.parametrize("source", [np.float32, np.float64, np.int32])
def test_round_modes_to_floats(source):
    table = {
        "rint": [2048, 2052, -2048, 2050, np.inf],
        "round": [2050, 2052, -2050, 2050, np.inf],
        "floor": [2048, 2050, -2050, 2050, 65504],
        "ceil": [2050, 2052, -2048, 2050, np.inf],
        "trunc": [2048, 2050, -2048, 2050, 65504],
        "odd": [2050, 2050, -2050, 2050, 65504],
    }
    a = tile(np.array([2049, 2051, -2049, 2050, 70000], source))
    check({f"a.to(tg.float16, '{mode}')": values for mode, values in table.items()}, ulps=0, a=a)


@pytest.mark.parametrize("width", [1, 2, 4, 8])
def test_bitcast(width):
    bits = sample((2, 9), f"u{width}")
    dtypes = [dtype for dtype in NUMBERS if dtype.itemsize == width]
    table = {f"a.bitcast('{dtype}')": typed(bits.view(dtype), dtype) for dtype in dtypes}
    table |= {f"a.bitcast('{dtype}').bitcast(a.dtype)": bits for dtype in dtypes}
    check(table, ulps=0, a=tile(bits))
