"""What a user waits for besides the kernel: launches, wrappers, compilation and imports."""

import subprocess
import sys
from statistics import median
from tempfile import TemporaryDirectory

from benchmarks.cases import Case
from benchmarks.harness import measure
from benchmarks.libraries import LIBRARIES, library, select
from benchmarks.processes import ROOT
from benchmarks.report import duration, judged, time_cell

HEADER = ["measure", "Tegula", "beside", "its time", "ratio", "target", "result"]

_TRIVIAL = Case("add", (1,))
_WRAPPER_LIMIT = 3e-6
_TINY_CASES = [
    *(Case(name, (1, 16)) for name in ("bias_gelu", "swiglu", "softmax", "layer_norm", "rms_norm")),
    Case("cross_entropy", (1, 16)),
    Case("transpose", (2, 2)),
    Case("matmul", (2, 2, 2)),
    Case("attention", (1, 2, 16)),
]
_COLD_LIMITS = {"softmax": 0.1, "matmul": 0.2, "attention": 0.2}
_WARM_LIMIT = 0.5


def trivial_launch_rows(report):
    libraries = select("tegula", "torch") | {"tensors": library("with_torch")}
    timings = report.record(measure([_TRIVIAL], libraries, report.settings))[_TRIVIAL]
    return [
        [
            f"trivial launch, {arrays}",
            time_cell(timings, name),
            "torch.add",
            time_cell(timings, "torch"),
            *judged(timings.ratio(name, "torch"), at_most=limit),
        ]
        for arrays, name, limit in (("NumPy arrays", "tegula", 1), ("torch tensors", "tensors", 3))
    ]


def _wrapper_rows(report):
    results = report.record(measure([_TRIVIAL, *_TINY_CASES], select("tegula"), report.settings))
    launch, lines = results.pop(_TRIVIAL).seconds("tegula"), []
    for case, timings in results.items():
        seconds = timings.seconds("tegula")
        excess = seconds - launch if seconds and launch else None
        cells = judged(excess, at_most=_WRAPPER_LIMIT, show=duration)
        lines.append([case.name, time_cell(timings, "tegula"), *cells])
    return lines


def _start_up(settings, name, workload):
    """The time of the first call with an empty cache, and of import and first call with the cache it left."""
    command = [sys.executable, "-m", "benchmarks.first_call", name, workload]
    with TemporaryDirectory() as cache:
        environment = settings.environment() | {"TEGULA_CACHE_DIR": cache, "NUMBA_CACHE_DIR": cache}

        def start():
            done = subprocess.run(
                command, cwd=ROOT, env=environment, capture_output=True, text=True, check=True
            )
            return [float(word) for word in done.stdout.split()]

        return start()[1], sum(start())


def _start_up_rows(report):
    samples = {("tegula", workload): [] for workload in _COLD_LIMITS}
    if LIBRARIES["numba"].is_installed:
        samples["numba", "softmax"] = []
    for _ in range(report.settings.rounds):
        for name, workload in list(samples):
            try:
                samples[name, workload].append(_start_up(report.settings, name, workload))
            except subprocess.CalledProcessError as error:
                reason = error.stderr.strip().rpartition("\n")[2]
                report.add_failure(f"first call of {workload} in {name}", reason, name == "tegula")
                del samples[name, workload]

    def row(title, workload, column, limit):
        ours, theirs = (
            median(sample[column] for sample in samples[key]) if key in samples else None
            for key in (("tegula", workload), ("numba", "softmax"))
        )
        cells = judged(ours and theirs and ours / theirs, at_most=limit)
        return [title, duration(ours) or "failed", "Numba's softmax", duration(theirs), *cells]

    lines = [row(f"first {name}, empty cache", name, 0, limit) for name, limit in _COLD_LIMITS.items()]
    return [*lines, row("import and first softmax, warm cache", "softmax", 1, _WARM_LIMIT)]


def run(report):
    report.add_table("Waiting", HEADER, trivial_launch_rows(report) + _start_up_rows(report))
    header = ["op on a tiny input", "time", "beyond a trivial launch", "target", "result"]
    report.add_table("The wrappers of tegula.ops", header, _wrapper_rows(report))
