"""Top-p sampling, the selective scan and the stencil, against NumPy."""

import runpy

import numpy as np
import pytest

import tegula as tg
from benchmarks.examples import numpy_heat_step, numpy_nucleus, numpy_scan, scan_arguments
from examples import selective_scan, stencil, top_p


@pytest.fixture
def random():
    return np.random.default_rng(0)


@pytest.mark.parametrize(("p", "temperature"), [(0.9, 0.7), (0.3, 2.0), (1.0, 1.0)])
def test_top_p_draws_each_token_of_the_nucleus_as_often_as_it_should(backend, random, p, temperature):
    draws = 100_000 if backend == "cpu" else 40
    logits = np.full(700, -np.inf, np.float32)
    logits[[0, 3, 255, 256, 300, 511, 512, 600, 698, 699]] = random.standard_normal(10)
    tokens = top_p.top_p(np.broadcast_to(logits, (draws, 700)), p, temperature)
    chances = numpy_nucleus(logits, p, temperature)
    deviations = np.sqrt(draws * chances * (1 - chances))
    assert (abs(np.bincount(tokens, minlength=700) - draws * chances) <= 4 * deviations).all()


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_top_p_over_a_whole_vocabulary(backend, random, dtype):
    logits = (3 * random.standard_normal((2, 50_257))).astype(dtype)
    logits[1, -1] = 14
    for row, token in zip(logits, top_p.top_p(logits, 0.5, 0.8)):
        assert numpy_nucleus(row, 0.5, 0.8)[token] > 0
    assert top_p.top_p(logits, 0.0).tolist() == logits.argmax(1).tolist()


def test_top_p_keeps_ties_and_follows_its_seed(backend):
    first, again, other = (top_p.top_p(np.zeros((8, 700), np.float32), 0.0, seed=seed) for seed in (1, 1, 2))
    assert first.tolist() == again.tolist() != other.tolist()
    assert len(set(first)) > 4 and first.max() < 700


@pytest.mark.parametrize("row", [[0, np.nan], [0, np.inf], [-np.inf, -np.inf]])
def test_top_p_refuses_a_row_that_is_no_distribution(backend, row):
    with pytest.raises(tg.LaunchError, match="NaN or \\+inf, or nothing but -inf"):
        top_p.top_p(np.float32([[0, 1], row]), 0.9)


@pytest.mark.parametrize(("p", "temperature"), [(-0.1, 1), (np.nan, 1), (0.9, 0)])
def test_top_p_refuses_bad_settings(p, temperature):
    with pytest.raises(ValueError, match="p must be in"):
        top_p.top_p(np.zeros((1, 4), np.float32), p, temperature)


@pytest.mark.parametrize("shape", [(2, 9, 150, 16), (1, 20, 5, 3), (1, 0, 5, 16)])
def test_selective_scan(backend, random, shape):
    arguments = scan_arguments(random, *shape)
    np.testing.assert_allclose(selective_scan.selective_scan(*arguments), numpy_scan(*arguments), atol=1e-5)


def test_selective_scan_refuses_shapes_that_disagree(random):
    x, delta, A, B, C, D = scan_arguments(random, 1, 4, 5)
    with pytest.raises(ValueError, match=r"but have .*\(1, 3, 16\)"):
        selective_scan.selective_scan(x, delta, A, B[:, :3], C, D)


@pytest.mark.parametrize("shape", [(19, 1030), (3, 3), (2, 9), (9, 1)])
def test_heat(backend, random, shape):
    plate = expected = random.random(shape)
    for _ in range(3):
        expected = numpy_heat_step(expected, 0.2)
    np.testing.assert_allclose(stencil.heat(plate, 0.2, 3), expected, rtol=1e-13)


@pytest.mark.parametrize(
    ("example", "printed"), [(top_p, "[  0 5"), (selective_scan, "0.03125]"), (stencil, " 25. ")]
)
def test_examples_run_as_scripts(example, printed, capsys):
    runpy.run_path(example.__file__, run_name="__main__")
    assert printed in capsys.readouterr().out
