"""What to write instead, for habits from NumPy, torch and other kernel languages."""

from __future__ import annotations

import difflib
import types
from typing import Any

from tegula.ir.types import as_dtype
from tegula.language.operands import describe
from tegula.language.tensor import Tensor
from tegula.language.tile import Tile

_CONVERT = ".to(dtype)"
_ELSEWHERE = {
    "all": "(t != 0).min()",
    "any": "(t != 0).max()",
    "astype": _CONVERT,
    "cast": _CONVERT,
    "cat": "tg.concat",
    "cdiv": "tg.ceildiv",
    "clip": "tg.clamp",
    "concatenate": "tg.concat",
    "dot": "tg.matmul",
    "flatten": ".reshape(-1)",
    "float": ".to(tg.float32)",
    "half": ".to(tg.float16)",
    "item": "float(t) or int(t)",
    "max": "tg.reduce_max or tg.maximum",
    "mean": "tg.reduce_mean",
    "min": "tg.reduce_min or tg.minimum",
    "num_programs": "tg.block_num",
    "numel": ".size",
    "ones": "tg.full(shape, 1.0)",
    "permute": ".transpose(*axes)",
    "prod": "tg.reduce_prod",
    "program_id": "tg.block_idx",
    "sorted": "tg.sort",
    "sum": "tg.reduce_sum",
    "unsqueeze": ".expand_dims(axis)",
    "view": ".reshape(*shape)",
}


def no_attribute(owner: object, name: str) -> str:
    close = difflib.get_close_matches(name, [known for known in dir(owner) if not known.startswith("_")], 1)
    if isinstance(owner, Tensor) and hasattr(Tile, name):
        advice = owner.instead_of_tile
    elif name in _ELSEWHERE and (isinstance(owner, Tile) or getattr(owner, "__name__", "") == "tegula"):
        advice = f"; use {_ELSEWHERE[name]}"
    else:
        advice = f"; did you mean {close[0]}?" if close else ""
    return f"{describe(owner)} has no attribute {name}{advice}"


def cannot_call(callee: Any) -> str:
    import tegula  # It imports this module.

    name = getattr(callee, "__name__", describe(callee))
    if isinstance(callee, type) and as_dtype(callee):
        advice = f"convert with .to(tg.{as_dtype(callee)})"
    elif isinstance(callee, types.FunctionType) and not callee.__module__.startswith(("numpy", "torch")):
        advice = "decorate it with @tg.jit"
    else:
        advice = (
            f"use {f'tg.{name}' if name in tegula.__all__ else _ELSEWHERE.get(name, 'the functions of tg')}"
        )
    return f"{name} is ordinary Python, and cannot take a run-time value; {advice}"
