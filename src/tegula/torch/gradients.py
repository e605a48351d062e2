"""Joining an operator's backward function to autograd."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from inspect import Parameter, Signature
from typing import Any

import torch

from tegula import TegulaError
from tegula.torch.schema import result_types, returns_tuple

_TENSORS = torch.Tensor, torch.Tensor | None
_NEEDS = "needs_grad"
_ORDINARY = Parameter.POSITIONAL_OR_KEYWORD


class Gradients:
    """Saves what a backward function names among its parameters, and later calls it with that."""

    def __init__(self, owner: str, forward: Signature, backward: Callable[..., Any]) -> None:
        self._owner = owner
        results = result_types(forward)
        types = {name: each.annotation for name, each in forward.parameters.items()}
        if any("Tensor" in str(each) and each not in _TENSORS for each in [*types.values(), *results]):
            raise TegulaError(f"{owner} has a list of tensors, so it cannot have a backward function")
        self._input_count = len(types)
        self._tensor_places = [place for place, each in enumerate(types.values()) if each in _TENSORS]
        outputs = (
            [f"output{place}" for place in range(len(results))] if returns_tuple(forward) else ["output"]
        )
        offered = [*types.items(), *zip(outputs, results), (_NEEDS, list[bool])]
        offered_names = [name for name, _ in offered]

        names = list(inspect.signature(backward).parameters)
        count = next((place for place, name in enumerate(names) if name in offered_names), len(names))
        if not 1 <= count <= len(results) or not set(names[count:]) <= set(offered_names):
            raise TegulaError(
                f"the backward function of {owner} takes ({', '.join(names)}), but must take the gradient of "
                f"each result and then any of: {', '.join(offered_names)}"
            )
        self._gradient_count = count
        self._wanted = [offered_names.index(name) for name in names[count:]]
        self._saved = [place for place in self._wanted if offered[place][1] in _TENSORS]
        self._kept = [place for place in self._wanted if place not in self._saved]

        annotations = [torch.Tensor] * count + [offered[place][1] for place in self._wanted]
        returned = (torch.Tensor,) * len(self._tensor_places)
        self.signature = Signature(
            [Parameter(name, _ORDINARY, annotation=each) for name, each in zip(names, annotations)],
            return_annotation=tuple[returned] if len(returned) > 1 else torch.Tensor,  # type: ignore[valid-type]
        )
        """That of the backward function, as an operator of its own."""

    def checked(self, backward: Callable[..., Any]) -> Callable[..., Any]:
        """`backward`, giving one gradient alone and several in a tuple."""
        count = len(self._tensor_places)

        def call(*args: Any) -> Any:
            found = backward(*args)
            found = tuple(found) if isinstance(found, tuple | list) else (found,)
            if len(found) != count:
                raise TegulaError(
                    f"the backward function of {self._owner} must return a gradient or None for each of "
                    f"its {count} tensor parameters, but returned {len(found)}"
                )
            return found if count > 1 else found[0]

        return call

    def save(self, ctx: Any, inputs: Sequence[Any], output: Any, keyword_only_inputs: Any = None) -> None:
        outputs = output if isinstance(output, tuple) else (output,)
        # The dispatcher leaves out arguments that have their default value.
        needs = (*ctx.needs_input_grad, *[False] * self._input_count)
        keywords = keyword_only_inputs.values() if keyword_only_inputs else ()
        offered = [*inputs, *keywords, *outputs, [needs[place] for place in self._tensor_places]]
        ctx.save_for_backward(*[offered[place] for place in self._saved])
        # The caller may change a list afterwards.
        ctx.kept = {place: _snapshot(offered[place]) for place in self._kept}
        ctx.set_materialize_grads(False)
        if self._gradient_count > 1:
            ctx.blanks = [(each.shape, each.dtype, each.device) for each in outputs[: self._gradient_count]]

    def compute(self, backward: Callable[..., Any], ctx: Any, *arriving: Any) -> tuple[Any, ...]:
        """A gradient or None for each input."""
        count, needs = self._gradient_count, ctx.needs_input_grad
        for place in range(count, len(arriving)):
            if arriving[place] is not None:
                raise TegulaError(
                    f"result {place} of {self._owner} has a gradient, for which its backward function has "
                    "no parameter; add one, or detach that result"
                )
        gradients = [None] * len(needs)
        given = arriving[:count]
        if any(each is not None for each in given):
            if count > 1:
                given = tuple(_zeros(*blank) if g is None else g for g, blank in zip(given, ctx.blanks))
            values = ctx.kept | dict(zip(self._saved, ctx.saved_tensors))
            found = backward(*given, *[values[place] for place in self._wanted])
            for place, gradient in zip(self._tensor_places, found if isinstance(found, tuple) else (found,)):
                if place < len(needs) and needs[place]:
                    gradients[place] = gradient
        return tuple(gradients)


def _snapshot(value: Any) -> Any:
    return value.copy() if isinstance(value, list) else value


def _zeros(shape: Any, dtype: Any, device: Any) -> Any:
    return torch.zeros(shape, dtype=dtype, device=device)
