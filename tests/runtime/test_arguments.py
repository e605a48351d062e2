"""Every kind of argument. Each launch is made twice: Python takes the first, and native code the next."""

import enum
import pickle

import ml_dtypes
import numpy as np
import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode

import tegula as tg
from tegula.ir.types import ALL_DTYPES
from tests.runtime.kernels import copy, copy_matrix, put

twice = range(2)


def matrix(rows=6, columns=5):
    return np.arange(1, rows * columns + 1, dtype=np.float32).reshape(rows, columns)


def packed_field():
    records = np.zeros((6, 5), [("tag", "u1"), ("value", "f4")])
    records["value"] = matrix()
    return records["value"]


def unaligned():
    array = np.zeros(121, np.uint8)[1:].view(np.float32).reshape(6, 5)
    array[:] = matrix()
    return array


class Subclass(np.ndarray):
    pass


LAYOUTS = {
    "plain": matrix,
    "transposed": lambda: matrix().T,
    "stepped": lambda: matrix(12, 15)[::2, 1::3],
    "reversed": lambda: matrix()[::-1, ::-1],
    "column": lambda: matrix()[:, 2:3],
    "row": lambda: matrix().T[1:2],
    "empty": lambda: matrix()[:0, ::2],
    "packed field": packed_field,
    "unaligned": unaligned,
    "subclass": lambda: matrix().view(Subclass),
    "unpickled": lambda: pickle.loads(pickle.dumps(matrix())),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts_are_read_and_written_in_place(backend, layout):
    for _ in twice:
        array = LAYOUTS[layout]()
        out = np.zeros(array.shape, np.float32)
        copy_matrix[1](array, out)
        np.testing.assert_array_equal(out, array)
        copy_matrix[1](-out, array)
        np.testing.assert_array_equal(array, -out)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_launcher_recognises_each_layout(misses, layout):
    array = LAYOUTS[layout]()
    other = np.zeros(array.shape, np.float32)
    for _ in twice:
        misses.clear()
        copy_matrix[1](array, other)
        copy_matrix[1](other, array)
    assert not misses


def test_broadcast_and_read_only_inputs(backend):
    for source in [matrix()[0], matrix()[:, :1], np.float32(3)] * 2:
        x, out = np.broadcast_to(source, (6, 5)), np.zeros((6, 5), np.float32)
        copy_matrix[1](x, out)
        np.testing.assert_array_equal(out, x)


def test_arrays_without_axes(backend):
    @tg.jit
    def double(x, out):
        tg.store(tg.load(x, offsets=[]) * 2, out, offsets=[])

    for make in (np.array, np.array, torch.tensor, torch.tensor):
        out = make(0.0)
        double[1](make(4.0), out)
        assert out == 8


def test_a_memory_map(backend, tmp_path):
    mapped = np.memmap(tmp_path / "data", np.float32, "w+", shape=(5,))
    for value in (1, 2):
        copy[1](np.full(5, value, np.float32), mapped)
        assert np.fromfile(tmp_path / "data", np.float32).tolist() == [value] * 5


@pytest.mark.parametrize("name", ALL_DTYPES)
def test_each_dtype_as_array_tensor_and_scalar(backend, name):
    dtype = ALL_DTYPES[name].numpy
    x = np.array([0, 1, 100, 0, 7]).astype(dtype)
    for _ in twice:
        tensor, out = torch.zeros(5, dtype=getattr(torch, name)), np.zeros(5, dtype)
        copy[1](x, tensor)
        copy[1](tensor, out)
        assert out.tolist() == tensor.tolist() == x.tolist()
        put[1](x[2], out)
        assert out[0] == x[2]


class Level(enum.IntEnum):
    HIGH = 7


@pytest.mark.parametrize(
    "value", [True, False, -1, Level.HIGH, -(2**63), 2**63 - 1, 0.1, 1e300, np.uint64(2**64 - 1), np.int8(-3)]
)
def test_scalars_arrive_exactly(backend, value):
    for _ in twice:
        out = np.ones(1, np.asarray(value).dtype)
        put[1](value, out)
        assert out[0] == value


def test_python_numbers_are_weak_and_numpy_scalars_are_not(backend):
    @tg.jit
    def shift(x, amount, out):
        tg.store(tg.load(x, [1], offsets=[0]) + amount, out, offsets=[0])

    x, out = np.array([100], np.int8), np.zeros(1, np.int64)
    for amount, expected in [(100, -56), (np.int64(100), 200)] * 2:
        shift[1](x, amount, out)
        assert out[0] == expected


def test_none_needs_no_annotation(backend):
    @tg.jit
    def maybe(bias, out):
        if bias is None:
            tg.store(-1.0, out, offsets=[0])
        else:
            tg.store(tg.load(bias, offsets=[0]), out, offsets=[0])

    out = np.zeros(1)
    for bias, expected in [(None, -1), (np.ones(1), 1)] * 2:
        maybe[1](bias, out)
        assert out[0] == expected


class TensorSubclass(torch.Tensor):
    pass


TENSORS = {
    "transposed": lambda x: x.T,
    "offset": lambda x: x[2:, 1::2],
    "expanded": lambda x: x[:1].expand(4, 5),
    "empty": lambda x: torch.empty(0, 3),
    "parameter": torch.nn.Parameter,
    "in a graph": lambda x: x.requires_grad_() * 2,
    "negated": lambda x: torch.complex(x, x).conj().imag,
    "subclass": lambda x: x.as_subclass(TensorSubclass),
}


@pytest.mark.parametrize("kind", TENSORS)
def test_torch_tensors(backend, kind):
    copy_matrix[1](torch.ones(6, 10)[:, ::2], torch.ones(6, 5))
    for _ in twice:
        x = TENSORS[kind](torch.from_numpy(matrix()))
        out = torch.zeros(x.shape)
        copy_matrix[1](x, out)
        assert out.tolist() == x.tolist()


class Producer:
    """An array of some other library."""

    def __init__(self, array, device=(1, 0)):
        self.array, self.device = array, device

    def __dlpack_device__(self):
        return self.device

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)


