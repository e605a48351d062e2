import shutil

import pytest

from tests.gpu.devices import HAS_GPU, the_gpu


@pytest.fixture
def gpu():
    """A real GPU if there is one, or else a simulated one."""
    pytest.importorskip("triton")
    if not HAS_GPU and not shutil.which("cc"):
        pytest.skip("a simulated GPU needs a C compiler")
    with the_gpu().running() as running:
        yield running


@pytest.fixture
def simulator(request):
    if HAS_GPU:
        pytest.skip("the stub of the driver cannot be loaded beside the real one")
    simulated = request.getfixturevalue("gpu")
    simulated.log.clear()
    return simulated
