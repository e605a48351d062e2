from itertools import islice

import numpy as np
import pytest
import torch

from benchmarks import contestant
from benchmarks.libraries import training
from examples import train_transformer as example


def losses(use, steps=40, compile=lambda model: model):
    model = example.new_model(use, context=40, width=32, heads=2, layers=2)
    run, optimiser = compile(model), example.new_optimiser(model)
    return [example.step(run, optimiser, tokens) for tokens in islice(example.batches(8, 40), steps)]


def test_the_loss_curve_is_that_of_torch():
    ours = losses(example.TEGULA)
    assert ours == pytest.approx(losses(example.TORCH), rel=1e-4)
    assert ours[-1] < ours[0] / 2
    assert losses(example.TEGULA) == ours


def test_the_model_compiles_as_one_graph():
    compiled = losses(
        example.TEGULA, 3, lambda model: torch.compile(model, backend="aot_eager", fullgraph=True)
    )
    assert compiled == pytest.approx(losses(example.TORCH, 3), rel=1e-5)


def test_the_benchmark_times_the_step_that_it_checks():
    size = np.array([32, 2, 1])
    tokens, expected = training.draw(8, 40, size)
    for variants in training.TEGULA, training.TEGULA_BUT_LINEAR, training.TORCH:
        run = variants["training"]["eager"](tokens, size, None)
        for _ in range(2):
            run.rewind()
            contestant.check(run.read(run.call()), expected, "float32")
    with pytest.raises(contestant.WrongResult):
        contestant.check(run.read(run.call()), expected, "float32")
