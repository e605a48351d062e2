"""The stored winners. Files of version 1 must open in every release."""

import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

import tegula as tg
from tegula.cli import main
from tegula.runtime.autotune import winners
from tegula.runtime.autotune.winners import Case, WinnersFile, winners_path
from tests.support import define
from tests.tuning.kernels import CONFIGS, blocks, increment, tuned

GOLDEN = Path(__file__).parent / "golden" / "winners_version1.json"
ON_CPU = Case("znver5", 2, {"x": "float32"}, {"x": [37]}, "5b0c1f3a9d27e846")
ON_GPU = Case("NVIDIA H100", None, {"x": "bfloat16"}, {"n": 5}, "5b0c1f3a9d27e846")


@pytest.fixture(autouse=True)
def _on_the_cpu():
    with tg.backend("cpu"):
        yield


def winner(kernel=increment, size=37, configs=CONFIGS):
    """What a new process would choose."""
    return tuned(kernel, configs).best_config(blocks, np.zeros(size, np.float32))["BLOCK"]


def edit(old, new):
    path = winners_path("increment")
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))
    return path


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.encode(),
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: f"\n{json.dumps(json.loads(text), sort_keys=True)} \t\n\n".encode(),
    ],
)
def test_version_1_reads_however_it_was_saved(tmp_path, save):
    (path := tmp_path / "kernel.json").write_bytes(save(GOLDEN.read_text()))
    file = WinnersFile(path)
    assert [file.find(case, CONFIGS) for case in (ON_CPU, ON_GPU, ON_CPU._replace(threads=4))] == [2, 1, None]


def test_version_1_is_what_is_written(tmp_path):
    file, entries = WinnersFile(tmp_path / "kernel.json"), json.loads(GOLDEN.read_text())["winners"]
    for case, entry in zip((ON_CPU, ON_GPU), entries):
        file.add(case, entry["config"], entry["trials"])
    assert (tmp_path / "kernel.json").read_text() == GOLDEN.read_text()


def test_a_winner_is_used_again_and_outlives_the_cache(timings, monkeypatch, tmp_path):
    monkeypatch.setenv("TEGULA_CACHE_DIR", str(tmp_path))
    assert winner() == 8 and timings
    (entry,) = json.loads(winners_path("increment").read_text())["winners"]
    assert (entry["key"], entry["dtypes"], entry["config"]) == ({"x": [37]}, {"x": "float32"}, {"BLOCK": 8})
    assert CliRunner().invoke(main, ["cache", "clear"]).exit_code == 0
    timings.clear()
    assert winner() == 8 and not timings


def test_a_change_to_the_code_or_the_configurations_tunes_again(timings, monkeypatch):
    source = """
        @tg.jit
        def helper(t):
            return t {} STEP
        @tg.jit
        def kernel(x, BLOCK: tg.ConstExpr):
            tg.store(helper(tg.load(x, [BLOCK], tile_id=[tg.block_idx()])), x, tile_id=[tg.block_idx()])
    """

    def tunes(operator="+", step=1, configs=CONFIGS):
        timings.clear()
        winner(define(source.format(operator), STEP=step)["kernel"], configs=configs)
        return bool(timings)

    assert tunes() and not tunes() and not tunes("  +  ")
    assert tunes("-") and tunes(step=2) and tunes(configs=CONFIGS[1:]) and not tunes()
    monkeypatch.setattr(os, "cpu_count", lambda: 1000)
    assert tunes()


def test_constants_that_json_lacks_are_saved(timings):
    def adding(amount):
        @tg.jit
        def add(t):
            return t + amount - amount

        return add

    @tg.jit
    def kernel(x, F: tg.ConstExpr, T: tg.ConstExpr, BLOCK: tg.ConstExpr):
        tg.store(F(tg.load(x, [4], offsets=[0])).to(T[0]), x, offsets=[0])

    configs = [{"F": adding(n), "T": (tg.float64, -np.inf), "BLOCK": np.int64(8)} for n in (1, 2)]
    assert tuned(kernel, configs).best_config(1, np.zeros(4)) == configs[0]
    path = winners_path("kernel")
    content = json.loads(path.read_text())
    assert content["winners"][0]["config"] == {"F": "add", "T": ["float64", "-inf"], "BLOCK": 8}
    content["winners"][0]["config"]["#"] = 1
    path.write_text(json.dumps(content))
    assert tuned(kernel, configs).best_config(1, np.zeros(4)) == configs[1]


