"""GPT-2 beside that of transformers, eager and compiled."""

from functools import partial
from itertools import cycle, islice
from pathlib import Path

import numpy as np

from benchmarks.cases import Case
from benchmarks.harness import measure
from benchmarks.libraries import library
from benchmarks.modes.table import COMPARISON_HEADER, comparison
from benchmarks.processes import Worker, WorkerError
from benchmarks.report import time_cell

# The tokens read at once, and then those read one at a time.
_PROMPT, _DECODE = CASES = Case("prompt", (512, 0)), Case("decode", (128, 32))
_ROWS = {
    "512-token prompt": (_PROMPT, "tegula", 1.5),
    "decoding, per token": (_DECODE, "tegula", 1.3),
    "decoding with int4 weights, per token": (_DECODE, "int4", 3.0),
}

LIBRARIES = {
    "tegula": library("gpt2_tegula"),
    "torch": library("gpt2_torch"),
    "torch.compile": library("gpt2_torch", table="COMPILED"),
}

_PASSAGE = Path(__file__).parent.parent / "passage.txt"
_PASSAGE_SOURCE = "the opening of Lewis Carroll's Alice's Adventures in Wonderland"
_OURS, _THEIRS = "benchmarks.libraries.gpt2_tegula", "benchmarks.libraries.gpt2_torch"


def _draw(settings, model, passage, case):
    tokens = list(islice(cycle(passage), sum(case.shape)))
    with Worker(settings) as worker:
        expected = worker.ask(f"{_THEIRS}:reference", model, tokens)
    prompt, steps = np.split(np.array(tokens), case.shape[:1])
    return [prompt, steps, np.frombuffer(model.encode(), np.uint8)], expected


def _note_perplexity(report, model, passage):
    try:
        with Worker(report.settings) as worker:
            exact, rounded = (
                worker.ask(f"{_OURS}:perplexity", model, int4, passage) for int4 in (False, True)
            )
    except WorkerError as error:
        report.add_failure("perplexity", error, is_ours=True)
    else:
        report.notes.append(
            f"Perplexity on {len(passage)} tokens, {_PASSAGE_SOURCE}: {exact:.2f} with float32 weights and "
            f"{rounded:.2f} with int4 ({rounded / exact - 1:+.1%}). The peers keep float32 weights."
        )


def run(report, cases, names, model):
    libraries = {name: each for name, each in LIBRARIES.items() if name in names}
    if "tegula" in libraries:
        libraries["int4"] = library("gpt2_tegula", table="INT4")
    with Worker(report.settings) as worker:
        passage = worker.ask(f"{_OURS}:tokenize", model, _PASSAGE.read_text("utf-8"))
    draw = partial(_draw, report.settings, model, passage)
    results = report.record(measure(cases, libraries, report.settings, draw))

    lines = [
        [case.workload, *(time_cell(each, name) for name in libraries)] for case, each in results.items()
    ]
    report.add_table("Every library", ["workload", *libraries], lines)
    lines = [
        [title, *comparison(case, results[case], target, name)[1:]]
        for title, (case, name, target) in _ROWS.items()
        if case in results
    ]
    report.add_table("GPT-2", COMPARISON_HEADER, lines)
    if "int4" in libraries and _DECODE in cases:
        _note_perplexity(report, model, passage)
