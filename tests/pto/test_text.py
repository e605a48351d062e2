"""Reading text: untidy files, mistakes, limits, and damaged programs."""

import random
import re
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

import tegula as tg
from tegula.pto import limits

GOLDEN = sorted((Path(__file__).parent / "golden").glob("*.pto"))
CLEAN = (Path(__file__).parent / "golden" / "strips_level2.pto").read_text()
UNTIDY = {
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "bom": CLEAN.encode("utf-8-sig"),
    "tabs": CLEAN.replace(" ", "\t"),
    "comments": CLEAN.replace("\n", ' // 行の和 > "½ } \u2028 %x\n'),
    "comments in another encoding": CLEAN.replace("\n", " // 按行求和\n").encode("gbk"),
    "split": re.sub("//.*", "", CLEAN).replace(" ", "\n"),
    "joined": re.sub("//.*", "", CLEAN).replace("\n", " "),
}


@pytest.mark.parametrize("name", UNTIDY)
def test_an_untidy_file_reads_like_a_clean_one(name):
    assert tg.pto.parse(UNTIDY[name]).text() == tg.pto.parse(CLEAN).text()


def test_an_error_shows_the_position_the_cause_and_the_line():
    with pytest.raises(tg.CompileError) as caught:
        tg.pto.parse(CLEAN.replace("    pto.texp", "\tpto.tsort32").replace("\n", "\r\n"), "k.pto")
    assert str(caught.value).splitlines() == [
        "k.pto:11:2: unsupported operation `pto.tsort32`",
        "    pto.tsort32 ins(%t : !tile) outs(%t : !tile)",
        "    ^^^^^^^^^^^",
    ]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("muli %id,", "muli %idx,", "27:25: %idx is not defined here"),
        ("%c8 = ", "%c1 = ", "21:5: %c1 is already defined"),
        ("texp ins(%t : !tile)", "texp ins(%t : !line)", "11:23: %t has type"),
        ("texp ins(%t : !tile)", "texp ins(%t : !other)", "11:23: no type is called `!other`"),
        ("texp ins(%t :", "texp ins(%t, %t :", "11:5: pto.texp takes 1 operand, but got 2"),
        (
            "texp ins(%t :",
            "tcvt ins(%t {rmod = #pto<round_mode FLOOR>} :",
            "11:5: pto.tcvt has no attribute `rmod`; write rmode",
        ),
        ("pto.texp", "pto.tnot", "11:5: pto.tnot has no meaning for f32"),
        ("8x1xf32", "8x1xf16", "9:5: pto.trowmax needs one element type"),
        ("8x1xf32, valid=?x1", "8x1xf32, valid=9x1", "4:9: the valid shape 9x1 does not fit in 8x1"),
        ("rows=8, ", "", "2:9: this tile_buf lacks rows"),
        ("rows=8,", "rows=99999999999,", "2:9: a tile has a constant shape of 1 to"),
        ("constant 8 : index", "constant 300 : i8", "21:26: `300` is not a constant of type i8"),
        (" valid_col = %columns", "", "35:14: pto.alloc_tile takes valid_col if and only if"),
        ("layout<nd>", "layout<nz>", "29:11: pto.make_tensor_view supports only the layouts nd and dn"),
        ("step %hop", "step %c0", "32:7: scf.for needs a positive step"),
        (
            "pto.barrier <PIPE_ALL>",
            "call @normalise(%t, %line) : (!tile, !line) -> ()",
            "12:5: @normalise calls itself",
        ),
        ("%x: !pto.ptr<f32>", "%x: memref<?xf32>", "17:26: unsupported type `memref`"),
        ('"a2a3"', '"a2a3', "7:40: this string is not closed"),
    ],
)
def test_mistakes(old, new, message):
    with pytest.raises(tg.pto.PtoError, match=re.escape(f"<pto>:{message}")):
        tg.pto.parse(CLEAN.replace(old, new, 1))


@pytest.mark.parametrize("given", [None, 0, "a\0b", CLEAN], ids=["None", "number", "null", "text"])
def test_read_takes_only_paths(given):
    with pytest.raises(tg.TegulaError, match="read takes the path of a file"):
        tg.pto.read(given)


def test_limits():
    def nested(depth):
        return "func.func @f(%c: i1) {" + "scf.if %c {" * depth + "}" * depth + "return }"

    assert tg.pto.parse(nested(limits.MAX_NESTING))["f"].compile(True).text("tile")
    doubling = "func.func @f0() { return }" + "".join(
        f"func.func @f{n + 1}() {{ {f'call @f{n}() : () -> () ' * 2} return }}" for n in range(30)
    )
    for text, message in [
        (nested(5000), "nested more than 32 deep"),
        (doubling, "inlining gives more than"),
        (b" " * (limits.MAX_FILE_BYTES + 1), "longer than the limit of 64 MiB"),
        (CLEAN.encode("utf-16"), "save it as UTF-8"),
        ("", "expected `func.func`, but found the end of the text"),
    ]:
        with pytest.raises(tg.pto.PtoError, match=message):
            tg.pto.parse(text)


@pytest.mark.parametrize("path", GOLDEN, ids=lambda path: path.stem)
def test_a_damaged_file_is_refused_cleanly_or_prints_to_a_fixed_point(path):
    rng, words = random.Random(0), re.findall(r"[%!]?[\w.]+|\s+|.", path.read_text())
    for _ in range(200):
        damaged = list(words)
        damaged[rng.randrange(len(words))] = rng.choice([*words, ""])
        texts = []
        with suppress(tg.pto.PtoError):
            module = tg.pto.parse("".join(damaged))
            texts.extend(module.text(level) for level in (None, 1, 2))
        assert all(tg.pto.parse(text).text() == text for text in texts)


def test_importing_tegula_leaves_pto_for_later():
    code = "import sys, tegula; assert 'tegula.pto' not in sys.modules; tegula.pto.parse"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
