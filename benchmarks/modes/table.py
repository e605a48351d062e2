"""The main table: Tegula beside its fastest peer and the floor."""

from statistics import geometric_mean

from benchmarks import rows
from benchmarks.harness import measure
from benchmarks.report import duration, judged, time_cell, times, verdict

MKL_NOTE = (
    "torch's MKL takes slow paths on AMD processors. That slows torch.mm, which is why oneDNN is measured, "
    "and also torch's attention and flex_attention, so the lead in attention is smaller where MKL runs well."
)
COMPARISON_HEADER = ["workload", "Tegula", "fastest peer", "its time", "lead", "target", "result"]


def comparison(case, timings, target, name="tegula"):
    peer = timings.fastest_peer
    return [
        case.name,
        time_cell(timings, name),
        f"{peer} ({timings[peer].variant})" if peer else "",
        duration(timings.seconds(peer)),
        times(timings.lead(name)),
        times(target),
        verdict(timings.lead(name), at_least=target),
    ]


def fused_mean(results):
    """The geometric mean of the lead on the fused rows that were measured, and how many those are."""
    leads = [timings.lead() for case, timings in results.items() if case in rows.FUSED and timings.lead()]
    return (geometric_mean(leads) if leads else None), len(leads)


def _plain_row(case, timings):
    slowdown = timings.ratio("plain", "tegula")
    is_held_to_limit = case.workload != "matmul"
    cells = (
        judged(slowdown, at_most=rows.PLAIN_SLOWDOWN_LIMIT) if is_held_to_limit else [times(slowdown), "", ""]
    )
    return [case.name, time_cell(timings, "plain"), times(timings.lead("plain")), *cells]


def run(report, cases, libraries):
    results = report.record(measure(cases, libraries, report.settings))
    targets = rows.AVX2_TARGETS if report.settings.avx2 else rows.TARGETS

    lines = [[case.name, *(time_cell(each, name) for name in libraries)] for case, each in results.items()]
    report.add_table("Every library", ["workload", *libraries], lines)
    lines = [_plain_row(case, each) for case, each in results.items() if time_cell(each, "plain")]
    header = ["workload", "plain", "lead", "plain / ops", "target", "result"]
    report.add_table("Plainly written kernels", header, lines)
    for title, group in (
        ("Fused workloads", rows.FUSED),
        ("Where peers are near the limit", rows.NEAR_THE_LIMIT),
    ):
        lines = [
            [*comparison(case, timings, targets.get(case)), times(timings.ratio("tegula", "floor"))]
            for case, timings in results.items()
            if case in group
        ]
        report.add_table(title, [*COMPARISON_HEADER, "time / floor"], lines)

    mean, count = fused_mean(results)
    if mean:
        note = f"Geometric mean of the lead on {count} of the {len(rows.FUSED)} fused rows: {times(mean)}"
        if count == len(rows.FUSED) and not report.settings.avx2:
            note += ", target {}: {}".format(*judged(mean, rows.FUSED_MEAN_TARGET)[1:])
        report.notes.append(note + ".")
    if any(case.workload.startswith("attention") for case in cases):
        report.notes.append(MKL_NOTE)
    return results
