"""Adaptors: transforms wired together through numbered hidden dimensions."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self, TypeVar

from tegula.errors import TegulaError
from tegula.views.arithmetic import Index, as_length, as_tuple, clamp, is_listed, maximum
from tegula.views.transforms import Indexing, Indices, Transform, require_same_lengths

Ids = tuple[int, ...]
Dims = Sequence[Sequence[int]]
A = TypeVar("A", bound="TensorAdaptor")


class Wiring:
    """Which hidden dimensions each transform joins. The bottom ones are 0, 1, ..., and each transform's upper
    ones follow all earlier ones.

    It is no tuple or dataclass, so that a kernel's loops and branches never make run-time values of its ids.
    """

    def __init__(self, lower_ids: tuple[Ids, ...], top_ids: Ids) -> None:
        self.lower_ids, self.top_ids = lower_ids, top_ids

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Wiring) and vars(self) == vars(other)

    def __hash__(self) -> int:
        return hash((self.lower_ids, self.top_ids))


class Link(NamedTuple):
    transform: Transform
    lower_ids: Ids
    upper_ids: Ids

    def lower(self, hidden: Sequence[Index]) -> Indices:
        return self.transform.lower([hidden[id] for id in self.upper_ids])


@dataclass(frozen=True, init=False, repr=False)
class TensorAdaptor:
    """A map from a top index to a bottom one, through stages of transforms.

    `TensorAdaptor(transforms, lower_dims, upper_dims)` makes the first stage, and `transform` adds more.
    """

    bottom_lengths: Indices
    """None for each length that is not known yet."""
    transforms: tuple[Transform, ...]
    wiring: Wiring

    def __init__(self, transforms: Sequence[Transform], lower_dims: Dims, upper_dims: Dims) -> None:
        rank = sum(transform.lower_rank for transform in _as_transforms(transforms))
        bottom = TensorAdaptor.over((None,) * rank)
        vars(self).update(vars(bottom.transform(transforms, lower_dims, upper_dims)))

    def __repr__(self) -> str:
        links = "; ".join(f"{t!r} {list(upper)} -> {list(lower)}" for t, lower, upper in self.links)
        return f"{type(self).__name__}(lengths={self.lengths}, top={list(self.top_ids)}: {links})"

    @classmethod
    def over(cls, lengths: Indices) -> Self:
        """The adaptor without transforms, on lengths that have been checked."""
        return cls._assembled(lengths, (), Wiring((), tuple(range(len(lengths)))))

    @classmethod
    def _assembled(cls, bottom_lengths: Indices, transforms: tuple[Transform, ...], wiring: Wiring) -> Self:
        adaptor = cls.__new__(cls)
        vars(adaptor).update(bottom_lengths=bottom_lengths, transforms=transforms, wiring=wiring)
        return adaptor

    @property
    def top_ids(self) -> Ids:
        """The hidden dimension behind each top one."""
        return self.wiring.top_ids

    @property
    def hidden_lengths(self) -> Indices:
        """The length of every hidden dimension."""
        return *self.bottom_lengths, *(n for transform in self.transforms for n in transform.upper_lengths)

    @property
    def lengths(self) -> Indices:
        """The length of each top dimension."""
        hidden = self.hidden_lengths
        return tuple(hidden[id] for id in self.top_ids)

    @property
    def ndim(self) -> int:
        """The number of top dimensions."""
        return len(self.top_ids)

    @property
    def links(self) -> list[Link]:
        """Each transform with its hidden dimensions, bottom first."""
        ids = itertools.count(len(self.bottom_lengths))
        return [
            Link(transform, lower_ids, tuple(next(ids) for _ in transform.upper_lengths))
            for transform, lower_ids in zip(self.transforms, self.wiring.lower_ids)
        ]

    @property
    def injective(self) -> bool:
        """Whether it is certain that no two valid top indices share a bottom one."""
        return all(transform.injective for transform in self.transforms)

    def transform(self, transforms: Sequence[Transform], lower_dims: Dims, upper_dims: Dims) -> Self:
        """Adds a stage. Transform `i` consumes the top dimensions `lower_dims[i]`, and yields the new top
        dimensions `upper_dims[i]`. Each list must name every dimension once."""
        transforms = _as_transforms(transforms)
        lower_dims = _dims("lower_dims", lower_dims, transforms, [each.lower_rank for each in transforms])
        upper_dims = _dims("upper_dims", upper_dims, transforms, [len(t.upper_lengths) for t in transforms])
        _require_permutation("lower_dims", lower_dims, transforms, self.ndim)
        _require_permutation("upper_dims", upper_dims, transforms, sum(map(len, upper_dims)))
        first = len(self.hidden_lengths)
        fresh = {dim: id for id, dim in enumerate(itertools.chain(*upper_dims), first)}
        lower_ids = [tuple(self.top_ids[dim] for dim in dims) for dims in lower_dims]
        return self.extended(transforms, lower_ids, tuple(fresh[dim] for dim in sorted(fresh)))

    def extended(self, transforms: Sequence[Transform], lower_ids: Sequence[Ids], top_ids: Ids) -> Self:
        """With more transforms on top, each of which must fit the hidden dimensions that it consumes."""
        wiring = Wiring((*self.wiring.lower_ids, *lower_ids), top_ids)
        result = self._assembled(self.bottom_lengths, (*self.transforms, *transforms), wiring)
        hidden = result.hidden_lengths
        for transform, ids in zip(transforms, lower_ids):
            if all(hidden[id] is not None for id in ids):
                transform.require_fit(tuple(hidden[id] for id in ids))
        return result

    def lower_of(self, link: Link, hidden: Sequence[Index]) -> Indices:
        """A link's lower index. A table may hold anything, and change, so its entries are kept in range."""
        lower = link.lower(hidden)
        length = self.entry_limit(link)
        return lower if length is None else (clamp(lower[0], 0, maximum(length - 1, 0)),)

    def entry_limit(self, link: Link) -> Index:
        """What the entries of a link's table must stay below; None if it has no table or no known limit."""
        return self.hidden_lengths[link.lower_ids[0]] if isinstance(link.transform, Indexing) else None

    def below(self, link: Link) -> Iterator[Link]:
        """The links whose upper index depends on this one's lower index."""
        reached = set(link.lower_ids)
        for other in reversed(self.links):
            if not reached.isdisjoint(other.upper_ids):
                reached.update(other.lower_ids)
                yield other

    @classmethod
    def identity(cls, lengths: Sequence[Index]) -> Self:
        """The adaptor that leaves an index of these lengths as it is."""
        return cls.over(tuple(as_length(n, "a length") for n in as_tuple(lengths, "lengths")))


