"""The manual's examples run and give the replies that it shows, and its links lead somewhere."""

import re
import shlex
import shutil
import subprocess
from itertools import groupby
from pathlib import Path

import pytest

from corestream_cli import main

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.MULTILINE | re.DOTALL)
# Any other line installs, starts or reaches something that a test must leave alone.
RUNNABLE = re.compile(r"$|#|stream=localhost:8000/\S+$|call\b|curl |corestream (?!serve|demo)[^|$]*$")
STREAMS = ("first", "trips", "recent", "rides", "pumps", "notes")


def page_name(page):
    return str(page.relative_to(ROOT))


def lines_of(block):
    return block[2].replace("\\\n", "").splitlines()


def examples(page):
    return [
        block
        for block in BLOCK.finditer(page.read_text("utf-8"))
        if block[1] == "python" or (block[1] == "sh" and all(map(RUNNABLE.match, lines_of(block))))
    ]


def run_shell(lines, url):
    """`corestream` runs in this process, which saves seconds for each line."""
    for is_command, group in groupby(lines, lambda line: line.startswith("corestream ")):
        if is_command:
            for line in group:
                assert main(shlex.split(line, comments=True)[1:]) == 0, line
            continue
        text = "\n".join(group).replace("localhost:8000", url)
        script = 'curl() { command curl -q --noproxy "*" --fail-with-body "$@" && echo; }\n' + text
        ran = subprocess.run(["sh", "-ec", script], capture_output=True, text=True, timeout=120)
        assert ran.returncode == 0, ran.stdout + ran.stderr
        for reply in re.findall(r"^# ((?:data: )?\{.*)", text, re.MULTILINE):
            assert re.search(".*".join(map(re.escape, reply.split("…"))), ran.stdout), (reply, ran.stdout)


@pytest.mark.parametrize("page", list(filter(examples, PAGES)), ids=page_name)
def test_the_examples_of_a_page_run_in_order(page, service, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CORESTREAM_URL", service.url)
    monkeypatch.delenv("CORESTREAM_TOKEN", raising=False)
    Path("docs").mkdir()
    shutil.copy(ROOT / "docs/trips.csv", "docs")
    names = {"__name__": "__main__"}
    try:
        for block in examples(page):
            if block[1] == "sh":
                run_shell(lines_of(block), service.url)
            else:  # The blank lines make a traceback give the page's own line numbers.
                above = "\n" * block.string.count("\n", 0, block.start(2))
                exec(compile(above + block[2], page, "exec"), names)
    finally:
        for name in STREAMS:
            service.http.delete(f"/v1/streams/{name}")


def test_the_readmes_requests_and_commands_are_among_the_examples():
    assert [block[2].split()[0] for block in examples(PAGES[0])] == ["call()", "corestream", "import"]


def prose(page):
    return BLOCK.sub("", page.read_text("utf-8"))


def anchors(page):
    titles = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {"", *(re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles)}


@pytest.mark.parametrize("page", PAGES, ids=page_name)
def test_the_links_of_a_page_lead_to_files_and_headings(page):
    for path, anchor in re.findall(r"\]\(([^):#]*)#?([^):]*)\)", prose(page)):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), (path, anchor)
