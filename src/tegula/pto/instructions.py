"""The table of PTO's tile instructions. Checking, lifting, both levels and the export derive from it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeVar

from tegula.ir.types import DTYPES, DType, Shape
from tegula.pto.syntax import PtoOp, PtoValue, Verbatim
from tegula.pto.types import Extents, Scalar, show_extents

T = TypeVar("T")

DOMAIN = "RCK"
"""An instruction works on R rows and C columns, and a matrix product sums over K."""
AXES = {
    **dict.fromkeys(("tile", "accumulator"), "RC"),
    # B is the number of bytes that hold C bits, and `*` is any extent.
    "mask": "RB",
    "column": "R1",
    "strip": "R*",
    **dict.fromkeys(("row", "bias"), "1C"),
    "left": "RK",
    "right": "KC",
    "transposed": "CR",
    "whole": "**",
}
"""For each role that a tile can play, the extents of it that take part. Other roles are no tiles."""


class Instruction(NamedTuple):
    name: str
    inputs: tuple[str, ...]
    """The role of each operand: a key of AXES, or "scalar", "index" or "window"."""
    output: str | None
    form: str
    """Names the rule that gives it its meaning."""
    steps: tuple[str, ...] = ()
    """The tile IR operations that fold the operands, from the left."""
    kinds: str = "iuf"
    a3: frozenset[DType] = frozenset(DTYPES.values())
    """The element types that Ascend a3 has it for."""
    scratch: bool = False
    """One more tile may follow the operands, and has no effect on the result."""
    in_place: bool = False
    """On a3 its destination may be one of its sources."""

    @property
    def follows_target(self) -> bool:
        """At level 2 it covers the valid region of its destination, rather than that of its sources."""
        return self.output == "tile" and self.form != "matmul"

    def roles(self, operands: Sequence[PtoValue]) -> tuple[str, ...]:
        swapped = self.name == "pto.tdivs" and operands and isinstance(operands[0].type, Scalar)
        return self.inputs[::-1] if swapped else self.inputs


INSTRUCTIONS: dict[str, Instruction] = {}

_TYPE_GROUPS = {"F": "float16 float32", **{str(bits): f"int{bits} uint{bits}" for bits in (8, 16, 32)}}
_BITWISE = {"and": "bitwise_and", "or": "bitwise_or", "xor": "bitwise_xor"}
_SHIFTS = {"shl": "left_shift", "shr": "right_shift"}
_EXTREMES = {"max": "maximum", "min": "minimum"}
_ARITHMETIC = {"add": "add", "sub": "sub", "mul": "mul", **_EXTREMES}


def _declare(name: str, inputs: str, output: str | None, form: str, steps: str = "", **traits: Any) -> None:
    if "a3" in traits:
        names = " ".join(_TYPE_GROUPS.get(word, word) for word in traits["a3"].split())
        traits["a3"] = frozenset(DTYPES[name] for name in names.split())
    INSTRUCTIONS[f"pto.{name}"] = Instruction(
        f"pto.{name}", tuple(inputs.split()), output, form, tuple(steps.split()), **traits
    )


def _elementwise(name: str, inputs: str, steps: str, *, in_place: bool = True, **traits: Any) -> None:
    _declare(name, inputs, "tile", "elementwise", steps, in_place=in_place, **traits)


def _binary(stem: str, step: str, **traits: Any) -> None:
    _elementwise(f"t{stem}", "tile tile", step, **traits)
    _elementwise(f"t{stem}s", "tile scalar", step, **traits)


def _declare_elementwise() -> None:
    for stem, step in {**_ARITHMETIC, "fmod": "fmod"}.items():
        _binary(stem, step, a3="F 16 32")
    _binary("div", "div", a3="F")
    _binary("rem", "remainder", a3="float32 32", scratch=True)
    for stem, step in {**_BITWISE, **_SHIFTS}.items():
        _binary(stem, step, kinds="iu", a3="8 16 32", scratch=stem == "xor", in_place=stem in _SHIFTS)
    _elementwise("tprelu", "tile tile", "prelu", a3="F", scratch=True, in_place=False)
    _elementwise("tlrelu", "tile scalar", "prelu", a3="F")
    for stem in ("add", "sub"):
        _elementwise(f"t{stem}c", "tile tile tile", f"{stem} add", in_place=False)
        _elementwise(f"t{stem}sc", "tile scalar tile", f"{stem} add", in_place=False)
    _elementwise("tabs", "tile", "abs", a3="F")
    _elementwise("tneg", "tile", "negative", a3="F 16 32")
    _elementwise("tnot", "tile", "bitwise_not", kinds="iu", a3="16")
    _elementwise("trelu", "tile", "relu", a3="F 32")
    for stem in ("exp", "log", "sqrt", "rsqrt"):
        _elementwise(f"t{stem}", "tile", stem, kinds="f", a3="F", scratch=stem == "rsqrt")
    _elementwise("trecip", "tile", "reciprocal", kinds="f", a3="F", in_place=False)
    _declare("tcmp", "tile tile", "mask", "compare", a3="F 32")
    _declare("tcmps", "tile scalar", "mask", "compare", a3="F 32")
    _declare("tsel", "mask tile tile", "tile", "select", a3="F bfloat16 16 32", scratch=True, in_place=True)
    _declare("tcvt", "tile", "tile", "convert", scratch=True)


def _declare_structured() -> None:
    for axis, line in (("row", "column"), ("col", "row")):
        _elementwise(f"t{axis}expand", line, "", in_place=False)
        for stem, step in {**_ARITHMETIC, "div": "div"}.items():
            other = "strip" if axis == "row" else "row"
            _elementwise(f"t{axis}expand{stem}", f"tile {other}", step, scratch=True, in_place=False)
        for stem, step in {"sum": "add", **_EXTREMES}.items():
            _declare(f"t{axis}{stem}", "tile", line, "reduce", step, a3="F int16 int32", scratch=True)
    _elementwise("texpands", "scalar", "", a3="F bfloat16 16 32")
    _declare("tmov", "tile", "tile", "move")
    _declare("tfillpad", "tile", "whole", "fill")
    _declare("ttrans", "tile", "transposed", "transpose", scratch=True)
    _declare("textract", "whole index index", "tile", "extract")
    _declare("tinsert", "tile index index", "whole", "insert")
    _declare("tmatmul", "left right", "accumulator", "matmul")
    _declare("tmatmul.acc", "accumulator left right", "accumulator", "matmul", in_place=True)
    _declare("tmatmul.bias", "left right bias", "accumulator", "matmul")
    _declare("tload", "window", "tile", "load")
    _declare("tstore", "tile window", None, "store")


_declare_elementwise()
_declare_structured()

SPELLINGS = {(each.steps, each.inputs): each for each in INSTRUCTIONS.values() if each.form == "elementwise"}
"""The elementwise instruction for some steps and roles."""


class Option(NamedTuple):
    """An attribute that chooses among words, written as `key = #pto<family word>`."""

    keys: tuple[str, ...]
    family: str
    meanings: dict[str, Any]
    default: str

    def word(self, op: PtoOp) -> str | None:
        """None if the attribute is malformed."""
        given = next((op.attributes[key] for key in self.keys if key in op.attributes), self.default)
        words = given.removesuffix(">").replace("<", " ").split() if isinstance(given, str) else []
        return words[-1] if words and words[-1] in self.meanings else None

    def stray_key(self, op: PtoOp) -> str | None:
        """Unknown attributes are passed over, so a misspelt key would silently choose the default."""
        prefixes = f"#pto<{self.family} ", f"#pto.{self.family}<"
        keys = (key for key, value in op.attributes.items() if str(value).startswith(prefixes))
        return next((key for key in keys if key not in self.keys), None)

    def of(self, op: PtoOp) -> Any:
        return self.meanings[self.word(op) or self.default]

    def attribute(self, meaning: Any) -> dict[str, Any]:
        word = next(word for word, known in self.meanings.items() if known == meaning)
        return {self.keys[0]: Verbatim(f"#pto<{self.family} {word}>")}


COMPARISONS = {
    "eq": ("equal", False),
    "ne": ("not_equal", False),
    "lt": ("less", False),
    "le": ("less_equal", False),
    "gt": ("less", True),
    "ge": ("less_equal", True),
}
"""The tile IR operation, and whether its operands change places."""
_ROUNDINGS = {word: word.lower() for word in ("RINT", "ROUND", "FLOOR", "CEIL", "TRUNC", "ODD")}

COMPARISON = Option(("cmpMode",), "cmp", COMPARISONS, "eq")
ROUNDING = Option(("rmode",), "round_mode", {**_ROUNDINGS, "CAST_RINT": "rint", "NONE": None}, "RINT")
SATURATION = Option(("sat_mode", "satmode"), "saturation_mode", {"ON": True, "OFF": False}, "ON")
RELU = Option(("reluPreMode",), "relu_pre_mode", {"no_relu": False, "normal_relu": True}, "no_relu")
ATOMIC = Option(("atomicType",), "atomic_type", {"atomic_none": False, "atomic_add": True}, "atomic_none")
LAYOUT = Option(("layout",), "layout", {"nd": "nd", "dn": "dn"}, "nd")

OPTIONS = {
    "compare": (COMPARISON,),
    "convert": (ROUNDING, SATURATION),
    "move": (RELU,),
    "store": (RELU, ATOMIC),
}
"""By form."""


def domain_of(roles: Sequence[str | None], shapes: Sequence[Sequence[T]]) -> dict[str, T]:
    """The extent of each axis of the domain, from the first of the shapes that has it."""
    domain: dict[str, T] = {}
    for role, shape in zip(roles, shapes):
        for axis, extent in zip(AXES.get(role or "", ""), shape):
            if axis in DOMAIN:
                domain.setdefault(axis, extent)
    return domain


def extents_in(role: str, domain: dict[str, Any]) -> tuple[Any, ...]:
    """The part of a tile that takes part, with None where any extent will do or none is known."""
    columns = domain.get("C")
    known = {**domain, "1": 1, "B": -(-columns // 8) if isinstance(columns, int) else None}
    return tuple(map(known.get, AXES[role]))


def shape_problem(
    instruction: Instruction, tiles: Sequence[tuple[str, Shape, Extents]], domain: dict[str, int | None]
) -> str | None:
    """What is wrong with tiles of these roles, physical shapes and valid shapes, if anything."""
    must_match = instruction.form in ("elementwise", "compare", "select", "convert")
    for role, physical, valid in tiles:
        needed = extents_in(role, domain)
        if any(n is not None and n > limit for n, limit in zip(needed, physical)):
            return f"needs {show_extents(needed)} elements of a tile of shape {show_extents(physical)}"
        if (
            must_match
            and role == "tile"
            and any(a != b and None not in (a, b) for a, b in zip(needed, valid))
        ):
            return f"needs equal valid shapes, but got {show_extents(needed)} and {show_extents(valid)}"
    return None
