"""The dashboard and /docs, in a real Chromium. CHROMIUM names the program if it is not on PATH."""

import json
import os
import re
import shutil
import subprocess
import threading
import time
import uuid
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from itertools import pairwise

import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright
from processes import Remote, Service, environment, eventually

from corestream_service.dashboard import FOLDER

QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
QUIET += ["--disable-sync", "--no-first-run"]
PATIENCE_MS = 120_000  # A first fit compiles its code.
CHART = "Chart.getChart(document.querySelector('[data-part=plot]'))"

expect.set_options(timeout=PATIENCE_MS)


@pytest.fixture(scope="module")
def browser():
    program = shutil.which(os.environ.get("CHROMIUM", "chromium"))
    if program is None:
        pytest.skip("these tests need chromium on PATH, or its path in CHROMIUM")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=QUIET)


@pytest.fixture
def page(browser):
    """A page that must raise no error, break no rule of its policy, and ask no other host."""
    faults = []
    with browser.new_context(locale="en-US", viewport={"width": 1300, "height": 900}) as context:
        context.set_default_timeout(PATIENCE_MS)
        page = context.new_page()
        page.on("pageerror", faults.append)
        page.on("console", lambda message: "Policy" in message.text and faults.append(message.text))
        page.on("request", lambda sent: is_foreign(sent.url) and faults.append(sent.url))
        yield page
    assert faults == []


def is_foreign(url):
    return not url.startswith(("http://127.0.0.1:", "data:", "blob:"))


@pytest.fixture
def visit(page, service):
    return lambda stream, options="": page.goto(f"{service.url}/#/{stream.name}?{options}")


@pytest.fixture(scope="module")
def elsewhere(tmp_path_factory):
    """The folder and the origin of another site."""
    folder = tmp_path_factory.mktemp("site")
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,)).start()
        yield folder, f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.fixture(scope="module")
def guarded(tmp_path_factory, elsewhere):
    options = ("--token", "writer", "--read-token", "reader", "--allowed-origins", elsewhere[1])
    with Service(tmp_path_factory.mktemp("guarded"), *options, until="/healthz") as running:
        running.http.headers["Authorization"] = "Bearer writer"
        yield running


def part(page, name):
    return page.locator(f"[data-part={name}]")


def datasets(page, kind, marks):
    """The plot's data of one kind, once it has this many marks."""
    expect(page.get_by_role("img", name=re.compile(f"^{marks} marks on"))).to_be_visible()
    return page.evaluate(
        f"{CHART}.data.datasets.filter(d => (d.type ?? 'dots') == '{kind}').map(d => d.data)"
    )


def dots(page, marks, fields="xy"):
    return np.array(
        [[dot[field] for field in fields] for data in datasets(page, "dots", marks) for dot in data]
    )


def pixel_of(page, x, y):
    return page.evaluate(f"[{CHART}.scales.x.getPixelForValue({x}), {CHART}.scales.y.getPixelForValue({y})]")


def is_painted(page, x, y):
    """Whether the canvas has a strong colour at these coordinates. The grid is grey."""
    left, top = pixel_of(page, x, y)
    pixels = page.evaluate(f"[...{CHART}.ctx.getImageData({left} - 1, {top} - 1, 3, 3).data]")
    return np.ptp(np.reshape(pixels, (-1, 4))[:, :3], axis=1).max() > 100


def point_at(page, x, y):
    part(page, "plot").hover(position=dict(zip("xy", pixel_of(page, x, y), strict=True)))


def sign_in(page, token):
    page.get_by_label("Token").fill(token)
    page.get_by_role("button", name="Open the dashboard").click()


def paste(commands, **variables):
    script = 'curl() { command curl -q --noproxy "*" --fail-with-body "$@"; }\n' + commands
    subprocess.run(["sh", "-ec", script], check=True, capture_output=True, env=environment(**variables))


def test_points_appear_as_batches_arrive_with_their_weight_as_area(page, visit, new_stream):
    stream = new_stream(columns=["a", "b", "c"])
    visit(stream)
    expect(page.get_by_text("No items yet")).to_be_visible()
    paste(part(page, "command").inner_text())
    assert dots(page, 1).tolist() == [[1, 2]]
    stream.add({"points": [[4, 6, 0], [9, 3, 7]], "weights": [4, 9]})
    assert dots(page, 3).tolist() == [[1, 2], [4, 6], [9, 3]]
    radii = dots(page, 3, "r")[:, 0]
    assert radii / radii[0] == pytest.approx([1, 2, 3])
    assert is_painted(page, 4, 6)
    assert not is_painted(page, 6, 5)
    expect(part(page, "count")).to_have_text("3")
    expect(part(page, "rate")).not_to_have_text("0")

    part(page, "y").select_option(label="c")
    page.reload()
    assert dots(page, 3).tolist() == [[1, 3], [4, 0], [9, 7]]
    stream.http.delete(stream.path)
    expect(
        page.get_by_text("there is no stream named")
        .or_(page.get_by_text("No streams yet"))
        .filter(visible=True)
    ).to_be_visible()


