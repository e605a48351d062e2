"""The least time that a workload could take: that of only moving its bytes, or only multiplying.

Each thread repeats its own share without waiting for the others, so no launch is counted.
"""

import os
from functools import partial
from threading import Thread

import numpy as np

from benchmarks.cases import WINDOW, allocate
from benchmarks.libraries.floor_code import VECTOR_BYTES, moving_loop, multiplying_loop
from benchmarks.rows import TARGETS
from benchmarks.timing import Run, burst

_THREADS = int(os.environ["OMP_NUM_THREADS"])
_STEPS_PER_CALL = 4_000_000
"""Enough that starting the threads does not count."""

_trial = partial(burst, seconds=0)


def _on_every_thread(loop, steps, arrays_of_thread):
    steps = max(1, steps // _THREADS)
    repeats = max(1, _STEPS_PER_CALL // steps)

    def work(arrays):
        loop(steps, repeats, *(array.ctypes.data for array in arrays))

    shares = [arrays_of_thread() for _ in range(_THREADS)]

    def call():
        helpers = [Thread(target=work, args=[share]) for share in shares[1:]]
        for helper in helpers:
            helper.start()
        work(shares[0])
        for helper in helpers:
            helper.join()

    return Run(call, is_checked=False, repeats=repeats)


def _memory(size):
    memory = allocate([size // 4 + VECTOR_BYTES], np.float32, offset=0)
    memory.fill(0.001)
    return memory


def _moving(size, reads, store):
    """Reads that many arrays of `size` bytes, and may write one."""
    is_used = (store, True, reads == 2)
    return _on_every_thread(
        moving_loop(reads, store),
        size // VECTOR_BYTES,
        lambda: [_memory(size // _THREADS if used else 0) for used in is_used],
    )


def _reading(size):
    """Two streams can keep more reads in flight than one."""
    return min(_moving(size, 1, None), _moving(size // 2, 2, None), key=_trial)


def _multiplying(products, dtype):
    loop, products_per_step = multiplying_loop(dtype.name)
    return _on_every_thread(loop, products // products_per_step, lambda: [_memory(0) for _ in range(3)])


def _streaming_floor(store, *arrays):
    *inputs, out = arrays
    size = inputs[0].nbytes
    if out.nbytes < size:
        return _reading(size)
    return _moving(size, sum(each.nbytes == size for each in inputs), store)


def _product_floor(products, dtype, size):
    """Whichever takes longer: the multiply-adds, or reading `size` bytes."""
    return max(_multiplying(products, dtype), _reading(size), key=_trial)


def _matmul_floor(a, b, *_, bits=None):
    weight_bytes = b.size * bits // 8 if bits else b.nbytes
    return _product_floor(len(a) * b.size, a.dtype, a.nbytes + weight_bytes)


def _attention_floor(q, k, v, out, window=None):
    length = q.shape[2]
    visible_keys = int(np.minimum(np.arange(1, length + 1), window or length).sum())
    return _product_floor(2 * visible_keys * q.size // length, q.dtype, 3 * q.nbytes)


def _conv_floor(x, weight, out):
    return _product_floor(x.size // x.shape[-1] * weight.size, x.dtype, x.nbytes)


_PRODUCTS = {
    **dict.fromkeys(("matmul", "matmul_int8", "matmul_gelu"), _matmul_floor),
    "matmul_int4": partial(_matmul_floor, bits=4),
    "attention": _attention_floor,
    "attention_alibi": partial(_attention_floor, window=WINDOW),
    "conv": _conv_floor,
}
_STORES = {f"{store} stores": partial(_streaming_floor, store) for store in ("cached", "streaming")}

VARIANTS = {case.workload: _STORES for case in TARGETS} | {
    workload: {"multiply-adds or reads": build} for workload, build in _PRODUCTS.items()
}
