"""A training step of the example transformer beside torch, eager and compiled."""

from functools import partial

import numpy as np

from benchmarks.cases import Case
from benchmarks.harness import measure
from benchmarks.libraries import library
from benchmarks.modes.table import COMPARISON_HEADER, comparison
from benchmarks.processes import Worker
from benchmarks.report import time_cell

SIZE = 8, 256, 256, 4, 4
"""The batch, the context, the width, the heads and the layers."""
TARGET = 1.3

LIBRARIES = {
    name: library("training", "torch", table)
    for name, table in {"tegula": "TEGULA", "torch": "TORCH", "torch.compile": "COMPILED"}.items()
}

_BUT_LINEAR = "tegula, torch's linear"
_ROWS = {
    "a step, with Tegula's linear layers too": ("tegula", TARGET),
    "a step, with torch's linear layers": (_BUT_LINEAR, None),
}
_NOTE = (
    "The model is examples/train_transformer.py in float32: {} sequences of {} tokens, width {}, {} heads "
    "and {} layers. A step is the forward pass, the backward pass and torch's fused AdamW. torch's linear "
    "layers and attention use MKL, which takes slow paths on AMD processors, so both leads are smaller where "
    "MKL runs well. The second row shows what the other kernels gain alone."
)


def _draw(settings, case):
    batch, context, *size = case.shape
    with Worker(settings) as worker:
        tokens, expected = worker.ask("benchmarks.libraries.training:draw", batch, context, np.array(size))
    return [tokens, np.array(size)], expected


def run(report, size, names):
    libraries = {name: each for name, each in LIBRARIES.items() if name in names}
    if "tegula" in libraries:
        libraries[_BUT_LINEAR] = library("training", "torch", "TEGULA_BUT_LINEAR")
    case = Case("training", size)
    timings = report.record(measure([case], libraries, report.settings, partial(_draw, report.settings)))[
        case
    ]

    line = [case.name, *(time_cell(timings, name) for name in libraries)]
    report.add_table("Every library", ["workload", *libraries], [line])
    lines = [[title, *comparison(case, timings, target, name)[1:]] for title, (name, target) in _ROWS.items()]
    report.add_table("Training", COMPARISON_HEADER, lines)
    report.notes.append(_NOTE.format(*size))
