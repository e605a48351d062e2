"""Draws the pictures of docs/views.md: `python scripts/draw_views.py`."""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

from tegula.views import TensorDescriptor, TensorView, Xor

IMAGES = Path(__file__).parents[1] / "docs" / "images"


def packed(*lengths: int) -> TensorView:
    return TensorView(np.empty(lengths))


def draw(name: str, panels: dict[str, TensorDescriptor]) -> None:
    """One picture, with the panels side by side and all cells equally large."""
    widths = [descriptor.lengths[-1] for descriptor in panels.values()]
    height = max(np.prod(descriptor.lengths[:-1]) for descriptor in panels.values())
    size = 0.36 * sum(widths) + 0.7 * len(widths), 0.36 * height + 0.7
    figure, row = plt.subplots(ncols=len(widths), figsize=size, width_ratios=widths, layout="constrained")
    for axes, (title, descriptor) in zip(row, panels.items()):
        descriptor.plot(axes, title).set_anchor("N")
    figure.savefig(IMAGES / f"{name}.png", dpi=90, bbox_inches="tight", metadata={"Software": None})


def main() -> None:
    IMAGES.mkdir(exist_ok=True)
    padded = packed(3, 3).pad([1, 1])
    windows = padded.windows(1, 2, 2).windows(0, 2, 2)
    draw(
        "views-descriptors",
        {
            "packed": TensorDescriptor.packed([4, 5]),
            "strided (1, 4)": TensorDescriptor.strided([4, 5], [1, 4]),
            "aligned to 8": TensorDescriptor.aligned([4, 5], 8),
        },
    )
    draw(
        "views-im2col",
        {
            "image": packed(3, 3).descriptor,
            "padded": padded.descriptor,
            "windowed and merged": windows.merge(0, 2).merge(1, 2).descriptor,
        },
    )
    draw(
        "views-layouts",
        {
            "blocked": packed(2, 2, 3, 2).merge(0, 2).merge(1, 2).descriptor,
            "swizzled": TensorDescriptor.packed([6, 4]).transform([Xor(6, 4)], [[0, 1]], [[0, 1]]),
            "paged": packed(4, 2, 4).take(0, [3, 0, 2]).merge(0, 1).descriptor,
        },
    )


if __name__ == "__main__":
    main()
