"""Arrays of JAX and of unknown libraries, memory maps, and tensors that autograd watches."""

import ml_dtypes
import numpy as np
import pytest
import torch

import tegula as tg
from tegula import ops
from tegula.views import TensorView, make_tensor_adaptor_coordinate
from tests.ops.reference import normal

jax = pytest.importorskip("jax")

X, V, HEADS = normal(6, 16), normal(16), normal(1, 2, 6, 16)
with tg.backend("interpreter"):
    QUANTIZED = ops.quantize_int4(normal(16, 16), 8)
CALLS = {
    "softmax": (X,),
    "layer_norm": (X, V, V),
    "rms_norm": (X, V, 0.1, -X),
    "cross_entropy": (X, np.arange(6, dtype=np.int32)),
    "gelu": (X, V),
    "swiglu": (X, X),
    "transpose": (X,),
    "rope": (X, normal(6, 8), normal(6, 8)),
    "matmul": (V, normal(16, 16), V),
    "matmul_int4": (X, QUANTIZED, V),
    "conv2d": (HEADS, normal(2, 2, 16, 3)),
    "attention": (HEADS, HEADS, HEADS),
}


class Bare:
    """An array that offers DLPack and nothing else."""

    def __init__(self, array):
        self._array = array

    def __dlpack_device__(self):
        return self._array.__dlpack_device__()

    def __dlpack__(self, **options):
        return self._array.__dlpack__(**options)


def converted(arguments, convert):
    return [convert(each) if isinstance(each, np.ndarray) else each for each in arguments]


def on_cpu(array):
    return jax.device_put(array, jax.devices("cpu")[0])


@tg.jit
def double(x, out):
    tg.store(2 * tg.load(x, [16], offsets=0), out, offsets=0)


def test_the_table_has_every_function():
    assert {*CALLS, "quantize_int4", "Int4Weight"} == set(ops.__all__)


@pytest.mark.parametrize("name", CALLS)
def test_other_libraries_give_the_same_results(name, tmp_path):
    function, arguments = getattr(ops, name), CALLS[name]
    expected = function(*arguments)

    found = function(*converted(arguments, on_cpu))
    assert isinstance(found, jax.Array)
    np.testing.assert_array_equal(np.asarray(found), expected, strict=True)
    np.testing.assert_array_equal(function(*converted(arguments, Bare)), expected, strict=True)

    memory = np.zeros_like(expected)
    out = Bare(memory)
    assert function(*arguments, out=out) is out
    np.testing.assert_array_equal(memory, expected)

    def mapped(array):
        path = tmp_path / f"{id(array)}.npy"
        if not path.exists():
            np.save(path, array)
        return np.load(path, mmap_mode="r")

    found = function(*converted(arguments, mapped))
    assert type(found) is np.ndarray
    np.testing.assert_array_equal(found, expected, strict=True)


@pytest.mark.parametrize("convert", [on_cpu, Bare])
def test_weights_of_other_libraries_are_quantised(convert):
    found = ops.quantize_int4(convert(X), 8).dequantize()
    np.testing.assert_array_equal(found, ops.quantize_int4(X, 8).dequantize(), strict=True)


def test_bfloat16_works_from_jax_and_in_a_memory_map(tmp_path):
    x = X.astype(ml_dtypes.bfloat16)
    expected, found = ops.gelu(x), ops.gelu(on_cpu(x))
    assert found.dtype == ml_dtypes.bfloat16 and (np.asarray(found) == expected).all()
    mapped = np.memmap(tmp_path / "data", x.dtype, "w+", shape=x.shape)
    mapped[:] = x
    assert ops.gelu(mapped, out=mapped) is mapped
    mapped.flush()
    assert (tmp_path / "data").read_bytes() == expected.tobytes()


def test_a_jax_array_is_read_but_never_written():
    x, out = on_cpu(V), np.zeros_like(V)
    for source in x, TensorView(x):
        out[:] = 0
        double[1](source, out)
        np.testing.assert_array_equal(out, 2 * V)
    for write in (
        lambda: double[1](out, x),
        lambda: double[1](x, x),
        lambda: double[1](out, TensorView(x)),
        lambda: ops.gelu(out, out=x),
    ):
        with pytest.raises(tg.LaunchError, match=r"immutable|read-only"):
            write()
    np.testing.assert_array_equal(x, V)


