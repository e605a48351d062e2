"""A counter orders a block's other accesses, and atomics whose old values nobody reads stay cheap."""

import re

import numpy as np
import pytest

from tests.support import kernel_of

# Padding spares the kernels their assertions, which have fences of their own on AMD.
LOAD = "t = tg.load(common, [4096], offsets=[0], pad_value=0)\n"
COUNT = "arrived = tg.atomic_add(1, counter, [0])\n"
STORE = "tg.store(t * 2, out, tile_id=[tg.block_idx()])\n"
CLEAR = "if arrived == tg.block_num() - 1:\n    tg.store(tg.zeros([4096]), common, offsets=[0])\n"
PARAMETERS = "out", "common", "counter"
ATOMIC_INSTRUCTIONS = {
    "cuda:sm_90": r"\b(?:atom|red)\.global\S*",
    "hip:gfx942": r"\b(?:global|buffer|flat)_atomic",
}


def text(body, stage, target=None, dtype=np.int32):
    arrays = np.zeros(4096, np.float32), np.zeros(4096, np.float32), np.zeros(1, dtype)
    return kernel_of(PARAMETERS, body).compile(*arrays, target=target).text(stage)


@pytest.mark.parametrize(
    "body",
    [
        LOAD + COUNT + STORE + CLEAR,
        LOAD + "arrived = 0\nif tg.block_idx() < 99:\n    " + COUNT + STORE + CLEAR,
        LOAD + "arrived = 0\nfor _ in range(out.size):\n    " + COUNT + STORE + CLEAR,
        LOAD + "tg.atomic_add(1, counter, [0])\n" + STORE + COUNT + CLEAR,
        LOAD + "arrived = tg.atomic_add(t.to(tg.int32), counter, [0]).max()\n" + CLEAR,
    ],
    ids=["plain", "in a branch", "in a loop", "unread", "as its value"],
)
def test_the_cpu_loads_before_a_later_counter(body):
    before, after = text(body, "loops").split("atomic add", 1)
    assert re.search(r"= .*common\[", before) and not re.search(r"(=|<-) .*common\[", after)


def test_the_cpu_fuses_no_store_across_a_counter():
    body = LOAD + STORE + COUNT + "tg.store(t.to(tg.int32), counter, offsets=[1])\n"
    loops = text(body + "tg.store(arrived, counter, offsets=[0])", "loops")
    assert loops.index("out[") < loops.index("atomic add")


def test_a_histogram_leaves_loads_where_they_are_used():
    loops = text(LOAD + COUNT + STORE + "tg.store(t, common, offsets=[0])", "loops")
    assert loops.index("atomic add") < loops.index("common[")


@pytest.mark.parametrize("dtype", [np.int32, np.float32])
def test_aarch64_acquires_and_releases_only_for_a_counter(dtype):
    counting = text(LOAD + COUNT + STORE + CLEAR, "asm", "aarch64", dtype)
    adding = text(LOAD + COUNT + STORE, "llvm", "aarch64", dtype)
    # Unaligned elements take a lock, which is one such pair.
    assert counting.count("ldaxr") > 1 and counting.count("stlxr") > 1
    assert "monotonic" in adding and not re.search("acq_rel|acquire|release", adding)


@pytest.mark.parametrize("dtype", [np.int32, np.int8])
@pytest.mark.parametrize("target", ATOMIC_INSTRUCTIONS)
def test_a_gpu_puts_a_counter_between_barriers_and_fences(target, dtype):
    pytest.importorskip("triton")
    body = LOAD + COUNT + STORE + CLEAR
    source = text(body, "triton", target, dtype)
    assert re.search(r"tl\.load.*debug_barrier.*tl\.atomic.*debug_barrier.*tl\.store", source, re.S)
    atomic = ATOMIC_INSTRUCTIONS[target]
    if target.startswith("cuda"):
        steps = r"ld\.global", r"bar\.sync", atomic + "acq_rel", r"bar\.sync", r"st\.global"
    else:
        steps = "_load_dword", "s_barrier", "buffer_wbl2 sc1", atomic, "buffer_inv sc1", "s_barrier"
    assert re.search(".*".join(steps), text(body, "asm", target, dtype), re.S)


@pytest.mark.parametrize("target", ATOMIC_INSTRUCTIONS)
def test_a_gpu_adds_without_fences_when_no_old_value_is_read(target):
    pytest.importorskip("triton")
    assembly = text(LOAD + COUNT + STORE, "asm", target)
    assert re.search(ATOMIC_INSTRUCTIONS[target], assembly)
    assert not re.search(r"bar\.sync|acq_rel|\.release|s_barrier|buffer_wbl2|buffer_inv", assembly)


def test_the_last_block_may_overwrite_what_the_others_have_loaded():
    kernel, out = kernel_of(PARAMETERS, LOAD + COUNT + STORE + CLEAR), np.empty(64 * 4096, np.float32)
    for _ in range(2000):
        kernel[64](out, np.ones(4096, np.float32), np.zeros(1, np.int32))
        assert out.min() == 2