def chain(bottom: A, *above: TensorAdaptor) -> A:
    """Each adaptor put on top of the one before it. A chain that starts with a descriptor is one."""
    for adaptor in bottom, *above:
        if not isinstance(adaptor, TensorAdaptor):
            raise TegulaError(f"chain takes adaptors and descriptors, but got {adaptor!r}")
    for top in above:
        rank = len(top.bottom_lengths)
        if rank != bottom.ndim:
            raise TegulaError(f"chain: {bottom.ndim} top dimensions cannot meet {rank} bottom dimensions")
        if all(length is not None for length in top.bottom_lengths):
            require_same_lengths("chain: the upper adaptor", top.bottom_lengths, bottom.lengths)
        ids = [*bottom.top_ids, *range(first := len(bottom.hidden_lengths), first + len(top.hidden_lengths))]
        lower_ids = [tuple(ids[id] for id in lower) for lower in top.wiring.lower_ids]
        bottom = bottom.extended(top.transforms, lower_ids, tuple(ids[id] for id in top.top_ids))
    return bottom


def _as_transforms(transforms: Any) -> tuple[Transform, ...]:
    listed = as_tuple(transforms, "transforms")
    for transform in listed:
        # No view leaves its buffer only because each transform is known to fit, so the set is closed.
        if type(transform).__module__ != Transform.__module__:
            raise TegulaError(f"a stage is made of transforms such as Pad and Merge, but got {transform!r}")
    return listed


def _dims(what: str, given: Any, transforms: Sequence[Transform], ranks: Sequence[int]) -> list[Ids]:
    """One tuple of dimensions for each transform. A lone dimension needs no brackets."""
    dims = [as_tuple(d, what) if is_listed(d) else (d,) for d in as_tuple(given, what)]
    if len(dims) != len(transforms):
        raise TegulaError(f"{what} has {len(dims)} entries for the transforms {_names(transforms)}")
    for transform, own, rank in zip(transforms, dims, ranks):
        if len(own) != rank or not all(isinstance(dim, int) for dim in own):
            raise TegulaError(f"{transform.name} needs {rank} constants in {what}, but got {list(own)}")
    return dims


def _require_permutation(what: str, dims: Sequence[Ids], transforms: Sequence[Transform], rank: int) -> None:
    if sorted(itertools.chain(*dims)) != list(range(rank)):
        raise TegulaError(
            f"the {what} of {_names(transforms)} are {[list(own) for own in dims]}, "
            f"but must name each of {rank} dimensions once"
        )


def _names(transforms: Sequence[Transform]) -> str:
    return f"[{', '.join(transform.name for transform in transforms)}]"
