"""Adaptors, descriptors and coordinates on the host: worked examples, and mistakes."""

import copy
import pickle

import matplotlib
import numpy as np
import pytest

import tegula as tg
from tegula.views import (
    Embed,
    Indexing,
    Merge,
    Pad,
    PassThrough,
    TensorAdaptor,
    TensorDescriptor,
    TensorView,
    Unmerge,
    Xor,
    adaptor_coordinate_is_valid,
    adaptor_coordinate_is_valid_assuming_top_index_is_valid,
    chain,
    make_tensor_adaptor_coordinate,
    move_tensor_adaptor_coordinate,
)
from tests.support import kernel_of

IM2COL = (
    TensorDescriptor.packed([3, 3])
    .transform([Pad(3, 1, 1)] * 2, [[0], [1]], [[0], [1]])
    .transform([Embed([2, 2], [1, 2])] * 2, [[0], [1]], [[0, 1], [2, 3]])
    .transform([Merge([2, 2])] * 2, [[1, 3], [0, 2]], [[0], [1]])
)


def offsets(descriptor):
    return make_tensor_adaptor_coordinate(descriptor, list(np.indices(descriptor.lengths))).offset.tolist()


def test_im2col():
    assert offsets(IM2COL) == [[-4, -3, -1, 0], [-2, -1, 1, 2], [2, 3, 5, 6], [4, 5, 7, 8]]
    assert make_tensor_adaptor_coordinate(IM2COL, [2, 1]).hidden == (3, 1, 0, 2, 1, 0, 1, 1, 0, 2, 1)
    values = np.asarray(TensorView(np.arange(1, 10), IM2COL))
    assert values.tolist() == [[0, 0, 0, 1], [0, 0, 2, 3], [0, 4, 0, 7], [5, 6, 8, 9]]


def test_a_move_carries():
    merged = TensorDescriptor.strided([2, 3, 4], [100, 10, 1]).transform([Merge([2, 3, 4])], [[0, 1, 2]], [0])
    coord, change = move_tensor_adaptor_coordinate(merged, make_tensor_adaptor_coordinate(merged, [11]), [1])
    assert (coord.hidden, change) == ((100, 1, 0, 0, 12), (77,))
    past = make_tensor_adaptor_coordinate(merged, [24])
    assert past.offset == 200
    assert adaptor_coordinate_is_valid_assuming_top_index_is_valid(merged, past)
    assert not adaptor_coordinate_is_valid(merged, past)


def test_swizzle():
    swizzled = TensorDescriptor.packed([4, 4]).transform([Xor(4, 4)], [[0, 1]], [[0, 1]])
    assert offsets(swizzled) == [[0, 1, 2, 3], [5, 4, 7, 6], [10, 11, 8, 9], [15, 14, 13, 12]]


def test_a_move_skips_what_the_step_cannot_reach():
    table = np.array([2, 0, 1])
    rows = TensorDescriptor.packed([3, 4]).transform([Indexing(3, table), PassThrough(4)], [0, 1], [0, 1])
    coord = make_tensor_adaptor_coordinate(rows, [0, 0])
    table[0] = 0
    assert move_tensor_adaptor_coordinate(rows, coord, [0, 3])[0].offset == 11


def test_chains():
    split = TensorAdaptor([Unmerge([2, 2]), PassThrough(4)], [0, 1], [[0, 2], 1])
    join = TensorAdaptor([Merge([4, 2, 2])], [[1, 2, 0]], [0])
    assert make_tensor_adaptor_coordinate(chain(split, join), [13]).bottom == (2, 3)
    whole = chain(IM2COL, split, join)
    assert isinstance(whole, TensorDescriptor)
    assert whole == chain(IM2COL, chain(split, join))
    assert offsets(whole) == np.reshape(offsets(IM2COL), (2, 2, 4)).transpose(2, 1, 0).ravel().tolist()


