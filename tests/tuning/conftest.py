import pytest

from tests.runtime.conftest import compilations, scripts, threads, traces  # noqa: F401


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """Where this test's winners go."""
    monkeypatch.setenv("TEGULA_TUNING_DIR", str(tmp_path / "tuning"))
    return tmp_path / "tuning"


@pytest.fixture
def timings(monkeypatch):
    """Replaces the stopwatch with one by which BLOCK=8 wins. It lists the BLOCK of each timed run."""
    timed = []

    def sample_seconds(call, seconds, setup):
        for _ in range(2):
            if setup:
                setup()
            call()
        timed.append(call.keywords.get("BLOCK", call.args[-1]))
        return [1.0 if timed[-1] == 8 else 2.0]

    monkeypatch.setattr("tegula.runtime.autotune.trials.sample_seconds", sample_seconds)
    return timed
