"""The manual's Python examples run, and its links lead somewhere."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
BLOCK = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)


def page_name(page):
    return str(page.relative_to(ROOT))


@pytest.mark.parametrize(
    "page", [page for page in PAGES if BLOCK.search(page.read_text("utf-8"))], ids=page_name
)
def test_the_examples_of_a_page_run_in_order(page, tmp_path, monkeypatch, request):
    monkeypatch.chdir(tmp_path)
    text, names = page.read_text("utf-8"), {"__name__": "__main__"}
    if any("corestream_client" in block for block in BLOCK.findall(text)):
        monkeypatch.setenv("CORESTREAM_URL", request.getfixturevalue("service").url)
        monkeypatch.delenv("CORESTREAM_TOKEN", raising=False)
    for block in BLOCK.finditer(text):
        # The blank lines make a traceback give the page's own line numbers.
        exec(compile("\n" * text.count("\n", 0, block.start(1)) + block[1], page, "exec"), names)


@pytest.mark.parametrize("page", PAGES, ids=page_name)
def test_the_links_of_a_page_lead_to_files(page):
    targets = re.findall(r"\]\(([^):#]+)[)#]", BLOCK.sub("", page.read_text("utf-8")))
    assert [target for target in targets if not (page.parent / target).exists()] == []
