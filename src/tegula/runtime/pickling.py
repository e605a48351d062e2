from typing import Any


def reduce_kernel(kernel: Any, protocol: int) -> Any:
    return kernel.function.__qualname__
