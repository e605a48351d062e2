"""The contract between a compiled kernel and whatever calls it. A kernel knows nothing of Python.

    i32 run(ptr slots, i64 first_block, i64 last_block, ptr scratch, ptr report)

runs blocks [first_block, last_block). Block number `b` is at grid position
(b % g0, b // g0 % g1, b // (g0 * g1)). It returns 0, or 1 at the first failed check.

`slots` holds 8-byte values: the header below, then one per IR parameter. A buffer is its address;
a scalar has its dtype's bits at the slot's start.

`scratch` is private to the calling thread, aligned to SCRATCH_ALIGNMENT, and holds nothing between calls.

`report` is private too, and holds REPORT_SLOTS 8-byte values: the number of a `check` or `print`
operation in `Function.reports()`, the block number, then one per value that the operation shows.
A check writes each value like a scalar parameter. A print writes the address of each value's row-major
elements, and then calls `void hook(ptr report)`.
"""

from typing import NamedTuple

ENTRY = "run"

GRID_SLOT = 0
"""The first of the grid's three extents."""
PRINT_HOOK_SLOT = 3
HEADER_SLOTS = 4

REPORT_HEADER_SLOTS = 2
REPORT_SLOTS = 128
SCRATCH_ALIGNMENT = 64


class Binary(NamedTuple):
    """A compiled kernel."""

    object_code: bytes
    scratch_bytes: int
