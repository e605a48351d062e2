"""The `jit` decorator, and the launch of a kernel as far as Python takes part in it."""

from __future__ import annotations

import functools
import inspect
import warnings
from collections.abc import Callable, Collection, Iterable, Mapping
from types import MethodType
from typing import TYPE_CHECKING, Any, Never

import numpy as np

from tegula.errors import LaunchError
from tegula.frontend.annotations import Verdict
from tegula.frontend.guards import Guards, is_constant
from tegula.frontend.source import KernelFunction
from tegula.frontend.trace import trace
from tegula.host.arrays import HostArray
from tegula.host.dynamo import traced_as, untraced
from tegula.host.float_mode import default_float_mode
from tegula.host.locking import compile_lock
from tegula.host.torch_interop import mark_written, tensor_type
from tegula.host.torch_modes import announce, is_watched, profiled
from tegula.ir.nodes import Function
from tegula.ir.signature import ArrayArgument, Signature
from tegula.runtime.arguments import Arguments, without_aliases
from tegula.runtime.compiled import CompiledKernel
from tegula.runtime.grid import Grid, as_grid
from tegula.runtime.overlap import check_writes
from tegula.runtime.settings import are_launches_skipped, current_backend
from tegula.runtime.specialisation import Specialisation, Specialisations, Tracer

if TYPE_CHECKING:
    from tegula.runtime.launcher import Launcher

_VARIADIC = inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD
_TRITON_OPTIONS = frozenset(("num_warps", "num_stages"))
_IDLE_BREAKPOINT = 'breakpoint() stops only on the interpreter; use `with tg.backend("interpreter"):`'