class OldProducer(Producer):
    def __dlpack__(self):
        return self.array.__dlpack__()


@pytest.mark.parametrize("wrap", [Producer, OldProducer])
def test_dlpack_producers(backend, wrap):
    out = np.zeros((6, 5), np.float32)
    copy_matrix[1](wrap(matrix()[::-1]), Producer(out))
    np.testing.assert_array_equal(out, matrix()[::-1])
    halves = np.zeros(3, ml_dtypes.bfloat16)
    copy[1](wrap(torch.full((3,), 0.5, dtype=torch.bfloat16)), halves)
    assert halves.tolist() == [0.5] * 3


def test_an_unversioned_capsule_is_read_only_as_in_numpy(backend):
    out = OldProducer(np.zeros(4))
    assert not np.from_dlpack(out).flags.writeable
    with pytest.raises(tg.LaunchError, match=r"'out'.* read-only.* older than 1\.0"):
        copy[1](np.ones(4), out)
    assert not out.array.any()


class Wrapper(torch.Tensor):
    """Like a DTensor, it has a storage of the right size, with a null pointer."""

    __torch_function__ = torch._C._disabled_torch_function_impl

    @classmethod
    def __torch_dispatch__(cls, *_):
        raise NotImplementedError


def resized(size, kind=torch.Tensor, part=slice(2, 6)):
    """A slice of 8 floats, whose storage then gets this many bytes."""
    tensor = torch.ones(8)[part].as_subclass(kind)
    tensor.untyped_storage().resize_(size)
    return tensor


def fake():
    with FakeTensorMode():
        return torch.ones(8)[2:6]


WITHOUT_MEMORY = {
    "freed": lambda: resized(0, part=slice(4)),
    "freed slice": lambda: resized(0),
    "shrunk": lambda: resized(23),
    "shrunk and stepped": lambda: resized(24, part=slice(0, 8, 2)),
    "freed subclass": lambda: resized(0, TensorSubclass),
    "shrunk subclass": lambda: resized(23, TensorSubclass),
    "freed and negated": lambda: torch._neg_view(resized(0)),
    "wrapper": lambda: torch.Tensor._make_wrapper_subclass(Wrapper, [4], [1], storage_offset=2),
    "fake": fake,
    "functional": lambda: torch._to_functional_tensor(torch.ones(8)[2:6]),
    "lazy zeros": lambda: torch._efficientzerotensor(8)[2:6],
    "uninitialised": torch.nn.UninitializedParameter,
}


