"""The CPU's code is specialised on tiny packed last axes, and nothing else is."""

import numpy as np
import pytest

import tegula as tg
from tegula.host.arrays import as_array


def copy_with_layout(out, layout, x):
    tg.store(tg.load(x, [8, 8, 8], offsets=[0, 0, 0], pad_value=-1), out, offsets=[0, 0, 0])
    tg.store(tg.array([*x.shape, *x.strides]), layout, offsets=[0])


def double(out, x):
    tg.store(2 * tg.load(x, [8, 3], tile_id=[tg.block_idx(), 0]), out, tile_id=[tg.block_idx(), 0])


def numbered(*shape):
    return np.arange(np.prod(shape), dtype=np.int32).reshape(shape)


LAYOUTS = [
    (numbered(5, 6, 7), ()),
    (numbered(5, 6, 3), (3,)),
    (numbered(10, 7, 3)[::-2], (3,)),
    (numbered(5, 6, 4)[..., :3], ()),
    (numbered(5, 6, 4), (4,)),
    (numbered(5, 6, 3)[..., ::-1], ()),
    (numbered(5, 3, 3), (3, 3)),
    (numbered(5, 4, 3)[:, :3], (3,)),
    (numbered(1, 4, 3), (4, 3)),
    (numbered(5, 3, 3).transpose(0, 2, 1), ()),
    (numbered(5, 3, 1), ()),
    (np.ndarray((5, 2, 2), np.int32, numbered(30), strides=(17, 8, 4)), (2,)),
]


@pytest.mark.parametrize(("array", "packed"), [*LAYOUTS, (numbered(3), ()), (numbered(2, 3), (3,))])
def test_which_axes_are_packed(array, packed):
    assert as_array("x", array).packed == packed


def test_each_layout_runs_its_own_code(misses, traces):
    kernel = tg.jit(copy_with_layout)
    for is_first in True, False:
        for x, _ in LAYOUTS[:-1]:
            out, layout = np.zeros((8, 8, 8), np.int32), np.zeros(6, np.int64)
            kernel[1](out, layout, x)
            assert (out == np.pad(x, [(0, 8 - n) for n in x.shape], constant_values=-1)).all()
            assert layout[:5].tolist() == [*x.shape, *(stride // 4 for stride in x.strides[:2])]
        if is_first:
            misses.clear()
    assert not misses
    assert len(traces) == len({(packed, as_array("x", x).unit_axis) for x, packed in LAYOUTS[:-1]})


def test_packed_axes_beside_a_stride_in_bytes(misses):
    kernel, (x, _) = tg.jit(copy_pairs), LAYOUTS[-1]
    for _ in range(2):
        out = np.zeros(x.shape, np.int32)
        kernel[1](out, x)
        assert (out == x).all()
    assert len(misses) == 1


def copy_pairs(out, x):
    tg.store(tg.load(x, [8, 2, 2], offsets=[0, 0, 0]), out, offsets=[0, 0, 0])


def test_only_the_cpu_code_knows_the_extent(tmp_path):
    kernel = tg.jit(double)
    packed, wide = (kernel.compile(numbered(9, n), numbered(9, n)) for n in (3, 5))
    assert len(packed.text("tile")) < len(wide.text("tile"))
    assert packed.text("pto1") == wide.text("pto1")
    objects = []
    for compiled in packed, wide:
        compiled.export(tmp_path / "double")
        objects.append((tmp_path / "double.o").read_bytes())
    assert objects[0] == objects[1]


def test_a_packed_extent_is_no_constant_to_the_author():
    @tg.jit
    def kernel(x):
        tg.store(tg.arange(x.shape[1]), x, offsets=[0, 0])

    with pytest.raises(tg.CompileError, match="compile time"):
        kernel[1](numbered(9, 3))
