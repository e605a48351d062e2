"""A kernel over a chunked array, on a local Dask cluster. It needs `pip install "dask[array,distributed]"`.

The kernel is defined in this script, so it travels to the workers with its source. Each compiles it once.
"""

import dask.array as da
import numpy as np
from distributed import Client, LocalCluster

import tegula as tg

TEMPERATURE = 0.5


@tg.jit
def softmax_rows(x, out, COLS: tg.ConstExpr):
    row = tg.load(x, [1, COLS], tile_id=[tg.block_idx(), 0])
    tg.store(tg.softmax(row / TEMPERATURE), out, tile_id=[tg.block_idx(), 0])


def softmax_chunk(chunk):
    """A task must not change its input, which other tasks may share."""
    out = np.empty_like(chunk)
    softmax_rows[len(chunk)](chunk, out, chunk.shape[1])
    return out


def softmax(x):
    """The softmax of each row of a Dask array. With `meta`, Dask does not try the kernel on the client."""
    return x.rechunk({1: -1}).map_blocks(softmax_chunk, meta=np.empty((0, 0), x.dtype))


def main():
    x = da.random.default_rng(0).standard_normal((10_000, 500), chunks=(1024, 500)).astype(np.float32)
    cluster = LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},  # Its health pages take any free port.
        env={"TEGULA_NUM_THREADS": "1"},  # Dask already keeps every core busy.
    )
    with cluster, Client(cluster):
        weights = da.exp(x / TEMPERATURE)
        error = abs(softmax(x) - weights / weights.sum(axis=1, keepdims=True)).max().compute()
    print(f"{x.numblocks[0]} chunks on 2 workers; the largest difference from Dask's own is {error:.1e}")
    assert error < 1e-5


if __name__ == "__main__":
    main()
