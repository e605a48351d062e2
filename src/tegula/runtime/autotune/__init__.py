"""The `autotune` decorator. The rest of this package is imported when it is first used."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tegula.runtime.autotune.kernel import TunedKernel
    from tegula.runtime.jit import Kernel


def autotune(
    configs: Iterable[Mapping[str, Any]],
    key: Iterable[str] = (),
    *,
    rtol: float | None = None,
    atol: float | None = None,
    ignore: Iterable[str] = (),
) -> Callable[[Kernel], TunedKernel]:
    """Launches a kernel with the fastest of `configs`, as a decorator above `tg.jit`.

    Each configuration gives values to `ConstExpr` parameters, which a launch then leaves out. The grid may be
    a function of the arguments by name, as in `kernel[lambda x, BLOCK: tg.ceildiv(len(x), BLOCK)](x, out)`.

    The first launch tries every configuration on copies of the data, and saves the winner for this machine.
    So does a launch with new dtypes or constants, or with a new shape or value of an argument named in `key`.

    It is a `LaunchError` if two configurations write results that differ by more than rounding. `rtol` and
    `atol` set other bounds, and the arrays named in `ignore` are not compared.
    """
    from tegula.runtime.autotune.kernel import TunedKernel
    from tegula.runtime.autotune.options import checked_options

    options = checked_options(configs, key, rtol, atol, ignore)
    return lambda kernel: TunedKernel(kernel, options)
