"""Runs a grid on Python's threads, for systems without the generated runtime and until that is compiled."""

from __future__ import annotations

import _thread
import ctypes
import math
import threading
from collections.abc import Generator
from contextlib import suppress
from time import perf_counter_ns
from typing import TYPE_CHECKING

import numpy as np

from tegula.backends.cpu import abi
from tegula.backends.cpu.native.layout import CHUNK_GROWTH

if TYPE_CHECKING:
    from tegula.backends.cpu.native.tables import CpuCode, Slots

_CHUNK_TIME = 2_000_000
"""Nanoseconds. A chunk ends with a wait for the GIL, so it is longer than the native pool's."""
_WAIT_SECONDS = 0.05
"""On Windows, Ctrl-C does not end a wait."""

# Calls through these types release the GIL.
_POINTER, _COUNT = ctypes.c_void_p, ctypes.c_int64
_Run = ctypes.CFUNCTYPE(ctypes.c_int32, _POINTER, _COUNT, _COUNT, _POINTER, _POINTER, _COUNT, _COUNT)
_Hook = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_void_p)


def launch(code: CpuCode, slots: Slots, threads: int, arguments: object) -> None:
    """Runs every block. `arguments` owns the memory, and is kept for as long as any thread may use that."""
    if blocks := math.prod(slots[abi.GRID_SLOT : abi.GRID_SLOT + 3]):
        # Lines that a kernel prints come in the order of its blocks.
        threads = 1 if code.reporter.prints else min(threads, blocks)
        _ThreadedJob(code, slots, blocks, threads, arguments).run()


class _ThreadedJob:
    """Blocks are handed out in order, and none from `_limit` on needs to run."""

    def __init__(self, code: CpuCode, slots: Slots, blocks: int, threads: int, arguments: object) -> None:
        self._code, self._slots, self._threads, self._arguments = code, slots, threads, arguments
        self._next, self._limit = 0, blocks
        self._busy_helpers = 0
        self._changed = threading.Condition()
        self._failures: dict[int, Slots] = {}
        self._errors: list[BaseException] = []
        # Other threads hear no signals, and one that called back during Python's exit could crash it.
        self._needs_hook = code.reporter.prints or threading.current_thread() is threading.main_thread()

    def run(self) -> None:
        reporter = self._code.reporter
        try:
            self._work(self._threads - 1)
            self._await_helpers()
        except BaseException as error:
            self._abandon()
            self._await_helpers()
            if isinstance(error, MemoryError):
                reporter.on_no_memory()
            raise
        if self._errors:
            raise self._errors.pop()
        if self._failures:
            report = self._failures[min(self._failures)]
            reporter.on_failure(ctypes.addressof(report), ctypes.addressof(self._slots))

    def _abandon(self) -> None:
        with self._changed:
            self._limit = 0

    def _await_helpers(self) -> None:
        with self._changed:
            while self._busy_helpers:
                self._changed.wait(_WAIT_SECONDS)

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
        memory = np.empty(self._code.scratch_bytes + abi.SCRATCH_ALIGNMENT, np.uint8)
        scratch = memory.ctypes.data + -memory.ctypes.data % abi.SCRATCH_ALIGNMENT
        run, report = _Run(self._code.run_address), (ctypes.c_int64 * abi.REPORT_SLOTS)()
        slots = type(self._slots).from_buffer_copy(self._slots)
        if self._needs_hook:
            next(answers := self._answer_hook())
            hook = _Hook(answers.send)
            slots[abi.HOOK_SLOT] = ctypes.c_int64.from_buffer(hook).value
        # Each thread starts the next, so a short grid ends before many have been paid for.
        if more_helpers and self._next < self._limit:
            with suppress(RuntimeError):
                # `Thread.start` would wait until the system has found the new thread a core.
                _thread.start_new_thread(self._help, (more_helpers - 1,))
        pace, is_holding = 1, False
        while chunk := self._take(pace):
            start, later = perf_counter_ns(), max(0, self._limit - chunk.stop) // self._threads
            status = run(slots, chunk.start, chunk.stop, scratch, report, later, is_holding)
            is_holding = status == abi.Status.HOLDING
            if status == abi.Status.FAILED:
                with self._changed:
                    self._failures[report[1]] = report
                    self._limit = min(self._limit, report[1])
                return
            in_time = len(chunk) * _CHUNK_TIME // (perf_counter_ns() - start + 1)
            pace = max(1, min(in_time, len(chunk) * CHUNK_GROWTH))
        if is_holding:
            run(slots, 0, 0, scratch, report, 0, True)

    def _take(self, most: int) -> range:
        with self._changed:
            first = self._next
            self._next += max(0, min(most, -((first - self._limit) // self._threads)))
            return range(first, self._next)

    def _answer_hook(self) -> Generator[bool, int, None]:
        """No exception can pass through the kernel, so one stops it and is kept for afterwards.

        This is a generator because a signal handler runs as a function starts, before any `try` in it.
        """
        goes_on = True
        try:
            while True:
                report = yield goes_on
                site, block = (ctypes.c_int64 * abi.REPORT_HEADER_SLOTS).from_address(report)
                if site != abi.POLL:
                    self._code.reporter.on_print(report, ctypes.addressof(self._slots))
                goes_on = block < self._limit
        except GeneratorExit:
            raise
        except BaseException as error:
            self._errors.append(error)
            self._abandon()
        yield False
