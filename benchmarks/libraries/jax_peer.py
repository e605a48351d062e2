"""JAX under `jit`, on arrays that it already owns, with and without a donated output."""

from functools import partial

import jax
import numpy as np
from jax import numpy as jnp

from benchmarks.cases import EPSILON, SOFT_CAP, WINDOW, alibi_slopes
from benchmarks.timing import Run, Unsupported

jax.config.update("jax_cpu_enable_async_dispatch", False)

_QUERY_BLOCK = 512


def _normalised(x):
    return x * jax.lax.rsqrt((x * x).mean(-1, keepdims=True) + EPSILON)


def _cross_entropy(logits, labels):
    return jax.nn.logsumexp(logits, -1) - jnp.take_along_axis(logits, labels[:, None], 1)[:, 0]


def _attention(q, k, v, modified=False):
    """A block of queries at a time, which skips most of the hidden keys."""
    _, heads, length, dim = q.shape
    window, blocks = WINDOW if modified else length, []
    for start in range(0, length, _QUERY_BLOCK):
        first, end = max(start - window, 0), min(start + _QUERY_BLOCK, length)
        distance = jnp.arange(start, end)[:, None] - jnp.arange(first, end)
        scores = (q[:, :, start:end] * dim**-0.5) @ k[:, :, first:end].mT
        if modified:
            slopes = jnp.asarray(alibi_slopes(heads), q.dtype)[:, None, None]
            scores = SOFT_CAP * jnp.tanh(scores / SOFT_CAP) - slopes * distance
        scores = jnp.where((distance >= 0) & (distance < window), scores, -jnp.inf)
        blocks.append(jax.nn.softmax(scores) @ v[:, :, first:end])
    return jnp.concatenate(blocks, 2)


def _conv(x, weight):
    return jax.lax.conv_general_dilated(x, weight, (1, 1), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC"))


_FUNCTIONS = {
    "bias_gelu": lambda x, bias: jax.nn.gelu(x + bias),
    "swiglu": lambda gate, up: jax.nn.silu(gate) * up,
    "softmax": jax.nn.softmax,
    "layer_norm": lambda x, weight, bias: _normalised(x - x.mean(-1, keepdims=True)) * weight + bias,
    "rms_norm": lambda x, residual, weight: _normalised(x + residual) * weight,
    "cross_entropy": _cross_entropy,
    "transpose": jnp.transpose,
    "attention": _attention,
    "attention_alibi": partial(_attention, modified=True),
    "matmul": jnp.matmul,
    "matmul_int8": partial(jnp.matmul, preferred_element_type=jnp.int32),
    "matmul_gelu": lambda a, b, bias: jax.nn.gelu(a @ b + bias),
    "conv": _conv,
    "erf": jax.lax.erf,
    **{name: getattr(jnp, name) for name in ("add", "exp", "tanh", "sin", "log")},
    "row_sum": partial(jnp.sum, axis=1),
    "column_sum": partial(jnp.sum, axis=0),
}


def _owned(arrays):
    # JAX has no strided arrays, and an untimed copy would leave it an easier problem.
    if not arrays[0].flags.c_contiguous:
        raise Unsupported
    return [jnp.array(array) for array in arrays]


def _fresh_output(function, *arrays):
    jitted, inputs = jax.jit(function), _owned(arrays[:-1])
    return Run(lambda: jitted(*inputs).block_until_ready(), np.asarray)


def _donated_output(function, *arrays):
    *inputs, out = _owned(arrays)
    jitted = jax.jit(lambda out, *inputs: function(*inputs), donate_argnums=0, keep_unused=True)

    def call():
        nonlocal out
        out = jitted(out, *inputs).block_until_ready()
        return out

    return Run(call, np.array)


VARIANTS = {
    workload: {"jit": partial(_fresh_output, function), "jit, donated": partial(_donated_output, function)}
    for workload, function in _FUNCTIONS.items()
}
