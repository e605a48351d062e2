"""Checks are proved, hoisted or made once, and still stop a launch where they did."""

import numpy as np
import pytest

import tegula as tg
from tests.fuzz import indices
from tests.fuzz.cases import compare
from tests.support import kernel_of


def _usual_ops(kernel, *arguments):
    """The operations that run when each test of scalars passes."""

    def walk(region):
        for op in region.ops:
            yield op
            is_backstop = op.name == "if" and not op.regions[1].ops and op["condition"].made_by("bitwise_not")
            if op.regions and not is_backstop:
                yield from walk(op.regions[0])

    return list(walk(kernel.compile(*arguments).function.body))


def _checked_shapes(ops):
    return [op.joint_shape for op in ops if op.name == "check" and op.joint_shape]


_AT = np.arange(-2, 14)
_BORDERS = {
    "tg.clamp(i, 0, n - 1)": np.clip(_AT, 0, 9),
    "i % n": _AT % 10,
    "tg.minimum(abs(i), 2 * n - 2 - abs(i))": np.minimum(abs(_AT), 18 - abs(_AT)),
    "tg.where(i < 0, -i, tg.where(i >= n, 2 * n - 2 - i, i))": np.minimum(abs(_AT), 18 - abs(_AT)),
    "(i + 2) >> 1": (_AT + 2) >> 1,
    "i & 7": _AT & 7,
    "abs(i[:, None] - tg.arange(10)).argmin(1)": np.clip(_AT, 0, 9),
    "(i + 2) // 8 * (n // 2) + (i & 3)": (_AT + 2) // 8 * 5 + (_AT & 3),
}


@pytest.mark.parametrize("index", _BORDERS)
def test_scalars_stand_for_a_computed_index(index):
    body = f"""
        i, n = tg.block_idx() - 2 + tg.arange(16), x.shape[0]
        tg.store(tg.gather(x, [{index}]), out, offsets=[0])
    """
    kernel, out, x = kernel_of(["out", "x"], body), np.empty(16), np.arange(10.0)
    kernel[1](out, x)
    assert out.tolist() == _BORDERS[index].tolist()
    ops = _usual_ops(kernel, out, x)
    assert not _checked_shapes(ops)
    assert all(op["mask"].constant for op in ops if op.name == "load")
    with pytest.raises(tg.LaunchError, match="is outside axis 0 of x, whose extent is 0"):
        kernel[1](out, x[:0])


def test_a_loaded_index_is_checked_once_at_its_own_shape(backend):
    body = """
        rows, columns = tg.load(ids, [8], offsets=[0])[:, None], tg.arange(16)
        tg.store(tg.gather(x, [rows, columns]) + tg.gather(x, [rows, 15 - columns]), out, offsets=[0, 0])
    """
    kernel, x = kernel_of(["out", "x", "ids"], body), np.arange(64.0).reshape(4, 16)
    out, ids = np.empty((3, 16)), np.int32([3, 0, 2])
    kernel[1](out, x, ids)
    assert out.tolist() == (x[ids] + x[ids, ::-1]).tolist()
    with tg.backend("cpu"):
        assert _checked_shapes(_usual_ops(kernel, out, x, ids)) == [(8, 1)]
    with pytest.raises(tg.LaunchError, match="index -1 is outside axis 0 of x, whose extent is 4"):
        kernel[1](out, x, np.int32([3, -1, 4]))


def test_bytes_are_checked_only_against_a_short_axis():
    kernel = kernel_of(["counts", "x"], "tg.scatter_add(1, counts, [tg.load(x, [64], offsets=[0])])")
    x, counts = np.uint8([1, 9, 1]), np.zeros(10, np.int64)
    kernel[1](counts, x)
    assert counts.tolist() == np.bincount(x).tolist()
    assert not _checked_shapes(_usual_ops(kernel, counts, x))
    with pytest.raises(tg.LaunchError, match="index 9 is outside"):
        kernel[1](counts[:9], x)


