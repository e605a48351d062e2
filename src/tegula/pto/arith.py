"""The table of scalar operations."""

from __future__ import annotations

from typing import NamedTuple

from tegula.pto.instructions import COMPARISONS


class Arith(NamedTuple):
    step: str
    """The tile IR operation."""
    kinds: str
    unsigned: bool = False
    """It reads its operands as unsigned."""
    result_kinds: str = ""
    """Only a cast has these."""


_SIGNED = {
    "addi": "add",
    "subi": "sub",
    "muli": "mul",
    "divsi": "div",
    "floordivsi": "floor_divide",
    "remsi": "fmod",
    "minsi": "minimum",
    "maxsi": "maximum",
    "shli": "left_shift",
    "shrsi": "right_shift",
}
_UNSIGNED = {"divui": "div", "remui": "fmod", "minui": "minimum", "maxui": "maximum", "shrui": "right_shift"}
_FLOAT = {
    "addf": "add",
    "subf": "sub",
    "mulf": "mul",
    "divf": "div",
    "negf": "negative",
    "minimumf": "minimum",
    "maximumf": "maximum",
}

ARITH = {
    **{f"arith.{name}": Arith(step, "iu") for name, step in _SIGNED.items()},
    **{f"arith.{name}": Arith(step, "iu", unsigned=True) for name, step in _UNSIGNED.items()},
    **{f"arith.{name}": Arith(step, "f") for name, step in _FLOAT.items()},
    **{f"arith.{stem}i": Arith(f"bitwise_{stem}", "biu") for stem in ("and", "or", "xor")},
}
"""The operands and the result have one type."""

CASTS = {
    **{f"arith.{name}": Arith("convert", "biu", False, "biu") for name in ("index_cast", "extsi", "trunci")},
    **{f"arith.{name}": Arith("convert", "biu", True, "biu") for name in ("index_castui", "extui")},
    **{f"arith.{name}": Arith("convert", "f", False, "f") for name in ("extf", "truncf")},
    "arith.sitofp": Arith("convert", "iu", False, "f"),
    "arith.uitofp": Arith("convert", "biu", True, "f"),
    "arith.fptosi": Arith("convert", "f", False, "iu"),
}

PREDICATES = {
    sign + word: (step, swapped, sign == "u")
    for word, (step, swapped) in COMPARISONS.items()
    for sign in ([""] if word in ("eq", "ne") else ["s", "u"])
}
"""For `arith.cmpi`: the tile IR operation, whether the operands change places, and whether unsigned."""

QUERIES = ("pto.get_block_idx", "pto.get_block_num", "pto.get_subblock_idx", "pto.get_subblock_num")
"""Each gives an i64."""
SYNCS = ("pto.barrier", "pto.set_flag", "pto.wait_flag", "pto.record_event", "pto.wait_event")
"""Running in program order makes these needless."""
SECTIONS = ("pto.section.cube", "pto.section.vector")


def arith_name(step: str, kind: str) -> str | None:
    """The operation that does a step on signed integers, bools or floats."""
    fitting = (name for name, each in ARITH.items() if each.step == step and kind in each.kinds)
    return None if kind == "u" else next(fitting, None)


def predicate_name(step: str) -> str | None:
    return next((word for word, meaning in PREDICATES.items() if meaning == (step, False, False)), None)
