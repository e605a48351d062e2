"""The decorator, the forms of a call, grids, and the choice of back end."""

import asyncio
import inspect
import pickle
import threading

import numpy as np
import pytest

import tegula as tg
from tests.runtime.kernels import add, copy, put


@tg.jit
def affine(x, /, out, scale=2, *, shift=0, WIDTH: tg.ConstExpr = 4):
    """Scales and shifts."""
    tg.store(tg.load(x, [WIDTH], tile_id=[0]) * scale + shift, out, tile_id=[0])


@tg.jit
def number_blocks(out):
    x, y, z = tg.block_idx(0), tg.block_idx(1), tg.block_idx(2)
    tg.store((z * tg.block_num(1) + y) * tg.block_num(0) + x, out, offsets=[z, y, x])


def test_a_kernel_keeps_its_name_doc_and_signature():
    assert (affine.__name__, affine.__doc__) == ("affine", "Scales and shifts.")
    assert list(inspect.signature(affine).parameters) == ["x", "out", "scale", "shift", "WIDTH"]
    assert pickle.loads(pickle.dumps(copy)) is copy


def test_calling_without_a_grid_says_what_to_write():
    with pytest.raises(tg.LaunchError, match=r"affine\[grid\]\(\.\.\.\)"):
        affine(np.ones(4), np.ones(4))
    with pytest.raises(TypeError):
        iter(affine)


def test_defaults_and_keywords(backend):
    x = np.ones(4)
    for _ in range(2):
        for args, kwargs, expected in [
            ((), {}, [2, 2, 2, 2]),
            ((3,), {}, [3, 3, 3, 3]),
            ((), {"shift": 1, "scale": 5}, [6, 6, 6, 6]),
            ((), {"WIDTH": 2, "shift": 7}, [9, 9, 0, 0]),
        ]:
            out = np.zeros(4)
            affine[1](x, out, *args, **kwargs)
            assert out.tolist() == expected


@pytest.mark.parametrize(
    ("count", "kwargs", "message"),
    [
        (1, {}, "missing a required argument: 'out'"),
        (4, {}, "too many positional"),
        (2, {"size": 1}, "unexpected keyword argument 'size'"),
        (3, {"scale": 1}, "multiple values for argument 'scale'"),
        (0, {"x": np.ones(4), "out": np.ones(4)}, "'x'"),
    ],
)
def test_wrong_arguments_are_refused(backend, count, kwargs, message):
    args = np.ones(4), np.zeros(4), 2, 0
    affine[1](*args[:3])
    with pytest.raises(tg.LaunchError, match=message):
        affine[1](*args[:count], **kwargs)


def test_parameters_may_have_the_names_that_the_runtime_uses(backend):
    @tg.jit
    def kernel(self, grid, target):
        tg.store(grid + target, self, offsets=[0])

    out = np.zeros(1)
    kernel[1](self=out, grid=1, target=2)
    assert out[0] == 3


def test_a_launched_kernel_names_each_parameter():
    @tg.jit
    def kernel(*arrays):
        pass

    with pytest.raises(tg.LaunchError, match="name each one"):
        kernel[1](np.ones(1))


@pytest.mark.parametrize("grid", [5, (5,), (2, 3), [2, 3], (4, 3, 2), np.int32(5), (np.int64(2), 1, 3)])
def test_grids(backend, grid):
    shape = [*np.atleast_1d(grid), 1, 1][2::-1]
    for _ in range(2):
        out = np.full(shape, -1)
        number_blocks[grid](out)
        assert out.ravel().tolist() == list(range(out.size))


def test_a_grid_past_the_limits_of_gpus():
    out = np.zeros((1, 70000, 1), np.int64)
    with tg.backend("cpu"):
        number_blocks[1, 70000](out)
    np.testing.assert_array_equal(out.ravel(), np.arange(70000))


@pytest.mark.parametrize("grid", [0, (3, 0), (0, 2, 2), (2**31 - 1, 2**31 - 1, 0)])
def test_an_empty_grid_runs_nothing(backend, grid):
    out = np.zeros(1)
    put[grid](1.0, out)
    put[1](0.0, out)
    put[grid](1.0, out)
    assert out[0] == 0


@pytest.mark.parametrize(
    "grid", [-1, 2**31, 2**70, 2.0, True, None, "2", (), (1, 1, 1, 1), (1, -1), ((1,),), (2**31 - 1,) * 3]
)
def test_bad_grids_are_refused(backend, grid):
    out = np.zeros(1)
    put[1](0.0, out)
    with pytest.raises(tg.LaunchError, match="grid"):
        put[grid](1.0, out)
    assert out[0] == 0


def test_compile_shows_each_stage_and_runs_nothing():
    x, out = np.ones(16, np.float32), np.zeros(16, np.float32)
    compiled = add.compile(x, x, out=out)
    assert compiled.text("tile").startswith("kernel add(")
    assert compiled.text("loops")
    assert "define" in compiled.text("llvm")
    assert "ret" in compiled.text("asm")
    assert compiled.scratch_bytes >= 0
    assert not out.any()
    with pytest.raises(tg.TegulaError, match="unknown stage 'ptx'; choose one of tile, loops"):
        compiled.text("ptx")
    with pytest.raises(tg.TegulaError, match="unknown target 'z80'"):
        add.compile(x, x, out, target="z80")


@pytest.fixture
def backend_in_use(monkeypatch):
    from tegula.backends import interpreter

    interpreted = []
    monkeypatch.setattr(interpreter, "run", lambda *args: interpreted.append(args))

    def find():
        interpreted.clear()
        put[1](1.0, np.zeros(1))
        return "interpreter" if interpreted else "cpu"

    return find


def test_backend_blocks_nest(backend_in_use):
    with tg.backend("cpu"):
        assert backend_in_use() == "cpu"
        with tg.backend("interpreter"):
            assert backend_in_use() == "interpreter"
        assert backend_in_use() == "cpu"
    with pytest.raises(tg.TegulaError, match="unknown back end 'tpu'"), tg.backend("tpu"):
        pass


def test_the_backend_belongs_to_one_thread_or_task(backend_in_use):
    async def choose(name):
        with tg.backend(name):
            await asyncio.sleep(0)
            return backend_in_use()

    async def choose_both():
        return await asyncio.gather(choose("interpreter"), choose("cpu"))

    assert asyncio.run(choose_both()) == ["interpreter", "cpu"]

    default, found = backend_in_use(), []
    thread = threading.Thread(target=lambda: found.append(backend_in_use()))
    with tg.backend("interpreter" if default == "cpu" else "cpu"):
        thread.start()
        thread.join()
    assert found == [default]


def test_the_environment_chooses_the_backend_and_imports_stay_late(scripts):
    source = """
        assert visits_each_block_once(3)
        print([name for name in ("llvmlite", "ml_dtypes", "platformdirs", "torch") if name in sys.modules])
        """
    assert scripts.run(source, TEGULA_BACKEND="interpreter") == "[]"


@pytest.mark.parametrize("variable", ["TEGULA_BACKEND", "TEGULA_NUM_THREADS"])
def test_a_bad_variable_is_named(scripts, variable):
    source = """
        try:
            visits_each_block_once(3)
        except tg.TegulaError as error:
            print(error)
        """
    assert variable in scripts.run(source, **{variable: "many"})
