import numpy as np
import pytest

from tests.support import DTYPES, check, sample, tile, typed

pytestmark = pytest.mark.usefixtures("backend")

AS_IN_NUMPY = [
    "a.reshape(6, 35)",
    "a.reshape([-1, 2, 5])",
    "a.reshape(-1)[::-3]",
    "a.T",
    "a.transpose(1, 2, 0)",
    "a.transpose([0, -1, 1]).reshape(21, 10)",
    "a[1]",
    "a[-1, 2, 3]",
    "a[:, None, 1:9:3]",
    "a[..., ::-1]",
    "a[::2, -3:, 5:1:-2]",
    "a[:, 0:100, 6]",
    "a[:, 2:3].squeeze()",
    "a[:1, :1].squeeze(1)",
    "a.T[1:].reshape(4, 45).T[7:31]",
]


@pytest.mark.parametrize("dtype", [bool, np.int8, np.float16, np.float32, np.uint64])
def test_methods_and_subscripts(dtype):
    a = sample((3, 10, 7), dtype)
    check({text: typed(eval(text, {"a": a}), dtype) for text in AS_IN_NUMPY}, ulps=0, a=tile(a))


def test_functions_of_computed_tiles():
    a = np.arange(15).reshape(3, 5) * 2
    table = {
        "tg.broadcast_to(a, 2, 3, 5)": np.broadcast_to(a, (2, 3, 5)),
        "tg.broadcast_to(a[:, :1], [3, 4]).reshape(2, 6)": np.broadcast_to(a[:, :1], (3, 4)).reshape(2, 6),
        "tg.broadcast_to(7, 2)": [7, 7],
        "tg.expand_dims(a, 0, -1)": a[None, ..., None],
        "tg.squeeze(a[None, :, None], [0, 2])": a,
        "tg.reshape(a, 5, 3)": a.reshape(5, 3),
        "tg.transpose(a) + a[:, 0]": a.T + a[:, 0],
        "tg.concat(a, -a, a[:1])": np.concatenate([a, -a, a[:1]]),
        "tg.concat([a, a[:, ::2] * 0.5], axis=-1).T": np.concatenate([a, a[:, ::2] * 0.5], -1).T,
        "tg.concat(a, a).reshape(-1)[4::7].sum()": np.concatenate([a, a]).ravel()[4::7].sum(),
        "len(a) + a.ndim + a.size + a.shape[1]": 3 + 2 + 15 + 5,
    }
    check(table, "a = tg.ramp(0, step, 15).reshape(3, 5)", step=2)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_transpose_and_concat_of_every_dtype(dtype):
    a, b = sample((19, 35), dtype, 1), sample((35, 6), dtype, 2)
    check({"tg.concat(a.T, b, axis=1)": typed(np.hstack([a.T, b]), dtype)}, ulps=0, a=tile(a), b=tile(b))
