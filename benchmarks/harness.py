"""Measures cases in several libraries, in interleaved bursts."""

from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from statistics import median
from tempfile import TemporaryDirectory

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn

from benchmarks import workloads
from benchmarks.libraries import PEERS
from benchmarks.processes import Worker, WorkerError
from benchmarks.worker import save_arrays

_HOPELESS = 4
"""A peer this many times slower than another, twice, gets no more bursts."""


@dataclass
class Timing:
    """One library on one case."""

    variant: str | None = None
    bursts: list[float] = field(default_factory=list)
    failures: dict[str, str] = field(default_factory=dict)

    @property
    def seconds(self):
        return median(self.bursts) if self.bursts else None


class Timings(dict):
    """A case's `Timing` in each library, by name."""

    def seconds(self, name):
        return self[name].seconds if name in self else None

    def ratio(self, numerator, denominator):
        above, below = self.seconds(numerator), self.seconds(denominator)
        return above / below if above and below else None

    def fastest_of(self, names):
        return min(filter(self.seconds, names), key=self.seconds, default=None)

    @property
    def fastest_peer(self):
        return self.fastest_of(PEERS)

    def lead(self, name="tegula"):
        """How many times faster than the fastest peer."""
        return self.ratio(self.fastest_peer, name)


@contextmanager
def _recording_failure(timing):
    try:
        yield
    except WorkerError as error:
        timing.variant, timing.bursts = None, []
        timing.failures["process"] = str(error)


@contextmanager
def _progress_bar(total):
    console = Console(stderr=True)
    columns = BarColumn(), MofNCompleteColumn(), TimeElapsedColumn(), "{task.description}"
    # It is redrawn between bursts only: a drawing thread would disturb them.
    with Progress(
        *columns, console=console, auto_refresh=False, transient=True, disable=not console.is_terminal
    ) as progress:
        task = progress.add_task("", total=total)
        yield lambda text, advance=0: progress.update(task, description=text, advance=advance, refresh=True)


def _is_hopeless(timings, name):
    bursts = timings[name].bursts
    return (
        name in PEERS and len(bursts) >= 2 and min(bursts) > _HOPELESS * timings.seconds(timings.fastest_peer)
    )


def _measure_case(case, folder, libraries, workers, rounds, show):
    timings = Timings({name: Timing() for name in libraries})
    for name, timing in timings.items():
        show(f"{case.name}: preparing {name}")
        arguments = libraries[name].variants, case, folder, workers[name].settings.offset
        with _recording_failure(timing):
            timing.variant, timing.failures = workers[name].ask(libraries[name].prepare, *arguments)

    show(f"{case.name}: timing")
    for _ in range(rounds):
        for name, timing in timings.items():
            if timing.variant and not _is_hopeless(timings, name):
                with _recording_failure(timing):
                    timing.bursts.append(workers[name].ask("benchmarks.contestant:burst"))

    for name, timing in timings.items():
        if timing.variant:
            with _recording_failure(timing):
                workers[name].ask("benchmarks.contestant:release")
    return timings


def measure(cases, libraries, settings, draw=workloads.draw):
    """The `Timings` of each case. `libraries` maps names to `Library`; `draw` gives inputs and a result."""
    results = {}
    with ExitStack() as stack:
        show = stack.enter_context(_progress_bar(len(cases)))
        workers = {
            name: stack.enter_context(
                Worker(settings._replace(threads=library.threads or settings.threads), library.unset)
            )
            for name, library in libraries.items()
        }
        for case in cases:
            show(f"{case.name}: computing the reference")
            with TemporaryDirectory() as folder:
                inputs, expected = draw(case)
                save_arrays([*inputs, expected], folder)
                results[case] = _measure_case(case, folder, libraries, workers, settings.rounds, show)
            show("", advance=1)
    return results
