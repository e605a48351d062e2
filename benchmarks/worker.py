"""A library's process. It calls the functions that the harness names, and sends back what they return."""

import ctypes
import os
import pickle
import signal
import sys
from multiprocessing.connection import Connection
from pathlib import Path
from pkgutil import resolve_name

_PR_SET_PDEATHSIG = 1


def describe(error):
    lines = str(error).strip().splitlines()
    return f"{type(error).__name__}: {lines[0][:300] if lines else ''}"


def save_arrays(arrays, folder):
    """Leaves arrays for other processes, in raw files that they can map."""
    for index, array in enumerate(arrays):
        array.tofile(Path(folder, str(index)))
    Path(folder, "types").write_bytes(pickle.dumps([(array.dtype, array.shape) for array in arrays]))


def map_arrays(folder):
    import numpy as np

    types = pickle.loads(Path(folder, "types").read_bytes())
    return [
        np.asarray(np.memmap(Path(folder, str(index)), dtype, "r", shape=shape))
        if all(shape)
        else np.empty(shape, dtype)
        for index, (dtype, shape) in enumerate(types)
    ]


def serve(connection, cores):
    if sys.platform == "linux":
        # A paused process cannot notice that the harness has gone.
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        # This comes before any import that sizes a pool, and is the only way to limit JAX's.
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:cores])
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    while True:
        function, arguments = connection.recv()
        try:
            connection.send((resolve_name(function)(*arguments), None))
        except Exception as error:
            connection.send((None, describe(error)))


if __name__ == "__main__":
    serve(Connection(int(sys.argv[1])), int(sys.argv[2]))
