"""All back ends share the front end's padding rules, so random programs check those against a model."""

import math
import random
import re
import textwrap

import numpy as np
import pytest

import tegula as tg
from tests.fuzz import padding_model as model
from tests.support import kernel_of

_STEPS = {
    "{0} + {1}": "np.add",
    "{1} + {0}": "np.add",
    "{0} - {1}": "np.subtract",
    "{1} * {0}": "np.multiply",
}
_STEPS |= {"tg.maximum({0}, {1})": "np.maximum", "tg.minimum({1}, {0})": "np.minimum"}


class Program:
    """Text that is both a kernel and, for the model, Python. What follows `#:` replaces a line in the latter.

    Values are small whole numbers in float64, so that both are exact.
    """

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.pick = self.random.choice
        self.shape = self.pick([1, 2, 3, 4, 4, 6]), self.pick([1, 3, 4, 4, 6])
        self.variety = self.pick([0.0, 0.1, 0.4])
        """How often a load lies elsewhere than the others."""
        self.names, self.in_loop, self.lines = [], False, []
        for name in "abc":
            self.lines += self.pick([self.plain, self.branch, self.accumulation, self.other_loop])(name)
            self.names.append(name)
        results = ["a", "b", "c", "a.fill(77)", "b.fill(77)", "c.fill(77)"]
        last, axis = self.pick("abc"), self.pick([0, 1])
        results.append(self.pick([last, f"{last}.mean({axis}, keep_dims=True)", f"{last}.softmax({axis})"]))
        for place, result in enumerate(results):
            self.lines.append(f"tg.store({result}.broadcast_to({self.shape}), out, offsets=[{place}, 0, 0])")
        self.lines.append(f"tg.atomic_add({self.pick('abc')} + 1, out, [7, 0, 0])")
        self.lines.append(f"tg.scatter(5, out, [8, 0, {self.index(self.pick('abc'), self.shape[1])}])")

    def index(self, tile, extent):
        return f"{tile}.clamp(0, {extent - 1}).to(tg.int64)"

    def load(self, shape):
        array, offsets = "x", ["i", "j"]
        if self.random.random() < self.variety:
            array, offsets = self.pick("xy"), [self.pick(["i", "j", "0", "-1", "n"]) for _ in shape]
        if self.in_loop:
            offsets[1] += self.pick([f" + k * {shape[1]}", " + k", " - k", ""])
        pad = self.pick(["", "", "", "", ", pad_value=2"])
        return f"tg.load({array}, {list(shape)}, offsets=[{', '.join(offsets)}]{pad})"

    def tile(self, shape, depth):
        if not depth:
            names = self.names * 2 * (shape == self.shape)
            return self.pick([*names, *[self.load(shape)] * 5, f"tg.full({list(shape)}, 2, tg.float64)"])
        (rows, columns), axis, inner = shape, self.pick([0, 1]), self.pick([1, 2, 4, *shape])

        def part(shape=shape):
            return self.tile(shape, self.random.randrange(depth))

        def resized(extent):
            return part((extent, columns) if axis == 0 else (rows, extent))

        def key(text):
            return f"[{text}, :]" if axis == 0 else f"[:, {text}]"

        def tame(text):
            return f"{text}.to(tg.float64).clamp(-9, 9)"

        reduction = f".{self.pick(['sum', 'prod', 'max', 'min', 'argmax', 'argmin'])}({axis}, keep_dims=True)"
        extent, size = shape[axis], math.prod(shape)
        forms = [
            lambda: tame(f"({part()} {self.pick('+-*')} {self.pick([part, lambda: resized(1)])()})"),
            lambda: f"tg.where({part()} > 0, {part()}, 1)",
            lambda: tame(f"({part()} + {tame(part() + reduction)})"),
            lambda: f"{tame(resized(inner) + reduction)}.broadcast_to({shape})",
            lambda: f"{part(shape[::-1])}.T",
            lambda: resized(extent + 2) + key(self.pick(["1:-1", "2:", ":-2", "-2:0:-1"])),
            lambda: resized(2 * extent) + key(self.pick(["::2", "1::2", "::-2"])),
            lambda: f"{resized(2)}{key(self.pick([0, 1]))}{key(None)}.broadcast_to({shape})",
            lambda: f"{part(self.pick([shape[::-1], (1, size), (size, 1)]))}.reshape({shape})",
            lambda: f"tg.concat({resized(extent)}, {resized(1)}, axis={axis}){key(self.pick(['1:', ':-1']))}",
            lambda: f"{part()}.valid({axis}, {self.pick(['n', 'n', 1, 2])})",
            lambda: f"{part()}.fill(3)",
            lambda: tame(f"{part()}.cumsum({axis})"),
            lambda: tame(f"{part()}.{self.pick(['sort', 'argsort'])}({axis}, {self.pick([True, False])})"),
            lambda: tame(f"({part((rows, inner))}{self.pick(['', '.fill(1)'])} @ {part((inner, columns))})"),
            lambda: f"tg.gather(table, [{self.index(part(), 4)}])",
        ]
        return self.pick(forms)()

    def value(self, shape=None):
        return self.tile(shape or self.shape, self.pick([0, 1, 1, 2]))

    def plain(self, name):
        return [f"{name} = {self.tile(self.shape, self.pick([1, 2, 3]))}"]

    def branch(self, name):
        return ["if n > 1:", f"    {name} = {self.value()}", "else:", f"    {name} = {self.value()}"]

    def loop(self, start, body):
        self.in_loop = True
        lines = [f"    {line}" for line in body()]
        self.in_loop = False
        header = self.pick(["range(n)", "range(n)", "range(2)", "tg.static_range(2)"])
        return [start, f"for k in {header}:", *lines]

    def accumulation(self, name):
        def body():
            for place in range(self.pick([1, 1, 2])):
                (step, function), is_guarded = self.pick(list(_STEPS.items())), self.pick([0, 0, 0, 1])
                # The first operand can be absent, so that this is certainly an accumulator.
                shape = self.pick([self.shape, self.shape, (1, self.shape[1]), (self.shape[0], 1)])
                operand = self.value(shape) if place else f"({self.value(shape)} + {self.ragged(shape)})"
                yield from ["if k != n - 2:"] * is_guarded
                update = f"{name} = {step.format(name, operand)}  #: {name}.take({function}, {operand})"
                yield "    " * is_guarded + update
                if self.pick([0, 0, 1]):
                    use = "tg.atomic_add({} + 1, out, [9, 0, 0])"
                    yield f"{use.format(name)}  #: {use.format(f'{name}.inside()')}"

        start = self.pick([self.value(), *[f"tg.full({list(self.shape)}, 1, tg.float64)"] * 2])
        lines = self.loop(f"{name} = {start}  #: {name} = Accumulator({start})", body)
        return [*lines, f"pass  #: {name} = {name}.afterwards()", f"{name} = {name}.clamp(-9, 9)"]

    def ragged(self, shape):
        return self.load(shape).replace(", pad_value=2", "")

    def other_loop(self, name):
        def body():
            new = self.value()
            mixed = f"tg.where({name} > 0, {new}, {name})"
            yield self.pick([f"{name} = {new}", f"{name} = {mixed}  #: {name} = updated({name}, {mixed})"])

        return self.loop(f"{name} = {self.value()}", body)

    @property
    def source(self):
        return "\n".join(line.partition("  #:")[0] for line in self.lines)

    def run_model(self, **arguments):
        """Whether the launch "must", "may" or "must not" be refused."""
        text = re.sub(r"^( *).*  #: ", r"\1", "\n".join(self.lines), flags=re.MULTILINE)
        model.DOUBTS.clear()
        try:
            exec(text, {**vars(model), "tg": model.Language, **arguments})
        except model.Refused:
            return "must"
        return "may" if any(model.DOUBTS) else "must not"


