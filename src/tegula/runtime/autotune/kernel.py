"""A kernel that chooses among configurations, and its launch."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Hashable
from typing import Any, NoReturn

from tegula.errors import LaunchError, TegulaError
from tegula.host.dynamo import untraced
from tegula.runtime.autotune.grids import extents_of, form_of
from tegula.runtime.autotune.options import Config, Options, fitted_options
from tegula.runtime.autotune.shortcut import Shortcut
from tegula.runtime.jit import Kernel
from tegula.runtime.settings import are_launches_skipped


class TunedKernel:
    """What `tg.autotune` makes. `kernel` is the plain kernel, which also takes the tuned constants."""

    def __init__(self, kernel: Kernel, options: Options) -> None:
        if not isinstance(kernel, Kernel):
            raise TegulaError(f"tg.autotune goes on the line above `@tg.jit`, but is applied to {kernel!r}")
        functools.update_wrapper(self, kernel.function, updated=())
        self.kernel = kernel
        self.options = fitted_options(options, kernel)
        parameters, tuned = kernel.parameters.parameters, options.tuned_names
        given = [each for each in parameters.values() if each.name not in tuned]
        self.__signature__ = inspect.Signature(given)
        self._shortcuts: dict[Hashable, Shortcut] = {}
        self._winners: dict[str, Config] = {}

    @functools.cached_property
    def _key_names(self) -> tuple[str, ...]:
        key, tuned = self.options.key, self.options.tuned_names
        return *key, *sorted(self.kernel.constant_names.difference(tuned, key))

    def __repr__(self) -> str:
        return f"<kernel {self.kernel.name} with {len(self.options.configs)} configurations>"

    @untraced
    def __getitem__(self, grid: Any) -> Callable[..., None]:
        """The kernel bound to a grid, or to a function that gives one. Call that with the arguments."""
        return functools.partial(self._launch, grid)

    __iter__ = None

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.kernel()

    def __reduce_ex__(self, protocol: Any) -> Any:
        from tegula.runtime.pickling import reduce_wrapper

        return reduce_wrapper(self, self.kernel, self.options)

    def __deepcopy__(self, memo: object = None) -> TunedKernel:
        return self

    __copy__ = __deepcopy__

    def compile(self, /, *args: Any, **kwargs: Any) -> NoReturn:
        name = self.kernel.name
        raise TegulaError(
            f"{name} has several configurations; compile one, as in "
            f"`{name}.kernel.compile(*args, **{name}.best_config(grid, *args))`"
        )

    @untraced
    def best_config(self, grid: Any, /, *args: Any, **kwargs: Any) -> Config:
        """The configuration that this launch would use. It tunes if it must, but writes to no argument."""
        return dict(self._choose(grid, self._bind(args, kwargs)) or self.options.configs[0])

    @untraced
    def resolve(self, grid: Any, /, *args: Any, **kwargs: Any) -> tuple[Kernel, Any, tuple[Any, ...], Config]:
        """The kernel, grid, arguments and keywords of the plain launch that this launch would be."""
        values = self._bind(args, kwargs) | self.best_config(grid, *args, **kwargs)
        return self.kernel, extents_of(grid, values), *self.kernel.as_call(values)

    @untraced
    def _launch(self, grid: Any, /, *args: Any, **kwargs: Any) -> None:
        values = (*args, *kwargs.values()) if kwargs else args
        form = (form_of(grid), *map(type, values), *kwargs)
        shortcut = self._shortcuts.get(form)
        if are_launches_skipped() or (shortcut and shortcut.run(grid, *values)):
            return
        bound = self._bind(args, kwargs)
        if (winner := self._choose(grid, bound)) is not None:
            if not shortcut:
                given = dict(zip(bound, args), **kwargs)
                shortcut = Shortcut(self.kernel, self.options.tuned_names, self._key_names, grid, given)
            self._shortcuts.setdefault(form, shortcut).learn(values, winner)
        bound |= self.options.configs[0] if winner is None else winner
        args, kwargs = self.kernel.as_call(bound)
        self.kernel[extents_of(grid, bound)](*args, **kwargs)

    def _bind(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        try:
            bound = self.__signature__.bind(*args, **kwargs)
        except TypeError as error:
            name, tuned = self.kernel.name, ", ".join(self.options.tuned_names)
            raise LaunchError(
                f"{name}({', '.join(self.__signature__.parameters)}) cannot take these arguments: {error}. "
                f"Tuning sets {tuned}; to choose by hand, launch `{name}.kernel`"
            ) from None
        bound.apply_defaults()
        return bound.arguments

    def _choose(self, grid: Any, values: dict[str, Any]) -> Config | None:
        """The winner, or None if the launch has no blocks and so says nothing about speed."""
        from tegula.runtime.autotune.choosing import choose
        from tegula.runtime.autotune.trials import Trials

        trials = Trials(self.kernel, self.options, values, functools.partial(extents_of, grid))
        return choose(trials, {name: values[name] for name in self._key_names}, self._winners)
