import numpy as np
import pytest

from tests.support import check, compute, tile, typed


def philox(counter, key):
    """Philox4x32-10, from the paper by Salmon et al."""
    (c0, c1, c2, c3), (k0, k1) = counter, key
    for _ in range(10):
        (high0, low0), (high1, low1) = divmod(0xD2511F53 * c0, 2**32), divmod(0xCD9E8D57 * c2, 2**32)
        c0, c1, c2, c3 = high1 ^ c1 ^ k0, low1, high0 ^ c3 ^ k1, low0
        k0, k1 = (k0 + 0x9E3779B9) % 2**32, (k1 + 0xBB67AE85) % 2**32
    return c0, c1, c2, c3


def uniform(seed, offset):
    (key_high, key_low), (high, low) = divmod(seed % 2**64, 2**32), divmod(offset % 2**64, 2**32)
    return (philox((low, high, 0, 0), (key_low, key_high))[0] >> 8) / 2**24


def test_the_reference_gives_the_known_answers_of_random123():
    assert philox([0] * 4, [0] * 2) == (0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8)
    assert philox([2**32 - 1] * 4, [2**32 - 1] * 2) == (0x408F276D, 0x41C83B0E, 0xA20BC7C6, 0x6D5451FD)


@pytest.mark.parametrize("seed", [0, -5 * 2**40 + 3])
def test_rand_has_the_bits_of_philox_at_any_tile_size(backend, seed):
    offsets = [0, 1, 2, 2**32 + 5, -1, 2**62]
    expected = [uniform(seed, offset) for offset in offsets]
    table = {
        "tg.rand(seed, offsets)": typed(expected, np.float32),
        "tg.rand(seed, 2)": expected[2],
        "tg.rand(2**64 - 1, tg.arange(35).reshape(5, 7))[4]": [uniform(-1, n) for n in range(28, 35)],
    }
    check(table, ulps=0, seed=seed, offsets=tile(np.array(offsets)))


def test_randn_is_standard_normal(backend):
    [values] = compute(["tg.randn(seed, tg.arange(50_000))"], seed=1)
    assert values.dtype == np.float32
    np.testing.assert_allclose(np.quantile(values, [0.0228, 0.1587, 0.5, 0.8413]), [-2, -1, 0, 1], atol=0.04)
    assert abs(np.corrcoef(values[1:], values[:-1])[0, 1]) < 0.02


def test_the_four_words_are_those_of_philox(backend):
    offsets = [0, 1, 2**32 + 5, 2**62]
    words = np.array([philox((n % 2**32, n >> 32, 0, 0), (9, 0)) for n in offsets], np.uint32).T
    table = {
        "tg.stack(tg.randint4(seed, offsets))": typed(words, np.uint32),
        "tg.stack(tg.rand4(seed, offsets))": typed((words >> 8) / 2**24, np.float32),
    }
    check(table, ulps=0, seed=9, offsets=tile(np.array(offsets)))


def test_randn4_gives_independent_normals_and_starts_with_randn(backend):
    calls = ["tg.stack(tg.randn4(seed, tg.arange(16_000)))", "tg.randn(seed, tg.arange(16_000))"]
    four, first = compute(calls, seed=1)
    np.testing.assert_array_equal(four[0], first)
    np.testing.assert_allclose(np.cov(four), np.eye(4), atol=0.04)
