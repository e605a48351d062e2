"""torch.compile at static shapes, with flex_attention, and frozen weights for products."""

from functools import partial

import torch
from torch._inductor import config
from torch.nn.attention.flex_attention import create_block_mask, flex_attention

from benchmarks.cases import SOFT_CAP, WINDOW, alibi_slopes
from benchmarks.libraries.torch_peer import EXPRESSIONS, channels_last, on_tensors

config.autotune_num_choices_displayed = 0
config.max_autotune_report_choices_stats = False


def compiled(function, freezing=False, **options):
    # Guards left by earlier cases would be checked on every call.
    torch.compiler.reset()
    # Dynamo reads this one too, so it cannot be among the options.
    config.freezing = freezing
    return torch.compile(function, dynamic=False, fullgraph=True, options=options)


def _expression_variants(function):
    def into_output(*tensors):
        # Inductor stores straight into the output, with no copy.
        return tensors[-1].copy_(function(*tensors[:-1]))

    def fresh(*tensors):
        return partial(compiled(lambda *inputs: function(*inputs)), *tensors[:-1])

    def preallocated(*tensors):
        # It is built second, and another reset would discard the first variant's code.
        return partial(torch.compile(into_output, dynamic=False, fullgraph=True), *tensors)

    return {"inductor": on_tensors(fresh), "inductor, into out": on_tensors(preallocated)}


def _flex(q, k, v, out, modified=False):
    _, heads, length, _ = q.shape
    slopes = torch.tensor(alibi_slopes(heads), dtype=torch.float32)

    def capped_alibi(score, batch, head, query, key):
        return SOFT_CAP * torch.tanh(score / SOFT_CAP) - slopes[head] * (query - key)

    def is_visible(batch, head, query, key):
        return (key <= query) & (query - key < WINDOW) if modified else key <= query

    mask = create_block_mask(is_visible, None, None, length, length, device="cpu")
    return partial(compiled(flex_attention), q, k, v, capped_alibi if modified else None, mask)


def _frozen(layer, weight, bias=None):
    layer.weight = torch.nn.Parameter(weight)
    layer.bias = None if bias is None else torch.nn.Parameter(bias)
    return layer.eval()


def _linear(a, b, *bias_and_out):
    bias = bias_and_out[:-1]
    layer = _frozen(torch.nn.Linear(*b.shape, device="meta"), b.T.contiguous(), *bias)
    model = torch.nn.Sequential(layer, *([torch.nn.GELU("tanh")] if bias else []))
    return partial(compiled(model, freezing=True, max_autotune=True), a)


def _conv(x, weight, out):
    layer = torch.nn.Conv2d(*weight.shape[2:], 3, padding=1, device="meta")
    x, weight = channels_last(x, weight)
    model = compiled(_frozen(layer, weight), freezing=True)
    return lambda: model(x).permute(0, 2, 3, 1)


VARIANTS = {name: _expression_variants(each) for name, each in EXPRESSIONS.items()} | {
    "attention": {"flex_attention": on_tensors(_flex)},
    "attention_alibi": {"flex_attention": on_tensors(partial(_flex, modified=True))},
    "matmul": {"frozen, max-autotune": on_tensors(_linear)},
    "matmul_gelu": {"frozen, max-autotune": on_tensors(_linear)},
    "conv": {"frozen": on_tensors(_conv)},
}
