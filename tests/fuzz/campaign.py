"""The command line of a fuzzer: runs a range of seeds, and shrinks each kernel that fails."""

import os
import queue
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import click

from tests.fuzz.isolation import Worker
from tests.fuzz.shrinking import shrink


def command(generate, backends, summary, help):
    """The first back end is the default. `summary` gives lines of text for what the cases have counted."""
    options = [
        click.Argument(["start"], type=int),
        click.Argument(["stop"], type=int),
        click.Option(
            ["--backend", "backends"], type=click.Choice(backends), multiple=True, default=backends[:1]
        ),
        click.Option(["--processes"], type=click.IntRange(1), default=1),
        click.Option(
            ["--minutes"], type=float, default=float("inf"), help="Start no kernel after this long."
        ),
        click.Option(
            ["--shrink-steps"], type=click.IntRange(0), default=200, help="The most variants of a failure."
        ),
        click.Option(["--most-failures"], type=click.IntRange(1), default=20, help="Stop after so many."),
    ]
    return click.Command(None, params=options, callback=partial(_campaign, generate, summary), help=help)


def _campaign(generate, summary, start, stop, backends, processes, minutes, shrink_steps, most_failures):
    deadline, idle, totals = time.monotonic() + 60 * minutes, queue.SimpleQueue(), Counter()

    def run(seed):
        if time.monotonic() > deadline or totals["failures"] >= most_failures:
            return Counter()
        worker, case = idle.get(), generate(seed)[0]
        counts = Counter(kernels=1)
        try:
            for backend in backends:
                verdict = worker.judge(case, backend)
                counts.update(verdict.counts, cpu=verdict.cpu_seconds)
                if verdict.fault:
                    small, verdict = shrink(generate, seed, backend, verdict, worker, shrink_steps)
                    comment = f"seed {seed}: {verdict.details}".replace("\n", "\n# ")
                    click.echo(f"# {comment}\n{small.reproducer(backend)}")
                    counts["failures"] += 1
        finally:
            idle.put(worker)
        return counts

    def headline():
        seconds = totals["cpu"] / max(totals["kernels"], 1)
        return (
            f"# {totals['kernels']} kernels, {totals['failures']} failures, {seconds:.2f} s of CPU a kernel"
        )

    with tempfile.TemporaryDirectory() as cache:
        os.environ["TEGULA_CACHE_DIR"] = cache
        workers, threads = [Worker() for _ in range(processes)], ThreadPoolExecutor(processes)
        for worker in workers:
            idle.put(worker)
        try:
            for done, counts in enumerate(threads.map(run, range(start, stop)), 1):
                totals.update(counts)
                if counts and done % 250 == 0:
                    click.echo(headline(), err=True)
        finally:
            threads.shutdown(cancel_futures=True)
            for worker in workers:
                worker.close()
    click.echo("\n# ".join([headline(), *summary(totals)]))
    raise SystemExit(bool(totals["failures"]))
