"""The GPU benchmark runs, and believes no wrong result."""

import json

import pytest
from click.testing import CliRunner

from tegula import ops

measure = pytest.importorskip("benchmarks.gpu.measure")


def run(folder, name):
    result = CliRunner().invoke(measure.main, [str(folder), "--rehearse", "--only", name])
    return result.exit_code, json.loads((folder / "results.json").read_bytes())["workloads"][name]


@pytest.mark.filterwarnings("ignore:TRITON_DEFAULT_FP_FUSION")
@pytest.mark.parametrize("name", ["launch", "swiglu"])
def test_a_workload_is_timed_beside_its_peer(simulator, tmp_path, name):
    status, row = run(tmp_path, name)
    assert status == 0 and row["seconds"] > 0 and row["peer_seconds"] > 0


def test_a_wrong_result_fails_the_run(simulator, tmp_path, monkeypatch):
    monkeypatch.setattr(ops, "swiglu", lambda gate, up: gate * up)
    status, row = run(tmp_path, "swiglu")
    assert status == 1 and "the result is wrong" in row["failure"] and "seconds" not in row
