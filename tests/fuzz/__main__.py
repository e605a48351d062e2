"""Compares back ends on many random kernels, and prints a small reproducer for each that fails.

    python -m tests.fuzz 0 20000 --backend cpu --processes 2

TEGULA_CPU holds the kernels to an older processor.
"""

import os
import queue
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import click

from tests.fuzz.generator import generate
from tests.fuzz.isolation import Worker
from tests.fuzz.shrinking import shrink


@click.command(help=__doc__)
@click.argument("start", type=int)
@click.argument("stop", type=int)
@click.option("--backend", "backends", type=click.Choice(["cpu", "triton"]), multiple=True, default=["cpu"])
@click.option("--processes", type=click.IntRange(1), default=1)
@click.option("--minutes", type=float, default=float("inf"), help="Start no kernel after this long.")
@click.option("--shrink-steps", type=click.IntRange(0), default=200, help="The most variants of a failure.")
@click.option("--most-failures", type=click.IntRange(1), default=20, help="Stop after so many.")
def main(start, stop, backends, processes, minutes, shrink_steps, most_failures):
    deadline, idle, totals = time.monotonic() + 60 * minutes, queue.SimpleQueue(), Counter()

    def run(seed):
        if time.monotonic() > deadline or totals["failures"] >= most_failures:
            return Counter()
        worker, case = idle.get(), generate(seed)[0]
        counts = Counter(kernels=1)
        try:
            for backend in backends:
                verdict = worker.judge(case, backend)
                counts.update(launches=len(case.launches), finished=verdict.finished, cpu=verdict.cpu_seconds)
                if verdict.fault:
                    small, verdict = shrink(seed, backend, verdict, worker, shrink_steps)
                    comment = f"seed {seed}: {verdict.details}".replace("\n", "\n# ")
                    click.echo(f"# {comment}\n{small.reproducer(backend)}")
                    counts["failures"] += 1
        finally:
            idle.put(worker)
        return counts

    with tempfile.TemporaryDirectory() as cache:
        os.environ["TEGULA_CACHE_DIR"] = cache
        workers, threads = [Worker() for _ in range(processes)], ThreadPoolExecutor(processes)
        for worker in workers:
            idle.put(worker)
        try:
            for done, counts in enumerate(threads.map(run, range(start, stop)), 1):
                totals.update(counts)
                if counts and done % 250 == 0:
                    click.echo(_summary(totals), err=True)
        finally:
            threads.shutdown(cancel_futures=True)
            for worker in workers:
                worker.close()
    click.echo(_summary(totals))
    raise SystemExit(bool(totals["failures"]))


def _summary(totals):
    return (
        f"# {totals['kernels']} kernels, {totals['failures']} failures; {totals['finished']} of "
        f"{totals['launches']} launches ran to the end; "
        f"{totals['cpu'] / max(totals['kernels'], 1):.2f} s of CPU a kernel"
    )


if __name__ == "__main__":
    main()
