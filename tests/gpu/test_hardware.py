"""What only a real GPU can show."""

import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
import torch

import tegula as tg
from tegula import ops
from tests.gpu.devices import HAS_GPU
from tests.gpu.kernels import axpy

pytestmark = pytest.mark.skipif(not HAS_GPU, reason="there is no GPU")

# Long enough for the host to get well ahead of the device.
BUSY_CYCLES = 10**9
RAMP = np.arange(256, dtype=np.float32)


def three():
    return [torch.tensor(RAMP, device="cuda") for _ in range(3)]


def test_a_launch_is_queued_on_the_current_stream_and_does_not_wait():
    x, y, out = three()
    axpy[4](x, y, out)
    axpy[4](x, out, out)
    x.add_(0)
    torch.cuda.synchronize()
    with torch.cuda.stream(stream := torch.cuda.Stream()):
        torch.cuda._sleep(BUSY_CYCLES)
        x.add_(1)
        axpy[4](x, y, out)
        axpy[5](x, out, out)
        assert not stream.query()
    stream.synchronize()
    assert out.tolist() == (5 * RAMP + 4).tolist()


def test_launches_are_captured_in_a_graph():
    x, y, out = three()
    weight = torch.randn(256, 64, device="cuda")

    def step(blocks):
        axpy[blocks](x, y, out)
        return ops.softmax(ops.matmul(out / 1000, weight))

    step(4)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        found = step(6)
    for _ in range(2):
        x.normal_()
        graph.replay()
        torch.testing.assert_close(found, ((2 * x + y) / 1000 @ weight).softmax(-1), atol=1e-4, rtol=1e-4)


def test_a_new_thread_can_launch():
    x, y, out = three()
    thread = threading.Thread(target=axpy[4], args=(x, y, out))
    thread.start()
    thread.join()
    assert out.tolist() == (3 * RAMP).tolist()


def test_a_fault_stops_the_kernel():
    program = (
        "import torch; from tegula import ops;"
        "ops.cross_entropy(torch.ones(1, 8, device='cuda'), torch.tensor([8], device='cuda'));"
        "print('launched', flush=True); torch.cuda.synchronize()"
    )
    source = Path(tg.__file__).parent.parent
    ran = subprocess.run([sys.executable, "-c", program], cwd=source, capture_output=True, text=True)
    assert "launched" in ran.stdout and ran.returncode
    assert torch.version.hip or "device-side assert" in ran.stderr


def test_offsets_past_32_bits_and_a_tall_grid():
    @tg.jit
    def number_rows(out):
        tg.store((tg.block_idx(1) % 100).to(tg.int8), out, offsets=[tg.block_idx(1), out.shape[1] - 1])

    for shape in (64, 64), (70_000, 2**16):
        out = torch.zeros(shape, dtype=torch.int8, device="cuda")
        number_rows[1, len(out)](out)
        assert out[:, -1].tolist() == [row % 100 for row in range(len(out))]


def test_cupy_arrays_on_a_stream_of_their_own():
    cupy = pytest.importorskip("cupy")
    with cupy.cuda.Stream(non_blocking=True) as stream:
        x, out = cupy.asarray(RAMP), cupy.zeros(256, "float32")
        for _ in range(2):
            with torch.cuda.stream(torch.cuda.ExternalStream(stream.ptr)):
                torch.cuda._sleep(BUSY_CYCLES)
            x += 1
            axpy[4](x, x[::-1], out)
            copy = ops.transpose(out)
        assert isinstance(copy, cupy.ndarray)
        assert copy.tolist() == (2 * RAMP + RAMP[::-1] + 6).tolist()


def test_jax_arrays():
    jax = pytest.importorskip("jax")
    if jax.default_backend() != "gpu":
        pytest.skip("this JAX has no GPU support")
    x, out = jax.numpy.asarray(RAMP) + 1, torch.zeros(256, device="cuda")
    axpy[4](x, x, out)
    assert out.tolist() == (3 * RAMP + 3).tolist()
    found = ops.softmax(x / 100)
    assert isinstance(found, jax.Array) and found.device == x.device
    np.testing.assert_allclose(found, jax.nn.softmax(x / 100), rtol=1e-5)
    with pytest.raises(tg.LaunchError, match="immutable"):
        axpy[4](out, out, x)
