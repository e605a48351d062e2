"""Runs a grid on Python's threads, for systems without the generated runtime and until that is compiled."""

from __future__ import annotations

import _thread
import ctypes
import math
import threading
from contextlib import suppress
from time import perf_counter_ns
from typing import TYPE_CHECKING

import numpy as np

from tegula.backends.cpu import abi
from tegula.backends.cpu.native.layout import CHUNK_GROWTH

if TYPE_CHECKING:
    from tegula.backends.cpu.native.tables import Slots, Variant

_CHUNK_TIME = 2_000_000
"""Nanoseconds. A chunk ends with a wait for the GIL, so it is longer than the native pool's."""

# Calls through these types release the GIL.
_Run = ctypes.CFUNCTYPE(
    ctypes.c_int32, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64, ctypes.c_void_p, ctypes.c_void_p
)
_PrintHook = ctypes.CFUNCTYPE(None, ctypes.c_void_p)


def launch(variant: Variant, slots: Slots, threads: int, arguments: object) -> None:
    """Runs every block. `arguments` owns the memory, and is kept for as long as any thread may use that."""
    if blocks := math.prod(slots[abi.GRID_SLOT : abi.GRID_SLOT + 3]):
        # Lines that a kernel prints come in the order of its blocks.
        threads = 1 if variant.reporter.prints else min(threads, blocks)
        _Job(variant, slots, blocks, threads, arguments).run()


class _Job:
    """Blocks are handed out in order, and none from `_limit` on needs to run."""

    def __init__(self, variant: Variant, slots: Slots, blocks: int, threads: int, arguments: object) -> None:
        self._variant, self._slots, self._threads, self._arguments = variant, slots, threads, arguments
        self._next, self._limit = 0, blocks
        self._busy_helpers = 0
        self._changed = threading.Condition()
        self._failures: dict[int, Slots] = {}
        self._print_errors: list[BaseException] = []

    def run(self) -> None:
        reporter, slots = self._variant.reporter, self._slots
        hook = _PrintHook(self._print) if reporter.prints else ctypes.c_void_p()
        slots[abi.PRINT_HOOK_SLOT] = ctypes.c_int64.from_address(ctypes.addressof(hook)).value
        try:
            self._work(self._threads - 1)
        except MemoryError:
            reporter.on_no_memory()
        finally:
            with self._changed:
                self._limit = 0
                self._changed.wait_for(lambda: not self._busy_helpers)
        if self._print_errors:
            raise self._print_errors.pop()
        if self._failures:
            report = self._failures[min(self._failures)]
            reporter.on_failure(ctypes.addressof(report), ctypes.addressof(slots))

    def _help(self, more_helpers: int) -> None:
        with self._changed:
            self._busy_helpers += 1
        try:
            with suppress(MemoryError):
                self._work(more_helpers)
        finally:
            with self._changed:
                self._busy_helpers -= 1
                self._changed.notify()

    def _work(self, more_helpers: int) -> None:
        memory = np.empty(self._variant.scratch_bytes + abi.SCRATCH_ALIGNMENT, np.uint8)
        scratch = memory.ctypes.data + -memory.ctypes.data % abi.SCRATCH_ALIGNMENT
        run, report = _Run(self._variant.run_address), (ctypes.c_int64 * abi.REPORT_SLOTS)()
        # Each thread starts the next, so a short grid ends before many have been paid for.
        if more_helpers and self._next < self._limit:
            with suppress(RuntimeError):
                # `Thread.start` would wait until the system has found the new thread a core.
                _thread.start_new_thread(self._help, (more_helpers - 1,))
        pace = 1
        while chunk := self._take(pace):
            start = perf_counter_ns()
            if run(self._slots, chunk.start, chunk.stop, scratch, report):
                with self._changed:
                    self._failures[report[1]] = report
                    self._limit = 0
                return
            in_time = len(chunk) * _CHUNK_TIME // (perf_counter_ns() - start + 1)
            pace = max(1, min(in_time, len(chunk) * CHUNK_GROWTH))

    def _take(self, most: int) -> range:
        with self._changed:
            first = self._next
            self._next += max(0, min(most, -((first - self._limit) // self._threads)))
            return range(first, self._next)

    def _print(self, report: int) -> None:
        """No exception can pass through the kernel, so one is kept for when its chunk is over."""
        if not self._print_errors:
            try:
                self._variant.reporter.on_print(report, ctypes.addressof(self._slots))
            except BaseException as error:
                self._print_errors.append(error)
                self._limit = 0
