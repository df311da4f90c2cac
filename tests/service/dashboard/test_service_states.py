"""The page beside a service that is empty, guarded, slow, hung or failing; and /docs."""

import os
import re
import shlex
import shutil
import signal
from itertools import pairwise

import pytest
from pages import dots, part, paste, serious_violations, sign_in
from playwright.sync_api import expect
from processes import COMMAND, Remote, eventually

from corestream_service.dashboard import FOLDER


def test_slow_replies_space_the_requests_out_and_a_hidden_tab_makes_none(page, service):
    page.clock.install()
    page.goto(service.url)
    page.evaluate("""async () => {
        const { Paced } = await import("./dashboard/pace.js");
        const work = () => new Promise((done) => setTimeout(done, 300));
        window.starts = [];
        new Paced(() => starts.push(performance.now()) && work(), 0.1).run();
    }""")
    page.clock.run_for(12_000)
    gaps = [later - earlier for earlier, later in pairwise(page.evaluate("starts"))]
    assert len(gaps) >= 3
    assert min(gaps[1:]) >= 2990

    # A browser without a window never hides a tab by itself.
    hide = """hidden => {
        Object.defineProperty(document, "hidden", { value: hidden, configurable: true });
        document.dispatchEvent(new Event("visibilitychange"));
        return starts.length;
    }"""
    before = page.evaluate(hide, True)
    page.clock.run_for(60_000)
    assert page.evaluate(hide, False) == before
    assert eventually(lambda: page.evaluate("starts.length") > before)


def test_the_page_says_when_the_service_is_away_and_recovers(page, visit, new_stream):
    stream = new_stream(dim=2)
    visit(stream)
    expect(page.get_by_role("status")).to_have_text("Live")
    page.context.set_offline(True)
    expect(page.get_by_role("status")).to_contain_text("cannot be reached")
    stream.add({"points": [[1, 2]]})
    page.context.set_offline(False)
    assert dots(page, 1).tolist() == [[1, 2]]
    expect(page.get_by_role("status")).to_have_text("Live")


def test_the_read_token_opens_an_empty_service_whose_commands_work(page, guarded):
    policy = page.goto(guarded.url).headers["content-security-policy"]
    assert "default-src 'none'" in policy
    assert "unsafe" not in policy
    sign_in(page, "wrong")
    expect(page.get_by_text("refused that token")).to_be_visible()
    sign_in(page, "reader")
    expect(page.get_by_text("No streams yet")).to_be_visible()
    assert "reader" not in page.content() + page.url
    paste(page.locator("#first-commands").inner_text(), CORESTREAM_TOKEN="writer")
    assert len(dots(page, 4)) == 4
    expect(page.get_by_role("button", name="New stream")).to_be_hidden()
    page.get_by_role("button", name="Sign out").click()
    page.reload()
    expect(page.get_by_label("Token")).to_be_visible()
    guarded.http.delete("/v1/streams/first")


def test_a_copy_on_an_allowed_origin_works(page, guarded, elsewhere):
    folder, origin = elsewhere
    shutil.copytree(FOLDER, folder, dirs_exist_ok=True)
    index = folder / "index.html"
    index.write_text(index.read_text().replace('content="./"', f'content="{guarded.url}/"'))
    stream = Remote(guarded.http, "far").create(dim=2)
    stream.add({"points": [[1, 2], [3, 4]]})
    page.goto(f"{origin}/#/far?fit=kcenter&k=1")
    sign_in(page, "reader")
    expect(page.locator(".figure")).to_have_text("2.8284")
    stream.add({"points": [[2, 3]]})
    assert len(dots(page, 3)) == 3
    stream.http.delete(stream.path)


def test_a_service_that_hangs_is_not_shown_as_live(page, guarded):
    stream = Remote(guarded.http, "frozen").create(dim=2)
    page.goto(f"{guarded.url}/#/frozen")
    sign_in(page, "reader")
    expect(page.get_by_role("status")).to_have_text("Live")
    expect(part(page, "rate")).to_have_text("0")
    os.kill(guarded.process.pid, signal.SIGSTOP)
    try:
        expect(page.get_by_role("status")).to_contain_text("Out of date: the service has not answered")
        expect(part(page, "rate")).to_have_text("–")
        expect(page.locator(".tiles")).to_have_css("opacity", "0.4")
    finally:
        os.kill(guarded.process.pid, signal.SIGCONT)
    expect(page.get_by_role("status")).to_have_text("Live")
    stream.http.delete(stream.path)


