"""Writes PTO programs for tests, at either level."""

import numpy as np

import tegula as tg
from tegula.pto.types import SCALARS

ELEMENTS = ["i8", "i16", "i32", "i64", "ui8", "ui16", "ui32", "ui64", "f16", "bf16", "f32", "f64"]


def numpy_type(element):
    return SCALARS[element].dtype.numpy


def element_of(array):
    return next(element for element in ELEMENTS if numpy_type(element) == array.dtype)


class Program:
    """A function `f` of arrays that it makes up as it goes. Tiles are known by their names."""

    def __init__(self, level=2):
        self.level = level
        self.lines, self.arrays, self.types, self.valid = [], [], {}, {}

    def name(self, type):
        name = f"%v{len(self.types)}"
        self.types[name] = type
        return name

    def constant(self, number, type="index"):
        name = self.name(type)
        self.lines.append(f"{name} = arith.constant {number} : {type}")
        return name

    def typed(self, names):
        return ", ".join(self.types[name] for name in names)

    def window(self, array):
        self.arrays.append(array)
        element, (rows, columns) = element_of(array), array.shape
        height, width, one, zero = map(self.constant, (rows, columns, 1, 0))
        view = self.name(f"!pto.tensor_view<?x?x{element}>")
        window = self.name(f"!pto.partition_tensor_view<{rows}x{columns}x{element}>")
        self.lines += [
            f"{view} = pto.make_tensor_view %p{len(self.arrays) - 1}, shape = [{height}, {width}], "
            f"strides = [{width}, {one}] : {self.types[view]}",
            f"{window} = pto.partition_view {view}, offsets = [{zero}, {zero}], sizes = [{height}, {width}] "
            f": {self.types[view]} -> {self.types[window]}",
        ]
        return window

    def tile(self, element, valid, shape=None, loc="vec", options="", addr=None):
        """By default the physical shape is larger than the valid one."""
        rows, columns = shape or (valid[0] + 1, -(-valid[1] // 32) * 32)
        if self.level == 1:
            name = self.name(f"!pto.tile<{rows}x{columns}x{element}>")
        else:
            place = "" if addr is None else f"addr = {self.constant(addr, 'i64')} "
            name = self.name(
                f"!pto.tile_buf<{loc}, {rows}x{columns}x{element}, valid={valid[0]}x{valid[1]}{options}>"
            )
            self.lines.append(f"{name} = pto.alloc_tile {place}: {self.types[name]}")
        self.valid[name] = element, valid
        return name

    def op(self, name, inputs, target, attributes=""):
        operands, types = ", ".join(inputs), self.typed(inputs)
        if self.level == 1:
            self.lines.append(
                f"{target} = pto.{name} {operands} {attributes}: ({types}) -> {self.types[target]}"
            )
        else:
            self.lines.append(
                f"pto.{name} ins({operands}{attributes}: {types}) outs({target} : {self.types[target]})"
            )
        return target

    def load(self, array, **options):
        return self.op("tload", [self.window(array)], self.tile(element_of(array), array.shape, **options))

    def store(self, tile, array=None, attributes=""):
        element, valid = self.valid[tile]
        array = np.full(valid, 99, numpy_type(element)) if array is None else array
        window = self.window(array)
        if self.level == 1:
            self.lines.append(
                f"pto.tstore {tile}, {window} {attributes}: ({self.typed([tile, window])}) -> ()"
            )
        else:
            self.lines.append(
                f"pto.tstore ins({tile} : {self.types[tile]}) "
                f"outs({window} : {self.types[window]}) {attributes}"
            )
        return array

    @property
    def text(self):
        parameters = (f"%p{place}: !pto.ptr<{element_of(array)}>" for place, array in enumerate(self.arrays))
        return "\n".join([f"func.func @f({', '.join(parameters)}) {{", *self.lines, "return", "}"])

    def run(self):
        tg.pto.parse(self.text)["f"][1](*self.arrays)


def results(module, arguments, grid=1):
    """The arrays after a launch on copies of them."""
    copies = [each.copy() if isinstance(each, np.ndarray) else each for each in arguments]
    module[module.entries[0]][grid](*copies)
    return [each for each in copies if isinstance(each, np.ndarray)]


def conversions(module):
    """The module as read back at level 1, then at level 2, then at level 1 again."""
    for level in (1, 2, 1):
        text = module.text(level)
        module = tg.pto.parse(text)
        assert module.text(level) == module.text() == text
        assert (" ins(" in text) == (level == 2)
        yield module
