"""`explain` tells the truth about each line."""

import numpy as np
import pytest

from tests.support import kernel_of

X = np.zeros((64, 64), np.float32)


def explained(body):
    return kernel_of(["x", "index", "out"], body).compile(X, np.zeros(64, np.int32), X.copy()).explain()


def test_lines_that_share_a_pass_are_fused():
    report = explained("""
        t = tg.load(x, [1024], offsets=[0, 0])
        e = tg.exp(t)
        total = e.sum()
        tg.store(e / total, out, offsets=[0, 0])
    """)
    assert [(line.number, line.passes) for line in report.lines] == [(3, [1]), (4, [1]), (5, [1]), (6, [2])]
    assert report.lines[1].scratch == ["keeps 4 KiB: a costly tile that several passes use"]
    assert "reduces" in report.passes[0]
    assert "fits the level 1 cache" in str(report)


@pytest.mark.parametrize(
    ("load", "manner"),
    [
        ("tg.load(x, [64], offsets=[0, 0])", "dense"),
        ("tg.load(x, [64], offsets=[0, 0])[::2]", "strided, by shuffles"),
        ("tg.load(x, [64, 1], offsets=[0, 0]).T", "strided, an element at a time"),
        ("tg.load(x, [64, 64], offsets=[0, 0]).T", "dense, transposed"),
        ("tg.gather(x, [0, tg.load(index, [64], offsets=[0])])", "gathered"),
    ],
)
def test_each_kind_of_access(load, manner):
    first, second = explained(f"t = {load}\ntg.store(t, out, offsets=[0, 0])").lines
    assert f"reads x: {manner}" in first.accesses
    assert second.accesses == ["writes out: dense"]


def test_scratch_past_the_caches_is_called_out():
    body = "e = tg.exp(tg.load(x, [2**26], offsets=[0, 0]).to(tg.float64))"
    report = explained(f"{body}\ntg.store(e / e.sum(), out, offsets=[0, 0])")
    assert report.scratch_bytes >= 2**29
    assert "use smaller tiles" in str(report)


def test_a_product_names_its_registers_and_what_the_loop_carries():
    report = explained("""
        acc = tg.zeros([32, 32])
        for k in range(x.shape[0]):
            acc += tg.load(x, [32, 32], tile_id=[0, k]) @ tg.load(x, [32, 32], tile_id=[k, 0])
        tg.store(acc, out, offsets=[0, 0])
    """)
    assert any("multiplies float32 in register blocks" in text for text in report.passes)
    assert report.lines[0].scratch == ["keeps 4 KiB: a tile that the loop carries"]


def test_source_text_stays_text():
    report = explained("tg.store(tg.zeros([64]), out, offsets=[0, 0])  # <b>[red]&")
    assert "<b>[red]&" in str(report)
    assert "&lt;b&gt;[red]&amp;" in report._repr_html_()


@pytest.mark.parametrize(
    ("body", "line", "what"),
    [
        ("tg.store(tg.gather(x, [0, at]), out, offsets=[0, 0])", 4, "gathers from x"),
        ("tg.store(tg.gather(x, [0, at]), out, offsets=[0, 0])", 4, "checks the bounds of x"),
        ("tg.scatter(1.0, out, [0, at])", 4, "scatters into out"),
        ("tg.scatter_add(1.0, out, [0, at])", 4, "updates out an element at a time"),
        ("tg.store(tg.atomic_add(1, index, [0]) + at, out, offsets=[0, 0])", 4, "with a locked instruction"),
        ("t = at * 3\ntg.store(t[1:] * t[:-1], out, offsets=[0, 0])", 4, "is computed 2 times"),
    ],
)
def test_what_hurts_is_named_with_its_share(body, line, what):
    report = explained(f"at = tg.load(index, [1024], offsets=[0], pad_value=0)\n{body}")
    [cost] = [each for each in report.costs if what in each.what]
    assert cost.line == line
    assert 0.01 <= cost.share <= 1
    assert f"about {cost.share:.0%}: line {line} {cost.what}" in str(report)
    assert 0.5 < sum(report.shares) <= 1


def test_nothing_hurts_in_a_dense_kernel():
    report = explained("tg.store(tg.exp(tg.load(x, [1024], offsets=[0, 0])), out, offsets=[0, 0])")
    assert not report.costs
    assert "what hurts" not in str(report)


def test_the_forms_of_a_pass_count_as_one():
    report = explained("tg.store(tg.exp(tg.load(x, [16, 16], offsets=[0, 0])), out, offsets=[0, 0])")
    assert len(report.passes) == 1
    assert not report.costs
