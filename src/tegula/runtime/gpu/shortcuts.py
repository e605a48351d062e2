"""Repeats a launch on torch tensors without checking it again.

A *matcher* is straight-line Python for one specialisation and one list of argument types. It reads whatever
the checks and the choice of device code depend on, and looks that up to find a *starter*. The starter makes
sure that the arrays lie as safely as they did, and calls the driver. Either returns False when in doubt.
"""

from __future__ import annotations

import inspect
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from tegula.backends.triton.abi import ALIGNMENT, Piece, alignable_parameters
from tegula.backends.triton.launching import LoadedKernel
from tegula.errors import LaunchError
from tegula.frontend.guards import Guards, fingerprint
from tegula.host.arrays import Array, DeviceArray
from tegula.host.dynamo import untraced
from tegula.host.gpus import Gpu
from tegula.host.torch_modes import is_watched
from tegula.ir.signature import ArrayArgument, ConstantArgument, ScalarArgument
from tegula.ir.types import int64
from tegula.runtime.arguments import Arguments
from tegula.runtime.generated import Source
from tegula.runtime.gpu.values import low_bits, number_type
from tegula.runtime.grid import Grid, as_grid
from tegula.runtime.settings import chosen_backend
from tegula.runtime.specialisation import Specialisation

_MOST_MATCHERS = 64
_MOST_STARTERS = 2048


class Launch(NamedTuple):
    """A launch that has passed every check."""

    gpu: Gpu
    kernel: LoadedKernel
    grid: Grid
    piece: Piece
    arguments: Arguments
    numbers: Sequence[Any]
    checked_places: Sequence[int]
    """The IR parameters that the checks at launch have read."""


class Shortcuts:
    def __init__(self, parameters: inspect.Signature, fallback: Callable[..., None]) -> None:
        self._names = list(parameters.parameters)
        self._known: WeakKeyDictionary[Specialisation, dict[object, _Matcher]] = WeakKeyDictionary()
        self._matchers: list[Callable[..., bool]] = []
        self.entry = _entry(parameters, self._matchers, fallback)

    def learn(self, specialisation: Specialisation, launch: Launch) -> None:
        arguments = launch.arguments
        if list(arguments.values) != self._names or not all(map(_is_plain, arguments.arrays.values())):
            return
        known = self._known.setdefault(specialisation, {})
        form = launch.gpu, chosen_backend.get(), *map(type, arguments.values.values())
        matcher = known.get(form) or known.setdefault(form, _Matcher(specialisation, launch))
        matcher.learn(launch)
        others = [each for each in self._matchers if each is not matcher.run]
        self._matchers[:] = [matcher.run, *others][:_MOST_MATCHERS]


def _is_plain(array: Array) -> bool:
    """Whether it is a torch tensor that has elements and is used as it is."""
    is_tensor = isinstance(array, DeviceArray) and array.stream is None
    return is_tensor and 0 not in array.shape and not array.why_unwritable


def _entry(
    parameters: inspect.Signature, matchers: Sequence[Callable[..., bool]], fallback: Callable[..., None]
) -> Callable[..., None]:
    listed = parameters.parameters.values()
    arity = -1 if any(each.kind is each.KEYWORD_ONLY for each in listed) else len(listed)

    @lru_cache(maxsize=64)
    def arranger(count: int, *keywords: str) -> Callable[..., Any] | None:
        """A function of the values of such a call, which gives one for each parameter."""
        source, names = Source(), [f"a{place}" for place in range(count + len(keywords))]
        try:
            given = parameters.bind(*names[:count], **dict(zip(keywords, names[count:]))).arguments
        except TypeError:
            return None
        values = "".join(f"{given.get(each.name) or source.name(each.default)}, " for each in listed)
        return source.function(names, [f"return ({values})"])

    @untraced
    def entry(grid: Any, /, *args: Any, **kwargs: Any) -> None:
        values: Any = args
        if kwargs or len(args) != arity:
            arrange = arranger(len(args), *kwargs)
            values = arrange and arrange(*args, *kwargs.values())
        if values and (extents := (grid, 1, 1) if type(grid) is int else _extents(grid)):
            for matcher in matchers:
                if matcher(extents, values):
                    return
        fallback(grid, *args, **kwargs)

    return entry


