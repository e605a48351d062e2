"""Layouts: how an index into a tensor becomes an offset into memory.

Everything here works on the host, with ints and NumPy arrays, and inside kernels, with run-time values.
"""

from typing import TYPE_CHECKING, Any

from tegula.views.adaptor import TensorAdaptor, chain
from tegula.views.coordinate import (
    Coordinate,
    adaptor_coordinate_is_valid,
    adaptor_coordinate_is_valid_assuming_top_index_is_valid,
    make_tensor_adaptor_coordinate,
    move_tensor_adaptor_coordinate,
)
from tegula.views.descriptor import TensorDescriptor
from tegula.views.host import TensorView
from tegula.views.transforms import (
    EdgePad,
    Embed,
    Freeze,
    Indexing,
    Insert,
    LeftPad,
    Merge,
    Modulo,
    Offset,
    Pad,
    PassThrough,
    ReflectPad,
    Replicate,
    RightPad,
    Slice,
    SymmetricPad,
    Transform,
    Unmerge,
    WrapPad,
    Xor,
)

if TYPE_CHECKING:
    from tegula.ir.index import Broadcast, Ramp

__all__ = [
    "Broadcast",
    "Coordinate",
    "EdgePad",
    "Embed",
    "Freeze",
    "Indexing",
    "Insert",
    "LeftPad",
    "Merge",
    "Modulo",
    "Offset",
    "Pad",
    "PassThrough",
    "Ramp",
    "ReflectPad",
    "Replicate",
    "RightPad",
    "Slice",
    "SymmetricPad",
    "TensorAdaptor",
    "TensorDescriptor",
    "TensorView",
    "Transform",
    "Unmerge",
    "WrapPad",
    "Xor",
    "adaptor_coordinate_is_valid",
    "adaptor_coordinate_is_valid_assuming_top_index_is_valid",
    "chain",
    "make_tensor_adaptor_coordinate",
    "move_tensor_adaptor_coordinate",
]


def __getattr__(name: str) -> Any:
    """The index algebra is imported on first use, since a kernel found in the cache never needs it."""
    if name not in ("Broadcast", "Ramp"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from tegula.ir import index

    return getattr(index, name)