def check(seed, launches=12):
    """Counts the launches that ran and that were refused."""
    program, counts = Program(seed), [0, 0]
    kernel, pick = kernel_of(["x", "y", "table", "out", "i", "j", "n"], program.source), program.pick
    for launch in range(launches):
        shapes = [[pick([1, 2, 3, 5, 7, 9, 30, 30]) for _ in "rc"] for _ in "xy"]
        x, y = (np.random.default_rng(launch).integers(-3, 4, shape).astype(float) for shape in shapes)
        arguments = {"x": x, "y": y, "table": np.array([3.0, -1, 2, 1]), "n": pick([0, 1, 2, 2, 3, 3])}
        arguments |= {name: pick([0, 0, 0, 1, -1, 2]) for name in "ij"}
        expected, actual = np.zeros((2, 10, *program.shape))
        verdict = program.run_model(out=expected, **arguments)
        story = f"seed {seed}, {shapes}, { ({name: arguments[name] for name in 'ijn'}) }\n"
        story += textwrap.indent(program.source, "    ")
        try:
            kernel[1](out=actual, **arguments)
        except tg.LaunchError as error:
            assert verdict != "must not" and "say what you mean" in error.message, f"{error}\n{story}"
            counts[1] += 1
        else:
            assert verdict != "must", f"not refused: {story}"
            np.testing.assert_allclose(actual, expected, 1e-14, err_msg=story)
            counts[0] += 1
    return counts


@pytest.mark.parametrize("first", range(0, 80, 20))
def test_random_programs_follow_the_model(first):
    with tg.backend("interpreter"):
        ran, refused = np.sum([check(seed) for seed in range(first, first + 20)], 0)
    assert ran > refused > 0
