"""Pictures of descriptors."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from tegula.errors import TegulaError
from tegula.views.coordinate import adaptor_coordinate_is_valid, make_tensor_adaptor_coordinate

if TYPE_CHECKING:
    from tegula.views.descriptor import TensorDescriptor

_MAX_CELLS = 4096
_CELL_INCHES = 0.36
_GREY = "#8a8a8a"


def plot_offsets(descriptor: TensorDescriptor, axes: Any, title: str | None) -> Any:
    try:
        from matplotlib import colormaps, pyplot
        from matplotlib.patches import Rectangle
    except ImportError:
        raise TegulaError("plot needs matplotlib; install it with `pip install 'tegula[plot]'`") from None
    lengths = descriptor.lengths
    if not all(isinstance(length, int) for length in lengths) or not 0 < math.prod(lengths) <= _MAX_CELLS:
        raise TegulaError(f"plot draws 1 to {_MAX_CELLS} cells, on the host, but the lengths are {lengths}")

    coord = make_tensor_adaptor_coordinate(descriptor, np.indices(lengths, sparse=True))
    offsets, valid = (
        np.broadcast_to(grid, lengths).reshape(-1, math.prod(lengths[-1:]))
        for grid in (coord.offset, adaptor_coordinate_is_valid(descriptor, coord))
    )
    rows, columns = offsets.shape
    if axes is None:
        size = columns * _CELL_INCHES + 1, rows * _CELL_INCHES + 1
        axes = pyplot.subplots(figsize=size, layout="constrained")[1]
    for (row, column), offset in np.ndenumerate(offsets):
        if valid[row, column]:
            # Only the light part of the map, so that the numbers stay legible.
            style = {"facecolor": colormaps["YlGnBu"](0.05 + 0.5 * offset / max(descriptor.span - 1, 1))}
        else:
            style = {"facecolor": "#eeeeee"}
        axes.add_patch(Rectangle((column - 0.5, row - 0.5), 1, 1, edgecolor="white", **style))
        label, colour = (str(offset), "black") if valid[row, column] else ("\N{MULTIPLICATION SIGN}", _GREY)
        axes.text(column, row, label, color=colour, ha="center", va="center", fontsize=9)

    row_names = [",".join(map(str, index)) for index in np.ndindex(*lengths[:-1])]
    axes.set(xlim=(-0.5, columns - 0.5), ylim=(rows - 0.5, -0.5), aspect="equal", frame_on=False)
    axes.set_xticks(range(columns))
    axes.set_yticks(range(rows), row_names)
    axes.tick_params(length=0, labelsize=8, labelcolor=_GREY, labeltop=True, labelbottom=False)
    axes.set_title(title or "", fontsize=10)
    return axes
