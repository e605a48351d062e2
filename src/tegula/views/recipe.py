"""Takes a view apart at a launch, and puts it together again in the kernel.

The recipe is all that a kernel is specialised on. Arrays and numbers travel as run-time values, so that a new
size compiles nothing, and every constructor runs again in the kernel, so that nothing is taken on trust.
"""

from __future__ import annotations

import struct
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from tegula.errors import LaunchError
from tegula.ir.types import int64
from tegula.views.adaptor import TensorAdaptor, Wiring
from tegula.views.descriptor import TensorDescriptor
from tegula.views.host import TensorView
from tegula.views.transforms import Embed, Slice, Transform

_forms: dict[tuple[Recipe, int], object] = {}


class Recipe(NamedTuple):
    """A view without its run-time parts. In the arguments of a transform, None stands for the next part."""

    parts: tuple[str, ...]
    """The name of each part. The first is the buffer, which has the view's own."""
    is_descriptor: bool
    transforms: tuple[tuple[type[Transform], tuple[Any, ...]], ...]
    wiring: Wiring
    op: str

    def assemble(self, parts: Sequence[Any]) -> Any:
        buffer, *rest = parts
        remaining = iter(rest)
        transforms = [kind(*_filled(form, remaining)) for kind, form in self.transforms]
        base = TensorDescriptor.identity([next(remaining)]) if self.is_descriptor else buffer.adaptor
        adaptor: TensorAdaptor = base.extended(transforms, self.wiring.lower_ids, self.wiring.top_ids)
        view = buffer.laid_out(adaptor if self.is_descriptor else None, self.op)
        return view._with_adaptor(adaptor)


def take_apart(name: str, view: TensorView) -> dict[str, Any]:
    """What stands for the argument called `name`: its arrays and numbers, and then its recipe."""
    if view.buffer.ndim != len(view.adaptor.bottom_lengths):
        raise LaunchError(f"argument {name!r} is a view of an array that has been reshaped; make it again")
    recipe, values = _split(view)
    parts = {name: view.buffer} | {f"{name}.{place}": value for place, value in enumerate(values)}
    return parts | {f"{name}.recipe": recipe._replace(parts=tuple(parts))}


class NativeView(NamedTuple):
    """A view as the native launcher reads it."""

    buffer: Any
    form: object
    """One object for all views that compile alike."""
    slots: bytes


def native_view(view: TensorView) -> NativeView | None:
    """None unless every part but the buffer is a Python integer. The view keeps the result alive."""
    try:
        return view.__dict__["_native"]
    except KeyError:
        recipe, values = _split(view)
    native = None
    if all(type(each) is int and int64.limits[0] <= each <= int64.limits[1] for each in values):
        form = _forms.setdefault((recipe, len(view.adaptor.bottom_lengths)), object())
        native = NativeView(view.buffer, form, struct.pack(f"{len(values)}q", *values))
    return view.__dict__.setdefault("_native", native)


def _split(view: TensorView) -> tuple[Recipe, list[Any]]:
    """The recipe, without names, and the parts after the buffer."""
    adaptor, values = view.adaptor, list[Any]()
    transforms = tuple((type(each), _form(each, values)) for each in adaptor.transforms)
    values += [adaptor.span] if isinstance(adaptor, TensorDescriptor) else []
    return Recipe((), isinstance(adaptor, TensorDescriptor), transforms, adaptor.wiring, view.op), values


def assemble_views(arguments: dict[str, Any]) -> dict[str, Any]:
    """A kernel's arguments, with a view in place of each recipe and its parts."""
    arguments = dict(arguments)
    for key, recipe in list(arguments.items()):
        if isinstance(recipe, Recipe):
            name, *others = recipe.parts
            arguments[name] = recipe.assemble([arguments[name], *map(arguments.pop, others)])
            del arguments[key]
    return arguments


def _form(transform: Transform, values: list[Any]) -> tuple[Any, ...]:
    """The transform's arguments, with what may vary moved to `values`."""

    def vary(argument: Any) -> Any:
        if isinstance(argument, tuple):
            return tuple(map(vary, argument))
        values.append(argument)
        return None

    if isinstance(transform, Slice):
        return *vary(transform.arguments[:-1]), transform.arguments[-1]
    if isinstance(transform, Embed) and 1 in transform.arguments[1]:
        # As for an array, a kernel is specialised on one unit stride, which makes its accesses dense.
        lengths, strides, offset = transform.arguments
        units = [axis for axis, stride in enumerate(strides) if stride == 1]
        unit = max(units, key=lambda axis: (lengths[axis] > 1, axis))
        return vary(lengths), (*vary(strides[:unit]), 1, *vary(strides[unit + 1 :])), vary(offset)
    return vary(transform.arguments)


def _filled(form: Any, parts: Iterator[Any]) -> Any:
    if isinstance(form, tuple):
        return tuple(_filled(item, parts) for item in form)
    return next(parts) if form is None else form
