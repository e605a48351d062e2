"""What torch's dispatcher is told about a Python function: its name and its types."""

from __future__ import annotations

import hashlib
import inspect
import itertools
import marshal
import operator
import re
import typing
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import reduce
from inspect import Parameter, Signature
from types import CellType, NoneType
from typing import Any

import torch
from torch._C import _dispatch_keys

from tegula import TegulaError

TENSOR_CLASSES = torch.Tensor, torch.nn.Parameter
"""Other subclasses may handle operators in their own way."""

_CONSTANTS = bool, int, float, str, torch.dtype
_EMPTY_CELL = CellType()
_serials: defaultdict[str, Iterator[int]] = defaultdict(itertools.count)

# The classes that the dispatcher would pass on as they are, by the type in a schema.
_UNCHANGED: dict[str, tuple[type, ...]] = {
    "Tensor": TENSOR_CLASSES,
    "bool": (bool,),
    "int": (int,),
    "float": (float,),
    "number": (bool, int, float),
    "str": (str,),
    "List[bool]": (list,),
    "List[int]": (list,),
}


def _plain_keys() -> frozenset[int]:
    """The dispatch keys of dense tensors, in inference mode or not. Others, like negation, mean work."""
    found = set()
    for device in "CPU", "CUDA":
        keys = torch._C.DispatchKeySet(device)
        for added in [f"Autocast{device}"], ["ADInplaceOrView", f"Autograd{device}"]:
            keys = reduce(operator.or_, map(torch._C.DispatchKeySet, added), keys)
            found.add(keys.raw_repr())
    return frozenset(found)


_PLAIN_KEYS = _plain_keys()


def typed_signature(function: Callable[..., Any], mutates: Collection[str]) -> Signature:
    """The signature, with a type wherever it lacks one: that of the default, or else a tensor."""
    signature = inspect.signature(function, eval_str=True)
    parameters = [_typed(function.__name__, each) for each in signature.parameters.values()]
    result = signature.return_annotation
    if result is Signature.empty:
        result = None if mutates else torch.Tensor
    return Signature(parameters, return_annotation=result)


def _typed(owner: str, parameter: Parameter) -> Parameter:
    if parameter.kind in (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD):
        raise TegulaError(f"{owner} cannot be an operator with the parameter `{parameter}`; name each one")
    annotation, default = parameter.annotation, parameter.default
    if annotation is Parameter.empty:
        annotation = torch.Tensor if default is None or default is Parameter.empty else type(default)
    return parameter.replace(annotation=annotation | None if default is None else annotation)


def schema_text(owner: str, signature: Signature, mutates: Collection[str]) -> str:
    def prototype() -> None: ...

    prototype.__signature__ = signature  # type: ignore[attr-defined]
    try:
        return torch.library.infer_schema(prototype, mutates_args=mutates)
    except ValueError as error:
        problem = str(error).removeprefix("infer_schema(func): ").partition(" The valid types")[0]
        raise TegulaError(f"{owner} cannot be an operator: {problem}") from error


def result_types(signature: Signature) -> tuple[Any, ...]:
    result = signature.return_annotation
    return () if result is None else typing.get_args(result) if returns_tuple(signature) else (result,)


def returns_tuple(signature: Signature) -> bool:
    return typing.get_origin(signature.return_annotation) is tuple


def unchanged_classes(argument: Any) -> frozenset[type]:
    """The classes of the values for which an argument of a schema needs no conversion."""
    name = str(argument.type)
    inner = name.removeprefix("Optional[").removesuffix("]") if name.startswith("Optional[") else name
    return frozenset([*_UNCHANGED.get(inner, ()), *[NoneType] * (inner != name)])


def are_unchanged(values: Iterable[Any], classes: Iterable[frozenset[type]]) -> bool:
    """Whether the dispatcher would pass on these arguments as they are, given their `unchanged_classes`."""
    for value, allowed in zip(values, classes):
        if (kind := type(value)) not in allowed:
            return False
        if kind in TENSOR_CLASSES and _dispatch_keys(value).raw_repr() not in _PLAIN_KEYS:
            return False
        if kind is list and not all(isinstance(item, int) for item in value):
            return False
    return True


def unique_name(function: Callable[..., Any], others: Iterable[Callable[..., Any] | None]) -> str:
    """A name that no other operator has in this process, and that only the same code has in the next.

    A saved `torch.export` program finds its operators by name, with no look at what those do.
    """
    digest = hashlib.sha256()
    for each in function, *others:
        if inspect.isfunction(each):
            seen = [each.__globals__.get(name) for name in each.__code__.co_names]
            seen += [cell.cell_contents for cell in each.__closure__ or () if cell != _EMPTY_CELL]
            # Later versions of the format depend on reference counts.
            digest.update(marshal.dumps(each.__code__, 2))
            digest.update(repr([value for value in seen if isinstance(value, _CONSTANTS)]).encode())
    stem = f"{re.sub(r'[^A-Za-z0-9_]', '_', function.__name__)}_{digest.hexdigest()[:8]}"
    return f"tegula_user::{stem}_{next(_serials[stem])}"