def _extents(grid: Any) -> Any:
    """Three integers, or None. One that is out of range will find no starter."""
    if type(grid) is tuple and 1 <= len(grid) <= 3:
        x, y, z = extents = (*grid, 1, 1)[:3]
        if type(x) is int and type(y) is int and type(z) is int:
            return extents
    try:
        return as_grid(grid)
    except LaunchError:
        return None


class _Matcher:
    """In the generated code, `a3` is the fourth argument, and `n3` is its address or its Python number.

    `r3` is the room of a tensor: the bytes from its address to the end of its storage.
    """

    def __init__(self, specialisation: Specialisation, launch: Launch) -> None:
        arguments, function, gpu = launch.arguments, specialisation.function, launch.gpu
        self._starters: dict[object, Callable[..., bool]] = {}
        self._position = {name: place for place, name in enumerate(arguments.signature)}
        # The first IR parameter of an argument is its address or its value. The rest follow from the key.
        self._varying = {function.names.index(name): name for name in dict.fromkeys(function.names)}
        self._written = [
            name
            for name, argument in arguments.signature.items()
            if isinstance(argument, ArrayArgument) and (argument.same_as or name) in specialisation.written
        ]
        self._passed = [f"n{self._position[name]}" for name in self._varying.values()]
        self._passed += [f"r{self._position[name]}" for name in arguments.arrays]
        self._passed += [f"a{self._position[name]}" for name in self._written]

        source, alignable = Source(), alignable_parameters(function)
        reads, key = [f"{''.join(f'a{place}, ' for place in self._position.values())}= values"], ["grid"]
        for place, name in self._varying.items():
            a, n = f"a{self._position[name]}", f"n{self._position[name]}"
            if name in arguments.arrays:
                reads.append(f"{n} = {a}.data_ptr()")
                key += [f"{a}.shape", f"{a}.stride()", f"{n} & {ALIGNMENT - 1}"]
                # A slice of a storage that was freed or shrunk still has an address.
                reads.append(f"offset = {a}.storage_offset() * {arguments.arrays[name].dtype.itemsize}")
                room = f"{n} != offset and {a}.untyped_storage().nbytes() - offset"
                reads.append(f"r{self._position[name]} = {room}")
                continue
            value = arguments.values[name]
            reads.append(
                f"{n} = {a if type(value) in (int, float) else f'{number_type(value).__name__}({a})'}"
            )
            if place in launch.checked_places:
                key.append(f"{n}.hex()" if number_type(value) is float else n)
            elif place in alignable:
                key.append(f"not {n} & {ALIGNMENT - 1}")
        self._key = Source().function(["grid", "values"], [*reads, f"return {', '.join(key)}"])

        conditions = [
            *self._conditions(source, arguments, gpu),
            f"not {source.name(is_watched)}()",
            f"{source.name(chosen_backend.get)}() is {source.name(chosen_backend.get())}",
            *([] if gpu.is_alone else [f"{source.name(gpu.current_device)}() == {gpu.index}"]),
            *_guard_conditions(source, specialisation.guards),
        ]
        lines = [
            reads[0],
            # A sparse tensor has no address, an emptied cell no contents, and so on.
            "try:",
            f"    if not ({' and '.join(conditions)}): return False",
            *(f"    {line}" for line in reads[1:]),
            f"    start = {source.name(self._starters)}[{', '.join(key)}]",
            "except Exception:",
            "    return False",
            f"return start({', '.join(self._passed)})",
        ]
        self.run: Callable[..., bool] = source.function(["grid", "values"], lines)

    def _conditions(self, source: Source, arguments: Arguments, gpu: Gpu) -> Iterator[str]:
        """Constants come first, since they tell most specialisations apart."""
        for name, argument in sorted(
            arguments.signature.items(), key=lambda item: item[0] in arguments.arrays
        ):
            a, value = f"a{self._position[name]}", arguments.values[name]
            if isinstance(argument, ConstantArgument):
                yield _equals(source, a, argument.value)
                continue
            yield f"type({a}) is {source.name(type(value))}"
            if isinstance(argument, ArrayArgument):
                yield f"{a}.dtype is {source.name(value.dtype)} and {a}.is_cuda and not {a}.is_neg()"
                if not gpu.is_alone:
                    yield f"{a}.get_device() == {gpu.index}"
            elif argument == ScalarArgument(int64, weak=True):
                yield f"{int64.limits[0]} <= {a} <= {int64.limits[1]}"

    def learn(self, launch: Launch) -> None:
        if len(self._starters) >= _MOST_STARTERS:
            self._starters.clear()
        self._starters[self._key(launch.grid, launch.arguments.values.values())] = self._starter(launch)

    def _starter(self, launch: Launch) -> Callable[..., bool]:
        source, gpu, kernel = Source(), launch.gpu, launch.kernel
        lines = [f"if not ({' and '.join(self._placement(source, launch.arguments))}): return False"]
        if kernel.scratch_bytes:
            size = source.name(kernel.scratch_bytes * math.prod(launch.grid))
            lines.append(f"scratch = {source.name(gpu.allocate)}({size})")
        if self._written:
            tensors = "".join(f"a{self._position[name]}, " for name in self._written)
            lines.append(f"{source.name(gpu.torch.autograd.graph.increment_version)}(({tensors}))")

        values: list[object] = []
        for parameter in kernel.parameters:
            if parameter.source == "scratch":
                values.append(_Code("scratch.data_ptr()" if kernel.scratch_bytes else "0"))
            elif parameter.source == "argument" and parameter.place in self._varying:
                n, mask = f"n{self._position[self._varying[parameter.place]]}", low_bits(parameter)
                values.append(_Code(f"{n} & {mask}" if mask else n))
            else:
                values.append(
                    (launch.piece.numbers if parameter.source == "grid" else launch.numbers)[parameter.place]
                )
        stream = _Code(f"{source.name(gpu.current_stream)}({gpu.index})")
        call, passed = kernel.direct_call(launch.piece.device_grid, stream, values)
        lines += [f"{source.name(call)}{_spelt(source, passed)}", "return True"]
        return source.function(self._passed, lines)

    def _placement(self, source: Source, arguments: Arguments) -> Iterator[str]:
        """Tests of the addresses. Arrays that are as far apart as before pass the checks as before."""
        address = {name: f"n{self._position[name]}" for name in arguments.arrays}
        reaches = {name: array.reach for name, array in arguments.arrays.items()}
        for name, array in arguments.arrays.items():
            yield f"r{self._position[name]} >= {source.name(reaches[name][1] + array.dtype.itemsize)}"
        for (name, first), (other, second) in itertools.combinations(arguments.arrays.items(), 2):
            distance = f"{address[other]} - {address[name]}"
            least = reaches[name][0] - reaches[other][1] - second.dtype.itemsize
            most = reaches[name][1] - reaches[other][0] + first.dtype.itemsize
            if first.is_same_as(second):
                yield f"{address[name]} == {address[other]}"
            elif name in self._written or other in self._written:
                apart = f"not {source.name(least)} < {distance} < {source.name(most)}"
                now = second.address - first.address
                yield f"({apart} or {distance} == {source.name(now)})" if least < now < most else apart
            elif (first.dtype, first.shape, first.steps) == (second.dtype, second.shape, second.steps):
                yield f"{address[name]} != {address[other]}"


