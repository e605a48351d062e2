"""Holds an operator's function to what its schema tells torch: what it writes, and what it gives."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from inspect import Signature
from typing import Any

import torch

from tegula import TegulaError
from tegula.host.torch_interop import written_addresses
from tegula.torch.schema import result_types, returns_tuple


class Contract:
    """A compiled graph drops, moves and reuses tensors by the schema, so a breach gives wrong numbers."""

    def __init__(
        self, subject: str, function: Callable[..., Any], signature: Signature, mutates: Collection[str]
    ) -> None:
        self._subject, self._function = subject, function
        self._names = list(signature.parameters)
        self._written_places = [self._names.index(name) for name in mutates]
        self._result = signature.return_annotation
        self._tuple_length = len(result_types(signature)) if returns_tuple(signature) else None

    def written(self, args: Sequence[Any]) -> list[Any]:
        return tensors_in([args[place] for place in self._written_places if place < len(args)])

    def run(self, *args: Any, **kwargs: Any) -> Any:
        tensors = tensors_in(args)
        versions = [(each, each._version) for each in tensors if not each.is_inference()]
        if len(versions) == len(tensors):
            result = self._function(*args, **kwargs)
        else:
            result = self._run_unversioned(tensors, args, kwargs)
        for tensor, version in versions:
            if tensor._version != version:
                self._require_declared(tensor, args)
        if result is None and self._result is None:
            return None
        # An operator's results must share memory neither with its inputs nor with each other.
        taken = [each.untyped_storage() for each in tensors]
        if self._tuple_length is not None:
            if isinstance(result, tuple | list) and len(result) == self._tuple_length:
                return tuple([_unshared(each, taken) for each in result])
        elif self._result is torch.Tensor:
            if result is None or isinstance(result, torch.Tensor):
                return _unshared(result, taken)
        elif self._result is not None:
            return [_unshared(each, taken) for each in result] if isinstance(result, tuple | list) else result
        wanted = "a tensor" if self._result is torch.Tensor else self._result
        raise TegulaError(
            f"{self._subject} returned this {type(result).__name__}, but its operator gives {wanted}; "
            "annotate the result, as in `-> tuple[Tensor, Tensor]`"
        )

    def _run_unversioned(self, tensors: list[Any], args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        """Tensors from inference mode have no version, so the launches are asked what they write."""
        addresses: set[int] = set()
        outer = written_addresses.get()
        token = written_addresses.set(addresses)
        try:
            result = self._function(*args, **kwargs)
        finally:
            written_addresses.reset(token)
            if outer is not None:
                outer |= addresses
        for tensor in tensors:
            if addresses and tensor.layout is torch.strided:
                storage = tensor.untyped_storage()
                start = storage.data_ptr()
                for address in addresses:
                    if start <= address < start + storage.nbytes():
                        self._require_declared(tensor, args)
        return result

    def _require_declared(self, tensor: Any, args: Sequence[Any]) -> None:
        # Views of one tensor share its version.
        if tensor.untyped_storage() in [each.untyped_storage() for each in self.written(args)]:
            return
        places = (place for place, each in enumerate(args) if id(tensor) in map(id, tensors_in([each])))
        name = self._names[next(places)]
        raise TegulaError(
            f"{self._subject} wrote to its argument {name!r}; write to a new tensor instead, or, in an "
            f"operator without a backward function, declare it with `mutates={name!r}`"
        )


def tensors_in(values: Sequence[Any]) -> list[Any]:
    found = []
    for value in values:
        if isinstance(value, torch.Tensor):
            found.append(value)
        elif isinstance(value, (list, tuple)):
            found += tensors_in(value)
    return found


def _unshared(value: Any, taken: list[Any]) -> Any:
    if isinstance(value, torch.Tensor):
        if (storage := value.untyped_storage()) in taken:
            return value.clone()
        taken.append(storage)
    return value
