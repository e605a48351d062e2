"""What `tg.autotune` is given, checked."""

from __future__ import annotations

import inspect
import math
from collections.abc import Iterable, Mapping
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from tegula.errors import TegulaError
from tegula.frontend.guards import fingerprint, is_constant
from tegula.ir.types import as_dtype
from tegula.runtime.jit import Kernel

Config = dict[str, Any]


class Options(NamedTuple):
    configs: tuple[Config, ...]
    key: tuple[str, ...]
    rtol: float | None
    atol: float | None
    ignore: tuple[str, ...]

    @property
    def tuned_names(self) -> list[str]:
        return list(dict.fromkeys(name for config in self.configs for name in config))


def checked_options(configs: Any, key: Any, rtol: Any, atol: Any, ignore: Any) -> Options:
    example = 'as in `@tg.autotune(configs=[{"BLOCK": 256}, {"BLOCK": 1024}])`'
    if isinstance(configs, Mapping | str) or not isinstance(configs, Iterable):
        raise TegulaError(f"tg.autotune needs a list of configurations, {example}, but got {configs!r}")
    if not (configs := list(configs)):
        raise TegulaError(f"tg.autotune needs at least one configuration, {example}")
    for config in configs:
        if not isinstance(config, Mapping):
            raise TegulaError(f"a configuration is a dict, {example}, but got {config!r}")
        for name, value in config.items():
            if not is_constant(value):
                raise TegulaError(f"a configuration gives {name} the value {value!r}, which is no constant")
    distinct = {fingerprint(dict(config)): dict(config) for config in configs}
    bounds = _bound("rtol", rtol), _bound("atol", atol)
    return Options(tuple(distinct.values()), _names("key", key), *bounds, _names("ignore", ignore))


def fitted_options(options: Options, kernel: Kernel) -> Options:
    """The options for this kernel, with every configuration giving a value to every tuned parameter."""
    parameters, tuned = kernel.parameters.parameters, options.tuned_names
    title = kernel.name
    for role, names in ("a configuration", tuned), ("key", options.key), ("ignore", options.ignore):
        for name in names:
            if name not in parameters:
                raise TegulaError(f"{role} names {name!r}, but {title} takes {', '.join(parameters)}")
            if names is not tuned and name in tuned:
                raise TegulaError(f"{role} names {name!r}, which the configurations set; take it out")
    for name in tuned:
        if not kernel.may_be_constant(name):
            raise TegulaError(f"only constants are tuned; annotate it in {title} as `{name}: tg.ConstExpr`")
        for config in options.configs:
            if name not in config and parameters[name].default is inspect.Parameter.empty:
                raise TegulaError(f"the configuration {label(config)} lacks {name}, which has no default")
    defaults = {name: parameters[name].default for name in tuned}
    return options._replace(configs=tuple(defaults | config for config in options.configs))


def readable(value: Any) -> Any:
    """A constant as JSON holds it, and as it reads in every process."""
    if isinstance(value, Mapping):
        return {name: readable(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [readable(item) for item in value]
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or type(value) in (bool, int, str) or (type(value) is float and math.isfinite(value)):
        return value
    return str(as_dtype(value) or getattr(value, "__name__", value))


def label(config: Config) -> str:
    return f"({', '.join(f'{name}={value!r}' for name, value in readable(config).items())})"


def _names(option: str, given: Any) -> tuple[str, ...]:
    names = tuple(given) if isinstance(given, Iterable) and not isinstance(given, str) else (given,)
    if not all(isinstance(name, str) for name in names):
        raise TegulaError(f"{option} is a list of the names of parameters, but got {given!r}")
    return names


def _bound(option: str, given: Any) -> float | None:
    if given is not None and not (isinstance(given, Real) and float(given) >= 0):
        raise TegulaError(f"{option} is a number of 0 or more, but got {given!r}")
    return None if given is None else float(given)
