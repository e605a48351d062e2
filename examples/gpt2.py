"""GPT-2 with a key-value cache, in which every tensor operation is a Tegula kernel.

pip install ".[gpt2]"
python examples/gpt2.py "The meaning of life is"

With the `gpu` extra too, `--device cuda` runs the same kernels on a GPU.
"""

from __future__ import annotations

import argparse
import json
import math
import sys
import time
from collections.abc import Iterator, Sequence
from importlib import import_module
from pathlib import Path

import numpy as np
from huggingface_hub import snapshot_download
from safetensors.numpy import load_file
from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream

import tegula as tg
from tegula import ops

DEFAULT_MODEL = "openai-community/gpt2"


@tg.jit
def embed(out, tokens, words, positions, first_position, WIDTH: tg.ConstExpr):
    i = tg.block_idx()
    word = tg.load(words, [WIDTH], offsets=[tokens[i], 0])
    tg.store(word + tg.load(positions, [WIDTH], offsets=[first_position + i, 0]), out, offsets=[i, 0])


@tg.jit
def add_and_norm(normed, stream, update, weight, bias, eps, WIDTH: tg.ConstExpr):
    """Adds a layer's output to the residual stream, and normalises the sum for the next layer."""
    row = [tg.block_idx(), 0]
    x = tg.load(stream, [WIDTH], offsets=row)
    if update is not None:
        x += tg.load(update, [WIDTH], offsets=row)
        tg.store(x, stream, offsets=row)
    x -= x.mean()
    x *= tg.rsqrt((x * x).mean() + eps)
    tg.store(x * tg.load(weight, [WIDTH], offsets=0) + tg.load(bias, [WIDTH], offsets=0), normed, offsets=row)


@tg.jit
def remember(cache, qkv, first_position, DIM: tg.ConstExpr):
    """Copies one token's keys and values, from (token, 3, head, dim) to (2, 1, head, position, dim)."""
    i = tg.block_idx()
    for part in tg.static_range(2):
        for head in range(qkv.shape[2]):
            vector = tg.load(qkv, [DIM], offsets=[i, part + 1, head, 0])
            tg.store(vector, cache, offsets=[part, 0, head, first_position + i, 0])


@tg.jit
def pick_likeliest(token, logits, STEP: tg.ConstExpr = 4096):
    best, peak = 0, -math.inf
    for first in range(0, logits.shape[0], STEP):
        part = tg.load(logits, [STEP], offsets=first)
        highest = part.max()
        if highest > peak:
            best, peak = first + part.argmax(), highest
    tg.store(best, token, offsets=0)


def model_folder(name_or_folder: str) -> Path:
    if Path(name_or_folder).is_dir():
        return Path(name_or_folder)
    files = ["config.json", "model.safetensors", "tokenizer.json"]
    return Path(snapshot_download(name_or_folder, allow_patterns=files))


def load_tokenizer(name_or_folder: str = DEFAULT_MODEL) -> Tokenizer:
    return Tokenizer.from_str(
        (model_folder(name_or_folder) / "tokenizer.json").read_text(encoding="utf-8-sig")
    )


