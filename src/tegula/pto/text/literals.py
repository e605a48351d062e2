"""Numbers, strings and attribute dictionaries, read and printed."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from tegula.ir import semantics
from tegula.ir.folding import exact_number
from tegula.ir.types import Number
from tegula.pto.syntax import Verbatim
from tegula.pto.text.tokens import Tokens, brief
from tegula.pto.types import Scalar

_WORDS = {"true": True, "false": False, "none": None, "inf": math.inf, "-inf": -math.inf, "nan": math.nan}
_ESCAPES = {b"n": b"\n", b"t": b"\t"}
_BARE_KEY = re.compile(r"[A-Za-z_][\w.$]*", re.ASCII)
UNIT = Verbatim("unit")
"""The value of a key that stands alone."""


def as_number(token: str) -> int | float | None:
    if re.fullmatch(r"-?0x[0-9a-fA-F]{1,16}", token):
        return int(token, 16)
    if re.fullmatch(r"-?[0-9]{1,40}", token):
        return int(token)
    return float(token) if re.fullmatch(r"-?[0-9]+\.[0-9]*([eE][-+]?[0-9]+)?", token) else None


def read_constant(token: str, type: Scalar) -> Number | None:
    """None if the type cannot hold it. As in MLIR, a float in hexadecimal gives the bits."""
    dtype = type.dtype
    number = {"true": 1, "false": 0}.get(token) if dtype.is_bool and token.isalpha() else as_number(token)
    if number is None:
        return None
    if dtype.is_float and "x" not in token:
        return exact_number(number, dtype)
    least = 0 if dtype.kind in "uf" else -(1 << dtype.bits - 1)
    if isinstance(number, float) or not least <= number < 1 << dtype.bits:
        return None
    if dtype.is_float:
        return float(np.array(number, f"u{dtype.itemsize}").view(dtype.numpy))
    return exact_number(number, dtype)


def show_constant(number: Number, type: Scalar) -> str:
    dtype = type.dtype
    if dtype.is_bool:
        return show_value(bool(number))
    if math.isfinite(number):
        short = float(str(np.float32(number))) if dtype.is_float and dtype.bits <= 32 else number
        return f"{show_value(short if exact_number(short, dtype) == number else number)} : {type}"
    bits = semantics.as_array(math.nan if math.isnan(number) else number, dtype).view(f"u{dtype.itemsize}")
    return f"0x{int(bits):X} : {type}"


def read_string(tokens: Tokens, prefix: str = "") -> str:
    match = re.fullmatch(prefix + r'"((?:[^"\\]|\\.)*+)"', tokens.next)
    if not match:
        raise tokens.error("this string is not closed on its line")
    tokens.take()
    return re.sub(
        rb"\\(?:([0-9a-fA-F]{2})|(.))",
        lambda escape: bytes([int(escape[1], 16)]) if escape[1] else _ESCAPES.get(escape[2], escape[2]),
        match[1].encode(errors="replace"),
    ).decode(errors="replace")


def read_attributes(tokens: Tokens) -> dict[str, Any]:
    """A dictionary, if one comes next."""
    attributes: dict[str, Any] = {}
    if not tokens.accept("{"):
        return attributes
    while not tokens.accept("}"):
        if attributes:
            tokens.expect(",")
        if not tokens.next.startswith('"') and not _BARE_KEY.fullmatch(tokens.next):
            raise tokens.unexpected("the name of an attribute")
        key = read_string(tokens) if tokens.next.startswith('"') else tokens.take()
        if key in attributes:
            raise tokens.error(f"the attribute `{brief(key)}` is given twice", tokens.at - 1)
        attributes[key] = _read_list(tokens) if tokens.accept("=") else UNIT
    return attributes


def _read_list(tokens: Tokens) -> Any:
    if not tokens.accept("["):
        return _read_item(tokens)
    items: list[Any] = []
    while not tokens.accept("]"):
        if items:
            tokens.expect(",")
        items.append(_read_item(tokens))
    return tuple(items)


def _read_item(tokens: Tokens) -> Any:
    token = tokens.next
    if token.startswith('"'):
        return read_string(tokens)
    if token in _WORDS:
        return _WORDS[tokens.take()]
    if len(token) > 1 and token[0] in "#<":
        return Verbatim(" ".join(tokens.take().split()))
    if (number := as_number(token)) is None:
        raise tokens.unexpected("the value of an attribute")
    tokens.take()
    if not tokens.accept(":"):
        return number
    if not _BARE_KEY.fullmatch(tokens.next):
        raise tokens.unexpected("a scalar type")
    return Verbatim(f"{token} : {tokens.take()}")


def show_value(value: Any) -> str:
    if isinstance(value, Verbatim):
        return value
    if isinstance(value, str):
        codes = value.encode(errors="replace")
        return (
            '"' + "".join(chr(c) if 32 <= c < 127 and c not in b'"\\' else f"\\{c:02X}" for c in codes) + '"'
        )
    if isinstance(value, tuple | list):
        return f"[{', '.join(map(show_value, value))}]"
    # MLIR wants a point in every float.
    return re.sub(r"^(-?\d+)e", r"\1.0e", str(value).lower())


def show_name(name: str) -> str:
    return name if _BARE_KEY.fullmatch(name) else show_value(name)


def show_attributes(attributes: Mapping[str, Any]) -> str:
    items = (
        show_name(key) + ("" if value is UNIT else f" = {show_value(value)}")
        for key, value in attributes.items()
    )
    return f" {{{', '.join(items)}}}" if attributes else ""
