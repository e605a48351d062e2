"""ONNX Runtime, with its fused contrib operators, constant weights and bound outputs."""

import os
from functools import partial

import numpy as np
import onnxruntime
from onnx import helper, numpy_helper

from benchmarks.cases import EPSILON, INT4_GROUP, SOFT_CAP, WINDOW, alibi_slopes
from benchmarks.timing import Run, Unsupported

_CONTRIB = "com.microsoft"
_FATAL_ONLY = 4


def _node(operator, inputs, outputs="out", **attributes):
    """Names are separated by spaces, and "_" stands for an optional input that is left out."""
    names = [name.strip("_") for name in inputs.split()]
    return helper.make_node(operator, names, outputs.split(), **attributes)


_contrib = partial(_node, domain=_CONTRIB)


def _declare(name, array):
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)


def _session(nodes, inputs, constants, outputs):
    graph = helper.make_graph(
        nodes,
        "workload",
        [_declare(*each) for each in inputs.items()],
        [_declare(*each) for each in outputs.items()],
        [numpy_helper.from_array(array, name) for name, array in constants.items()],
    )
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid(_CONTRIB, 1)]
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = int(os.environ["OMP_NUM_THREADS"])
    options.log_severity_level = _FATAL_ONLY
    model = helper.make_model(graph, opset_imports=opsets, ir_version=10).SerializeToString()
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def _bind(nodes, inputs, out, constants=None, other_outputs=None):
    """The call that runs a graph from `inputs` into `out`."""
    if out.dtype.name == "bfloat16":
        raise Unsupported
    # It takes contiguous arrays only, so the copy of any other is part of the work.
    dense = {name: np.ascontiguousarray(array) for name, array in inputs.items()}
    copies = [(dense[name], array) for name, array in inputs.items() if not array.flags.c_contiguous]
    outputs = {"out": out} | (other_outputs or {})
    session = _session(nodes, dense, constants or {}, outputs)
    binding = session.io_binding()
    values = {
        name: onnxruntime.OrtValue.ortvalue_from_numpy(each) for name, each in (dense | outputs).items()
    }
    for name, value in values.items():
        (binding.bind_ortvalue_input if name in dense else binding.bind_ortvalue_output)(name, value)

    def call(_keep_alive=values):
        for copy in copies:
            np.copyto(*copy)
        session.run_with_iobinding(binding)

    return call


def _graph(inputs, *nodes, weights="", **constants):
    """A builder whose arrays are the named inputs and then the weights, which it may pack beforehand."""

    def build(*arrays):
        remaining = iter(arrays)
        variables = dict(zip(inputs.split(), remaining))
        return _bind(nodes, variables, arrays[-1], dict(zip(weights.split(), remaining)) | constants)

    return {" + ".join(dict.fromkeys(node.op_type for node in nodes)): build}


def _heads_inside(array):
    """From (batch, heads, length, dim) to the (batch, length, heads * dim) that the operators take."""
    return np.ascontiguousarray(array.swapaxes(1, 2)).reshape(len(array), array.shape[2], -1)


def _attention(node, q, k, v, out, constants=None, other_outputs=None):
    if not q.flags.c_contiguous:
        raise Unsupported
    result = _heads_inside(out)
    inputs = dict(zip("qkv", map(_heads_inside, (q, k, v))))
    call = _bind([node], inputs, result, constants, other_outputs)
    return Run(call, lambda _: result.reshape(out.swapaxes(1, 2).shape).swapaxes(1, 2))


def _multi_head(q, k, v, out):
    node = _contrib("MultiHeadAttention", "q k v", num_heads=q.shape[1], unidirectional=1)
    return _attention(node, q, k, v, out)


def _group_query(q, k, v, out, modified=False):
    _, heads, length, _ = q.shape
    constants = {"last": np.array([length - 1], np.int32), "length": np.array(length, np.int32)}
    inputs, attributes = "q k v _ _ last length", {"num_heads": heads, "kv_num_heads": heads}
    if modified:
        positions = np.arange(length, dtype=q.dtype)
        slopes = alibi_slopes(heads).astype(q.dtype)[None, :, None, None]
        constants["bias"] = slopes * (positions - positions[:, None])
        inputs += " _ _ _ bias"
        attributes |= {"softcap": SOFT_CAP, "local_window_size": WINDOW}
    node = _contrib("GroupQueryAttention", inputs, "out keys values", **attributes)
    return _attention(node, q, k, v, out, constants, {"keys": np.empty_like(k), "values": np.empty_like(v)})


def _matmul_int8(a, b, out):
    # Its fast kernels take unsigned activations.
    unsigned = (a.astype(np.int16) + 128).astype(np.uint8)
    constants = {"b": b, "zero": np.array(128, np.uint8)}
    return _bind([_node("MatMulInteger", "a b zero")], {"a": unsigned}, out, constants)


def _matmul_int4(x, codes, scales, out):
    k, n = codes.shape
    packed = (codes[0::2] | codes[1::2] << 4).T.reshape(n, k // INT4_GROUP, INT4_GROUP // 2)
    # Accuracy level 1 keeps the activations in float32; level 4 would round them to 8 bits.
    node = _contrib("MatMulNBits", "x b scales", K=k, N=n, bits=4, block_size=INT4_GROUP, accuracy_level=1)
    return _bind([node], {"x": x}, out, {"b": packed, "scales": scales.T})


def _conv(x, weight, out):
    nodes = [
        _node("Transpose", "x", "planes", perm=[0, 3, 1, 2]),
        _node("Conv", "planes weight", "filtered", pads=[1] * 4),
        _node("Transpose", "filtered", perm=[0, 2, 3, 1]),
    ]
    return _bind(nodes, {"x": x}, out, {"weight": weight.transpose(3, 2, 0, 1)})


def _sum(axis):
    return _graph("x", _node("ReduceSum", "x axes", keepdims=0), axes=np.array([axis]))


VARIANTS = {
    "bias_gelu": _graph("x", _contrib("FastGelu", "x bias"), weights="bias"),
    "swiglu": _graph("gate up", _contrib("QuickGelu", "gate", "silu", alpha=1.0), _node("Mul", "silu up")),
    "softmax": _graph("x", _node("Softmax", "x")),
    "layer_norm": _graph("x", _node("LayerNormalization", "x w b", epsilon=EPSILON), weights="w b"),
    "rms_norm": _graph(
        "x residual",
        _contrib("SkipSimplifiedLayerNormalization", "x residual w", epsilon=EPSILON),
        weights="w",
    ),
    "cross_entropy": _graph("x labels", _node("SoftmaxCrossEntropyLoss", "x labels", reduction="none")),
    "transpose": _graph("x", _node("Transpose", "x")),
    "attention": {"MultiHeadAttention": _multi_head, "GroupQueryAttention": _group_query},
    "attention_alibi": {"GroupQueryAttention": partial(_group_query, modified=True)},
    "matmul": _graph("a", _node("MatMul", "a b"), weights="b"),
    "matmul_int8": {"MatMulInteger": _matmul_int8},
    "matmul_gelu": _graph(
        "a", _node("MatMul", "a b", "product"), _contrib("FastGelu", "product bias"), weights="b bias"
    ),
    "matmul_int4": {"MatMulNBits": _matmul_int4},
    "conv": {"Conv": _conv},
    "add": _graph("x y", _node("Add", "x y")),
    **{name: _graph("x", _node(name.title(), "x")) for name in ("exp", "erf", "tanh", "sin", "log")},
    "row_sum": _sum(1),
    "column_sum": _sum(0),
}