@pytest.mark.parametrize("transform", ["jit", "grad", "vmap"])
def test_a_traced_jax_array_is_refused(transform):
    with pytest.raises(tg.LaunchError, match=rf"argument 'x' is being traced.*outside.*jax\.{transform}"):
        getattr(jax, transform)(lambda x: ops.gelu(x).sum())(on_cpu(V))


@pytest.mark.parametrize("name", CALLS)
def test_no_gradient_is_dropped(name):
    function, tensors = getattr(ops, name), converted(CALLS[name], torch.from_numpy)
    expected = function(*tensors)
    advice = rf"tegula\.torch\.{name}" if hasattr(tg.torch, name) else r"tegula\.torch\.op"
    for place, tensor in enumerate(tensors):
        if isinstance(tensor, torch.Tensor) and tensor.is_floating_point():
            watched = [*tensors[:place], torch.nn.Parameter(tensor), *tensors[place + 1 :]]
            for mode in torch.no_grad, torch.inference_mode:
                with mode():
                    assert torch.equal(function(*watched), expected)
            with pytest.raises(tg.LaunchError, match=f"needs a gradient.*{advice}"):
                function(*watched)
    with pytest.raises(tg.LaunchError, match="out needs a gradient"):
        function(*tensors, out=expected.requires_grad_())


def test_gradients_are_seen_beside_numpy_and_in_forward_mode():
    with pytest.raises(tg.LaunchError, match="bias needs a gradient"):
        ops.gelu(X, bias=torch.ones(16, requires_grad=True))
    with pytest.raises(tg.LaunchError, match="weight needs a gradient"):
        ops.quantize_int4(torch.ones(8, 8, requires_grad=True))
    forward = torch.autograd.forward_ad
    with forward.dual_level(), pytest.raises(tg.LaunchError, match="x needs a gradient"):
        ops.gelu(forward.make_dual(torch.ones(4), torch.ones(4)))


@pytest.mark.parametrize("backend_name", ["cpu", "interpreter"])
@pytest.mark.parametrize("wrap", [lambda tensor: tensor, TensorView], ids=["tensor", "view"])
def test_a_write_spoils_a_tensor_that_autograd_saved(backend_name, wrap):
    source, weight = torch.ones(16), torch.ones(16, requires_grad=True)
    for _ in range(3):
        saved = torch.ones(16)
        loss = (saved * weight).sum()
        with tg.backend(backend_name):
            double[1](source, wrap(saved))
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            loss.backward()
    assert source._version == 0


def test_a_write_through_a_view_on_the_host_bumps_the_version():
    tensor = torch.zeros(4)
    view = TensorView(tensor)
    view.set_vectorized_elements(make_tensor_adaptor_coordinate(view.adaptor, [0]), np.ones(4, np.float32))
    assert tensor.tolist() == [1] * 4 and tensor._version == 1


@tg.host_function(mutates="type", operator="mine.doubled")
def doubled(factor, x, *, type=None):
    out = np.empty_like(x) if type is None else type
    double[1](x * factor, out)
    return out


def test_a_host_function_of_a_user_takes_any_library():
    found, out = doubled(1, on_cpu(V)), Bare(np.zeros_like(V))
    assert isinstance(found, jax.Array) and doubled(1, V, type=out) is out
    np.testing.assert_array_equal([found, np.from_dlpack(out)], [2 * V, 2 * V])
    with pytest.raises(tg.LaunchError, match="cannot write to type"):
        doubled(1, V, type=found)
    with pytest.raises(tg.LaunchError, match=r"x needs a gradient, but doubled .* call mine\.doubled"):
        doubled(1, torch.ones(16, requires_grad=True))
    with pytest.raises(TypeError, match="variadic positional parameter 'arrays'"):
        tg.host_function(lambda *arrays: None)
