"""Kernels written the natural way, beside tuned peers and beside Tegula's own best contortions."""

from statistics import geometric_mean
from tempfile import TemporaryDirectory

from benchmarks.everyday.contestant import as_saved
from benchmarks.harness import measure
from benchmarks.libraries import LIBRARIES as TABLE_LIBRARIES
from benchmarks.libraries import SPECIALISTS, Library
from benchmarks.processes import Worker, WorkerError
from benchmarks.report import duration, judged, time_cell, times

MEAN_LEADS = {"Numba": 1.5, "torch": 2.0}
LEAST_LEAD = 0.7
MOST_OVER_CONTORTED = 1.3
LONGEST_FIRST_CALL = 0.5

_CONTESTANT = "benchmarks.everyday.contestant"


def _library(forms, package="tegula", prepare="prepare"):
    return Library(forms, package, TABLE_LIBRARIES["numpy"].unset, prepare=f"{_CONTESTANT}:{prepare}")


LIBRARIES = {
    "tegula": _library("natural"),
    "contorted": _library("contorted"),
    "numba": _library("with_numba", "numba"),
    "torch": _library("eager", "torch", "prepare_torch"),
    "torch.compile": _library("compiled", "torch", "prepare_torch"),
    "opencv": _library("with_opencv", "cv2"),
    "scipy": _library("with_scipy", "scipy"),
}

_NOTE = (
    "A lead is the peer's time over the natural form's, and torch is the faster of eager and compiled. Every "
    "side allocates its outputs. A first call is one sample, in a new process with an empty cache. "
    "Busy cores slow the peers' OpenMP pools far more than Tegula's, so leads hold only on an idle machine."
)


def _first_call(settings, problem, inputs):
    with TemporaryDirectory() as cache, Worker(settings, overrides={"TEGULA_CACHE_DIR": cache}) as worker:
        return worker.ask(f"{_CONTESTANT}:first_call", problem, inputs)


def _measure(report, problems, libraries):
    first_calls = dict.fromkeys(problems)

    def draw(problem):
        inputs, expected = problem.draw()
        if "tegula" in libraries:
            try:
                first_calls[problem] = _first_call(report.settings, problem, inputs)
            except WorkerError as error:
                report.add_failure(f"first call of {problem.name}", str(error), is_ours=True)
        return as_saved(inputs, expected)

    return report.record(measure(problems, libraries, report.settings, draw)), first_calls


def _figures(timings, first_call):
    return {
        "Numba": timings.ratio("numba", "tegula"),
        "torch": timings.ratio(timings.fastest_of(("torch", "torch.compile")), "tegula"),
        "contorted": timings.ratio("tegula", "contorted"),
        "first call": first_call,
    }


def _kernel_row(problem, timings, figures):
    specialist = timings.fastest_of(SPECIALISTS)
    lead = timings.ratio(specialist, "tegula")
    return [
        problem.name,
        time_cell(timings, "tegula"),
        times(figures["Numba"]),
        times(figures["torch"]),
        f"{times(lead)} ({specialist})" if lead else "",
        times(figures["contorted"]),
        timings["contorted"].variant if figures["contorted"] else "",
        duration(figures["first call"]),
    ]


def _worst_row(title, values, at_least=None, at_most=None, show=times):
    worst = (max if at_most else min)(values.values())
    missing = [name for name, value in values.items() if (value > at_most if at_most else value < at_least)]
    return [title, str(len(values)), *judged(worst, at_least, at_most, show), ", ".join(missing)]


def _target_rows(figures):
    def measured(column):
        return {problem.name: each[column] for problem, each in figures.items() if each[column]}

    for peer, target in MEAN_LEADS.items():
        if leads := measured(peer):
            cells = judged(geometric_mean(leads.values()), target)
            yield [f"lead over {peer}, geometric mean", str(len(leads)), *cells, ""]
            yield _worst_row(f"lead over {peer}, least", leads, LEAST_LEAD)
    if ratios := measured("contorted"):
        yield _worst_row("natural / contorted, most", ratios, at_most=MOST_OVER_CONTORTED)
    if seconds := measured("first call"):
        yield _worst_row("first call, longest", seconds, at_most=LONGEST_FIRST_CALL, show=duration)


def run(report, problems, libraries):
    results, first_calls = _measure(report, problems, libraries)
    figures = {problem: _figures(timings, first_calls[problem]) for problem, timings in results.items()}

    lines = [[each.name, *(time_cell(results[each], name) for name in libraries)] for each in problems]
    report.add_table("Every library", ["kernel", *libraries], lines)
    leads = [f"lead over {peer}" for peer in (*MEAN_LEADS, "OpenCV or SciPy")]
    header = ["kernel", "Tegula", *leads, "natural / contorted", "contortion", "first call"]
    lines = [_kernel_row(each, results[each], figures[each]) for each in problems]
    report.add_table("Everyday kernels", header, lines)
    header = ["measure", "kernels", "value", "target", "result", "missed by"]
    report.add_table("Targets", header, list(_target_rows(figures)))
    report.notes.append(_NOTE)
