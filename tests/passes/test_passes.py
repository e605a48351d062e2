from collections import Counter

import numpy as np
import pytest

import tegula as tg
from tests.support import check, kernel_of, sample, tile

LOAD = "a = tg.load(x, [4, 4], offsets=[0, 0], pad_value=0)\n"


def compiled(body):
    return kernel_of(["x", "n"], LOAD + body).compile(np.zeros((4, 4), np.float32), 1).function


def operations(body):
    return Counter(op.name for op in compiled(body).body.walk())


def test_unused_work_is_removed():
    found = operations("b = a.exp()\nfor i in range(n):\n    b = b @ b\nif n:\n    b = b + 1")
    assert not found


def test_a_loop_carries_only_what_is_used():
    body = "b = a\nfor i in range(n):\n    a, b = a + 1, b.exp()\ntg.store(a, x, offsets=[0, 0])"
    [loop] = [op for op in compiled(body).body.walk() if op.name == "loop"]
    assert len(loop.results) == 1


@pytest.mark.parametrize(
    ("expression", "fused"), [("a * a + a", 1), ("a + a * 2", 1), ("a * a + a + (a * a).max()", 0)]
)
def test_a_product_with_one_use_joins_its_sum(expression, fused):
    assert operations(f"tg.store({expression}, x, offsets=[0, 0])")["multiply_add"] == fused


def test_a_sum_becomes_the_accumulator_of_a_matmul():
    [matmul] = [
        op for op in compiled("tg.store(a + a @ a, x, offsets=[0, 0])").body.ops if op.name == "matmul"
    ]
    assert matmul.operands[2].made_by("load")


def test_a_scaled_tile_less_its_maximum_is_exactly_zero_there(backend):
    check({"(a * s + -(a * s).max()).max()": 0}, ulps=0, a=tile(sample(50, np.float32)), s=0.3)


def test_checks_of_the_arguments_come_before_any_write(backend):
    x = np.zeros(2)
    with pytest.raises(tg.LaunchError, match="n > 0"):
        kernel_of(["x", "n"], "tg.store(1, x, offsets=[0])\nassert n > 0")[1](x, 0)
    assert not x.any()
