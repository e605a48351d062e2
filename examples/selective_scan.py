"""Mamba's selective scan: a loop over time that carries a tile of states, so no array of them is made."""

import numpy as np

import tegula as tg

CHANNELS = 128


@tg.jit
def selective_scan_kernel(y, x, delta, A, B, C, D, STATES: tg.ConstExpr):
    first, batch = tg.block_idx(0) * CHANNELS, tg.block_idx(1)
    # With channels last, the sum over states adds whole vectors.
    rate = tg.load(A, [CHANNELS, STATES], offsets=[first, 0]).T
    skip = tg.load(D, [CHANNELS], offsets=[first])
    state = 0.0
    for t in range(x.shape[1]):
        value, step = [tg.load(each, [CHANNELS], offsets=[batch, t, first]) for each in (x, delta)]
        b, c = [tg.load(each, [STATES], offsets=[batch, t, 0])[:, None] for each in (B, C)]
        state = tg.exp(step * rate) * state + step * value * b
        tg.store((state * c).sum(0) + skip * value, y, offsets=[batch, t, first])


def selective_scan(x, delta, A, B, C, D):
    """`x` and `delta` are (batch, length, channel), and `B` and `C` are (batch, length, state).

    `A` is (channel, state), and `D` is (channel,).
    """
    (batches, length, channels), states = x.shape, A.shape[-1]
    shapes = [each.shape for each in (delta, A, B, C, D)]
    expected = [x.shape, (channels, states), *[(batches, length, states)] * 2, (channels,)]
    if shapes != expected:
        raise ValueError(f"delta, A, B, C and D must have the shapes {expected}, but have {shapes}")
    y = np.empty_like(x)
    selective_scan_kernel[tg.ceildiv(channels, CHANNELS), batches](y, x, delta, A, B, C, D, states)
    return y


if __name__ == "__main__":
    impulse, ones = np.eye(1, 6).reshape(1, 6, 1), np.ones((1, 6, 1))
    y = selective_scan(impulse, ones, np.log([[0.5]]), ones, ones, np.zeros(1))
    print("an impulse that halves at each step:", y.ravel())