def test_latitude_and_longitude_start_as_a_map(page, visit, new_stream):
    visit(new_stream(columns=["Latitude", "height", "lon"]))
    expect(part(page, "x")).to_have_value("2")
    expect(part(page, "y")).to_have_value("0")


def test_a_fit_is_drawn_where_the_service_says_and_its_cost_follows_the_stream(page, visit, new_stream):
    rng, stream = np.random.default_rng(0), new_stream(dim=3)
    stream.add(rng.normal(size=(400, 3)) @ rng.normal(size=(3, 3)) + rng.choice([0, 20], (400, 1)))
    visit(stream, "x=2&y=0")
    page.get_by_label("k", exact=True).fill("2")
    page.get_by_role("button", name="Fit").click()
    fit = stream.ask("/fit", {"type": "gmm", "k": 2})
    expect(page.locator(".figure")).to_have_text(f"{fit['cost']:,.5g}")
    outlines, model, shown = datasets(page, "line", 400), fit["model"], [2, 0]
    for outline, mean, covariance in zip(outlines, model["means"], model["covariances"], strict=True):
        offsets = np.array([[each["x"], each["y"]] for each in outline]) - np.take(mean, shown)
        squared = (offsets @ np.linalg.inv(np.array(covariance)[np.ix_(shown, shown)]) * offsets).sum(1)
        assert 1 - np.exp(-squared / 2) == pytest.approx(0.95)

    stream.add({"points": [[9, 9, 9]]})
    expect(page.locator(".figure")).to_have_text(f"{stream.ask('/evaluate', model)['cost']:,.5g}")
    page.get_by_role("button", name="Clear").click()
    assert datasets(page, "line", 401) == []


def test_ids_and_column_names_that_hold_html_stay_text(page, visit, new_stream):
    markup = "<img src=x onerror=alert(1)><b>bold</b>"
    stream = new_stream(columns=[markup, "y"])
    stream.add({"points": [[0, 0], [5, 5], [9, 1]], "ids": ["a", markup, 2**62 + 1]})
    visit(stream)
    dots(page, 3)
    point_at(page, 5, 5)
    expect(page.get_by_role("tooltip").locator("dd").first).to_have_text(markup)
    expect(page.get_by_role("tooltip").locator("dt").nth(3)).to_have_text(markup)
    assert page.locator("main img, main b").count() == 0
    point_at(page, 9, 1)
    expect(page.get_by_role("tooltip").locator("dd").first).to_have_text(str(2**62 + 1))


@pytest.mark.parametrize("family", ["pc", "spc"])
def test_principal_axes_are_those_of_the_weighted_covariance(page, visit, new_stream, family):
    rng, stream = np.random.default_rng(1), new_stream(dim=5)
    rows, weights = rng.normal(size=(60, 5)) @ rng.normal(size=(5, 5)) + 1e9, rng.uniform(1, 9, 60)
    stream.add({"points": rows.tolist(), "weights": weights.tolist()})
    centred = rows - np.average(rows, 0, weights)
    if family == "spc":
        centred /= np.sqrt(np.average(centred**2, 0, weights))
    directions = np.linalg.eigh(np.cov(centred.T, aweights=weights))[1][:, [-1, -2]]
    visit(stream, f"x={family}1&y={family}2")
    assert abs(dots(page, 60)) == pytest.approx(abs(centred @ directions), abs=0.01)


def test_lines_are_drawn_from_edge_to_edge_also_after_a_zoom(page, visit, new_stream):
    stream = new_stream(kind="line_sets", dim=2, set_size=2)
    lines = [{"point": [0, 0], "direction": [-2, -1]}, {"point": [10, 10], "direction": [0, 1e-9]}]
    stream.add({"line_sets": [lines]})
    visit(stream)
    dots(page, 2)
    assert [is_painted(page, *place) for place in [(7, 3.5), (10, 1), (3, 7)]] == [True, True, False]
    point_at(page, 6, 5)
    page.mouse.down()
    point_at(page, 8, 2)
    page.mouse.up()
    assert page.evaluate(f"[{CHART}.scales.x.min, {CHART}.scales.y.max]") == pytest.approx([6, 5], abs=0.05)
    assert [is_painted(page, *place) for place in [(7, 3.5), (7, 4)]] == [True, False]


