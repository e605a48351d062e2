import numpy as np


def yuv_weights(pixels):
    """For each byte of a row of YUV: the weights of the five RGB bytes around it, and a bias."""
    period = [[0, 0, 112], [0, -38, -94], [66, -74, -18], [129, 112, 0], [25, 0, 0], [4224, 32896, 32896]]
    return np.tile(np.array(period).astype(np.uint16), pixels)
