"""Coordinates: the value of every hidden dimension of an adaptor, at one top index."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tegula.errors import TegulaError
from tegula.views.adaptor import Link, TensorAdaptor
from tegula.views.arithmetic import Condition, Index, all_of, arithmetic_of, as_index, as_tuple, within
from tegula.views.transforms import CopyingPad, Indices


@dataclass(frozen=True)
class Coordinate:
    """A place in an adaptor. With arrays or tiles for its entries, it is many places at once."""

    top: Indices
    bottom: Indices
    hidden: Indices

    @property
    def offset(self) -> Index:
        """The offset into the buffer, for a coordinate of a descriptor."""
        if len(self.bottom) != 1:
            raise TegulaError(f"a coordinate with {len(self.bottom)} bottom dimensions has no one offset")
        return self.bottom[0]


def per_top_dimension(adaptor: TensorAdaptor, entries: Any, what: str) -> Indices:
    if not isinstance(adaptor, TensorAdaptor):
        raise TegulaError(f"expected an adaptor or a descriptor, but got {adaptor!r}")
    if len(entries := as_tuple(entries, what)) != adaptor.ndim:
        raise TegulaError(f"{what} has {len(entries)} entries, but there are {adaptor.ndim} top dimensions")
    return tuple(as_index(entry, f"each entry of {what}") for entry in entries)


def _require_broadcast(entries: Sequence[Index], what: str) -> None:
    """On the host. Tiles that do not broadcast say so themselves."""
    shapes = [entry.shape for entry in entries if isinstance(entry, np.ndarray)]
    try:
        np.broadcast_shapes(*shapes)
    except ValueError:
        raise TegulaError(f"the arrays of {what} have the shapes {shapes}, which do not broadcast") from None


def _coordinate(adaptor: TensorAdaptor, hidden: Sequence[Index]) -> Coordinate:
    top = tuple(hidden[id] for id in adaptor.top_ids)
    return Coordinate(top, tuple(hidden[: len(adaptor.bottom_lengths)]), tuple(hidden))


def _hidden_of(adaptor: TensorAdaptor, coord: Coordinate) -> Indices:
    count = len(adaptor.hidden_lengths)
    if not isinstance(coord, Coordinate) or len(coord.hidden) != count:
        raise TegulaError(f"expected a coordinate of an adaptor with {count} hidden dimensions: {coord!r}")
    return coord.hidden


def make_tensor_adaptor_coordinate(adaptor: TensorAdaptor, top: Sequence[Index]) -> Coordinate:
    """The coordinate at a top index."""
    top = per_top_dimension(adaptor, top, "the top index")
    _require_broadcast(top, "the top index")
    return _descended(adaptor, top, adaptor.lower_of)


def source_coordinate(adaptor: TensorAdaptor, top: Sequence[Index]) -> Coordinate:
    """The same, but where padding copies an element it goes on from that element."""

    def lower_of(link: Link, hidden: Sequence[Index]) -> Indices:
        lower, transform = adaptor.lower_of(link, hidden), link.transform
        if isinstance(transform, CopyingPad):
            return (transform.source(lower[0], transform.arguments[0]),)
        return lower

    return _descended(adaptor, top, lower_of)


def _descended(
    adaptor: TensorAdaptor, top: Sequence[Index], lower_of: Callable[[Link, Sequence[Index]], Indices]
) -> Coordinate:
    hidden: list[Index] = [None] * len(adaptor.hidden_lengths)
    for id, index in zip(adaptor.top_ids, top):
        hidden[id] = index
    for link in reversed(adaptor.links):
        for id, index in zip(link.lower_ids, lower_of(link, hidden)):
            hidden[id] = index
    return _coordinate(adaptor, hidden)


def move_tensor_adaptor_coordinate(
    adaptor: TensorAdaptor, coord: Coordinate, step: Sequence[Index]
) -> tuple[Coordinate, Indices]:
    """The coordinate at `coord.top + step`, and how far its bottom index is from the old one.

    A transform that only constant zeros of the step reach is not evaluated.
    """
    step = per_top_dimension(adaptor, step, "the step")
    hidden = list(_hidden_of(adaptor, coord))
    _require_broadcast([*coord.top, *step], "the coordinate and the step")
    changes: list[Index] = [0] * len(hidden)

    def advance(ids: Sequence[int], amounts: Sequence[Index]) -> None:
        for id, amount in zip(ids, amounts):
            hidden[id], changes[id] = hidden[id] + amount, amount

    advance(adaptor.top_ids, step)
    for link in reversed(adaptor.links):
        if all(isinstance(changes[id], int) and changes[id] == 0 for id in link.upper_ids):
            continue
        if link.transform.linear:
            after, before = link.lower(changes), link.lower([0] * len(hidden))
        else:
            after, before = adaptor.lower_of(link, hidden), tuple(hidden[id] for id in link.lower_ids)
        advance(link.lower_ids, [new - old for new, old in zip(after, before)])
    return _coordinate(adaptor, hidden), tuple(changes[: len(adaptor.bottom_lengths)])


def top_tests(adaptor: TensorAdaptor, coord: Coordinate) -> list[Condition]:
    return [within(index, length) for index, length in zip(coord.top, adaptor.lengths)]


def padding_tests(links: Sequence[Link], coord: Coordinate) -> list[Condition]:
    tests = (link.transform.is_valid([coord.hidden[id] for id in link.lower_ids]) for link in links)
    return [test for test in tests if test is not True]


def _table_entries(adaptor: TensorAdaptor, coord: Coordinate) -> list[tuple[Link, Index, Index]]:
    """Each table's link, the entry at the coordinate, and the length that the entry must stay below."""
    limits = ((link, adaptor.entry_limit(link)) for link in reversed(adaptor.links))
    return [(link, link.lower(coord.hidden)[0], limit) for link, limit in limits if limit is not None]


def require_entries_in_range(adaptor: TensorAdaptor, coord: Coordinate, wanted: Sequence[Condition]) -> None:
    """Faults on a table entry that is out of range, unless `wanted` or padding leave it unused."""
    for link, entry, limit in _table_entries(adaptor, coord):
        decided_by_entry = {other.upper_ids for other in adaptor.below(link)}
        others = [other for other in adaptor.links if other.upper_ids not in decided_by_entry]
        accessed = [*wanted, *padding_tests(others, coord)]
        position = coord.hidden[link.upper_ids[0]]
        message = "Indexing: entry ", position, " is ", entry, ", outside a dimension of length ", limit
        holds = within(entry, limit)
        arithmetic_of(holds, *accessed).require_where(accessed, holds, message)


def adaptor_coordinate_is_valid_assuming_top_index_is_valid(
    adaptor: TensorAdaptor, coord: Coordinate
) -> Condition:
    """Whether the coordinate is in no padding, and every table entry that it uses is in range."""
    _hidden_of(adaptor, coord)
    entries = [within(entry, limit) for _, entry, limit in _table_entries(adaptor, coord)]
    return all_of([*padding_tests(adaptor.links, coord), *entries])


def adaptor_coordinate_is_valid(adaptor: TensorAdaptor, coord: Coordinate) -> Condition:
    """Whether the coordinate stands for an element: its top index is in range, and it is in no padding."""
    below_top = adaptor_coordinate_is_valid_assuming_top_index_is_valid(adaptor, coord)
    return all_of([*top_tests(adaptor, coord), below_top])