@pytest.mark.parametrize("route", ["coreset", "summary", "evaluate"])
def test_a_request_that_fails_shows_its_error_and_loses_no_model(page, visit, new_stream, route):
    stream = new_stream(dim=2)
    stream.add({"points": [[0, 0], [2, 0]]})
    visit(stream, "fit=kmeans&k=1")
    expect(page.locator(".figure")).to_have_text("2")
    failing = re.compile(f"/{route}")
    page.route(failing, lambda request: request.fulfill(status=500))
    stream.add({"points": [[1, 3]]})
    expect(page.locator(".stale").get_by_text("Out of date: HTTP 500")).to_be_visible()
    page.unroute(failing)
    expect(page.locator(".figure")).to_have_text("11")
    expect(page.locator(".stale")).to_have_count(0)


def test_a_search_finds_streams_past_the_first_page_and_a_new_one_takes_no_focus(page, guarded):
    streams = [Remote(guarded.http, f"sensor-{number:03}").create(dim=1) for number in range(110)]
    page.goto(guarded.url)
    sign_in(page, "reader")
    link = page.get_by_role("link", name="sensor-060")
    link.focus()
    scrolled = page.evaluate("document.querySelector('nav').scrollTop")
    streams.append(Remote(guarded.http, "sensor-061b").create(dim=1))
    expect(page.get_by_role("link", name="sensor-061b")).to_be_attached()
    expect(link).to_be_focused()
    assert page.evaluate("document.querySelector('nav').scrollTop") == scrolled > 0
    page.get_by_label("Search streams").fill("SOR-105")
    expect(page.locator("#streams a b")).to_have_text(["sensor-105"])
    for stream in streams:
        stream.http.delete(stream.path)


def test_the_welcome_pages_push_works_and_the_next_stream_opens(page, guarded, tmp_path):
    gone = Remote(guarded.http, "gone").create(dim=1)
    page.goto(guarded.url)
    sign_in(page, "reader")
    expect(part(page, "name")).to_have_text("gone")
    gone.http.delete(gone.path)
    expect(page.get_by_text("No streams yet")).to_be_visible()
    (tmp_path / "trips.csv").write_text("km,minutes\n1,2\n3,4\n")
    command = page.locator("#first-push").inner_text().replace("corestream", shlex.join(COMMAND), 1)
    paste(f"cd {tmp_path}; {command}", CORESTREAM_TOKEN="writer")
    assert dots(page, 2).tolist() == [[1, 2], [3, 4]]
    guarded.http.delete("/v1/streams/trips")


def test_a_dropped_file_becomes_a_stream_and_a_refused_one_leaves_none(page, service, name):
    page.goto(service.url)
    expect(page.get_by_role("button", name="New stream")).to_be_visible()
    page.evaluate(
        """([name, text]) => {
            const dataTransfer = new DataTransfer();
            dataTransfer.items.add(new File([text], name));
            document.dispatchEvent(new DragEvent("drop", { dataTransfer, cancelable: true }));
        }""",
        [f"{name}.csv", "shop,number,x,y\nnorth,7,1,2\nsouth,8,3,\nnorth,9,5,6\n"],
    )
    page.get_by_role("checkbox", name="number").uncheck()
    page.get_by_role("checkbox", name="shop").check()
    assert serious_violations(page) == []
    page.get_by_role("button", name="Make the stream").click()
    expect(page.get_by_role("dialog")).to_contain_text(re.compile("row 3, column 'y'.*empty cells"))
    assert service.http.get(f"/v1/streams/{name}").status_code == 404
    page.get_by_label("Rows with empty cells").select_option("skip")
    page.get_by_role("button", name="Make the stream").click()
    expect(part(page, "name")).to_have_text(name)
    assert dots(page, 2).tolist() == [[1, 2], [5, 6]]
    assert Remote(service.http, name).get("/coreset")["tags"] == {"shop": ["north", "north"]}


def test_the_docs_page_runs_its_examples_in_its_order(page, service):
    """An example that needs more than those above it says so in its name."""
    page.goto(f"{service.url}/docs")
    operations = page.locator(".opblock")
    expect(operations.last).to_contain_text("Delete Stream")
    for operation in operations.all():
        operation.locator(".opblock-summary-control").dispatch_event("click")
        operation.locator("button.execute").click()
        status = operation.locator(".live-responses-table tbody .response-col_status").inner_text()
        example = operation.locator(".examples-select-element option:checked").all_inner_texts()
        assert status.startswith("20") or re.search("needs|first", "".join(example)), operation.get_attribute(
            "id"
        )
        operation.locator(".opblock-summary-control").dispatch_event("click")