def test_an_index_that_other_blocks_may_change_keeps_its_mask():
    body = "tg.store(tg.gather(x, [tg.load(x, [8], offsets=[0], pad_value=0)]), x, offsets=[0])"
    gather = [op for op in _usual_ops(kernel_of(["x"], body), np.arange(8)) if op.name == "load"][-1]
    assert gather["mask"].constant is None


def test_a_scalar_loop_is_tested_before_it_starts_and_faults_after_the_same_stores():
    kernel = kernel_of(["out", "x", "a", "b"], "for i in range(a, b):\n    out[i] = x[i] + x[i + 1]")
    out, x = np.zeros(8), np.arange(6.0)
    ops = _usual_ops(kernel, out, x, 0, 5)
    assert not {"check", "where"} & {op.name for loop in ops if loop.name == "loop" for op in loop.walk()}
    with pytest.raises(tg.LaunchError, match="index 6 is outside axis 0 of x"):
        kernel[1](out, x, 1, 8)
    assert out.tolist() == [0, 3, 5, 7, 9, 0, 0, 0]
    kernel[1](out, x, -1, 1)
    assert out.tolist() == [1, 3, 5, 7, 9, 0, 0, 5]


def test_a_loop_over_an_extent_needs_no_test():
    kernel = kernel_of(["x"], "for i in range(x.shape[0] - 1, 0, -1):\n    x[i] = x[i - 1]")
    kernel[1](x := np.arange(4))
    assert x.tolist() == [0, 0, 1, 2]
    assert not {"check", "if"} & {op.name for op in _usual_ops(kernel, x)}


def test_a_ragged_row_has_one_clamp():
    body = """
        total, stop = 0.0, ends[1]
        for at in range(ends[0], stop, 4):
            total += (tg.load(x[:stop], [4], offsets=[at]) * tg.load(y[:stop], [4], offsets=[at])).sum()
        out[0] = total
    """
    kernel, out, x = kernel_of(["out", "ends", "x", "y"], body), np.empty(1), np.arange(9.0)
    for start, stop, expected in (1, 7, 91), (-3, 3, 5), (7, 20, 113), (-4, -1, 0), (5, 2, 0):
        kernel[1](out, np.int32([start, stop]), x, x.copy())
        assert out[0] == expected
    [versions] = (op for op in _usual_ops(kernel, out, np.int32([0, 0]), x, x.copy()) if op.name == "if")
    names = [op.name for op in versions.regions[0].walk()]
    assert [name for name in names if name in ("minimum", "maximum", "loop", "check")] == ["minimum"]


@pytest.mark.parametrize("width", [8, 64])
def test_a_short_row_checks_each_index_as_it_gathers(width):
    body = f"out[0] = tg.gather(x, [tg.load(ids, [{width}], offsets=[0])]).sum()"
    kernel, out, x = kernel_of(["out", "x", "ids"], body), np.empty(1), np.arange(5.0)
    for count in 0, 3, 8, 50:
        kernel[1](out, x, ids := np.arange(count, dtype=np.int32) % 5)
        assert out[0] == ids[:width].sum()
        with pytest.raises(tg.LaunchError, match="index 5 is outside axis 0 of x"):
            kernel[1](out, x, np.int32([*ids[: width - 2], 5, -1]))
    assert ("vectors along" in kernel.compile(out, x, ids).text("loops")) == (width > 32)


def test_a_recurrence_stays_in_a_register(backend):
    kernel = kernel_of(["x"], "for i in range(2, x.shape[0]):\n    x[i] = x[i - 1] + x[i - 2]")
    for count in 0, 2, 7:
        kernel[1](x := np.ones(count, np.int64))
        assert x.tolist() == [1, 1, 2, 3, 5, 8, 13][:count]
    with tg.backend("cpu"):
        [loop] = (op for op in _usual_ops(kernel, x) if op.name == "loop")
    assert [op.name for op in loop.walk()].count("load") == 1


@pytest.mark.parametrize("seed", range(30))
def test_random_indices_agree_with_the_interpreter(seed):
    compare(indices.generate(seed)[0], ["cpu"])