@pytest.mark.parametrize("kind", WITHOUT_MEMORY)
def test_a_tensor_without_memory_is_refused(kind):
    for whole in [resized(24), resized(24, TensorSubclass), resized(28, part=slice(0, 8, 2))] * 2:
        copy[1](whole, out := torch.zeros(4))
        copy[1](out, whole)
        assert out.tolist() == [1] * 4
    tensor = WITHOUT_MEMORY[kind]()
    with pytest.raises(tg.LaunchError, match=r"'x' has no memory.*; pass"):
        copy[1](tensor, out)
    with pytest.raises(tg.LaunchError, match="'out' has no memory"):
        copy[1](out, tensor)


@pytest.mark.parametrize("transform", [torch.vmap, torch.func.functionalize, torch.func.grad])
def test_a_transformed_tensor_is_refused(transform):
    with pytest.raises(tg.LaunchError, match=r"no memory.*torch\.vmap.*tegula\.torch\.op"):
        transform(lambda x: copy[1](x.flatten()[1:], torch.zeros(4)))(torch.ones(2, 5))


def test_the_launcher_recognises_tensors(misses):
    for kind in torch.Tensor, TensorSubclass:
        for _ in range(3):
            misses.clear()
            copy[1](resized(24, kind), torch.empty(0))
        assert not misses


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: np.ones(4, ml_dtypes.float8_e3m4), "dtype float8_e3m4"),
        (lambda: np.ones(4, object), "dtype object"),
        (lambda: np.zeros(4, "V2"), "dtype"),
        (lambda: np.ones(4, np.dtype("f4").newbyteorder()), "byte order"),
        (lambda: np.broadcast_to(np.float32(1), 2**49), "extent is at most"),
        (lambda: ml_dtypes.float8_e3m4(1), "dtype float8_e3m4"),
        (lambda: torch.ones(4, dtype=torch.float8_e5m2fnuz), "dtype torch.float8_e5m2fnuz"),
        (lambda: torch.ones(4, device="meta"), "device meta"),
        (lambda: torch.ones(4).to_sparse(), "sparse"),
        (lambda: Producer(np.ones(4), device=(2, 1)), "device cuda:1"),
        (lambda: Producer(torch.ones(4, dtype=torch.float8_e5m2fnuz)), "DLPack code 13"),
        (lambda: Producer(np.ones(4, object)), "through DLPack"),
        (lambda: 2**63, "int64"),
        (lambda: -(10**5000), "int64"),
        (lambda: {1: 2}, "type dict, but a kernel takes arrays, numbers and None$"),
        (lambda: [1, 2], "annotate it `x: tg.ConstExpr`"),
        (lambda: "relu", "annotate it `x: tg.ConstExpr`"),
        (lambda: np.float32, "annotate it `x: tg.ConstExpr`"),
    ],
)
def test_unusable_arguments_are_refused(backend, make, cause):
    out = np.zeros(4, np.float32)
    copy[1](np.zeros(4, np.float32), out)
    copy[1](torch.zeros(4), out)
    with pytest.raises(tg.LaunchError, match=f"argument 'x' .*{cause}"):
        copy[1](make(), out)
    assert not out.any()


def test_an_integer_past_int64_is_refused_after_one_that_fits(backend):
    out = np.zeros(1, np.int64)
    put[1](0, out)
    with pytest.raises(tg.LaunchError, match=r"argument 'value' .* int64"):
        put[1](2**64 + 5, out)


def test_an_array_is_no_constant(backend):
    @tg.jit
    def kernel(SIZE: tg.ConstExpr):
        pass

    with pytest.raises(tg.LaunchError, match="'SIZE' is annotated ConstExpr but has type ndarray"):
        kernel[1](np.ones(2))
