"""Constant tiles. Triton has no such thing, so assembly puts the bytes into the kernel's module."""

from __future__ import annotations

import math

import numpy as np

from tegula.backends.triton import tiles
from tegula.backends.triton.block import GpuBlock
from tegula.backends.triton.memory import as_pointer, read
from tegula.backends.triton.source import Code, GpuVal, where
from tegula.ir.nodes import Op
from tegula.ir.tables import elements_of
from tegula.ir.types import int32, int64, uint8

# So few selects cost less than a trip to memory.
_MOST_SELECTS = 16

_PTX = "{{ .global .align 16 .b64 table[] = {{{words}}}; mov.u64 $0, table; }}"
# The relocations count from their own places, which are 4 and 12 bytes after what `s_getpc_b64` gives.
_AMDGCN = """.pushsection .rodata
.p2align 4
.Ltable${{:uid}}:
.quad {words}
.popsection
s_getpc_b64 vcc
s_add_u32 vcc_lo, vcc_lo, .Ltable${{:uid}}@rel32@lo+4
s_addc_u32 vcc_hi, vcc_hi, .Ltable${{:uid}}@rel32@hi+12
s_mov_b64 $0, vcc"""
_ASSEMBLY = {"cuda": (_PTX, "=l"), "hip": (_AMDGCN, "=s,~{vcc},~{scc}")}


def table(block: GpuBlock, op: Op) -> GpuVal:
    code, dtype, shape = block.code, op.result.dtype, op.result.shape
    lanes, places = tiles.padded(shape), code.constant(0, int32)
    for axis, extent in enumerate(shape):
        places = places * extent + code.positions(lanes, axis)
    if math.prod(shape) <= _MOST_SELECTS:
        first, *rest = elements_of(op).ravel().tolist()
        chosen = code.constant(first, dtype)
        for place, number in enumerate(rest, 1):
            chosen = where(places.eq(place), number, chosen)
        return chosen
    start = as_pointer(_address(code, elements_of(op).tobytes()), uint8 if dtype.is_bool else dtype)
    pointers = code.elementwise(f"{start} + {places}", start.dtype, start, places)
    return read(pointers, tiles.inside(code, shape), start.like(0), unchanging=True).to(dtype)


def _address(code: Code, data: bytes) -> GpuVal:
    words = np.frombuffer(data + bytes(-len(data) % 8), "<u8").tolist()
    template, constraints = _ASSEMBLY[code.platform]
    text = template.format(words=",".join(map(hex, words)))
    return code.value(
        f"tl.inline_asm_elementwise({text!r}, {constraints!r}, [], tl.int64, True, 1)", int64, ()
    )
