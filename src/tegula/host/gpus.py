"""A GPU, and the streams on which array libraries queue their work for it."""

from __future__ import annotations

import importlib
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from tegula.errors import LaunchError

INSTALL_ADVICE = 'on Linux, install it with `pip install "tegula[gpu]"`, or `pip install ".[gpu]"` in a clone'

_GPUS: dict[int, Gpu] = {}


def gpu_of(name: str, index: int) -> Gpu:
    """The GPU numbered `index`, which holds the argument called `name`."""
    if gpu := _GPUS.get(index):
        return gpu
    subject = f"argument {name!r} is on device cuda:{index}"
    try:
        # Triton chooses its driver, and where it looks for the current stream, by whether torch is imported.
        torch, triton = map(importlib.import_module, ("torch", "triton"))
    except ImportError as error:
        raise LaunchError(
            f"{subject}, which needs the package {error.name}; {INSTALL_ADVICE}, or move the array to the cpu"
        ) from error
    if index >= torch.cuda.device_count():
        raise LaunchError(
            f"{subject}, which torch {torch.__version__} does not see; install a torch that is built for "
            "this GPU, or move the array to the cpu"
        )
    try:
        driver = triton.runtime.driver.active
    except Exception as error:
        raise LaunchError(
            f"{subject}, but Triton could not start its driver, which needs a C compiler and Python's "
            f"headers: {error}"
        ) from error
    return _GPUS.setdefault(index, Gpu(index, torch, driver))


class Gpu:
    """Streams are the driver's own handles, as integers. 0 is the device's default stream."""

    def __init__(self, index: int, torch: Any, driver: Any) -> None:
        self.index = index
        self.torch = torch
        self.current_stream: Callable[[int], int] = driver.get_current_stream
        self.current_device: Callable[[], int] = driver.get_current_device
        self.is_alone = torch.cuda.device_count() == 1
        with torch.cuda.device(index):
            kind = driver.get_current_target()
        self.platform: str = kind.backend
        self.architecture: str = f"sm_{kind.arch}" if kind.backend == "cuda" else kind.arch
        self.warp_size: int = kind.warp_size
        self.shared_bytes: int = driver.utils.get_device_properties(index)["max_shared_mem"]
        self._in_use: deque[tuple[Any, Sequence[object]]] = deque()
        self._in_use_lock = threading.Lock()

    def stream_of(self, library: str) -> int:
        """A library's current stream. One that has no such thing, like JAX, is served on torch's."""
        if library != "cupy":
            return self.current_stream(self.index)
        cuda = sys.modules["cupy"].cuda
        with cuda.Device(self.index):
            return int(cuda.get_current_stream().ptr)

    def dlpack_stream(self, stream: int) -> int:
        """DLPack calls CUDA's default stream 1, and ROCm's 0."""
        return stream or int(self.platform == "cuda")

    def allocate(self, size: int) -> Any:
        """Bytes for work on torch's current stream. They may be dropped as soon as that work is queued."""
        try:
            return self.torch.empty(size, dtype=self.torch.uint8, device=f"cuda:{self.index}")
        except (RuntimeError, TypeError) as error:
            raise LaunchError(
                f"the kernel needs {size} bytes of scratch memory, which cuda:{self.index} does not have; "
                "launch fewer blocks at a time"
            ) from error

    @contextmanager
    def working(self, streams: Sequence[int | None], borrowed: Sequence[object] = ()) -> Iterator[int]:
        """Makes this device and the first stream current, for work that is in order with all of `streams`.

        None is torch's current stream. The `borrowed` objects are kept until the work has finished, since a
        library that does not know of it may reuse their memory at once. The host never waits.
        """
        cuda = self.torch.cuda
        with cuda.device(self.index):
            current = self.current_stream(self.index)
            main, *others = dict.fromkeys(current if each is None else each for each in streams)
            if main == current and not others and not borrowed:
                yield main
                return
            stream, beside = self._as_torch_stream(main), [self._as_torch_stream(each) for each in others]
            with cuda.stream(stream):
                for other in beside:
                    stream.wait_stream(other)
                try:
                    yield main
                finally:
                    for other in beside:
                        other.wait_stream(stream)
                    # A capture allows no look at an event. Whoever replays a graph keeps its arrays.
                    if borrowed and not cuda.is_current_stream_capturing():
                        self._keep_until(stream.record_event(), borrowed)

    def _as_torch_stream(self, stream: int) -> Any:
        cuda = self.torch.cuda
        return cuda.ExternalStream(stream, self.index) if stream else cuda.default_stream(self.index)

    def _keep_until(self, event: Any, borrowed: Sequence[object]) -> None:
        with self._in_use_lock:
            while self._in_use and self._in_use[0][0].query():
                self._in_use.popleft()
            self._in_use.append((event, borrowed))
