"""The heat equation on a plate whose edges keep their temperature: a five-point stencil over slices."""

import numpy as np

import tegula as tg

TILE = 16, 1024


@tg.jit
def heat_kernel(new, old, rate):
    place = [tg.block_idx(1), tg.block_idx(0)]
    views = old[1:-1, 1:-1], old[:-2, 1:-1], old[2:, 1:-1], old[1:-1, :-2], old[1:-1, 2:]
    centre, up, down, left, right = [tg.load(view, TILE, tile_id=place) for view in views]
    tg.store(centre + rate * (up + down + left + right - 4 * centre), new[1:-1, 1:-1], tile_id=place)


def heat_step(new, old, rate):
    """Writes all of `new` but its edges. The scheme is stable for a `rate` of up to 0.25."""
    heat_kernel[tg.num_tiles(old, 1, TILE), tg.num_tiles(old, 0, TILE)](new, old, rate)


def heat(plate, rate, steps):
    old, new = plate.copy(), plate.copy()
    for _ in range(steps):  # Blocks cannot wait for each other, so each step is a launch.
        heat_step(new, old, rate)
        old, new = new, old
    return old


if __name__ == "__main__":
    plate = np.zeros((7, 7))
    plate[0] = 100
    print(heat(plate, 0.25, 200).round(1))