class GPT2:
    def __init__(
        self, config: dict, weights: dict[str, np.ndarray], int4: bool = False, device: str = "cpu"
    ) -> None:
        """Its arrays are NumPy's on the CPU, and torch's on any other device."""
        self.device, self.library = device, np if device == "cpu" else import_module("torch")
        self.layers, self.heads, self.width = config["n_layer"], config["n_head"], config["n_embd"]
        self.context, self.eps = config["n_positions"], config["layer_norm_epsilon"]
        self.end_of_text = config.get("eos_token_id")
        # NumPy gives its own large arrays huge pages, which stream faster.
        self.weights = {
            name.removeprefix("transformer."): self._copy(array) for name, array in weights.items()
        }
        self.weights["head.weight"] = self.weights["wte.weight"].T
        cache_shape = 2, 1, self.heads, self.context, self.width // self.heads
        self.caches = [self._empty(*cache_shape) for _ in range(self.layers)]
        self.length = 0
        if int4:
            self._quantize()

    def _copy(self, values: np.ndarray | Sequence[int]) -> np.ndarray:
        return self.library.asarray(values, device=self.device, copy=True)

    def _empty(self, *shape: int) -> np.ndarray:
        return self.library.empty(shape, dtype=self.library.float32, device=self.device)

    def _quantize(self) -> None:
        weights = self.weights
        # A few of the head's inputs are huge and nearly constant, and would swamp four bits. So their mean
        # over some common words moves into an exact bias. Centring the head only shifts all logits alike.
        sample = self._final_states(range(256, 384))[1:]
        self.reset()
        mean, spread, head = sample.mean(0), sample.std(0) ** 0.5, weights["head.weight"]
        weights["ln_f.weight"] = weights["ln_f.weight"] / spread
        weights["ln_f.bias"] = (weights["ln_f.bias"] - mean) / spread
        weights["head.bias"] = ops.matmul(mean, head)
        weights["head.weight"] = (head - head.mean(1, keepdims=True)) * spread[:, None]
        for name in weights:
            if name.endswith(("c_attn.weight", "c_proj.weight", "c_fc.weight", "head.weight")):
                weights[name] = ops.quantize_int4(weights[name])

    @classmethod
    def load(cls, name_or_folder: str = DEFAULT_MODEL, int4: bool = False, device: str = "cpu") -> GPT2:
        folder = model_folder(name_or_folder)
        config = json.loads((folder / "config.json").read_bytes())
        return cls(config, load_file(folder / "model.safetensors"), int4, device)

    def reset(self) -> None:
        """Forgets the tokens seen so far."""
        self.length = 0

    def forward(self, tokens: Sequence[int], all_logits: bool = False) -> np.ndarray:
        """Reads more tokens. Gives the logits of the token after the last, or after each."""
        states = self._final_states(tokens)
        return self._linear("head", states) if all_logits else self._linear("head", states[-1:])[0]

    def _linear(
        self, name: str, x: np.ndarray, out: np.ndarray | None = None, activation: str | None = None
    ) -> np.ndarray:
        weight = self.weights[f"{name}.weight"]
        multiply = ops.matmul_int4 if isinstance(weight, ops.Int4Weight) else ops.matmul
        return multiply(x, weight, self.weights.get(f"{name}.bias"), activation, out=out)

    def _final_states(self, tokens: Sequence[int]) -> np.ndarray:
        count, start, stop = len(tokens), self.length, self.length + len(tokens)
        words, dim = self.weights["wte.weight"], self.width // self.heads
        if not count or stop > self.context:
            raise ValueError(
                f"got {count} tokens after {start}, but the model takes 1 to {self.context} in all"
            )
        if not 0 <= min(tokens) <= max(tokens) < len(words):
            raise ValueError(f"tokens must be from 0 to {len(words) - 1}")
        stream, normed, mixed, update = self._empty(4, count, self.width)
        qkv, hidden = (self._empty(count, times * self.width) for times in (3, 4))
        parts = qkv.reshape(count, 3, self.heads, dim)
        queries = parts[None, :, 0].swapaxes(1, 2)
        mixed_heads = mixed.reshape(1, count, self.heads, dim).swapaxes(1, 2)

        def norm(name: str, update: np.ndarray | None) -> None:
            weight, bias = self.weights[f"{name}.weight"], self.weights[f"{name}.bias"]
            add_and_norm[count](normed, stream, update, weight, bias, self.eps, self.width)

        embed[count](stream, self._copy(tokens), words, self.weights["wpe.weight"], start, self.width)
        for layer, cache in enumerate(self.caches):
            norm(f"h.{layer}.ln_1", update if layer else None)
            self._linear(f"h.{layer}.attn.c_attn", normed, qkv)
            remember[count](cache, parts, start, dim)
            ops.attention(queries, cache[0, :, :, :stop], cache[1, :, :, :stop], causal=True, out=mixed_heads)
            self._linear(f"h.{layer}.attn.c_proj", mixed, update)
            norm(f"h.{layer}.ln_2", update)
            self._linear(f"h.{layer}.mlp.c_fc", normed, hidden, "gelu_tanh")
            self._linear(f"h.{layer}.mlp.c_proj", hidden, update)
        norm("ln_f", update)
        self.length = stop
        return normed

    def generate(self, tokens: Sequence[int], count: int) -> Iterator[int]:
        """The likeliest next token, over and over, until `count`, the end of the text or a full context."""
        self.reset()
        chosen = self._copy([0])
        for _ in range(count):
            logits = self.forward(tokens)
            pick_likeliest[1](chosen, logits)
            tokens = chosen.tolist()
            yield tokens[0]
            if tokens[0] == self.end_of_text or self.length == self.context:
                return


def main() -> None:
    parser = argparse.ArgumentParser(description="Continues a text with GPT-2, choosing greedily.")
    parser.add_argument("prompt")
    parser.add_argument("--model", default=DEFAULT_MODEL, help="a name on the Hugging Face hub, or a folder")
    parser.add_argument("--tokens", type=int, default=40, help="how many tokens to generate")
    parser.add_argument("--int4", action="store_true", help="hold the weight matrices in four bits")
    parser.add_argument("--device", default="cpu", help='"cpu", or a GPU such as "cuda"')
    options = parser.parse_args()
    if options.device != "cpu":
        try:
            import_module("torch").empty(1, device=options.device)
        except (ImportError, AssertionError, RuntimeError) as error:
            sys.exit(f"cannot use the device {options.device}, which needs torch built for it: {error}")
    try:
        folder = str(model_folder(options.model))
        tokenizer, model = load_tokenizer(folder), GPT2.load(folder, options.int4, options.device)
    except (OSError, ValueError, KeyError) as error:
        sys.exit(f"cannot load the model {options.model}: {type(error).__name__}: {error}")
    prompt = tokenizer.encode(options.prompt).ids or [model.end_of_text]
    if len(prompt) > model.context:
        sys.exit(f"the prompt has {len(prompt)} tokens, but the model takes at most {model.context}")

    print(options.prompt, end="", flush=True)
    text, times = DecodeStream(skip_special_tokens=True), []
    for token in model.generate(prompt, options.tokens):
        times.append(time.perf_counter())
        print(text.step(tokenizer, token) or "", end="", flush=True)
    print()
    if len(times) > 2:
        print(f"{1 / np.median(np.diff(times)):.0f} tokens per second", file=sys.stderr)


if __name__ == "__main__":
    main()
