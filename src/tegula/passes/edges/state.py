"""The rebuilt form of each value with its edges, and the masks and refusals that all rules use."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple, TypeVar, cast

from tegula.ir.builder import Builder
from tegula.ir.nodes import Function, Op, Region, Value
from tegula.ir.type_rules import MAX_SHOWN_VALUES
from tegula.ir.types import Shape
from tegula.passes.edges.covers import Cover, Covers
from tegula.passes.edges.extents import CONCAT, MOST_ORIGINS, REVERSAL, Edges, Extents, Origin

Built = TypeVar("Built", bound=Value | None)
_PADDING = "give a pad_value= to the load that lacks the element"
_CUTTING = "or, to leave it out, cut the load that has it with a slice of its tensor or .valid(axis, n)"
_JOINING = (
    "a concat keeps each part at its full size, which leaves gaps: store or combine the parts one by one"
)
_REVERSING = (
    "a reversal moves absent elements to the front, so to mirror the data, load from x[::-1]. Otherwise, "
)


class Complaint(NamedTuple):
    problem: str
    culprit: Edges
    remedy: str = _PADDING


def undefined(verb: str, culprit: Edges) -> Complaint:
    cause = "a tile met a larger one, or was indexed past its end"
    return Complaint(f"cannot {verb} an undefined element, where {cause}", culprit, f"{_PADDING}; {_CUTTING}")


class State:
    def __init__(self, function: Function) -> None:
        self.builder = Builder(Region(function.parameters), simplify=True)
        self.covers = Covers(self.builder)
        self.extents = Extents(self.covers)
        self.values = {parameter: parameter for parameter in function.parameters}
        self.known: dict[Value, Edges] = {}
        self._scopes = [self.builder.region]
        # Padded data matters only beside data that has edges.
        self.has_edges = any(op.name in ("bounded", "valid") for op in function.body.walk())

    def edges(self, value: Value, shape: Shape | None = None) -> Edges:
        """Those of a value of the original function, broadcast to `shape` if it is given."""
        edges = self.known.get(value, _NONE)
        return edges if shape is None else self.extents.stretched(edges, value.shape, shape)

    def copy(self, op: Op, operands: Sequence[Value]) -> Value | None:
        return next(iter(self.builder.copy(op, operands)), None)

    def combined(self, values: Iterable[Value], shape: Shape) -> Edges:
        return self.extents.combine([self.edges(value, shape) for value in values], shape)

    @contextmanager
    def inside(self, region: Region) -> Iterator[Region]:
        self._scopes.append(region)
        with self.builder.inside(region):
            yield region
        self._scopes.pop()

    @contextmanager
    def when(self, condition: Value) -> Iterator[None]:
        with self.inside(Region()) as region:
            yield
        self.builder.op("if", [condition], (), [region, Region()])

    def either(self, condition: Value, then: Callable[[], Built], otherwise: Callable[[], Built]) -> Built:
        """What one of two actions builds."""

        def listing(action: Callable[[], Built]) -> Callable[[], list[Value]]:
            return lambda: [result] if (result := action()) else []

        return cast(
            Built, next(iter(self.several_of_either(condition, listing(then), listing(otherwise))), None)
        )

    def several_of_either(self, condition: Value, *actions: Callable[[], list[Value]]) -> list[Value]:
        if condition.constant is not None:
            return actions[not condition.constant]()
        branches = Region(), Region()
        for branch, action in zip(branches, actions):
            with self.inside(branch):
                branch.yields = action()
        return self.builder.op(
            "if", [condition], [each.type for each in branches[0].yields], branches
        ).results

    def masked(self, cover: Cover, shape: Shape, build: Callable[[Value], Built]) -> Built:
        """What `build` makes of the cover's mask. Tiles without gaps get a branch that knows of none."""
        is_cheap = all(each.cheap for each in cover.gaps.values())
        return self.either(
            self.covers.truth(True) if is_cheap else self.covers.has_gaps(cover),
            lambda: build(self.covers.mask(cover, shape)),
            lambda: build(self.covers.mask(Cover(cover.intervals), shape)),
        )

    def selected(self, cover: Cover, shape: Shape, chosen: Value, otherwise: Value | int) -> Value:
        """`chosen` in the cover, and `otherwise` elsewhere."""
        builder = self.builder
        return self.masked(
            cover, shape, lambda mask: builder.broadcast(builder.where(mask, chosen, otherwise), shape)
        )

    def falls_short(self, have: Cover, wanted: Cover, shape: Shape) -> Value:
        """Whether `have` may lack a position of `wanted`. It is all that an interior tile computes."""
        apply, tests = self.builder.apply, [self.covers.has_gaps(have.besides(wanted))]
        for axis, own in have.intervals.items():
            start, stop, _ = self.covers.interval(wanted, shape, axis)
            tests += [apply("less", start, own.start), apply("less", own.stop, stop)]
        return self.builder.any(tests)

    def require(
        self, have: Cover, wanted: Cover, shape: Shape, complaint: Complaint, gates: Sequence[Value] = ()
    ) -> None:
        """Stops the launch if `have` lacks a position of `wanted` at which all the gates hold."""
        builder = self.builder
        if not have or (short := self.falls_short(have, wanted, shape)).constant is False:
            return
        failing = builder.all(
            [short, self.covers.is_filled(wanted), *(gate for gate in gates if not gate.shape)]
        )
        if not (have.gaps or wanted.gaps or any(gate.shape for gate in gates)):
            return self.refuse(failing, complaint)
        with self.when(failing):
            missing = [builder.invert(self.covers.mask(have, shape)), self.covers.mask(wanted, shape), *gates]
            if have.gaps and any(origin.label == CONCAT for origin in complaint.culprit.origins):
                # Padding would fill such a gap, and leave the later parts out of place.
                is_gap = builder.all([*missing, self.covers.mask(Cover(have.intervals), shape)])
                self.refuse(
                    is_gap, complaint._replace(remedy=f"{_JOINING}. To keep their places, {_PADDING}")
                )
            self.refuse(builder.all(missing), complaint)

    def require_defined(self, edges: Edges, shape: Shape, verb: str, within: Cover | None = None) -> None:
        if disputed := edges.disputed:
            wanted = self.covers.meet(edges.reached, edges.kept, within or Cover())
            self.require(disputed, wanted, shape, undefined(verb, edges))

    def require_value(self, scalar: Value, verb: str) -> None:
        edges = self.edges(scalar)
        complaint = Complaint(
            f"cannot {verb} an element that is absent or undefined", edges, f"{_PADDING}; {_CUTTING}"
        )
        self.require(self.extents.valued(edges), Cover(), (), complaint)

    def refuse(self, failing: Value, complaint: Complaint) -> None:
        problem, culprit, remedy = complaint
        if any(origin.label == REVERSAL for origin in culprit.origins):
            remedy = _REVERSING + remedy
        origins = self._described([each for each in culprit.origins if each.label not in (CONCAT, REVERSAL)])
        pieces = [piece for place, each in enumerate(origins) for piece in (", " if place else ": ", *each)]
        self.builder.check(self.builder.invert(failing), problem, *pieces, f"; {remedy}")

    def _described(self, origins: Sequence[Origin]) -> list[tuple[str | Value, ...]]:
        """Each with its positions, unless they were computed in a loop or a branch that has ended."""
        visible = [origin for origin in origins if origin.scope in self._scopes]
        labels, room = {origin.label for origin in visible}, MAX_SHOWN_VALUES
        described: list[tuple[str | Value, ...]] = []
        for origin in origins[:MOST_ORIGINS]:
            if origin in visible and (room := room - 2 * len(origin.intervals)) >= 0:
                spans = [(", ", _shown(start), ":", _shown(stop)) for start, stop, _ in origin.intervals]
                described.append(
                    (origin.label, " has [", *[each for span in spans for each in span][1:], "]")
                )
            elif origin in visible or origin.label not in labels:
                described.append((origin.label,))
        return [*dict.fromkeys(described), *[("and more",)] * (len(origins) > MOST_ORIGINS)]

    def origin(self, op: Op, cover: Cover) -> Origin:
        return Origin(op.attributes["origin"], tuple(cover.intervals.values()), self.builder.region)


_NONE = Edges()


def _shown(value: Value) -> str | Value:
    return value if value.constant is None else str(value.constant)
