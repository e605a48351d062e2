"""How text spells the operations of the tile IR.

Stored files must keep opening, so a spelling never changes its operands, attributes or meaning. When an
operation changes, its rows here change with it, and what no row can say gets a new one in a new version.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from tegula.ir.ops import OPS

PREFIX = "tegula."
VERSION = 2
VERSION_ATTRIBUTE = "tegula.version"
"""That of a module whose text needs more than version 1."""

T = TypeVar("T")


class Spelling(NamedTuple):
    version: int
    op: str
    operands: tuple[str, ...]
    """The operation's operands, in the order of the text."""
    attributes: tuple[str, ...] = ()
    implied: Mapping[str, Any] = {}
    """The attributes that the text leaves out, with the values that they then have."""

    def read(self, operands: Sequence[T], attributes: Mapping[str, Any]) -> tuple[list[T], dict[str, Any]]:
        """The operands and attributes of the text, as the operation has them."""
        return _reordered(operands, self.operands, OPS[self.op].operands), {**self.implied, **attributes}

    def write(self, operands: Sequence[T], attributes: Mapping[str, Any]) -> tuple[list[T], dict[str, Any]]:
        written = {name: attributes[name] for name in self.attributes}
        return _reordered(operands, OPS[self.op].operands, self.operands), written


def _reordered(items: Sequence[T], old: Sequence[str], new: Sequence[str]) -> list[T]:
    """A last operand that repeats stays last."""
    places = [old.index(name) for name in new if not name.startswith("*")]
    return (
        [*(items[place] for place in places), *items[len(places) :]]
        if len(items) >= len(places)
        else [*items]
    )


SPELLINGS: dict[str, Spelling] = {}


def _spell(
    version: int, names: str, operands: str = "", attributes: str = "", op: str = "", **implied: Any
) -> None:
    for name in names.split():
        spelling = Spelling(version, op or name, tuple(operands.split()), tuple(attributes.split()), implied)
        SPELLINGS[PREFIX + name] = spelling


_spell(1, "add sub mul div floor_divide remainder fmod pow prelu maximum minimum", "a b")
_spell(1, "left_shift right_shift bitwise_and bitwise_or bitwise_xor equal not_equal less less_equal", "a b")
_spell(1, "bitwise_not abs negative relu ceil floor round sqrt reciprocal bitcast broadcast reshape", "a")
_spell(1, "cos cosh erf exp exp2 expm1 log log1p log2 rsqrt sigmoid sin sinh tan tanh", "a")
_spell(1, "multiply_add", "a b c")
_spell(1, "where", "mask a b")
_spell(1, "convert", "a", "round_mode")
_spell(1, "speculate", "condition")
_spell(1, "constant", "", "value")
_spell(1, "block_idx block_num", "", "axis")
_spell(1, "iota no_buffer")
_spell(1, "interval", "start stop")
_spell(1, "transpose", "a", "axes")
_spell(1, "slice", "a", "starts steps")
_spell(1, "concat", "*tiles", "axis")
_spell(1, "take", "a indices")
_spell(1, "reduce", "a mask", "combine axes")
_spell(1, "cumsum", "a", "axis", op="scan", combine="add", reverse=False)
_spell(1, "argsort", "a mask", "descending")
_spell(1, "matmul", "a b acc m_start m_stop k_start k_stop n_start n_stop", "precision")
_spell(1, "local_buffer", "", "size")
_spell(1, "load", "buffer offsets mask other")
_spell(1, "store", "buffer offsets mask value", "unique")
# These two come first, since the row after them would take them for version 1.
_spell(2, "atomic_exchange", "buffer offsets mask value *expected", op="atomic", combine="exchange")
_spell(2, "atomic_cas", "buffer offsets mask value *expected", op="atomic", combine="cas")
_spell(1, "atomic", "buffer offsets mask value *expected", "combine")
_spell(1, "prefetch", "buffer offsets mask")
_spell(1, "check assume", "condition *values", "parts")
_spell(1, "print", "*values", "parts")
_spell(1, "loop", "count proceed *initial", "unroll")

_spell(2, "scan", "a", "combine axis reverse")
_spell(2, "associative_scan", "start stop *tiles", "axis reverse running")
_spell(2, "table", "", "data")
_spell(2, "put", "a value *firsts", "steps")

# An elementwise operation that is newer than the rows above goes by its own name.
for _op in OPS.values():
    if _op.elementwise and not _op.early and all(each.op != _op.name for each in SPELLINGS.values()):
        _spell(VERSION, _op.name, " ".join(_op.operands), " ".join(_op.attributes))


def spelling_of(op: str, attributes: Mapping[str, Any]) -> tuple[str, Spelling]:
    """The oldest that can say it, so that as many releases as possible read the text."""
    return next(
        (name, each)
        for name, each in SPELLINGS.items()
        if each.op == op and all(attributes[key] == value for key, value in each.implied.items())
    )