def test_edits_are_obeyed_and_kept(timings):
    winner()
    path = edit('"BLOCK": 8', '"BLOCK": 4')
    edit('"version"', '"note": "mine", "version"')
    shutil.move(path, real := path.with_name("shared"))
    path.symlink_to(real)
    real.chmod(0o640)
    assert (winner(), winner(size=99), winner()) == (4, 8, 4)
    content = json.loads(real.read_text())
    assert (content["note"], len(content["winners"]), real.stat().st_mode & 0o777) == ("mine", 2, 0o640)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('"version": 1', '"version": 2', "version 2, from a later release"),
        ('"version": 1,', "", 'lacks "version"'),
        ('"BLOCK": 8', '"BLOCK": 8,', r"not JSON .*line \d+"),
        ('"config"', '"configuration"', 'winner number 1 lacks "config"'),
        ('"winners": [', '"winners": [3, ', "winner number 1 lacks"),
        ('"BLOCK": 8', '"BLOCK": 5', "not one of the kernel's configurations"),
    ],
)
def test_a_file_that_is_not_understood_is_left_alone(timings, old, new, cause):
    winner()
    before = (path := edit(old, new)).read_bytes()
    with pytest.warns(RuntimeWarning, match=f"increment.json .*{cause}") as caught:
        assert winner() == 8
    assert path.read_bytes() == before and len(caught) == 1


def test_a_folder_that_cannot_be_written_costs_only_time(timings, folder):
    folder.write_text("a file is in the way")
    kernel, x = tuned(increment), np.zeros(9)
    with pytest.warns(RuntimeWarning, match="increment.json"):
        kernel[blocks](x)
    timings.clear()
    kernel[blocks](x=x)
    assert not timings and x.tolist() == [2] * 9


def test_writers_at_once_lose_nothing(tmp_path):
    cases = [ON_CPU._replace(threads=count) for count in range(12)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda case: WinnersFile(tmp_path / "kernel.json").add(case, CONFIGS[1], []), cases))
    assert [WinnersFile(tmp_path / "kernel.json").find(case, CONFIGS) for case in cases] == [1] * 12


def test_a_lock_that_is_never_freed_costs_only_time(timings, monkeypatch):
    monkeypatch.setattr(winners, "_TURN_SECONDS", 0)
    monkeypatch.setattr(winners, "_SAVE_SECONDS", 0)
    with (
        WinnersFile(winners_path("increment")).turn(),
        pytest.warns(RuntimeWarning, match="cannot be written"),
    ):
        assert winner() == 8


TUNE = """
    from tegula.runtime.autotune.trials import Trials
    from tests.tuning.kernels import blocks, increment, tuned
    run = Trials.run
    Trials.run = lambda *args: print("tuned") or run(*args)
    {}
    tuned(increment)[blocks](x := np.zeros({}, np.float32))
    assert (x == 1).all()
"""


def test_of_processes_that_start_together_one_tunes(scripts):
    processes = [scripts.start(TUNE.format("", 37)) for _ in range(3)]
    assert sorted(map(scripts.finish, processes)) == ["", "", "tuned"]


def test_a_process_that_dies_while_saving_loses_nothing(scripts, timings):
    winner()
    before = winners_path("increment").read_bytes()
    assert (
        scripts.run(TUNE.format("os.fsync = lambda file: os._exit(0)", 99), PYTHONUNBUFFERED="1") == "tuned"
    )
    assert winners_path("increment").read_bytes() == before
    winner(size=99)
    assert len(json.loads(winners_path("increment").read_text())["winners"]) == 2
    assert not list(winners_path("increment").parent.glob("*.partial"))
