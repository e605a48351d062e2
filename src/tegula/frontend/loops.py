"""Run-time loops, which carry the variables that they assign."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable
from contextlib import nullcontext
from functools import partial
from typing import Any

from tegula.frontend.branches import absorb, choose, conflict, truth
from tegula.frontend.frame import EXIT, RESULT, Binding, Exit, Frame, Path, Unusable
from tegula.frontend.guards import fingerprint
from tegula.frontend.structure import MismatchError, as_type, blank, joint_type, map_leaves, zip_leaves
from tegula.ir.nodes import Region, Value
from tegula.ir.types import TileType, bool_, int64, uint64
from tegula.language.arithmetic import maximum, minimum, where
from tegula.language.operands import TileLike, as_tile, kind_of, shape_of, to_value, wrap
from tegula.language.program import Range
from tegula.language.tile import Tile
from tegula.language.tracing import ir

ENDLESS = int64.limits[1]
# The distance between two numbers this small does not wrap.
_NEAR = 2**62


def trip_count(steps: Range) -> Tile:
    start, stop, step = map(as_tile, (steps.start, steps.stop, steps.step))
    ir().check((step != 0).value, "the step of a range is 0")
    least, greatest = step.value.bounds
    if least > 0 or greatest < 0:
        low, high, stride = (start, stop, steps.step) if least > 0 else (stop, start, -steps.step)
        if max(map(abs, (*low.value.bounds, *high.value.bounds, least))) < _NEAR:
            return (maximum(high - low, 0) - 1) // stride + 1
        if low.value.bounds[0] >= 0 and least > int64.limits[0]:
            return (maximum(maximum(high, 0) - low, 0) - 1) // stride + 1
    # The distance may be past int64.
    low, high = where(step > 0, start, stop), where(step > 0, stop, start)
    count = ((high - low).to(uint64) - 1) // abs(step).to(uint64) + 1
    return where(low < high, minimum(count, ENDLESS).to(int64), 0)


def item_of(steps: Range, iteration: Tile) -> Tile:
    item: Tile = steps.start + iteration * steps.step
    # Bounds cannot show that a product with a run-time step does not wrap.
    if (
        isinstance(steps.step, Tile)
        and min(to_value(each).bounds[0] for each in (steps.start, steps.step)) >= 0
    ):
        return maximum(item, 0)
    return item


def run_time_loop(
    frame: Frame,
    assigned: Iterable[str],
    count: TileLike,
    test: Callable[[], Any],
    body: Callable[[Tile], None],
    unroll: int = 1,
) -> bool:
    """Compiles `body(iteration)` to run up to `count` times, while `test()` holds. Says if it may `break`."""
    builder, proceed, before = ir(), test(), frame.path
    if proceed is False:
        return False
    trips = to_value(count, int64)
    entry = {name: before.variables[name] for name in assigned if name in before.variables}
    forms = first_forms = dict(entry)
    # The body is compiled again until it gives each variable the type that it started with.
    while True:
        region = Region([Value(TileType(int64), bounds=(0, max(trips.bounds[1] - 1, 0)))])
        carried = {name: _map_leaves(partial(_argument, region), form) for name, form in forms.items()}
        with builder.inside(region), nullcontext() if forms is first_forms else frame.budget.retyping():
            frame.path = Path({**before.variables, **carried}, before.exits)
            frame.leave(Exit.NONE)
            body(wrap(region.arguments[0], weak=True))
            breaks = Exit.BREAK in frame.path.exits
            absorb(frame, Exit.CONTINUE)
            stays = truth(frame.lookup(EXIT) == int(Exit.NONE))
            region.yields.append(to_value(choose(frame, stays, test, lambda: False), bool_))
            absorb(frame, Exit.BREAK)
        after = frame.path
        forms = {
            name: _widened(name, entry[name], form, after.variables[name]) for name, form in carried.items()
        }
        if Exit.RETURN in after.exits and RESULT not in entry:
            entry |= {EXIT: before.variables[EXIT], RESULT: _map_leaves(blank, after.variables[RESULT])}
            forms = entry | forms
        elif all(_signature(form) == _signature(carried[name]) for name, form in forms.items()):
            break

    initial: list[Value] = []
    for name, (form, _) in carried.items():
        if not isinstance(form, Unusable):
            zip_leaves(partial(_collect, initial), form, entry[name].value)
            with builder.inside(region):
                zip_leaves(partial(_collect, region.yields), form, after.variables[name].value)
    operands = [trips, to_value(proceed, bool_), *initial]
    results = iter(builder.op("loop", operands, [v.type for v in initial], [region], unroll=unroll).results)

    frame.path = Path(dict(after.variables), after.exits | {Exit.NONE})
    frame.forget_new(set(before.variables), "is inside a loop that may not run")
    frame.path.variables.update(before.variables)
    for name, binding in carried.items():
        frame.path.variables[name] = _map_leaves(lambda leaf: _like(leaf, next(results)), binding)
    return breaks


def _map_leaves(visit: Callable[[Any], Any], binding: Binding) -> Binding:
    return binding._replace(value=map_leaves(visit, binding.value))


def _like(leaf: Any, value: Value) -> Any:
    return value if isinstance(leaf, Value) else wrap(value, kind_of(leaf).weak)


def _argument(region: Region, leaf: Any) -> Any:
    type = leaf.type if isinstance(leaf, Value) else TileType(kind_of(leaf).dtype, shape_of(leaf))
    region.arguments.append(Value(type))
    return _like(leaf, region.arguments[-1])


def _collect(values: list[Value], form: Any, leaf: Any) -> None:
    values.append(leaf if isinstance(leaf, Value) else as_type(leaf, kind_of(form), shape_of(form)))


def _widened(name: str, first: Binding, carried: Binding, following: Binding) -> Binding:
    """The form that the variable needs, to hold what it starts with and what the body gives it."""

    def prototype(a: Any, b: Any) -> Any:
        if isinstance(a, Value):
            return a
        kind, shape = joint_type(a, b)
        return wrap(Value(TileType(kind.dtype, shape)), kind.weak)

    for binding in carried, following:
        if isinstance(binding.value, Unusable):
            return binding
    try:
        return following._replace(value=zip_leaves(prototype, carried.value, following.value))
    except MismatchError:
        return following._replace(value=conflict(name, first, following))


def _signature(binding: Binding) -> Hashable:
    types = map_leaves(
        lambda leaf: str(leaf.type if isinstance(leaf, Value) else (kind_of(leaf), shape_of(leaf))),
        binding.value,
    )
    return fingerprint(types)
