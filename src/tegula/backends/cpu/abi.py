"""The contract between a compiled kernel and whatever calls it. A kernel knows nothing of Python.

    i32 run(ptr slots, i64 first_block, i64 last_block, ptr scratch, ptr report, i64 later, i64 resumes)

runs blocks [first_block, last_block). Block number `b` is at grid position
(b % g0, b // g0 % g1, b // (g0 * g1)). It returns a `Status`. It computes in the default floating-point
mode, and leaves the thread's own mode as it was.

`slots` holds 8-byte values: the header below, then one per IR parameter. A buffer is its address;
a scalar has its dtype's bits at the slot's start.

`scratch` is private to the calling thread, aligned to SCRATCH_ALIGNMENT.

`later` is how many more blocks of the launch the thread expects to run. Unless that is 0, the kernel may keep
unfinished sums in `scratch`, and return HOLDING. The thread must then call again with the same scratch, if
need be for no blocks, and with 1 for `resumes`, which is otherwise 0.

`report` is private too, and holds REPORT_SLOTS 8-byte values: the number of a `check` or `print`
operation in `Function.reports()`, the block number, then one per value that the operation shows.
A check writes each value like a scalar parameter. A print writes the address of each value's row-major
elements, and then calls `i32 hook(ptr report)`.

A long loop calls the hook too, with POLL for the operation's number, each time it has done POLL_WORK. The
hook gives 1 to go on, or 0 to stop. It may be null unless the kernel prints.

A kernel that adds to an array under locks imports LOCKS: LOCKS_BYTES of zeros, aligned to LOCK_BYTES.
It holds no lock when it returns or calls the hook.
"""

from enum import IntEnum
from typing import NamedTuple

ENTRY = "run"

GRID_SLOT = 0
"""The first of the grid's three extents."""
HOOK_SLOT = 3
HEADER_SLOTS = 4

REPORT_HEADER_SLOTS = 2
REPORT_SLOTS = 128
SCRATCH_ALIGNMENT = 64

POLL = -1
POLL_WORK = 2**24
"""Some milliseconds, in the units of `emit/polling.py`."""

LOCKS = "tegula_locks"
LOCK_BYTES = 64
"""Each has a cache line."""
STRIPE_LOCKS = 512
ARRAY_LOCKS = 64
LOCKS_BYTES = (STRIPE_LOCKS + ARRAY_LOCKS) * LOCK_BYTES


class Status(IntEnum):
    DONE = 0
    FAILED = 1
    """A check has failed, and is in the report."""
    STOPPED = 2
    """The hook said so."""
    HOLDING = 3
    """The blocks are done, but some of their updates are still in scratch."""


class Binary(NamedTuple):
    """A compiled kernel."""

    object_code: bytes
    scratch_bytes: int
