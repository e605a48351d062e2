"""The command line."""

import functools
import random
from pathlib import Path

import click

from benchmarks import chart, rows
from benchmarks.cases import MALLOC_OFFSET
from benchmarks.everyday.batches import OWN_BATCH, find_problems
from benchmarks.libraries import LIBRARIES, is_peer
from benchmarks.modes import basics, everyday, gpt2, random_shapes, table, training, waiting
from benchmarks.processes import ROOT, Settings
from benchmarks.report import Report
from tegula.host.system import available_cpus

_AVX2_LIBRARIES = ("tegula", "plain", "contorted", "floor", "torch", "torch.compile")
_POSITIVE = click.IntRange(min=1)


class _Modes(click.Group):
    def parse_args(self, context, arguments):
        if not arguments or arguments[0] not in (*self.commands, "--help"):
            arguments = ["table", *arguments]
        return super().parse_args(context, arguments)


@click.group(cls=_Modes, context_settings={"show_default": True})
def main():
    """Measures Tegula beside its peers. The default mode is `table`.

    The exit status is 1 if Tegula gave an error or a wrong result. A missed target does not change it.
    """


def _mode(name):
    """Makes a command of a function that fills in a report, and gives it the options of every mode."""

    def decorate(fill):
        @main.command(name)
        @click.option("--threads", type=_POSITIVE, default=available_cpus(), help="For every library.")
        @click.option("--rounds", type=_POSITIVE, default=5, help="Bursts of each library on each case.")
        @click.option("--avx2", is_flag=True, help="Hold Tegula and torch to AVX2.")
        @click.option("--aligned", is_flag=True, help="Start arrays on a page, not where NumPy would.")
        @click.option(
            "--output",
            type=click.Path(path_type=Path),
            help=f"Write OUTPUT.json and OUTPUT.md.  [default: build/benchmarks/{name}]",
        )
        @functools.wraps(fill)
        def command(threads, rounds, avx2, aligned, output, **options):
            report = Report(Settings(threads, rounds, avx2, 0 if aligned else MALLOC_OFFSET))
            fill(report, **options)
            report.save(output or ROOT / "build" / "benchmarks" / f"{name}{'-avx2' if avx2 else ''}")
            report.show()
            raise SystemExit(int(report.has_failed))

        return command

    return decorate


_filter_argument = click.argument("filters", nargs=-1)


def _library_option(known=LIBRARIES):
    return click.option("-l", "--libraries", "names", help=f"Separated by commas, from: {', '.join(known)}.")


def _matching(cases, filters):
    def matches(case, text):
        return all(word in case.name for word in text.split())

    chosen = [case for case in cases if not filters or any(matches(case, text) for text in filters)]
    if not chosen:
        raise click.UsageError(f"no row matches; the rows are: {', '.join(case.name for case in cases)}")
    return chosen


def _libraries(report, names, default, known=LIBRARIES):
    if report.settings.avx2:
        default = [name for name in default if name in _AVX2_LIBRARIES]
    names = names.split(",") if names else default
    if unknown := [name for name in names if name not in known]:
        raise click.UsageError(f"unknown library {unknown[0]!r}; choose from {', '.join(known)}")
    if missing := [name for name in names if not known[name].is_installed]:
        report.notes.append(f"Not installed (see the `bench` extra): {', '.join(missing)}.")
    names = [name for name in names if name not in missing]
    if not set(filter(is_peer, known)) <= set(names):
        report.notes.append(f"Peers in this run: {', '.join(filter(is_peer, names)) or 'none'}.")
    return {name: known[name] for name in names}


@_mode("table")
@_filter_argument
@_library_option()
@click.option("--fused", is_flag=True, help="Only the fused rows.")
@click.option("--chart", "chart_path", type=click.Path(path_type=Path), help="Draw an .svg or .png here.")
def _table(report, filters, names, fused, chart_path):
    """Every workload beside its fastest peer and the floor.

    A row runs if its name has all the words of one of the FILTERS, such as "softmax 4096" or matmul.
    """
    cases = _matching(rows.FUSED if fused or report.settings.avx2 else rows.TARGETS, filters)
    results = table.run(report, cases, _libraries(report, names, LIBRARIES))
    if chart_path:
        chart.draw(results, report.settings.threads, chart_path)


@_mode("random")
@_filter_argument
@_library_option()
@click.option("--seed", type=int, help="Repeat an earlier run.  [default: a fresh one]")
@click.option("--count", type=_POSITIVE, default=60, help="Cases to draw, before FILTERS apply.")
@click.option("--worst", type=_POSITIVE, default=20, help="Cases to list.")
def _random(report, filters, names, seed, count, worst):
    """Random shapes, dtypes and strides, worst first.

    By default the peers are all but torch.compile, which takes seconds for each new shape.
    """
    seed = random.randrange(10**6) if seed is None else seed
    cases = _matching(random_shapes.draw_cases(seed, count), filters)
    random_shapes.run(report, cases, _libraries(report, names, random_shapes.DEFAULT_LIBRARIES), seed, worst)


@_mode("everyday")
@_filter_argument
@_library_option(everyday.LIBRARIES)
@click.option(
    "--batch",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="A folder of other kernels, laid out as benchmarks/everyday/batches.py says.",
)
def _everyday(report, filters, names, batch):
    """Kernels written the natural way, beside tuned Numba, torch, OpenCV and SciPy."""
    if not (problems := find_problems(batch or OWN_BATCH)):
        raise click.UsageError(f"no problems.py with a public function is in {batch} or its folders")
    libraries = _libraries(report, names, everyday.LIBRARIES, known=everyday.LIBRARIES)
    everyday.run(report, _matching(problems, filters), libraries)


@_mode("waiting")
def _waiting(report):
    """Launches, wrappers, first calls and imports."""
    waiting.run(report)


@_mode("basics")
def _basics(report):
    """Plain kernels beside torch and NumPy: speed, threads and memory."""
    basics.run(report)


@_mode("gpt2")
@_filter_argument
@_library_option()
@click.option("--model", default="openai-community/gpt2", help="A hub name or a folder.")
def _gpt2(report, filters, names, model):
    """GPT-2 beside transformers, eager and compiled. FILTERS choose from prompt and decode."""
    gpt2.run(report, _matching(gpt2.CASES, filters), _libraries(report, names, gpt2.LIBRARIES), model)


@_mode("training")
@_library_option()
@click.option(
    "--size", type=_POSITIVE, nargs=5, default=training.SIZE, help="Batch, context, width, heads and layers."
)
def _training(report, names, size):
    """A small transformer's training step beside torch, eager and compiled."""
    if size[2] % size[3]:
        raise click.UsageError(f"a width of {size[2]} cannot be split among {size[3]} heads")
    training.run(report, size, _libraries(report, names, training.LIBRARIES))


if __name__ == "__main__":
    main(prog_name="python -m benchmarks")
