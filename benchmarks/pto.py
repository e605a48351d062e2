"""Times a level 2 PTO program against the same Python kernel, and parsing against the length of a file."""

from __future__ import annotations

import timeit
from collections.abc import Callable
from functools import partial

import numpy as np

import tegula as tg
from tegula import pto

ROWS, COLUMNS = 8, 1024
PROGRAM = """
!t = !pto.tile_buf<vec, 8x1024xf32, valid=?x1024>
!line = !pto.tile_buf<vec, 8x1xf32, valid=?x1, blayout=col_major>
!v = !pto.tensor_view<?x?xf32>
!p = !pto.partition_tensor_view<?x1024xf32>
func.func @strips(%x: !pto.ptr<f32>, %y: !pto.ptr<f32>, %out: !pto.ptr<f32>, %n: index) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %rows = arith.constant 8 : index
  %columns = arith.constant 1024 : index
  %block = pto.get_block_idx
  %id = arith.index_cast %block : i64 to index
  %first = arith.muli %id, %rows : index
  %left = arith.subi %n, %first : index
  %h = arith.minsi %left, %rows : index
  %xv = pto.make_tensor_view %x, shape = [%n, %columns], strides = [%columns, %c1] : !v
  %yv = pto.make_tensor_view %y, shape = [%n, %columns], strides = [%columns, %c1] : !v
  %ov = pto.make_tensor_view %out, shape = [%n, %columns], strides = [%columns, %c1] : !v
  %xp = pto.partition_view %xv, offsets = [%first, %c0], sizes = [%h, %columns] : !v -> !p
  %yp = pto.partition_view %yv, offsets = [%first, %c0], sizes = [%h, %columns] : !v -> !p
  %op = pto.partition_view %ov, offsets = [%first, %c0], sizes = [%h, %columns] : !v -> !p
  %a = pto.alloc_tile valid_row = %h : !t
  %b = pto.alloc_tile valid_row = %h : !t
  %line = pto.alloc_tile valid_row = %h : !line
  pto.tload ins(%xp : !p) outs(%a : !t)
  pto.tload ins(%yp : !p) outs(%b : !t)
  BODY
  pto.tstore ins(%a : !t) outs(%op : !p)
  return
}
"""
ADD = "pto.tadd ins(%a, %b : !t, !t) outs(%a : !t)\n"
RELU = "pto.trelu ins(%a : !t) outs(%a : !t)\n"
NORMALISE = """
  pto.texp ins(%a : !t) outs(%a : !t)
  pto.trowsum ins(%a : !t) outs(%line : !line)
  pto.trecip ins(%line : !line) outs(%line : !line)
  pto.trowexpandmul ins(%a, %line : !t, !line) outs(%a : !t)
"""


@tg.jit
def strips(x: tg.Tensor, y: tg.Tensor, out: tg.Tensor, finish: tg.ConstExpr) -> None:
    place = [tg.block_idx(), 0]
    total = tg.load(x, [ROWS, COLUMNS], tile_id=place) + tg.load(y, [ROWS, COLUMNS], tile_id=place)
    tg.store(finish(total), out, tile_id=place)


@tg.jit
def normalise(tile: tg.Tile) -> tg.Tile:
    weights = tg.exp(tile)
    return weights * tg.reciprocal(weights.sum(1, keep_dims=True))


def best_seconds(*runs: Callable[[], object], rounds: int, calls: int = 1) -> list[float]:
    """The runs take turns, so that a change in the machine's load falls on all alike."""
    times = [[timeit.timeit(run, "gc.enable()", number=calls) / calls for run in runs] for _ in range(rounds)]
    return [min(column) for column in zip(*times)]


def compare_launches() -> None:
    print(f"{'kernel':<16}{'shape':>14}{'Python µs':>12}{'PTO µs':>12}{'ratio':>8}")
    for name, body, finish in (("add, relu", RELU, tg.relu), ("add, normalise", NORMALISE, normalise)):
        program = pto.parse(PROGRAM.replace("BODY", ADD + body))["strips"]
        for rows in (61, 1021, 8189):
            x, y, out = np.random.default_rng(0).standard_normal((3, rows, COLUMNS), np.float32)
            grid = tg.ceildiv(rows, ROWS)
            runs = partial(strips[grid], x, y, out, finish), partial(program[grid], x, y, out, rows)
            runs[0]()
            expected, out[:] = out.copy(), 0
            runs[1]()
            np.testing.assert_allclose(out, expected, rtol=1e-5)
            python, lifted = best_seconds(*runs, rounds=15, calls=16384 // rows)
            print(
                f"{name:<16}{f'{rows} x {COLUMNS}':>14}{python * 1e6:12.1f}"
                f"{lifted * 1e6:12.1f}{lifted / python:8.2f}"
            )


def time_parsing() -> None:
    print(f"\n{'lines':>8}{'parse s':>10}{'µs a line':>12}")
    for lines in (1_000, 10_000, 100_000):
        text = PROGRAM.replace("BODY", (ADD + RELU) * (lines // 2))
        [seconds] = best_seconds(partial(pto.parse, text), rounds=2)
        print(f"{lines:8}{seconds:10.3f}{seconds / lines * 1e6:12.1f}")


if __name__ == "__main__":
    compare_launches()
    time_parsing()
