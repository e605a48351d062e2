"""The README's chart: Tegula's lead over the fastest peer on each fused workload."""

from benchmarks.modes.table import fused_mean
from benchmarks.report import times
from benchmarks.rows import FUSED

_AHEAD, _BEHIND, _INK = "#c8553d", "#9a9a9a", "#333333"


def draw(results, threads, path):
    """Writes the format that the suffix of `path` names."""
    import matplotlib
    from matplotlib.figure import Figure

    shown = {case.name: timings for case, timings in results.items() if case in FUSED and timings.lead()}
    leads = [timings.lead() for timings in shown.values()]
    figure = Figure(figsize=(8, 1.2 + 0.28 * len(shown)), layout="constrained")
    axes = figure.subplots()
    bars = axes.barh(list(shown), leads, 0.7, color=[_AHEAD if lead >= 1 else _BEHIND for lead in leads])
    labels = [f"{times(timings.lead())}  {timings.fastest_peer}" for timings in shown.values()]
    axes.bar_label(bars, labels, padding=4, fontsize=9, color=_INK, bbox={"color": "white", "pad": 0})
    axes.axvline(1, color=_INK, linewidth=0.8, linestyle="--", zorder=0)
    axes.margins(x=0.35, y=0.02)
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    axes.set_xlabel(f"the fastest peer's time over Tegula's (float32, {threads} threads)")
    axes.set_title(f"Geometric mean {times(fused_mean(results)[0])}", loc="left")
    path.parent.mkdir(parents=True, exist_ok=True)
    # Text stays text, and the same figures give the same file.
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "tegula"}):
        figure.savefig(path, dpi=150, metadata={"Date": None})
