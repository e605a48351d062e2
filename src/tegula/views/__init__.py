"""Layouts: how an index into a tensor becomes an offset into memory."""

from tegula.views.adaptor import TensorAdaptor, TensorDescriptor
from tegula.views.transforms import Embed, Offset, Transform

__all__ = ["Embed", "Offset", "TensorAdaptor", "TensorDescriptor", "Transform"]
