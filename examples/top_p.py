"""Top-p (nucleus) sampling with no sort: draw a token, and draw again if it is outside the nucleus.

A token is in the nucleus if the likelier ones hold at most `p` of the probability. When one is not, neither
is any less likely token, so the next draw is among the likelier ones alone. A draw succeeds with a chance
of at least `p`, and each failure rules out about half of the probability that is left.
"""

import math

import numpy as np

import tegula as tg

WIDTH = 256  # A draw picks a chunk of this many tokens and then one of them, so no running sum is long.


@tg.jit
def read(logits, shape, start):
    return tg.load(logits, shape, offsets=[tg.block_idx(), start], pad_value=-math.inf).to(tg.float32)


@tg.jit
def draw(weights, seed, counter):
    running = tg.cumsum(weights, 0)
    return (running <= tg.rand(seed, counter) * running.max()).sum()


@tg.jit
def top_p_kernel(tokens, logits, p, coldness, seed, CHUNKS: tg.ConstExpr):
    x = read(logits, [CHUNKS * WIDTH], 0).reshape(CHUNKS, WIDTH)
    peak = x.max()
    weights = tg.exp((x - peak) * coldness)
    masses = weights.sum(1)
    total = masses.sum()
    assert total > 0, "a row of logits / temperature has a NaN or +inf, or nothing but -inf"

    floor, counter = -math.inf, tg.block_idx() << 32
    while True:
        start = WIDTH * draw(masses, seed, counter)
        chunk = read(logits, [WIDTH], start)
        token = start + draw(tg.where(chunk > floor, tg.exp((chunk - peak) * coldness), 0), seed, counter + 1)
        floor = read(logits, None, token)
        masses = tg.where(x > floor, weights, 0).sum(1)
        if masses.sum() <= p * total:
            tokens[tg.block_idx()] = token
            return
        counter += 2


def top_p(logits, p, temperature=1.0, seed=0):
    """A token for each row of `logits`. Tokens that tie at the edge of the nucleus are all in it."""
    if not (0 <= p <= 1 and temperature > 0):
        raise ValueError(f"p must be in [0, 1] and temperature positive, but they are {p} and {temperature}")
    tokens = np.empty(len(logits), np.int64)
    top_p_kernel[len(logits)](tokens, logits, p, 1 / temperature, seed, tg.ceildiv(logits.shape[1], WIDTH))
    return tokens


if __name__ == "__main__":
    logits = np.log(np.float32([0.1, 0.5, 0.05, 0.35]))
    tokens = top_p(np.broadcast_to(logits, (1000, 4)), p=0.8)
    print("how often each token is drawn:", np.bincount(tokens, minlength=4))
