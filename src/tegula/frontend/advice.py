"""What to write instead, for habits from NumPy, torch and other kernel languages."""

from __future__ import annotations

import ast
import difflib
import types
from collections.abc import Collection, Sequence
from typing import Any

from tegula.frontend.source import KernelFunction
from tegula.ir.types import DType, as_dtype
from tegula.language.operands import describe, is_numeric, kind_of, shape_of
from tegula.language.tensor import Tensor
from tegula.language.tile import Tile


def _table(advice: dict[str, str]) -> dict[str, str]:
    return {name: text for names, text in advice.items() for name in names.split()}


_F_STRING = 'an f-string, as in print(f"sum {t.sum()}")'
_ELSEWHERE = _table(
    {
        "asarray": "tg.array",
        "empty empty_like": "tg.zeros, tg.full or tg.arange, or tg.load from an argument",
        "cast": ".to(dtype)",
        "atomic_xchg": "tg.atomic_exchange",
        "barrier debug_barrier syncthreads": "nothing: a block's loads and stores take effect in order",
        "bool": "tg.bool_",
        "cat concatenate hstack vstack": "tg.concat",
        "cdiv": "tg.ceildiv",
        "cdouble": "tg.complex128",
        "cfloat": "tg.complex64",
        "clip": "tg.clamp",
        "clone contiguous copy": "the tile itself, which never changes",
        "constexpr": "tg.ConstExpr",
        "device_assert static_assert": "assert",
        "device_print static_print": "print",
        "dot": "tg.matmul",
        "e inf nan pi": "the constant in `math`",
        "flatten ravel": ".reshape(-1)",
        "float": ".to(tg.float32)",
        "float8e4nv": "tg.float8_e4m3fn",
        "float8e5": "tg.float8_e5m2",
        "format str": _F_STRING,
        "gelu": "0.5 * t * (1 + tg.erf(t * 0.5**0.5))",
        "half": ".to(tg.float16)",
        "item": "float(t) or int(t)",
        "libdevice math": "the functions of tg itself, such as tg.exp",
        "logical_and logical_not logical_or logical_xor": "the operators & | ^ ~ on bool tiles",
        "make_block_ptr": "tg.load(x, shape, offsets=[...])",
        "masked_fill": "tg.where",
        "max": "tg.reduce_max or tg.maximum",
        "mean": "tg.reduce_mean",
        "min": "tg.reduce_min or tg.minimum",
        "newaxis": "None, as in t[:, None]",
        "next_power_of_2": "any extent: a tile's need not be a power of two",
        "num_programs": "tg.block_num",
        "numel": ".size",
        "ones": "tg.full(shape, 1.0)",
        "ones_like": "tg.full_like(t, 1)",
        "outer": "a[:, None] * b",
        "permute trans": ".T or .transpose(*axes)",
        "polar": "r * tg.exp(1j * angle)",
        "prod": "tg.reduce_prod",
        "program_id": "tg.block_idx",
        "set_backend": "`with tg.backend(name):`",
        "silu": "t * tg.sigmoid(t)",
        "softplus": "tg.relu(t) + tg.log1p(tg.exp(-abs(t)))",
        "sorted": "tg.sort",
        "square": "t * t",
        "sum": "tg.reduce_sum",
        "unsqueeze": ".expand_dims(axis)",
        "view_as_complex": "tg.complex(t[..., 0], t[..., 1])",
        "view_as_real": ".real and .imag",
        "view": ".reshape(*shape)",
    }
)
_OF_TENSORS = _table(
    {
        "data_ptr": "tg.load(x, shape, offsets=[...]), since there are no pointers",
        "load": "tg.load(x, shape, offsets=[...])",
        "numel": ".size",
        "store": "tg.store(value, x, offsets=[...])",
        "stride": ".strides[axis], though tg.load and tg.store follow strides themselves",
    }
)
_RENAMED_KEYWORDS = _table(
    {
        "dim dims": "axis",
        "keepdim": "keepdims",
        "other padding_option": "pad_value",
        "tile_id": "offsets",
    }
)
_NEEDLESS_KEYWORDS = _table(
    {
        "boundary_check mask": "edges need none; for other elements, use tg.where, or mask= of a store",
        "dtype out_dtype": "convert the result with .to(dtype)",
        "end": "each print is one line",
        "fp_downcast_rounding": 'give round_mode="rint" or "trunc"',
        "location": "the compiler places tiles",
        "out": "assign the result, since tiles never change",
    }
)
_CALL_EXAMPLES = _table(
    {
        "arange": "for a start, write start + tg.arange(lanes)",
        "atomic_add atomic_exchange atomic_max atomic_min": "the value comes first, and then the tensor",
        "atomic_cas": "the expected value comes first, and then the new one",
        "load store": "name the place, as tile_id=[...] or offsets=[...]",
        "tensor": "to make a tile, use tg.array, tg.zeros or tg.load",
    }
)

