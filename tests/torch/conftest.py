import pytest
import torch


@pytest.fixture(autouse=True)
def _repeatable(monkeypatch, tmp_path_factory):
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path_factory.getbasetemp() / "inductor"))
    threads = torch.get_num_threads()
    # Small references gain nothing from threads, whose spinning slows the tests that run beside these.
    torch.set_num_threads(1)
    torch.manual_seed(0)
    with torch.enable_grad():
        yield
    torch.set_num_threads(threads)