class Launchable:
    """Anything that gives tile IR for a signature. `kernel[grid](*args, **kwargs)` runs it."""

    def __init__(
        self, name: str, parameters: inspect.Signature, trace: Tracer, constants: frozenset[str] = frozenset()
    ) -> None:
        self._constants = constants
        self.name = name
        self.parameters = parameters
        self.trace = trace
        self._specialisations = Specialisations(trace)
        self._launcher: Launcher | None = None
        # It takes the grid and then the arguments. The native launcher replaces it, once there is one.
        self._entry: Callable[..., None] = self._launch_cold

    def __repr__(self) -> str:
        return f"<kernel {self.name}>"

    @property
    def constant_names(self) -> frozenset[str]:
        return self._constants

    @property
    def unaliased_names(self) -> frozenset[str]:
        return frozenset()

    # Dynamo would warn of the native launcher, as of any builtin that it does not know.
    @traced_as(lambda self, grid: functools.partial(self._launch_cold, grid))
    def __getitem__(self, grid: Any) -> Callable[..., None]:
        """The kernel bound to a grid of one to three extents. Call that with the arguments."""
        # A bound method is the cheapest way to put one argument before the others, but cannot hold None.
        return MethodType(self._entry, grid if grid is not None else (None,))

    # Python would otherwise iterate by indexing, for ever.
    __iter__ = None

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        raise LaunchError(
            f"a kernel is launched over a grid of blocks: write `{self.name}[grid](...)`, where `grid` is "
            "an integer or up to three. Only another kernel can call it directly"
        )

    def __reduce_ex__(self, protocol: Any) -> Any:
        from tegula.runtime.pickling import reduce_kernel

        return reduce_kernel(self)

    def pickled_state(self) -> tuple[Any, ...]:
        return self.name, self.parameters, self.trace, sorted(self._constants)

    def restore_state(self, state: tuple[Any, ...]) -> None:
        name, parameters, tracer, constants = state
        Launchable.__init__(self, name, parameters, tracer, frozenset(constants))

    @untraced
    def compile(self, /, *args: Any, target: str | None = None, **kwargs: Any) -> CompiledKernel:
        """Compiles the kernel for arguments like these, without running it.

        `target` is "cpu" for this machine, one of "x86-64", "avx2", "avx512" and "aarch64", or a GPU such as
        "cuda:sm_90" or "hip:gfx942", which need not be present. The default is what a launch would use.
        """
        arguments = self._bind(args, kwargs)
        if arguments.on_gpu if target is None else str(target).startswith(("cuda", "hip")):
            from tegula.runtime.gpu.compiled import GpuKernel

            return GpuKernel(self.specialisation(arguments).function, target, arguments)
        from tegula.backends.cpu.target import launch_target, named_target

        processor = launch_target() if target is None else named_target(target)
        return CompiledKernel(self.specialisation(arguments, for_cpu=True).function, processor, arguments)

    def by_name(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        """The value of every parameter in a launch with these arguments."""
        if any(each.kind in _VARIADIC for each in self.parameters.parameters.values()):
            raise LaunchError(f"{self.name} cannot be launched with `*` or `**` parameters; name each one")
        try:
            bound = self.parameters.bind(*args, **kwargs)
        except TypeError as error:
            parameters = ", ".join(self.parameters.parameters)
            problem = f"{self.name}({parameters}) cannot take these arguments: {error}"
            if _TRITON_OPTIONS.intersection(kwargs).difference(self.parameters.parameters):
                problem += "; Tegula chooses warps and stages from the tiles, so leave them out"
            raise LaunchError(problem) from None
        bound.apply_defaults()
        return bound.arguments

    def as_call(self, values: dict[str, Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """The arguments and keywords that give each parameter its entry of `values`."""
        bound = inspect.BoundArguments(self.parameters, values)
        return bound.args, bound.kwargs

    def arguments(self, values: Mapping[str, Any]) -> Arguments:
        """The arguments of a launch that gives the parameters these values."""
        return Arguments(values, self.constant_names)

    def specialisation(self, arguments: Arguments, *, for_cpu: bool = False) -> Specialisation:
        """The trace that a launch with these arguments would run."""
        return self._specialisations.get(arguments.cpu_signature if for_cpu else arguments.signature)

    @untraced
    def _launch_cold(self, grid: Any, /, *args: Any, **kwargs: Any) -> None:
        """A caller may have kept `kernel[grid]` from before there was a launcher."""
        (self._launch if self._entry == self._launch_cold else self._entry)(grid, *args, **kwargs)

    @untraced
    def _launch(self, grid: Any, /, *args: Any, **kwargs: Any) -> None:
        """Any launch that no launcher recognises, which includes every mistaken one."""
        if are_launches_skipped():
            return
        arguments = self._bind(args, kwargs)
        extents = as_grid(grid)
        backend = current_backend()
        specialisation = self.specialisation(arguments, for_cpu=backend == "cpu" and not arguments.on_gpu)
        written = self._written_names(specialisation, arguments)
        check_writes(arguments.arrays, written, self.unaliased_names)
        for span in specialisation.function.breakpoints if backend != "interpreter" else ():
            warnings.warn_explicit(_IDLE_BREAKPOINT, UserWarning, span.file, span.line)
        _tell_torch(self.name, written, arguments)
        with profiled(self.name):
            self._run(backend, specialisation, extents, arguments)

    def _run(self, backend: str, specialisation: Specialisation, grid: Grid, arguments: Arguments) -> None:
        if backend == "interpreter" and arguments.on_gpu:
            name, array = next(iter(arguments.arrays.items()))
            raise LaunchError(
                f"argument {name!r} is on device {array.device}, but the interpreter runs on the cpu; "
                "move the arrays there"
            )
        if backend == "cpu" or arguments.on_gpu:
            launcher = self._launcher or self._new_launcher()
            launcher.launch(specialisation, grid, arguments)
            if launcher.entry:
                self._entry = launcher.entry.call
        else:
            _interpret(backend, specialisation, grid, arguments)

    def _bind(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Arguments:
        return self.arguments(self.by_name(args, kwargs))

    def _written_names(self, specialisation: Specialisation, arguments: Arguments) -> Collection[str]:
        # A trace knows an array that was passed twice by its first name. That is too coarse when only
        # one of the two views may be written.
        if any(array.why_unwritable for array in arguments.arrays.values()):
            distinct = without_aliases(arguments.signature)
            if distinct != arguments.signature:
                return self._specialisations.get(distinct).written
        return specialisation.written

    def _new_launcher(self) -> Launcher:
        with compile_lock:
            from tegula.runtime.launcher import Launcher

            if not self._launcher:
                self._launcher = Launcher(
                    self.parameters, self.constant_names, self._specialisations, self._launch
                )
            return self._launcher


class Kernel(KernelFunction, Launchable):
    """A function of tiles. `kernel[grid](*args, **kwargs)` runs one block of it per grid point."""

    def __init__(self, function: Callable[..., Any]) -> None:
        KernelFunction.__init__(self, function)
        functools.update_wrapper(self, function, updated=())
        tracer = functools.partial(trace, self)
        Launchable.__init__(self, function.__name__, inspect.signature(function), tracer)

    def arguments(self, values: Mapping[str, Any]) -> Arguments:
        # Arrays and None mean the same whatever the annotation.
        for name in sorted(self.verdict.unresolved):
            if values.get(name) is not None and is_constant(values[name]):
                raise LaunchError(
                    f"cannot tell whether {name} of {self.name} is a ConstExpr, because its annotation "
                    f"`{self.parameters.parameters[name].annotation}` has a name that cannot be found; "
                    "define or import that name in the kernel's module, or change the annotation"
                )
        return super().arguments(values)

    def pickled_state(self) -> tuple[Any, ...]:
        return self.function, self.source, *map(sorted, self.verdict)

    def restore_state(self, state: tuple[Any, ...]) -> None:
        function, source, *verdict = state
        Kernel.__init__(self, function)
        self.source, self.verdict = source, Verdict(*map(frozenset, verdict))


def from_ir(name: str, parameters: Iterable[str], build: Callable[[Signature], Function]) -> Launchable:
    """A kernel whose tile IR comes from no Python function, and so captures nothing."""
    listed = [inspect.Parameter(each, inspect.Parameter.POSITIONAL_OR_KEYWORD) for each in parameters]
    return Launchable(name, inspect.Signature(listed), lambda signature: (build(signature), Guards()))


def _tell_torch(kernel: str, written: Collection[str], arguments: Arguments) -> None:
    changed, read = list[Any](), list[Any]()
    for name, argument in arguments.signature.items():
        if isinstance(argument, ArrayArgument) and isinstance(value := arguments.values[name], tensor_type()):
            (changed if name in written or argument.same_as in written else read).append(value)
    if (changed or read) and is_watched():
        announce(kernel, changed, read)
    mark_written(changed)


@default_float_mode()
def _interpret(backend: str, specialisation: Specialisation, grid: Grid, arguments: Arguments) -> None:
    if backend == "triton":
        from tegula.backends.triton.interpreting import run
    else:
        from tegula.backends.interpreter import run

    values = [
        each.view if isinstance(each, HostArray) else np.asarray(each).item()
        for each in arguments.ir_values()
    ]
    if all(grid):
        run(specialisation.function, grid, values)


@untraced
def jit(function: Callable[..., Any] | None = None, **options: Never) -> Kernel:
    """Makes a kernel of a Python function, as a decorator.

    `kernel[grid](*args, **kwargs)` runs one block per grid point. The kernel is compiled at its first
    launch with each combination of dtypes, ranks and constants. Scalar values never matter, nor do sizes
    other than last axes of 2 to 4 elements and spans of 1 GiB or more. Other kernels can call it as a helper.
    """
    if function is None or options:
        raise TypeError("tg.jit has no options; write `@tg.jit`, without parentheses")
    return Kernel(function)
