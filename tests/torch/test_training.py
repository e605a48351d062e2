import json
import os
from itertools import islice

import pytest
import torch
from click.testing import CliRunner

from benchmarks.__main__ import main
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


@pytest.mark.skipif(os.name != "posix", reason="the harness pauses processes with signals")
def test_the_benchmark_checks_and_times_a_step(tmp_path):
    stem = tmp_path / "results"
    size = ["--size", "2", "40", "32", "2", "1"]
    result = CliRunner().invoke(
        main, ["training", "-l", "tegula", *size, "--rounds", "1", "--threads", "1", "--output", str(stem)]
    )
    assert result.exit_code == 0, result.output
    [row] = json.loads(stem.with_suffix(".json").read_bytes())["measurements"]
    assert [library["seconds"] > 0 for library in row["libraries"].values()] == [True, True]
