"""Inside a library's process: turns a kernel's forms into calls, for the harness to choose among and time."""

from functools import partial
from time import perf_counter

import numpy as np

from benchmarks.cases import arrange
from benchmarks.contestant import choose
from benchmarks.timing import Run
from benchmarks.worker import map_arrays


def _load(folder, offset):
    *arrays, outputs = map_arrays(folder)
    count = len(arrays) - int(outputs[0])
    return [arrange(each, offset=offset) for each in arrays[:count]], arrays[count:]


def as_saved(inputs, expected):
    """`harness.measure` saves inputs and one result, so the outputs join the inputs, and it counts them."""
    return [*inputs, *expected], np.array([len(expected)])


def _choose_among(forms, problem, inputs, expected):
    def check(form):
        problem.check(form(*inputs), expected)
        return Run(partial(form, *inputs))

    return choose(forms, check)


def prepare(stem, problem, folder, offset):
    return _choose_among(problem.forms(stem), problem, *_load(folder, offset))


def prepare_torch(way, problem, folder, offset):
    """`way` is "eager" or "compiled". A label that begins with a way keeps its form to it, unchanged."""
    import torch

    torch.set_grad_enabled(False)
    forms = {}
    for label, form in problem.forms("with_torch").items():
        if label.startswith(way):
            forms[label] = form
        elif not label.startswith(("eager", "compiled")):
            forms[label] = form if way == "eager" else torch.compile(form, dynamic=False)
    inputs, expected = _load(folder, offset)
    return _choose_among(forms, problem, [torch.from_numpy(each) for each in inputs], expected)


def first_call(problem, inputs):
    """The time of the natural form's first call, without imports."""
    [form] = problem.forms("natural").values()
    start = perf_counter()
    form(*inputs)
    return perf_counter() - start
