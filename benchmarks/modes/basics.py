"""What plainly written kernels give, beside torch and NumPy alone."""

from benchmarks.cases import Case
from benchmarks.harness import measure
from benchmarks.libraries import LIBRARIES, library, select
from benchmarks.modes.waiting import HEADER, trivial_launch_rows
from benchmarks.processes import Worker, WorkerError
from benchmarks.report import duration, judged, time_cell

_ROW_CASES = [Case("bias_gelu", (512, 3072)), Case("softmax", (4096, 1024)), Case("layer_norm", (4096, 768))]
_MATMUL = Case("matmul", (1024, 1024, 1024))
_COMPUTE_BOUND = Case("repeated_sine", (2**20,))
_ALTERNATING = [Case("bias_gelu", (64, 3072)), Case("bias_gelu", (512, 3072))]
_LONG_ATTENTION = [Case("attention", (1, length, 64)) for length in (8192, 16384, 32768)]

_GROWTH_ALLOWANCE = 2**20
"""For the stacks of new threads and pages of code, on top of the scratch."""


def _measure(report, cases, libraries):
    return report.record(measure(cases, libraries, report.settings)).items()


def _lead_row(case, timings, other, label, target):
    cells = judged(timings.ratio(other, "plain"), at_least=target)
    return [case.name, time_cell(timings, "plain"), label, time_cell(timings, other), *cells]


def _speed_rows(report):
    lines = [
        _lead_row(case, timings, peer, peer, 1.0)
        for case, timings in _measure(report, _ROW_CASES, select("plain", "torch", "numpy"))
        for peer in ("torch", "numpy")
    ]
    with Worker(report.settings, LIBRARIES["numpy"].unset) as worker:
        core = worker.ask("benchmarks.libraries.numpy_peer:blas_core")
    for case, timings in _measure(report, [_MATMUL], select("plain", "numpy")):
        lines.append(_lead_row(case, timings, "numpy", f"numpy (OpenBLAS, {core} kernels)", 0.8))
    by_threads = {"plain": library("plain", threads=2), "one thread": library("plain", threads=1)}
    for case, timings in _measure(report, [_COMPUTE_BOUND], by_threads):
        lines.append(_lead_row(case, timings, "one thread", "one thread instead of two", 1.8))
    return lines


def _alternating_rows(report):
    libraries = select("plain") | {
        "torch": library("with_torch", table="ALONE"),
        "both": library("with_torch"),
    }
    lines = []
    for case, timings in _measure(report, _ALTERNATING, libraries):
        kernel, operation, both = map(timings.seconds, libraries)
        apart = kernel and operation and kernel + operation
        cells = judged(both and apart and both / apart, at_most=1.15)
        title = f"{case.name}, alternating with torch's"
        lines.append([title, time_cell(timings, "both"), "the two apart", duration(apart), *cells])
    return lines


def _size(count):
    return "" if count is None else f"{count / 1024:,.0f} KiB"


def _memory_row(report, case):
    is_attention = case.workload == "attention"
    try:
        # Tuned malloc would serve new memory from pages that are resident already.
        with Worker(report.settings._replace(tuned_malloc=False)) as worker:
            probe = "of_attention" if is_attention else "of_plain_kernel"
            arguments, scratch, growth = worker.ask(f"benchmarks.memory:{probe}", case)
    except WorkerError as error:
        report.add_failure(f"memory of {case.name}", error, is_ours=True)
        return [case.name, "", "", "", "", "failed"]
    # The arguments of attention grow with the length, and its scores with the square.
    limit = arguments if is_attention else scratch * report.settings.threads + _GROWTH_ALLOWANCE
    return [case.name, _size(arguments), _size(scratch), *judged(growth, at_most=limit, show=_size)]


def run(report):
    header = [*HEADER[:4], "lead", *HEADER[5:]]
    report.add_table("Speed of plainly written kernels", header, _speed_rows(report))
    report.add_table("Overheads", HEADER, trivial_launch_rows(report) + _alternating_rows(report))
    header = ["workload", "arguments", "scratch per thread", "growth of peak RSS", "target", "result"]
    lines = [_memory_row(report, case) for case in (*_ROW_CASES, _MATMUL, *_LONG_ATTENTION)]
    report.add_table("Memory beyond the arguments", header, lines)
