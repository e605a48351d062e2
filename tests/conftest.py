import contextlib
import gc
import os
from importlib.util import find_spec

import pytest

import tegula as tg

HAS_TRITON = bool(find_spec("triton"))
NO_TRITON = "it needs Triton, which has wheels only for Linux"
collect_ignore = [] if HAS_TRITON else ["backends/triton"]

# The hub's client hands this to epoll, which refuses to wait for more than 24 days.
if float(os.environ.get("HF_HUB_ETAG_TIMEOUT", 0)) > 86400:
    os.environ["HF_HUB_ETAG_TIMEOUT"] = "86400"


def pytest_addoption(parser):
    parser.addoption("--device", action="store_true", help="run the tests of every back end on the GPU alone")
    parser.addoption(
        "--compile-for-gpus",
        action="store_true",
        help="also compile each kernel that Triton interprets, for NVIDIA and for AMD",
    )


@pytest.fixture(scope="session", autouse=True)
def _private_folders(tmp_path_factory):
    os.environ["TEGULA_CACHE_DIR"] = str(tmp_path_factory.mktemp("cache"))
    os.environ["TEGULA_TUNING_DIR"] = str(tmp_path_factory.mktemp("tuning"))
    os.environ.setdefault("TRITON_CACHE_DIR", str(tmp_path_factory.mktemp("triton")))


@pytest.fixture(scope="session", autouse=True)
def _own_threads():
    """Launches keep their threads in the tests that hold torch to one."""
    tg.set_num_threads(tg.get_num_threads())


@pytest.fixture(params=["cpu", "interpreter", "triton"])
def backend(request):
    if request.param == "triton" and not HAS_TRITON:
        pytest.skip(NO_TRITON)
    with contextlib.ExitStack() as stack:
        if request.config.getoption("--device"):
            from tests.gpu.staging import on_device

            stack.enter_context(on_device())
        else:
            stack.enter_context(tg.backend(request.param))
        if request.param == "triton" and request.config.getoption("--compile-for-gpus"):
            from tests.backends.triton.compiling import compiling_too

            stack.enter_context(compiling_too())
        yield request.param


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    """Skips any other test that Tegula tells to install Triton."""
    try:
        return (yield)
    except tg.TegulaError as error:
        if not HAS_TRITON and "tegula[gpu]" in str(error):
            pytest.skip(NO_TRITON)
        raise


def pytest_collection_modifyitems(config, items):
    def backend_of(item):
        return item.callspec.params.get("backend") if hasattr(item, "callspec") else None

    if config.getoption("--device"):
        config.hook.pytest_deselected(
            items=[item for item in items if backend_of(item) not in (None, "triton")]
        )
        items[:] = [item for item in items if backend_of(item) in (None, "triton")]


def pytest_collection_finish():
    """Spares every later collection of garbage the libraries and the tests themselves."""
    gc.freeze()


def pytest_unconfigure():
    """JAX reports what is left at exit as leaks."""
    gc.unfreeze()
