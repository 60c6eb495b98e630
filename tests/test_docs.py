"""Every ```python block of the documentation runs: a page's blocks in order, in an empty folder.

Run as a script, this redraws the tutorial's pictures.
"""

import os
import re
from pathlib import Path

import matplotlib
import pytest
from matplotlib import pyplot

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
TUTORIAL = ROOT / "docs" / "tutorial.md"
BLOCK = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
LINK = re.compile(r"\]\(([^)#:\s]+)(?:#[^)]*)?\)")


def text_of(page):
    return page.read_text(encoding="utf-8")


def run_examples(page):
    matplotlib.use("agg")
    text, namespace = text_of(page), {"__name__": "__main__"}
    try:
        for block in BLOCK.finditer(text):
            # Padded, so that a traceback gives the line in the page.
            source = "\n" * text.count("\n", 0, block.start(1)) + block[1]
            exec(compile(source, page, "exec"), namespace)
    finally:
        pyplot.close("all")


@pytest.mark.parametrize(
    "page", [page for page in PAGES if BLOCK.search(text_of(page))], ids=lambda page: page.name
)
def test_the_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_examples(page)
    if page == TUTORIAL:
        shown = re.findall(r"\]\(images/([^)]+)\)", text_of(page))
        assert sorted(shown) == sorted(path.name for path in tmp_path.iterdir())


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_to_files_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", text_of(page), flags=re.DOTALL)
    assert [link for link in LINK.findall(prose) if not (page.parent / link).exists()] == []


if __name__ == "__main__":
    os.chdir(ROOT / "docs" / "images")
    run_examples(TUTORIAL)
