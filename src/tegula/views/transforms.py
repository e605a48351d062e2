"""Coordinate transforms. Each maps an upper index (the user's side) to a lower one (the memory side)."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

Index = Any
"""An int or a NumPy array on the host; an int, a scalar or a tile in a kernel."""


class Transform:
    @property
    def upper_lengths(self) -> tuple[Index, ...]:
        raise NotImplementedError

    def lower(self, upper: Sequence[Index]) -> tuple[Index, ...]:
        raise NotImplementedError


@dataclass(frozen=True)
class Embed(Transform):
    lengths: tuple[Index, ...]
    coefficients: tuple[Index, ...]

    @property
    def upper_lengths(self) -> tuple[Index, ...]:
        return self.lengths

    def lower(self, upper: Sequence[Index]) -> tuple[Index, ...]:
        return (sum(index * coefficient for index, coefficient in zip(upper, self.coefficients)),)


@dataclass(frozen=True)
class Offset(Transform):
    length: Index
    offset: Index

    @property
    def upper_lengths(self) -> tuple[Index, ...]:
        return (self.length,)

    def lower(self, upper: Sequence[Index]) -> tuple[Index, ...]:
        return (upper[0] + self.offset,)
