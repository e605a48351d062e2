"""The Python on each page runs, top to bottom."""

import re
from pathlib import Path

import pytest

from tests.support import define

ROOT = Path(__file__).parent.parent
PAGES = "tutorial ops gpu debugging profiling tuning torch clusters from-triton from-pyasc"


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
