"""Text that earlier releases printed keeps its meaning."""

import math
from pathlib import Path

import numpy as np
import pytest

import tegula as tg
from tegula.ir.ops import OPS
from tegula.pto.spelling import SPELLINGS, VERSION
from tests.support import sample, softmax

PRINTED = Path(__file__).parent / "printed_by_0.2.0"


def test_every_operation_that_reaches_a_back_end_has_a_spelling_that_fits_it():
    finished = {name for name, op in OPS.items() if not (op.early or op.debugging)}
    assert {spelling.op for spelling in SPELLINGS.values()} == finished - {"if"}
    for name, spelling in SPELLINGS.items():
        op = OPS[spelling.op]
        assert sorted(spelling.operands) == sorted(op.operands), name
        assert sorted([*spelling.attributes, *spelling.implied]) == sorted(op.attributes), name


def test_a_newer_version_is_refused():
    text = (PRINTED / "structure.pto").read_text()
    marked = text.replace("module {", "module attributes {tegula.version = N} {", 1)
    assert list(tg.pto.parse(marked.replace("= N", f"= {VERSION}"))) == ["structure"]
    with pytest.raises(tg.TegulaError, match=f"version {VERSION + 1}.*upgrade Tegula"):
        tg.pto.parse(marked.replace("= N", f"= {VERSION + 1}"))


def test_the_structural_operations_of_version_1(backend, capsys):
    kernel = tg.pto.read(PRINTED / "structure.pto")["structure"]
    x, out, counter = sample((4, 8), np.float32), np.zeros((7, 8), np.float32), np.zeros(1, np.int64)
    kernel[1](x, out, counter, 2)
    a = np.roll(x * 0.25 + 1.5 * np.arange(8), 4, axis=1)
    rows = np.sort(a[0]), a[1].cumsum(), a.max(0), (a.T @ a)[2], a.reshape(8, 4).sum(1), softmax(a[3])
    np.testing.assert_allclose(out, [*rows, [a[0, 0]] * 8], rtol=1e-5)
    assert (counter[0], capsys.readouterr().out) == (1, "blocks 1\n")
    with pytest.raises(tg.LaunchError, match="n is 9"):
        kernel[1](x, out, counter, 9)


def test_the_elementwise_operations_of_version_1(backend):
    x, i = np.float32([[0.3, 1.5, 2.5, 7], [0.9, 1.5, 0.7, 2]]), np.int32([[5, -6, 7, 12], [1, 2, 3, 4]])
    out, (a, b), (c, d) = np.zeros((47, 4)), x, i
    tg.pto.read(PRINTED / "elementwise.pto")["elementwise"][1](x, i, out)
    rows = [a + b, a * b, np.maximum(a, b), np.minimum(a, b), a - b, a / b, a // b, a % b, a % b, a**b, a]
    rows += [a == b, a != b, a < b, a <= b, a, -a, a, np.ceil(a), np.floor(a), np.round(a), a**0.5, 1 / a]
    rows += [np.cos(a), np.cosh(a), [*map(math.erf, a)], np.exp(a), np.exp2(a), np.expm1(a), np.log(a)]
    rows += [np.log1p(a), np.log2(a), a**-0.5, 1 / (1 + np.exp(-a)), np.sin(a), np.sinh(a), np.tan(a)]
    rows += [
        np.tanh(a),
        c << d,
        c >> d,
        c & d,
        c | d,
        c ^ d,
        ~c,
        np.minimum(a, b),
        a.view(np.int32),
        np.ceil(a),
    ]
    np.testing.assert_allclose(out, np.float64(rows), rtol=1e-6)
