"""The code of a kernel owes nothing to what was compiled before it, and compiling leaves no trace."""

import gc

import numpy as np
import pytest

import tegula as tg


def product(out, a, b):
    row, column, total = tg.block_idx(0), tg.block_idx(1), 0.0
    for k in range(tg.ceildiv(a.shape[1], 8)):
        total += tg.load(a, [8, 8], tile_id=[row, k]) @ tg.load(b, [8, 8], tile_id=[k, column])
    tg.store(total - total.max(1, keep_dims=True), out, tile_id=[row, column])


def transposed(out, a, b):
    row, column = tg.block_idx(1), tg.block_idx(0)
    tg.store(tg.load(b, [8, 8], tile_id=[column, row]).T, out, tile_id=[row, column])


def llvm_text(function):
    return tg.jit(function).compile(*np.zeros((3, 9, 9), np.float32)).text("llvm")


def test_the_same_kernel_gives_the_same_text():
    first = llvm_text(product)
    llvm_text(transposed)
    assert llvm_text(product) == first
    gc.collect()
    assert llvm_text(product) == first


def test_the_collector_is_left_as_it_was():
    with pytest.raises(tg.CompileError):
        tg.jit(product).compile(1, 2, 3)
    assert gc.isenabled()
    gc.disable()
    try:
        llvm_text(transposed)
        assert not gc.isenabled()
    finally:
        gc.enable()