def test_spans():
    aligned = TensorDescriptor.aligned([2, 2, 3], 4)
    assert offsets(aligned) == [[[0, 1, 2], [4, 5, 6]], [[8, 9, 10], [12, 13, 14]]]
    backwards, empty = TensorDescriptor.strided([3], [-2], 5), TensorDescriptor.strided([0, 3], [-9, 9])
    assert [each.span for each in (aligned, backwards, empty, IM2COL)] == [15, 6, 0, 9]


def test_layouts_are_immutable_values():
    view = TensorView(np.arange(9.0), IM2COL, "add")
    for thing, field in (Pad(1, 2, 3), "arguments"), (IM2COL, "transforms"), (view, "op"):
        with pytest.raises(AttributeError):
            setattr(thing, field, None)
    assert len({Pad(1, 2, 3), Pad(1, 2, 3), IM2COL, copy.deepcopy(IM2COL)}) == 2
    assert np.array_equal(pickle.loads(pickle.dumps(view)), view)
    assert (view.ndim, view.dtype, view.descriptor) == (2, np.float64, IM2COL)
    assert repr(view).startswith("TensorView(shape=(4, 4), dtype=float64, op='add', transforms=[Unmerge, Pad")


def test_tables_compare_by_their_entries():
    taken = [TensorView(np.zeros(3)).take(0, table).descriptor for table in ([1, 2], [1, 2], [2, 1], [1])]
    assert [each == taken[0] for each in taken] == [True, True, False, False]
    assert len(set(taken)) == 3


def test_numpy_integers_and_arrays_serve_as_axes_lengths_and_indices():
    x, order, widths = np.arange(24), np.argsort([1, 2, 0]), np.array([[1, 0], [0, 2], [0, 0]])
    view = TensorView(x).split(np.int8(0), np.array([2, -1, 4])).permute(order).pad(widths)
    assert np.array_equal(view, np.pad(x.reshape(2, 3, 4).transpose(order), widths))
    flat = TensorDescriptor.packed(np.array([2, 3])).transform([Merge([3, 2])], np.array([[1, 0]]), [0])
    assert make_tensor_adaptor_coordinate(flat, np.array([1])).offset == 3
    assert make_tensor_adaptor_coordinate(IM2COL, np.indices([4, 4])).offset.tolist() == offsets(IM2COL)


def test_a_view_on_the_host_iterates_over_its_first_axis():
    view = TensorView(np.arange(6).reshape(2, 3)).permute(1, 0)
    assert (len(view), [np.asarray(row).tolist() for row in view]) == (3, [[0, 3], [1, 4], [2, 5]])


def test_a_transform_of_unknown_reach_is_refused():
    class Doubling(PassThrough):
        def lower(self, upper):
            return (2 * upper[0],)

    with pytest.raises(tg.TegulaError, match="a stage is made of transforms"):
        TensorAdaptor([Doubling(4)], [0], [0])


def test_plot_shows_offsets_and_marks_invalid_cells():
    matplotlib.use("agg")
    labels = [text.get_text() for text in IM2COL.plot().texts]
    assert " ".join(labels).replace("\N{MULTIPLICATION SIGN}", "-") == "- - - 0 - - 1 2 - 3 - 6 4 5 7 8"


