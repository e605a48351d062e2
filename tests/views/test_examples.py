"""The examples, and the code of the manual."""

import re
import runpy
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.nn import functional

import tegula as tg
from examples import conv2d, max_pool, paged_attention, repack
from tests.ops import reference
from tests.ops.reference import assert_close, normal
from tests.support import define

ROOT = Path(__file__).parents[2]


def channels_first(array):
    return torch.from_numpy(array).double().permute(0, 3, 1, 2)


@pytest.mark.parametrize(("stride", "padding", "dilation"), [(1, 0, 1), (2, 1, 1), (3, 4, 2)])
def test_conv2d(backend, stride, padding, dilation):
    x, weight = normal(2, 13, 11, 19), normal(3, 2, 19, 70)
    filters = torch.from_numpy(weight).double().permute(3, 2, 0, 1)
    expected = functional.conv2d(channels_first(x), filters, None, stride, padding, dilation)
    options = {"tile": (64, 64, 32)} if backend == "triton" else {}
    found = conv2d.conv2d(x, weight, stride, padding, dilation, **options)
    assert_close(found, expected.permute(0, 2, 3, 1).numpy())


@pytest.mark.parametrize(("size", "stride", "padding"), [(2, 2, 0), (3, 2, 1), (5, 1, 2)])
def test_max_pool(backend, size, stride, padding):
    x = normal(2, 9, 10, 70) - 5
    expected = functional.max_pool2d(channels_first(x), size, stride, padding).permute(0, 2, 3, 1)
    assert np.array_equal(max_pool.max_pool(x, size, stride, padding), expected)


@pytest.mark.parametrize(("rows", "columns"), [(16, 16), (1, 32), (7, 3)])
def test_repack(backend, rows, columns):
    matrix = normal(50, 150)
    padded = np.pad(matrix, [(0, -50 % rows), (0, -150 % columns)])
    blocks = repack.to_blocks(matrix, rows, columns)
    assert np.array_equal(blocks, padded.reshape(len(padded) // rows, rows, -1, columns).swapaxes(1, 2))
    assert np.array_equal(repack.from_blocks(blocks, matrix.shape), matrix)


def paged(slots):
    lengths, tables = np.array([300, 1, 0, 2 * slots]), np.full((4, 300 // slots + 2), -1, np.int32)
    pages = iter(np.random.default_rng(0).permutation(80))
    for table, length in zip(tables, lengths):
        table[: -(-length // slots)] = [next(pages) for _ in range(0, length, slots)]
    return normal(4, 6, 24), normal(80, slots, 2, 24), normal(80, slots, 2, 24, seed=1), tables, lengths


@pytest.mark.parametrize("slots", [16, 5])
def test_paged_attention(backend, slots):
    q, keys, values, tables, lengths = arguments = paged(slots)
    for found, query, table, length in zip(paged_attention.paged_attention(*arguments), q, tables, lengths):
        k, v = (cache[table].reshape(1, -1, 2, 24)[:, :length].swapaxes(1, 2) for cache in (keys, values))
        assert_close(found, reference.attention(query[None, :, None], k, v)[0, :, 0])


def test_paged_attention_refuses_a_missing_page(backend):
    *arrays, tables, lengths = paged(16)
    tables[0, 9] = 80
    with pytest.raises(tg.LaunchError, match="entry 9 is 80, outside a dimension of length 80"):
        paged_attention.paged_attention(*arrays, tables, lengths)


@pytest.mark.parametrize("example", [conv2d, max_pool, repack, paged_attention])
def test_examples_run_as_scripts(example, capsys):
    runpy.run_path(example.__file__, run_name="__main__")
    assert "[[" in capsys.readouterr().out


def test_the_manual_runs_and_names_everything():
    text = (ROOT / "docs/views.md").read_text()
    define("\n".join(re.findall(r"```python\n(.*?)```", text, re.DOTALL)))
    assert [name for name in tg.views.__all__ if not re.search(rf"\b{name}\b", text)] == []
    assert all((ROOT / "docs" / path).exists() for path in re.findall(r"\]\((\S+\.p\w+)\)", text))
