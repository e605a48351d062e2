"""The GPT-2 of transformers, with fused attention and GELU, giving only the last token's logits."""

from functools import partial

import torch
import transformers
from transformers.pytorch_utils import Conv1D

from benchmarks.libraries.torch_compile_peer import compiled
from benchmarks.libraries.torch_peer import mkldnn, to_array, to_tensor
from benchmarks.timing import Run

transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()

_PACKED, _COMPILED = "oneDNN, prepacked", "frozen, max-autotune"


def _load(name):
    return transformers.GPT2LMHeadModel.from_pretrained(
        name, attn_implementation="sdpa", activation_function="gelu_pytorch_tanh"
    ).eval()


def _pack_weights(model, rows):
    """Sends every product to oneDNN, since MKL is slow on some processors."""
    for layer in model.modules():
        if isinstance(layer, Conv1D | torch.nn.Linear):
            weight, count = (layer.weight.T, rows) if isinstance(layer, Conv1D) else (layer.weight, 1)
            packed = mkldnn._reorder_linear_weight(weight.contiguous(), count)
            layer.forward = lambda x, packed=packed, bias=layer.bias: mkldnn._linear_pointwise.default(
                x, packed, bias, "none", [], ""
            )


def _last_logits(model, tokens, cache=None):
    return model(tokens, past_key_values=cache, use_cache=True, logits_to_keep=1).logits[0, -1]


def _prepare(way, name, rows):
    """The model, and what stands for it in the timed calls."""
    model = _load(bytes(name).decode())
    if way == _PACKED:
        _pack_weights(model, rows)
    return model, compiled(model, freezing=True, max_autotune=True) if way == _COMPILED else model


def _prompt(way, prompt, steps, name, out):
    _, timed = _prepare(way, name, len(prompt))
    return Run(partial(_last_logits, timed, to_tensor(prompt)[None]), to_array)


def _decode(way, prompt, steps, name, out):
    model, timed = _prepare(way, name, 1)
    tokens = [torch.tensor([[token]]) for token in steps]
    # A static cache keeps the shapes fixed, so that one compiled graph serves every step.
    static = transformers.StaticCache(model.config, len(prompt) + len(steps)) if way == _COMPILED else None
    cache = None

    def rewind():
        nonlocal cache
        cache = transformers.DynamicCache(config=model.config) if static is None else static
        cache.reset()
        _last_logits(model, to_tensor(prompt)[None], cache)

    def call():
        for token in tokens:
            logits = _last_logits(timed, token, cache)
        return logits

    return Run(call, to_array, rewind=rewind, repeats=len(tokens))


def _variants(*ways):
    builders = {"prompt": _prompt, "decode": _decode}
    return {workload: {way: partial(build, way) for way in ways} for workload, build in builders.items()}


VARIANTS = _variants("eager", _PACKED)
COMPILED = _variants(_COMPILED)


def reference(name, tokens):
    return _last_logits(_load(name).double(), torch.tensor([tokens])).numpy()
