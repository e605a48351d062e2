"""The Python on each page runs, top to bottom."""

import re
from pathlib import Path

import pytest

import tegula as tg
from tests.support import define

ROOT = Path(__file__).parent.parent
PAGES = """
    tutorial language edges ops gpu debugging profiling tuning torch clusters platforms
    from-triton from-pyasc
"""


@pytest.mark.parametrize("page", ["README.md", *(f"docs/{name}.md" for name in PAGES.split())])
def test_the_examples_run(page):
    blocks = re.findall(r"^```python\n(.*?)^```", (ROOT / page).read_text(encoding="utf-8"), re.M | re.S)
    assert any("assert " in block for block in blocks)
    define("\n".join(blocks))


def test_links_lead_somewhere():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for target in re.findall(
            r"\]\((?!http)([\w./-]+/[\w.-]+|[\w-]+\.\w+)(?:#[\w-]+)?\)", page.read_text(encoding="utf-8")
        ):
            assert (page.parent / target).exists(), f"{page.name}: {target}"


def test_anchors_name_a_heading():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for target, anchor in re.findall(r"\]\(([\w./-]*)#([\w-]+)\)", page.read_text(encoding="utf-8")):
            text = (page.parent / (target or page.name)).read_text(encoding="utf-8")
            headings = re.findall(r"^#+ (.*)", text.lower(), re.M)
            anchors = [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings]
            assert anchor in anchors, f"{page.name}: {target}#{anchor}"


def test_every_public_name_is_in_the_manual():
    words = set(re.findall(r"\w+", " ".join(page.read_text("utf-8") for page in ROOT.glob("docs/*.md"))))
    assert {*tg.__all__, *tg.ops.__all__, *tg.pto.__all__, *tg.testing.__all__} - words == set()
