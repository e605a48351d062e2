"""The example GPT-2. The inputs are the tokens read at once, those read singly, and its name."""

from functools import cache, partial

import numpy as np

from benchmarks.timing import Run
from examples.gpt2 import GPT2, load_tokenizer

_load = cache(GPT2.load)


def _prompt(prompt, steps, name, out):
    model = _load(bytes(name).decode(), False)
    return Run(partial(model.forward, prompt.tolist()), np.asarray, rewind=model.reset)


def _decode(prompt, steps, name, out, int4=False):
    model, tokens = _load(bytes(name).decode(), int4), steps.tolist()

    def rewind():
        model.reset()
        model.forward(prompt.tolist())

    def call():
        for token in tokens:
            logits = model.forward([token])
        return logits

    # Four-bit weights give other logits, so their perplexity stands in for the check.
    return Run(call, np.asarray, is_checked=not int4, rewind=rewind, repeats=len(tokens))


VARIANTS = {"prompt": {"float32": _prompt}, "decode": {"float32": _decode}}
INT4 = {"decode": {"int4": partial(_decode, int4=True)}}


def tokenize(name, text):
    return load_tokenizer(name).encode(text).ids


def perplexity(name, int4, tokens):
    logits = GPT2.load(name, int4).forward(tokens[:-1], all_logits=True).astype(np.float64)
    logits -= logits.max(-1, keepdims=True)
    losses = np.log(np.exp(logits).sum(-1)) - logits[np.arange(len(logits)), tokens[1:]]
    return float(np.exp(losses.mean()))
