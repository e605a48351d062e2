"""What an Ascend a3 core can do and hold."""

from __future__ import annotations

from collections.abc import Mapping

from tegula.errors import CompileError
from tegula.ir.ops import OPS
from tegula.ir.types import DTYPES, DType
from tegula.passes.buffer_plan import Lifetime, plan_buffers
from tegula.pto.instructions import INSTRUCTIONS
from tegula.pto.syntax import Place, PtoFunction, PtoOp, span_of
from tegula.pto.types import Buffer

ROW_BYTES = 32
"""Each row of a tile is a multiple of this."""
BOX_EXTENT = 16
"""The extents of a matrix operand are multiples of this, and its rows of ROW_BYTES."""
NEEDS_SCRATCH = {
    f"pto.t{name}" for name in ("rowsum", "rowmax", "rowmin", "trans", "xor", "xors", "rem", "rems")
}
"""The assembler supplies scratch tiles, but to these only if every valid shape is constant."""
_CAPACITY_KIB = {"vec": 192, "mat": 512, "left": 64, "right": 64, "acc": 128}
_MOVES = {("vec", "vec"), ("mat", "left"), ("mat", "right")}
_PRODUCT_TYPES = {DTYPES[name] for name in ("float16", "bfloat16", "float32", "int8")}

CONVERSIONS = {
    (DTYPES[source], DTYPES[target])
    for source, targets in {
        "float32": "float16 bfloat16 int16 int32 int64 float32",
        "float16": "float32 int32 int16 int8 uint8",
        "bfloat16": "float32 int32",
        "int16": "float16 float32",
        "int32": "float32 int16 int64",
        "int64": "float32 int32",
        "int8": "float16",
        "uint8": "float16",
    }.items()
    for target in targets.split()
}


def refusal(place: Place, reason: str) -> CompileError:
    return CompileError(f"cannot export to PTO level 2: {reason}", span_of(place))


def takes_scalar(step: str, dtype: DType) -> bool:
    """Whether an elementwise step can have a scalar as its second operand."""
    return dtype.kind != "u" and (dtype.bits <= 16 or OPS[step].kinds not in ("iu", "biu"))


def check_operations(function: PtoFunction) -> None:
    for op in function.body.walk():
        if op.name not in INSTRUCTIONS:
            continue
        instruction = INSTRUCTIONS[op.name]
        tiles = [value.type for value in op.inputs() if isinstance(value.type, Buffer)]
        is_product = instruction.form == "matmul"
        dtype = tiles[-2 if is_product else 0 if instruction.output == "mask" else -1].element.dtype
        if dtype not in (_PRODUCT_TYPES if is_product else instruction.a3):
            raise refusal(op.place, f"a3 has no {op.name} for {dtype}; convert with .to first")
        if op.name == "pto.tmov" and (tiles[0].loc, tiles[1].loc) not in _MOVES:
            raise refusal(
                op.place,
                "on a3 the operands of a matrix product come straight from loads, and its result goes "
                "only to another product's accumulator or to a store; do other work in a second kernel",
            )


def check_capacity(lifetimes: Mapping[PtoOp, Lifetime]) -> None:
    for loc, capacity in _CAPACITY_KIB.items():
        here = {alloc: lifetime for alloc, lifetime in lifetimes.items() if alloc.result.type.loc == loc}
        offsets, size = plan_buffers(here, ROW_BYTES)
        for alloc, offset in offsets.items():
            if offset + here[alloc].size > capacity * 1024:
                need = f"the live tiles take {-(-size // 1024)} KiB"
                raise refusal(
                    alloc.place, f"{need}, but the {loc} buffer holds {capacity} KiB; use smaller tiles"
                )
