"""Top-p sampling, a selective scan and a stencil from examples/, beside the same algorithms in Numba.

python -m benchmarks.examples [--threads N] [--small]
"""

import argparse
from functools import cache, partial
from pkgutil import resolve_name
from statistics import median

import numpy as np

import tegula as tg
from benchmarks.processes import Settings, Worker
from benchmarks.timing import Run, burst

_P, _TEMPERATURE, _RATE = 0.9, 0.8, 0.2


def numpy_nucleus(logits, p, temperature):
    """The chance that top-p sampling gives each token of one row, by sorting."""
    weights = np.exp((logits.astype(np.float64) - logits.max()) / temperature)
    ranked = np.sort(weights)[::-1]
    edge = ranked[np.cumsum(ranked) - ranked <= p * weights.sum()][-1]
    kept = np.where(weights >= edge, weights, 0)
    return kept / kept.sum()


def numpy_scan(x, delta, A, B, C, D):
    y, state, delta = np.empty(x.shape), 0, delta.astype(np.float64)
    for t in range(x.shape[1]):
        step = delta[:, t, :, None]
        state = np.exp(step * A) * state + step * x[:, t, :, None] * B[:, t, None]
        y[:, t] = (state * C[:, t, None]).sum(2) + D * x[:, t]
    return y


def numpy_heat_step(old, rate):
    new = old.copy()
    new[1:-1, 1:-1] += rate * (np.diff(old, 2, axis=0)[:, 1:-1] + np.diff(old, 2, axis=1)[1:-1])
    return new


def scan_arguments(random, batches, length, channels, states=16):
    x = random.standard_normal((batches, length, channels), np.float32)
    delta = 0.1 * random.random(x.shape, np.float32)
    A = -states * random.random((channels, states), np.float32)
    B, C = random.standard_normal((2, batches, length, states), np.float32)
    return x, delta, A, B, C, random.standard_normal(channels, np.float32)


def _checked_top_p(function, random, shape):
    logits = 3 * random.standard_normal(shape, np.float32)
    places = []
    for row, token in zip(logits, function(logits, _P, _TEMPERATURE)):
        chances = numpy_nucleus(row, _P + 1e-5, _TEMPERATURE)
        assert chances[token] > 0, f"token {token} is outside the nucleus"
        places.append(chances[row > row[token]].sum() + chances[token] / 2)
    # A fair draw lands evenly along the sorted nucleus, and the mean of n has a deviation under 0.29 / √n.
    np.testing.assert_allclose(np.mean(places), 0.5, atol=1.5 / len(places) ** 0.5)
    return partial(function, logits, _P, _TEMPERATURE)


def _checked_scan(function, random, shape):
    arguments = scan_arguments(random, *shape)
    np.testing.assert_allclose(function(*arguments), numpy_scan(*arguments), rtol=1e-4, atol=1e-4)
    return partial(function, *arguments)


def _checked_heat_step(function, random, shape):
    old = random.random(shape)
    new = old.copy()
    function(new, old, _RATE)
    np.testing.assert_allclose(new, numpy_heat_step(old, _RATE), rtol=1e-12)
    return partial(function, new, old, _RATE)


WORKLOADS = {
    "examples.top_p:top_p": (_checked_top_p, (8, 50_257), (256, 50_257)),
    "examples.selective_scan:selective_scan": (_checked_scan, (1, 128, 256), (4, 2048, 1536)),
    "examples.stencil:heat_step": (_checked_heat_step, (256, 256), (4096, 4096)),
}
"""For each example, what checks a version of it and gives the call to time, then a small and a large size."""


@cache
def _prepare(workload, function, shape):
    return Run(WORKLOADS[workload][0](resolve_name(function), np.random.default_rng(0), shape))


def measure(workload, function, shape):
    """Runs in a library's process, which is paused while the other's runs."""
    return burst(_prepare(workload, function, shape))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=tg.get_num_threads())
    parser.add_argument("--small", action="store_true", help="leave out the large sizes")
    options = parser.parse_args()
    settings = Settings(options.threads)
    print(f"threads: {settings.threads}\n{'':30}{'tegula':>12}{'numba':>12}{'lead':>8}")
    with Worker(settings) as tegula, Worker(settings) as numba:
        for workload, (_, small, large) in WORKLOADS.items():
            name = workload.partition(":")[2]
            versions = (tegula, workload), (numba, f"benchmarks.libraries.numba_examples:{name}")
            for shape in [small] if options.small else [small, large]:
                rounds = [
                    [
                        worker.ask("benchmarks.examples:measure", workload, function, shape)
                        for worker, function in versions
                    ]
                    for _ in range(settings.rounds)
                ]
                ours, theirs = map(median, zip(*rounds))
                title = f"{name} {'x'.join(map(str, shape))}"
                print(f"{title:30}{ours * 1e3:9.3f} ms{theirs * 1e3:9.3f} ms{theirs / ours:7.2f}x")


if __name__ == "__main__":
    main()
