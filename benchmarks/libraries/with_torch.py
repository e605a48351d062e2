"""Tegula in a process that also uses torch."""

import numpy as np

from benchmarks.libraries import plain, torch_peer


def _add(*arrays):
    return plain.launch_add(*map(torch_peer.to_tensor, arrays)).call


def _alternating(x, bias, out):
    kernel = plain.LAUNCHES["bias_gelu"](x, bias, out).call
    operation = ALONE["bias_gelu"]["out="](x, bias, np.empty_like(out)).call
    return lambda: (kernel(), operation())


VARIANTS = {"add": {"on tensors": _add}, "bias_gelu": {"alternating": _alternating}}

ALONE = {"bias_gelu": {"out=": torch_peer.VARIANTS["bias_gelu"]["out="]}}
"""The torch half of the alternation."""