PUBLIC_NAMES: dict[str, Any] = {}
"""What `tg` has under each name, which the package fills in."""


def no_attribute(owner: object, name: str) -> str:
    is_language = isinstance(owner, Tile) or getattr(owner, "__name__", "") == "tegula"
    close = difflib.get_close_matches(name, [each for each in dir(owner) if not each.startswith("_")], 1, 0.7)
    if isinstance(owner, Tensor) and name in _OF_TENSORS:
        advice = f"; use {_OF_TENSORS[name]}"
    elif isinstance(owner, Tensor) and (hasattr(Tile, name) or name in _ELSEWHERE):
        advice = owner.instead_of_tile
    elif is_language and name in _ELSEWHERE:
        advice = f"; use {_ELSEWHERE[name]}"
    elif isinstance(owner, Tile) and name in PUBLIC_NAMES:
        advice = f"; use tg.{name}"
    elif isinstance(owner, DType) and name == "element_ty":
        advice = "; a tensor's .dtype is already that of its elements"
    elif isinstance(owner, types.FunctionType):
        advice = (
            f"; call it, as in {owner.__name__}(0)" if owner.__name__.startswith("block_") else "; call it"
        )
    elif close:
        advice = f"; did you mean {close[0]}?"
    else:
        advice = "; build it from the operations in the language reference" * is_language
    return f"{describe(owner)} has no attribute {name}{advice}"


def cannot_call(callee: Any) -> str:
    name = getattr(callee, "__name__", describe(callee))
    if isinstance(callee, type) and as_dtype(callee):
        advice = f"convert with .to(tg.{as_dtype(callee)})"
    elif isinstance(getattr(callee, "kernel", None), KernelFunction):
        return f"{name} is tuned, and so can only be launched; call {name}.kernel, and pass its constants"
    elif isinstance(getattr(callee, "__wrapped__", None), KernelFunction):
        return f"{name} has a decorator above @tg.jit, which is ordinary Python; remove that decorator"
    elif isinstance(callee, types.FunctionType) and not callee.__module__.startswith(("numpy", "torch")):
        advice = "decorate it with @tg.jit"
    else:
        advice = (
            f"use {f'tg.{name}' if name in PUBLIC_NAMES else _ELSEWHERE.get(name, 'the functions of tg')}"
        )
    return f"{name} is ordinary Python, and cannot take a run-time value; {advice}"


def not_callable(node: ast.Call, callee: object) -> str:
    if isinstance(callee, DType):
        return f"{callee} cannot be called; convert with .to(tg.{callee})"
    if isinstance(node.func, ast.Attribute) and node.func.attr in ("shape", "size") and len(node.args) == 1:
        owner, axis = ast.unparse(node.func.value), ast.unparse(node.args[0])
        return f"{ast.unparse(node.func)} cannot be called; write {owner}.shape[{axis}]"
    return f"{describe(callee)} cannot be called; remove the parentheses"


def about_call(name: str, keywords: Collection[str], parameters: Collection[str]) -> str:
    """What to change in a call that does not fit, ending in a separator; or nothing."""
    for keyword in (each for each in keywords if each not in parameters):
        if keyword in _NEEDLESS_KEYWORDS:
            return f"drop {keyword}=: {_NEEDLESS_KEYWORDS[keyword]}; "
        renamed = _RENAMED_KEYWORDS.get(keyword, keyword)
        if close := difflib.get_close_matches(renamed, list(parameters), 1, 0.7):
            return f"use {close[0]}= for {keyword}=; "
    return f"{_CALL_EXAMPLES[name]}; " if name in _CALL_EXAMPLES else ""


def about_operator(op: ast.AST, operands: Sequence[Any]) -> str | None:
    """The complaint about an operator that was meant as something else."""
    left, right = operands[0], operands[-1]
    if isinstance(op, ast.Mod) and isinstance(left, str):
        return f"% cannot format a run-time value; use {_F_STRING}"
    if not is_numeric(right):
        return None
    if (
        isinstance(op, ast.Add)
        and isinstance(left, Tensor)
        and isinstance(right, Tile)
        and right.dtype.is_integer
    ):
        read = f"tg.gather({left.name}, [indices])" if shape_of(right) else "tg.gather"
        return (
            f"{left} is not a pointer, and cannot be added to; read a tile from it with "
            f"tg.load({left.name}, shape, offsets=[start]) or {read}"
        )
    if (
        isinstance(op, ast.BitXor | ast.BitAnd | ast.BitOr)
        and is_numeric(left)
        and any(kind_of(each).dtype.is_float for each in operands)
    ):
        got = f"needs integers, but got {describe(left)} and {describe(right)}"
        if isinstance(op, ast.BitXor) and not isinstance(right, Tile):
            return f"bitwise_xor {got}; a power is written **"
        if isinstance(op, ast.BitAnd | ast.BitOr) and not isinstance(left, Tile):
            return f"this operator {got}; put each comparison in parentheses, as in (t > 0) & (t < 1)"
    return None
