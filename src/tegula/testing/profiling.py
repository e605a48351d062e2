"""A launch's speed beside the machine's limits."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from tegula.backends.cpu.target import launch_target
from tegula.errors import CompileError
from tegula.host.dynamo import untraced
from tegula.rendering import Rendered, size_text
from tegula.runtime.autotune.kernel import TunedKernel
from tegula.runtime.compiled import CompiledKernel
from tegula.runtime.copies import Copies
from tegula.runtime.jit import Launchable
from tegula.testing import limits
from tegula.testing.counting import Counts, count
from tegula.testing.launches import RecordedLaunch
from tegula.testing.timing import bench

if TYPE_CHECKING:
    from tegula.backends.cpu.explanation import Explanation


@dataclass(repr=False)
class Profile(Rendered):
    seconds: float
    counts: Counts
    bandwidth_limit: float
    """In bytes a second."""
    arithmetic_limit: float
    """In operations a second."""
    explanation: Explanation | None
    """None on a GPU."""

    @property
    def bandwidth(self) -> float:
        return (self.counts.bytes_read + self.counts.bytes_written) / self.seconds

    @property
    def arithmetic(self) -> float:
        return self.counts.operations / self.seconds

    def __rich__(self) -> RenderableType:
        counts = self.counts
        table = Table("", "work", "achieved", "limit", "share", box=None, padding=(0, 2, 0, 0))
        moved = f"reads {size_text(counts.bytes_read)}, writes {size_text(counts.bytes_written)}"
        computed, rate = f"{counts.operations:,} operations", "GFLOP/s" if counts.dtype.is_float else "GOP/s"
        for name, work, achieved, limit, unit in (
            ("memory", moved, self.bandwidth, self.bandwidth_limit, "GB/s"),
            (f"{counts.dtype} arithmetic", computed, self.arithmetic, self.arithmetic_limit, rate),
        ):
            speeds = (f"{speed / 1e9:,.1f} {unit}" for speed in (achieved, limit))
            table.add_row(name, work, *speeds, f"{achieved / limit:.0%}")
        before: list[RenderableType] = [self.explanation, Text()] if self.explanation else []
        return Group(*before, Text(f"a launch takes {self.seconds * 1e6:,.1f} µs", "bold"), table)


@untraced
def profile(kernel: Launchable | TunedKernel, grid: Any, /, *args: Any, **kwargs: Any) -> Profile:
    """Explains and times a launch, on copies of what it writes, and measures this machine's limits."""
    launch = RecordedLaunch("profile", kernel, grid, args, kwargs)
    arguments = launch.arguments
    function = launch.kernel.specialisation(arguments, for_cpu=not arguments.on_gpu).function
    if span := next((op.span for op in function.reports() if op.name == "print"), None):
        raise CompileError("a kernel that prints cannot be profiled; remove this `print`", span)
    copies = Copies(launch.values, function.written_names())
    like = next((value for value in arguments.values.values() if getattr(value, "is_cuda", False)), None)
    counts = count(launch.kernel, launch.grid, copies.values, like)
    # Run after run, a kernel that updates an array would drift to other values, or out of bounds.
    updated = function.written_names() & function.read_names()
    seconds = bench(launch.on(copies.values), setup=partial(copies.reset, updated) if updated else None)
    return Profile(
        seconds,
        counts,
        limits.bytes_per_second(like, counts.bytes_read, counts.bytes_written),
        limits.operations_per_second(like, counts.dtype),
        None if arguments.on_gpu else CompiledKernel(function, launch_target()).explain(),
    )