ON_GRID = "TensorDescriptor.packed([n, 6]).transform"
MISTAKES = {
    f"{ON_GRID}([Pad(5, 1, 1), PassThrough(6)], [0, 1], [0, 1])": r"Pad is made for .* \[5\].* \[4\]",
    f"{ON_GRID}([Merge([6, n])], [[0, 1]], [0])": r"Merge is made for the lengths \[6, 4\].* \[4, 6\]",
    f"{ON_GRID}([Xor(n, 6)], [[0, 1]], [[0, 1]])": "Xor needs a power of two of columns, but got 6",
    f"{ON_GRID}([Merge([n, 6])], [[0, 0]], [0])": r"lower_dims of \[Merge\] are \[\[0, 0\]\]",
    f"{ON_GRID}([PassThrough(n)], [0], [0])": "must name each of 2 dimensions once",
    f"{ON_GRID}([Merge([n, 6])], [[0, 1]], [1])": r"upper_dims of \[Merge\] are \[\[1\]\]",
    f"{ON_GRID}([Merge([n, 6])], [[0]], [0])": "Merge needs 2 constants in lower_dims",
    f"{ON_GRID}([Merge], [[0]], [0])": "a stage is made of transforms",
    "x.split(0, [5, n])": r"Unmerge into \[5, 4\] makes 20 positions.* length 24",
    "x.split(0, [n * 2**30, 2**32, 24])": r"Unmerge: the product of .* is past the limit",
    "x.split(0, [-n, -6])": "Unmerge: a length is -[46]",
    "x.pad([(1, -n)])": "Pad: the padding is -4",
    "x.pad([n * 2**45])": "Pad: the padded length",
    "x.pad([1, 1])": "2 widths",
    "x.windows(0, 2, n - 4)": "windows: the stride is 0",
    "x.windows(0, n * 2**30, 1, 2**32)": "windows: the product",
    "x.permute(1)": "permute needs distinct constant axes below 1",
    "x[None][n]": r"Freeze\(4\) reaches outside a dimension of length 1",
    "x[None][-n]": "Freeze: the index -4 is outside a dimension of length 1",
    "x.split(0, [-1, -1])": "only one length, but 2 are -1",
    "x.take(0, [[1], [1, 2]])": "Indexing needs a table of integers",
    "x[::0]": "Slice: the step",
    "x.transform([Embed([n + 1], [2**62])], [0], [0])": r"Embed\(\[5\], \[4611686018427387904\], 0\) reaches",
    "x.transform([Embed([n], [-1])], [0], [0])": "Embed.* reaches outside a dimension of length 24",
    "Embed([n, 2], [1])": "2 lengths, but 1 coefficients",
    "x.transform([Offset(21, n)], [0], [0])": r"Offset\(21, 4\) reaches outside",
    "x.transform([Modulo(21 + n, 99)], [0], [0])": r"Modulo\(25, 99\) reaches outside",
    "Modulo(n - 4, 9)": "Modulo: the modulus is 0",
    "Slice(24, n, 25)": "Slice from 4 to 25 is no part of a dimension of length 24",
    "Indexing(n, x)": "Indexing needs a table of integers",
    "PassThrough(n / 2)": "PassThrough: the length must be an integer",
    "TensorView(x, TensorDescriptor.packed([n, 7]))": r"Unmerge of lengths \[4, 7\] spans 28 .* has 24",
    "TensorView(x, TensorDescriptor.strided([n], [8]))": "Embed .* spans 25 elements, but its buffer has 24",
    "TensorDescriptor.strided([n], [-1], 2)": "Embed .* reaches below offset 0",
    "TensorView(x[n:], TensorDescriptor.packed([2]))": "needs a plain array",
    "TensorView(x, op='mul')": "set, add, atomic_add, atomic_max",
    "chain(x.descriptor, TensorAdaptor.identity([n, 6]))": "1 top dimensions cannot meet 2",
    "chain(x.descriptor, TensorAdaptor([Pad(n, 1, 1)], [0], [0]))": r"Pad is made for the lengths \[4\]",
    "make_tensor_adaptor_coordinate(x.descriptor, [n, n])": "2 entries, but there are 1 top",
    "x.get_vectorized_elements([n], 4)": "make_tensor_adaptor_coordinate",
}
NAMES = {name: getattr(tg.views, name) for name in tg.views.__all__}


@pytest.mark.parametrize("code", MISTAKES)
def test_mistakes_are_named_alike_on_the_host_and_in_kernels(code, backend):
    with pytest.raises(tg.TegulaError, match=MISTAKES[code]):
        eval(code, NAMES | {"x": TensorView(np.zeros(24)), "n": 4})
    with pytest.raises((tg.CompileError, tg.LaunchError), match=MISTAKES[code]):
        kernel_of(["x", "n"], f"y = {code}", **NAMES)[1](np.zeros(24), 4)
