"""A masked store writes only its own lanes."""

import numpy as np
import pytest

from tests.support import bfloat16, kernel_of


@pytest.mark.parametrize("dtype", [bfloat16, np.float16, np.int8, np.int16, np.int32])
@pytest.mark.parametrize("width", [2, 5, 9, 17, 33])
def test_a_tail_of_one_lane_writes_one_element(dtype, width):
    body = f"""
        t = tg.load(x, [8, {width}], offsets=[0, 0], pad_value=1)
        for _ in range(n):
            t = t + 1
        tg.store((t.to(tg.int64) + 1).to(x.dtype), y, offsets=[0, 0])
    """
    x, y = np.full((2, 8, width), 5, dtype)
    kernel_of("xyn", body)[1](x, y, 2)
    assert (y == 8).all()
