"""`bench`, against a clock that only the timed functions move."""

import gc
import pickle

import pytest
import torch

import tegula as tg


@pytest.fixture
def clock(monkeypatch):
    now = [0.0]

    def spend(seconds):
        now[0] += seconds

    monkeypatch.setattr("tegula.runtime.stopwatch.perf_counter", lambda: spend(1e-6) or now[0])
    return spend


def test_the_first_call_an_outlier_and_the_clock_do_not_count(clock):
    calls = []

    def call():
        calls.append(gc.isenabled())
        clock({1: 5.0, 6000: 1e-3}.get(len(calls), 1e-6))

    timing = tg.testing.bench(call, seconds=0.02)
    assert timing == pytest.approx(1e-6, rel=0.01) and max(timing.samples) > 1.5e-6
    assert repr(timing).startswith("1.001 µs (median of") and not any(calls) and gc.isenabled()
    assert pickle.loads(pickle.dumps(timing)).samples == timing.samples


def test_setup_runs_before_every_call_and_is_not_timed(clock):
    events = []
    timing = tg.testing.bench(
        lambda: events.append("call") or clock(1e-4), setup=lambda: events.append("setup") or clock(1.0)
    )
    assert timing == pytest.approx(1e-4, rel=0.02) and len(timing.samples) == 3
    assert events == ["setup", "call"] * (len(events) // 2)


def test_work_queued_on_a_gpu_counts(clock, monkeypatch):
    queued = [9.0]
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
    monkeypatch.setattr(torch.cuda, "synchronize", lambda: clock(sum(queued)) or queued.clear())
    assert tg.testing.bench(lambda: queued.append(0.01)) == pytest.approx(0.01, rel=0.01)


def test_mistakes():
    with pytest.raises(tg.TegulaError, match="needs a function"):
        tg.testing.bench(None)
    with pytest.raises(tg.TegulaError, match="seconds is a finite number"):
        tg.testing.bench(print, seconds=float("inf"))
    with pytest.raises(ZeroDivisionError):
        tg.testing.bench(lambda: 1 / 0)
    assert gc.isenabled()
