"""Parallel, fast-math Numba loops that keep to float32."""

import math

import numba
from numba import float32, prange

from benchmarks.cases import EPSILON

kernel = numba.njit(parallel=True, fastmath=True, error_model="numpy", cache=True)
helper = numba.njit(fastmath=True, error_model="numpy", inline="always")

_TILE = 32
_STRIP = 2048


@kernel
def bias_gelu(x, bias, out):
    for i in prange(x.shape[0]):
        for j in range(x.shape[1]):
            y = x[i, j] + bias[j]
            out[i, j] = y / (float32(1) + math.exp(float32(-1.5957691) * (y + float32(0.044715) * y * y * y)))


@kernel
def swiglu(gate, up, out):
    for i in prange(gate.shape[0]):
        for j in range(gate.shape[1]):
            out[i, j] = gate[i, j] * up[i, j] / (float32(1) + math.exp(-gate[i, j]))


@helper
def _largest(row):
    peak = row[0]
    for j in range(len(row)):
        peak = max(peak, row[j])
    return peak


@kernel
def softmax(x, out):
    for i in prange(x.shape[0]):
        peak, total = _largest(x[i]), float32(0)
        for j in range(x.shape[1]):
            out[i, j] = math.exp(x[i, j] - peak)
            total += out[i, j]
        for j in range(x.shape[1]):
            out[i, j] *= float32(1) / total


@kernel
def cross_entropy(logits, labels, out):
    for i in prange(logits.shape[0]):
        peak, total = _largest(logits[i]), float32(0)
        for j in range(logits.shape[1]):
            total += math.exp(logits[i, j] - peak)
        out[i] = math.log(total) + peak - logits[i, labels[i]]


@helper
def _sum(row):
    total = float32(0)
    for j in range(len(row)):
        total += row[j]
    return total


@helper
def _inverse_deviation(squares, count):
    return float32(1) / math.sqrt(squares / float32(count) + float32(EPSILON))


@kernel
def layer_norm(x, weight, bias, out):
    width = x.shape[1]
    for i in prange(x.shape[0]):
        mean, squares = _sum(x[i]) / float32(width), float32(0)
        for j in range(width):
            squares += (x[i, j] - mean) * (x[i, j] - mean)
        scale = _inverse_deviation(squares, width)
        for j in range(width):
            out[i, j] = (x[i, j] - mean) * scale * weight[j] + bias[j]


@kernel
def rms_norm(x, residual, weight, out):
    width = x.shape[1]
    for i in prange(x.shape[0]):
        squares = float32(0)
        for j in range(width):
            y = x[i, j] + residual[i, j]
            squares += y * y
        scale = _inverse_deviation(squares, width)
        for j in range(width):
            out[i, j] = (x[i, j] + residual[i, j]) * scale * weight[j]


@kernel
def transpose(x, out):
    rows, columns = out.shape
    for band in prange((rows + _TILE - 1) // _TILE):
        for left in range(0, columns, _TILE):
            for i in range(band * _TILE, min((band + 1) * _TILE, rows)):
                for j in range(left, min(left + _TILE, columns)):
                    out[i, j] = x[j, i]


@kernel
def add(x, y, out):
    for i in prange(len(x)):
        out[i] = x[i] + y[i]


@numba.njit(fastmath=True, cache=True)
def serial_add(x, y, out):
    for i in range(len(x)):
        out[i] = x[i] + y[i]


def elementwise(function):
    @kernel
    def apply(x, out):
        for i in prange(len(x)):
            out[i] = function(x[i])

    return apply


@kernel
def row_sum(x, out):
    for i in prange(x.shape[0]):
        out[i] = _sum(x[i])


@kernel
def column_sum(x, out):
    for strip in prange((len(out) + _STRIP - 1) // _STRIP):
        left = strip * _STRIP
        totals = out[left : left + _STRIP]
        for j in range(len(totals)):
            totals[j] = 0
        for i in range(x.shape[0]):
            row = x[i, left : left + _STRIP]
            for j in range(len(totals)):
                totals[j] += row[j]
