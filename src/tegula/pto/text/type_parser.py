"""Reads the spelling of a type."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Collection
from typing import Any

from tegula.ir.types import Shape
from tegula.pto.limits import MAX_TILE_ELEMENTS, MAX_TILE_RANK, MAX_VIEW_RANK
from tegula.pto.text.tokens import brief
from tegula.pto.types import (
    LOCATIONS,
    SCALARS,
    Buffer,
    Extents,
    Pointer,
    PtoTile,
    PtoView,
    Scalar,
    Type,
    show_extents,
)


class BadTypeError(Exception):
    """The parser adds the position."""


_CHOICES = {
    "loc": LOCATIONS,
    "blayout": ("row_major", "col_major"),
    "slayout": ("none_box", "row_major", "col_major"),
    "fractal": ("16", "32", "512", "1024"),
    "pad": ("0", "1", "2", "3"),
    "compact": ("0", "1", "2"),
}
_KEYED = ("loc", "dtype", "rows", "cols", "v_row", "v_col", "blayout", "slayout", "fractal", "pad")
_PAD_WORDS = {"Zero": 1, "Max": 2, "Min": 3}


def parse_type(token: str, expected: str | None) -> Type:
    """Old files drop the name of a type, and then it is the `expected` one."""
    if token in SCALARS:
        return SCALARS[token]
    name, bracket, body = "".join(token.split()).removesuffix(">").partition("<")
    if not name and bracket:
        name = expected or "!pto.tile_buf"
    if name not in _PARSERS or not bracket:
        known = name.startswith("!") and not bracket
        raise BadTypeError(f"{'no type is called' if known else 'unsupported type'} `{brief(token)}`")
    return _PARSERS[name](body.split(","))


def _choice(what: str, word: str, choices: Collection[str]) -> str:
    if word not in choices:
        raise BadTypeError(f"{what} is `{brief(word)}`, but must be one of {', '.join(choices)}")
    return word


def _element(word: str) -> Scalar:
    return SCALARS[_choice("the element type", word, [name for name in SCALARS if name != "index"])]


def _extents(words: list[str]) -> Extents:
    for word in words:
        if not re.fullmatch(r"[0-9]{1,18}|\?|-1", word):
            raise BadTypeError(f"an extent is a number or `?`, but this is `{brief(word)}`")
    return tuple(int(word) if word.isdigit() else None for word in words)


def _shape(words: list[str], ranks: range) -> Shape:
    if len(words) not in ranks:
        raise BadTypeError(f"this tile cannot have {len(words)} axes; write it as in 16x64xf32")
    shape = tuple(extent or 0 for extent in _extents(words))
    if not 0 < math.prod(shape) <= MAX_TILE_ELEMENTS:
        raise BadTypeError(f"a tile has a constant shape of 1 to {MAX_TILE_ELEMENTS} elements")
    return shape


def _pointer(items: list[str]) -> Pointer:
    space = _choice("the address space", ",".join(items[1:]) or "gm", ("gm", "bytes"))
    element = _element(items[0])
    return Pointer(element, space == "bytes" and element.dtype.itemsize > 1)


def _view(items: list[str], is_window: bool) -> PtoView:
    *words, element = ",".join(items).split("x")
    if not 1 <= len(words) <= MAX_VIEW_RANK:
        raise BadTypeError(f"a view has 1 to {MAX_VIEW_RANK} axes, but this has {len(words)}")
    return PtoView(_extents(words), _element(element), is_window)


def _tile(items: list[str]) -> PtoTile:
    if len(items) == 1:
        *words, element = items[0].split("x")
        return PtoTile(_shape(words, range(1, MAX_TILE_RANK + 1)), _element(element))
    element, *rest = items[items[0].startswith("loc=") :]
    return PtoTile(_shape(rest[:2], range(2, 3)), _element(element), _PAD_WORDS.get(items[-1], 0))


def _buffer(items: list[str]) -> Buffer:
    keyed = "=" in items[0]
    pairs = [item.partition("=")[::2] for item in items[0 if keyed else 2 :]]
    keys = dict(pairs)
    if len(keys) < len(pairs):
        raise BadTypeError("a key of this tile_buf is given twice")
    if keyed:
        if missing := [key for key in _KEYED if key not in keys]:
            raise BadTypeError(f"this tile_buf lacks {', '.join(missing)}")
        element, words = keys.pop("dtype"), [keys.pop("rows"), keys.pop("cols")]
        valid_words = [keys.pop("v_row"), keys.pop("v_col")]
    else:
        *words, element = "".join(items[1:2]).split("x")
        keys["loc"], valid_words = items[0], keys.pop("valid").split("x") if "valid" in keys else words
    shape, valid = _shape(words, range(2, 3)), _extents(valid_words)
    if len(valid) != 2 or any((extent or 0) > limit for extent, limit in zip(valid, shape)):
        raise BadTypeError(
            f"the valid shape {brief(show_extents(valid))} does not fit in {show_extents(shape)}"
        )
    options: dict[str, Any] = {}
    for key, word in keys.items():
        _choice(key, word, _CHOICES[_choice("a key of tile_buf", key, _CHOICES)])
        options[key] = int(word) if word.isdigit() else word
    return Buffer(shape, _element(element), valid, **options)


_PARSERS: dict[str, Callable[[list[str]], Type]] = {
    "!pto.ptr": _pointer,
    "!pto.tensor_view": lambda items: _view(items, False),
    "!pto.partition_tensor_view": lambda items: _view(items, True),
    "!pto.tile": _tile,
    "!pto.tile_buf": _buffer,
}
