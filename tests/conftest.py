import os

import pytest

import tegula as tg


@pytest.fixture(scope="session", autouse=True)
def _private_cache(tmp_path_factory):
    os.environ["TEGULA_CACHE_DIR"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(params=["cpu", "interpreter"])
def backend(request):
    with tg.backend(request.param):
        yield request.param
