"""Adaptors: transforms wired together through numbered hidden dimensions."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from tegula.views.transforms import Embed, Index, Offset, Transform


@dataclass(frozen=True)
class Link:
    transform: Transform
    lower_ids: tuple[int, ...]
    upper_ids: tuple[int, ...]


@dataclass(frozen=True)
class TensorAdaptor:
    links: tuple[Link, ...]
    bottom_ids: tuple[int, ...]
    top_ids: tuple[int, ...]

    @property
    def lengths(self) -> tuple[Index, ...]:
        known = {id: n for link in self.links for id, n in zip(link.upper_ids, link.transform.upper_lengths)}
        return tuple(known[id] for id in self.top_ids)

    def hidden(self, top: Sequence[Index]) -> dict[int, Index]:
        values = dict(zip(self.top_ids, top))
        for link in reversed(self.links):
            values.update(zip(link.lower_ids, link.transform.lower([values[id] for id in link.upper_ids])))
        return values


class TensorDescriptor(TensorAdaptor):
    @classmethod
    def strided(
        cls, lengths: Sequence[Index], strides: Sequence[Index], offset: Index = 0
    ) -> TensorDescriptor:
        top = tuple(range(2, 2 + len(lengths)))
        links = Link(Offset(0, offset), (0,), (1,)), Link(Embed(tuple(lengths), tuple(strides)), (1,), top)
        return cls(links, (0,), top)
