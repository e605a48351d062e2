"""A step of the example transformer: forward, backward and AdamW. The inputs are its tokens and its size."""

from copy import deepcopy
from functools import partial

import torch

from benchmarks.timing import Run
from examples import train_transformer as example

_STEPS = 2
"""The second loss shows that the first step's update was right too."""


def _model(use, tokens, size):
    return example.new_model(use, tokens.shape[1] - 1, *size.tolist())


def _summary(model, loss):
    """The loss and the size of each parameter's gradient."""
    return torch.tensor(
        [loss, *(each.grad.norm() for each in model.parameters())], dtype=torch.float64
    ).numpy()


def _step(use, is_compiled, tokens, size, out):
    model, tokens = _model(use, tokens, size), torch.from_numpy(tokens)
    start, optimiser = deepcopy(model.state_dict()), example.new_optimiser(model)
    run = torch.compile(model, dynamic=False, fullgraph=True) if is_compiled else model

    def rewind():
        # Training on and on with one batch would end in subnormal gradients, which are slow.
        model.load_state_dict(start)
        optimiser.state.clear()
        example.step(run, optimiser, tokens)

    return Run(partial(example.step, run, optimiser, tokens), partial(_summary, model), rewind=rewind)


def _variants(use, is_compiled=False):
    return {"training": {"inductor" if is_compiled else "eager": partial(_step, use, is_compiled)}}


TEGULA = _variants(example.TEGULA)
TEGULA_BUT_LINEAR = _variants(example.TEGULA._replace(linear=example.TORCH.linear))
TORCH = _variants(example.TORCH)
COMPILED = _variants(example.TORCH, is_compiled=True)


def draw(batch, context, size):
    """The tokens, and what the timed step gives in float64."""
    tokens = next(example.batches(batch, context))
    model = _model(example.TORCH, tokens, size).double()
    optimiser = example.new_optimiser(model)
    for _ in range(_STEPS):
        loss = example.step(model, optimiser, tokens)
    return tokens.numpy(), _summary(model, loss)
