"""Prints how long a new process takes to import a library, and then for its first call."""

import sys
from time import perf_counter


def main(library, workload):
    start = perf_counter()
    import numpy as np

    if library == "numba":
        from benchmarks.libraries.numba_kernels import softmax

        calls = {"softmax": lambda: softmax(x, out)}
    else:
        from tegula import ops

        calls = {
            "softmax": lambda: ops.softmax(x, out=out),
            "matmul": lambda: ops.matmul(x, x, out=out),
            "attention": lambda: ops.attention(heads, heads, heads, causal=True),
        }
    importing = perf_counter() - start

    x = np.linspace(-1, 1, 512 * 512, dtype=np.float32).reshape(512, 512)
    out, heads = np.empty_like(x), x.reshape(1, 4, 1024, 64)[:, :, :256]
    start = perf_counter()
    calls[workload]()
    print(importing, perf_counter() - start)


if __name__ == "__main__":
    main(*sys.argv[1:])
