"""Trains a small transformer to write sums in words, one character at a time, with Tegula's kernels.

python examples/train_transformer.py
python examples/train_transformer.py --functions torch    # the same losses from torch's own functions
"""

from __future__ import annotations

import argparse
import random
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

import torch
from torch import nn
from torch.nn import functional

import tegula.torch


class Functions(NamedTuple):
    """All that the model computes with, but for its embeddings and the additions to the residual stream."""

    layer_norm: Callable
    gelu: Callable
    attention: Callable
    cross_entropy: Callable
    linear: Callable


TORCH = Functions(
    lambda x, weight, bias: functional.layer_norm(x, weight.shape, weight, bias),
    functional.gelu,
    lambda q, k, v, causal: functional.scaled_dot_product_attention(q, k, v, is_causal=causal),
    lambda logits, labels: functional.cross_entropy(logits, labels, reduction="none"),
    functional.linear,
)
TEGULA = Functions(*(getattr(tegula.torch, name) for name in Functions._fields))
FUNCTIONS = {"tegula": TEGULA, "torch": TORCH}

VOCABULARY = 128
"""A token is an ASCII character."""


class Block(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.attention_norm, self.mlp_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.qkv, self.merge = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.expand, self.contract = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)

    def forward(self, x: torch.Tensor, use: Functions) -> torch.Tensor:
        qkv = apply(use.linear, self.qkv, apply(use.layer_norm, self.attention_norm, x))
        q, k, v = (each.transpose(1, 2) for each in qkv.unflatten(2, (3, self.heads, -1)).unbind(2))
        x = x + apply(use.linear, self.merge, use.attention(q, k, v, True).transpose(1, 2).flatten(2))
        hidden = use.gelu(apply(use.linear, self.expand, apply(use.layer_norm, self.mlp_norm, x)))
        return x + apply(use.linear, self.contract, hidden)


class Transformer(nn.Module):
    """GPT-2's architecture. Its layers only hold the parameters; `use` has the functions."""

    def __init__(self, use: Functions, context: int, width: int, heads: int, layers: int) -> None:
        super().__init__()
        self.use, self.context = use, context
        self.characters, self.positions = nn.Embedding(VOCABULARY, width), nn.Embedding(context, width)
        self.blocks = nn.ModuleList(Block(width, heads) for _ in range(layers))
        self.norm, self.head = nn.LayerNorm(width), nn.Linear(width, VOCABULARY)
        for embedding in self.characters, self.positions:
            nn.init.normal_(embedding.weight, std=0.1)

    def logits(self, tokens: torch.Tensor) -> torch.Tensor:
        x = self.characters(tokens) + self.positions.weight[: tokens.shape[1]]
        for block in self.blocks:
            x = block(x, self.use)
        return apply(self.use.linear, self.head, apply(self.use.layer_norm, self.norm, x))

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        """The mean loss of predicting each token from those before it."""
        return self.use.cross_entropy(
            self.logits(tokens[:, :-1]).flatten(0, 1), tokens[:, 1:].flatten()
        ).mean()

    @torch.no_grad()
    def complete(self, text: str) -> str:
        """The text, continued greedily to the end of its sentence."""
        while len(text) < self.context and not text.endswith("."):
            text += chr(self.logits(encode(text)[None])[0, -1].argmax())
        return text


def apply(function: Callable, layer: nn.Module, x: torch.Tensor) -> torch.Tensor:
    return function(x, layer.weight, layer.bias)


def encode(text: str) -> torch.Tensor:
    return torch.tensor(list(text.encode("ascii")))


def batches(size: int, context: int) -> Iterator[torch.Tensor]:
    """Rows of `context + 1` characters of text such as "two plus five is seven. ", the same in every run."""
    words = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten"]
    sums = [f"{words[a]} plus {words[b]} is {words[a + b]}. " for a in range(6) for b in range(6)]
    generator = random.Random(0)
    while True:
        rows = ["".join(generator.choices(sums, k=context // 16 + 1)) for _ in range(size)]
        yield torch.stack([encode(row[: context + 1]) for row in rows])


def new_model(use: Functions, context: int, width: int, heads: int, layers: int) -> Transformer:
    torch.manual_seed(0)
    return Transformer(use, context, width, heads, layers)


def new_optimiser(model: nn.Module) -> torch.optim.Optimizer:
    return torch.optim.AdamW(model.parameters(), lr=2e-3, fused=True)


def step(model: Callable, optimiser: torch.optim.Optimizer, tokens: torch.Tensor) -> float:
    optimiser.zero_grad()
    loss = model(tokens)
    loss.backward()
    optimiser.step()
    return loss.item()


def main() -> None:
    parser = argparse.ArgumentParser(description="Trains a small transformer on sums written in words.")
    parser.add_argument("--functions", choices=FUNCTIONS, default="tegula")
    parser.add_argument("--steps", type=int, default=600)
    parser.add_argument("--compile", action="store_true", help="pass the model through torch.compile")
    options = parser.parse_args()

    model = new_model(FUNCTIONS[options.functions], context=64, width=128, heads=4, layers=2)
    run, optimiser = torch.compile(model, fullgraph=True) if options.compile else model, new_optimiser(model)
    start = time.perf_counter()
    for count, tokens in zip(range(1, options.steps + 1), batches(16, model.context)):
        loss = step(run, optimiser, tokens)
        if count == 1 or count % 50 == 0:
            print(f"step {count:4}  loss {loss:.4f}  {time.perf_counter() - start:5.1f} s")
    for prompt in "two plus three is", "five plus four is", "one plus one is":
        print(model.complete(prompt))


if __name__ == "__main__":
    main()
