"""Values like those that real programs meet."""

import numpy as np


def photo(random, height, width, *channels):
    """Bytes that vary smoothly, with some noise, so that neighbours are often equal."""
    y, x = np.ogrid[:height, :width]
    shade = (128 + 70 * np.sin(y / 97) * np.cos(x / 131) + 45 * np.sin(x / 23 + 1)).astype(np.int16)
    noise = random.integers(-8, 9, (height, width, *channels), np.int16)
    return (shade.reshape(height, width, *[1] * len(channels)) + noise).astype(np.uint8)


def normal(random, *shape, scale=1.0):
    return random.standard_normal(shape, np.float32) * np.float32(scale)


def token_ids(random, vocabulary, *shape):
    """Ids whose frequencies follow Zipf's law."""
    weights = 1 / random.permutation(np.arange(1, vocabulary + 1))
    return random.choice(vocabulary, shape, p=weights / weights.sum())
