"""Runs the configurations of one launch on copies, to compare their results and their speed."""

from __future__ import annotations

import math
import statistics
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from tegula.errors import CompileError, LaunchError, OverlapError, RaceError
from tegula.ir.nodes import Function
from tegula.runtime.autotune.agreement import Tolerance, blank, first_difference, rounding_of
from tegula.runtime.autotune.options import Config, Options, label
from tegula.runtime.autotune.progress import progress_bar
from tegula.runtime.copies import Copies
from tegula.runtime.grid import as_grid
from tegula.runtime.jit import Kernel
from tegula.runtime.stopwatch import sample_seconds

_ROUNDS = 3
"""Configurations take turns, so that a busy moment of the machine does not decide."""
_ROUND_SECONDS = 0.01
_HOPELESS_SECONDS = 0.5
"""A configuration that takes this much more than twice the best time gets no further turn."""


class Trials:
    """Configurations go by their place in `options.configs`. One that fails moves to `failures`."""

    def __init__(
        self, kernel: Kernel, options: Options, values: dict[str, Any], grid_of: Callable[[Config], Any]
    ) -> None:
        self.kernel, self.options = kernel, options
        self.arguments = kernel.arguments(values)
        self._values = values
        self._grids = [as_grid(grid_of(values | config)) for config in options.configs]
        self.functions: dict[int, Function] = {}
        self.failures: dict[int, CompileError | LaunchError] = {}
        for place in range(len(options.configs)):
            with self._attempt(place):
                self.functions[place] = self._call(kernel.compile, values, place)().function

    @property
    def is_empty(self) -> bool:
        return not any(all(grid) for grid in self._grids)

    @property
    def prints(self) -> bool:
        return any(op.name == "print" for function in self.functions.values() for op in function.reports())

    def run(self, is_timed: bool) -> dict[int, float]:
        """The seconds that each working configuration takes, or 0 if it is not timed."""
        written = set[str]().union(*(function.written_names() for function in self.functions.values()))
        updated = written & set[str]().union(*map(Function.read_names, self.functions.values()))
        copies = Copies(self._values, only=written)
        steps = len(self.functions) * (1 + _ROUNDS * is_timed)
        with progress_bar(f"Tuning {self.kernel.name}", steps) as advance:
            self._compare(copies, written, updated, advance)
            return self._time(copies, updated, advance) if is_timed else dict.fromkeys(self.functions, 0.0)

    def _compare(
        self, copies: Copies, written: set[str], updated: set[str], advance: Callable[[], None]
    ) -> None:
        # The IR knows an array that is passed twice by its first name.
        ignored = {
            getattr(self.arguments.signature[name], "same_as", None) or name for name in self.options.ignore
        }
        compared = sorted(written - ignored)
        rounding = max(map(rounding_of, self.functions.values()))
        tolerance = Tolerance(self.options.rtol, self.options.atol, rounding)
        expected: dict[str, Any] = {}
        for place in list(self.functions):
            copies.reset(updated)
            # An output may already hold the right values, which would hide a block that never ran.
            for name in written - updated:
                copies.fill(name, blank(self.arguments.arrays[name].dtype))
            with self._attempt(place):
                self._launcher(copies, place)()
            advance()
            if place in self.failures:
                continue
            for name in compared:
                found = copies.elements(name)
                if name not in expected:
                    expected[name] = np.array(found, order="C")
                elif (index := first_difference(expected[name], found, tolerance)) is not None:
                    raise self._disagreement(place, name, index, expected[name][index], found[index])

    def _time(self, copies: Copies, updated: set[str], advance: Callable[[], None]) -> dict[int, float]:
        # Run after run, a kernel that updates an array would drift to other values, or out of bounds.
        reset = partial(copies.reset, updated) if updated else None
        seconds = dict.fromkeys(self.functions, math.inf)
        # The second launch in a process may have to compile the launcher.
        copies.reset(updated)
        self._launcher(copies, min(seconds))()
        for _ in range(_ROUNDS):
            limit = 2 * min(seconds.values()) + _HOPELESS_SECONDS
            for place in seconds:
                if seconds[place] <= limit:
                    samples = sample_seconds(self._launcher(copies, place), _ROUND_SECONDS, reset)
                    seconds[place] = min(seconds[place], statistics.median(samples))
                advance()
        return seconds

    def _launcher(self, copies: Copies, place: int) -> Callable[[], Any]:
        return self._call(self.kernel[self._grids[place]], copies.values, place)

    def _call(self, function: Callable[..., Any], values: dict[str, Any], place: int) -> Callable[[], Any]:
        args, kwargs = self.kernel.as_call(values | self.options.configs[place])
        return partial(function, *args, **kwargs)

    @contextmanager
    def _attempt(self, place: int) -> Iterator[None]:
        """Sets aside a configuration that fails. If all do, the first one's error is the launch's."""
        try:
            yield
        except (OverlapError, RaceError):
            raise
        except (CompileError, LaunchError) as error:
            self.functions.pop(place, None)
            self.failures[place] = error
            if len(self.failures) == len(self.options.configs):
                first = self.failures[0]
                first.add_note(f"Every configuration fails. This is {label(self.options.configs[0])}.")
                raise first from None

    def _disagreement(self, place: int, name: str, index: tuple[int, ...], *values: Any) -> LaunchError:
        first, second = (label(self.options.configs[each]) for each in (min(self.functions), place))
        unwritten = str(np.asarray(blank(self.arguments.arrays[name].dtype), values[0].dtype))
        hint = f" (trials fill an output with {unwritten} first)" if unwritten in map(str, values) else ""
        return LaunchError(
            f"two configurations of {self.kernel.name} disagree: {name}{list(index)} is "
            f"{values[0]!s} with {first}, but {values[1]!s} with {second}{hint}. Check that the grid covers "
            f"the data with each. If they may differ, give tg.autotune `rtol`, `atol` or `ignore=[{name!r}]`"
        )