class _Code(str):
    """An expression, among values."""


def _spelt(source: Source, value: object) -> str:
    if isinstance(value, _Code):
        return value
    if type(value) is tuple and any(isinstance(item, _Code) for item in value):
        return f"({''.join(f'{_spelt(source, item)}, ' for item in value)})"
    return source.name(value)


def _equals(source: Source, variable: str, constant: Any) -> str:
    """A test that a value compiles as `constant` does, which Python's `==` alone does not show."""
    name = source.name(constant)
    if constant is None or isinstance(constant, bool):
        return f"{variable} is {name}"
    equal = f"type({variable}) is {source.name(type(constant))} and {variable} == {name}"
    if type(constant) is tuple and all(type(item) is int for item in constant):
        equal += "".join(f" and type({variable}[{place}]) is int" for place in range(len(constant)))
    elif type(constant) not in (int, str):
        equal += f" and {source.name(fingerprint)}({variable}) == {source.name(fingerprint(constant))}"
    return f"({variable} is {name} or {equal})"


def _guard_conditions(source: Source, guards: Guards) -> Iterator[str]:
    for space, name, value in guards.items:
        yield f"{source.name(space)}[{source.name(name)}] is {source.name(value)}"
    for space, name in guards.absent:
        yield f"{source.name(name)} not in {source.name(space)}"
    for cell, value in guards.cells:
        yield f"{source.name(cell)}.cell_contents is {source.name(value)}"
    for check in guards.checks:
        yield f"{source.name(check)}()"
