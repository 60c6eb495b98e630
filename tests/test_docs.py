"""Every ```python block of the documentation runs: a page's blocks in order, in an empty folder.

Run as a script, this redraws the tutorial's pictures.
"""

import inspect
import os
import re
from pathlib import Path

import matplotlib
import pytest
from matplotlib import pyplot

import berkson

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
TUTORIAL = ROOT / "docs" / "tutorial.md"
BLOCK = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
LINK = re.compile(r"\]\(([^)#:\s]*)(?:#([^)]*))?\)")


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
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", text_of(page), flags=re.DOTALL)
    for file, anchor in LINK.findall(prose):
        target = page.parent / file if file else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", text_of(target).lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", line).replace(" ", "-") for line in headings]


def test_the_api_page_has_every_public_name():
    code = " ".join(re.findall(r"`([^`\n]+)`", text_of(ROOT / "docs" / "api.md")))
    names = {*berkson.__all__, *berkson.plot.__all__, *inspect.signature(berkson.fit).parameters}
    assert names <= set(re.findall(r"\w+", code))


if __name__ == "__main__":
    os.chdir(ROOT / "docs" / "images")
    run_examples(TUTORIAL)