def test_every_point_of_a_set_and_every_known_value_is_shown(page, visit, new_stream):
    sets, gappy = (
        new_stream(kind="point_sets", dim=2, set_size=3),
        new_stream(kind="incomplete_points", dim=2),
    )
    sets.add({"point_sets": [[[0, 0], [4, 4]], [[1, 2]]]})
    gappy.add({"points": [[0, 1], [9, 9], [4, None], [None, 5]]})
    visit(sets)
    assert dots(page, 3).tolist() == [[0, 0], [4, 4], [1, 2]]
    visit(gappy)
    assert dots(page, 4).tolist() == [[0, 1], [9, 9]]
    assert is_painted(page, 4, page.evaluate(f"{CHART}.scales.y.min") + 0.05)


def test_the_tree_shows_each_node_and_the_download_is_the_coreset(page, visit, new_stream):
    stream = new_stream(dim=2, size=50)
    for rows in (50_000, 2000, 2001, 10):
        stream.add(np.random.default_rng(rows).normal(size=(rows, 2)))
    visit(stream)
    nodes = stream.get("/summary")["nodes"]
    assert len(nodes) >= 4
    expect(part(page, "tree").locator(".node, .pending")).to_have_count(len(nodes))
    part(page, "format").select_option("json")
    with page.expect_download() as download:
        page.get_by_role("button", name="Download").click()
    assert download.value.suggested_filename == f"{stream.name}.json"
    assert json.loads(download.value.path().read_text()) == stream.get("/coreset")
    for format in part(page, "format").evaluate("select => [...select].map(option => option.value)"):
        assert stream.http.get(f"{stream.path}/coreset", params={"format": format}).is_success


def test_a_window_has_a_time_range_and_a_plot_of_drift(page, visit, new_stream):
    rng, now = np.random.default_rng(2), time.time()
    stream = new_stream(dim=2, window={"bucket_seconds": 3600, "keep_buckets": 48})
    for hours_ago, rows, shift in ((30, 100, 0), (12, 20, 0), (0, 3, 8)):
        stream.add({"points": (rng.normal(size=(rows, 2)) + shift).tolist(), "time": now - 3600 * hours_ago})
    visit(stream, "fit=gmm&k=1")
    drift = page.get_by_role("img", name="Mean log-likelihood in 3 buckets")
    expect(drift).to_be_visible()
    buckets = stream.ask("/trend", stream.ask("/fit", {"type": "gmm", "k": 1})["model"])["buckets"]
    plotted = drift.evaluate("canvas => Chart.getChart(canvas).data.datasets[0].data.map(each => each.y)")
    first, second, third = (bucket["mean_log_likelihood"] for bucket in buckets)
    assert plotted == [first, None, second, None, third]

    page.get_by_label("Range").select_option(label="Last 6 hours")
    assert dots(page, 3).min() > 4
    expect(page.get_by_text("Fitted to 123 items; the cost is for 3.")).to_be_visible()
    width = drift.bounding_box()["width"]
    drift.drag_to(
        drift, source_position={"x": 0.5 * width, "y": 50}, target_position={"x": 0.8 * width, "y": 50}
    )
    assert len(dots(page, 20)) == 20
    page.reload()
    expect(part(page, "count")).to_have_text("20")


def test_a_phone_needs_no_sideways_scrolling_and_the_plot_follows_the_theme(page, visit, service):
    stream = Remote(service.http, uuid.uuid4().hex * 4).create(columns=["long" * 60, "y"])
    stream.add({"points": [[1e99, 1e-99], [0, 0]]})
    page.set_viewport_size({"width": 340, "height": 700})
    visit(stream)
    dots(page, 2)
    assert page.evaluate("document.documentElement.scrollWidth") == 340
    tone = f"{CHART}.data.datasets[0].backgroundColor"
    light = page.evaluate(tone)
    page.emulate_media(color_scheme="dark")
    assert eventually(lambda: page.evaluate(tone) != light)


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
    with page.expect_response(lambda response: "/coreset" in response.url and response.status == 304):
        sign_in(page, "reader")
    expect(page.locator(".figure")).to_have_text("2.8284")
    stream.http.delete(stream.path)


def test_the_docs_page_runs_its_examples(page, service):
    """test_manual.py sends every example. These show that the page itself can."""
    page.goto(f"{service.url}/docs")
    for name in ("create_stream", "get_events", "delete_stream"):
        operation = page.locator(f".opblock[id$='-{name}']")
        operation.locator(".opblock-summary-control").click()
        operation.get_by_role("button", name="Execute").click()
        expect(operation.locator(".live-responses-table tbody .response-col_status")).to_contain_text("20")
        operation.locator(".opblock-summary-control").click()
