"""An analyst's jobs on the page: clusters, saved models, groups, outliers, ranges of time and drift."""

import json
import re
import time
from datetime import UTC, datetime

import numpy as np
import pytest
from pages import (
    datasets,
    dots,
    part,
    places,
    serious_violations,
    table,
)
from playwright.sync_api import expect
from processes import eventually

HOUR = 3600


@pytest.fixture
def shops(new_stream):
    """Two clusters, of 300 and 100 sales, and one stray sale."""
    rng = np.random.default_rng(0)
    rows = rng.normal(0, [10, 0.01], (401, 2)) + np.repeat([[100, 1], [100, 2], [300, 1]], [300, 100, 1], 0)
    shop = ["north"] * 300 + ["<b>south</b>"] * 101
    stream = new_stream(columns=["price", "kilos"], tags=["shop"])
    stream.add({"points": rows.round(2).tolist(), "tags": {"shop": shop}, "ids": list(range(1000, 1401))})
    return stream, rows.round(2)


@pytest.fixture
def pumps(new_stream):
    """A day of three pumps, of which one has run hot for four hours; and the start of the present hour."""
    rng = np.random.default_rng(1)
    hour = time.time() // HOUR * HOUR
    ago = np.repeat(np.arange(1, 25), 75)
    names = np.tile(["a", "b", "c"], 600)
    rows = rng.normal(size=(1800, 2))
    rows[(ago <= 4) & (names == "b"), 1] += 6
    stream = new_stream(
        columns=["flow", "heat"], tags=["pump"], window={"bucket_seconds": HOUR, "keep_buckets": 48}
    )
    stream.add(
        {"points": rows.tolist(), "time": (hour - HOUR * ago).tolist(), "tags": {"pump": names.tolist()}}
    )
    return stream, hour


def trend(page):
    return part(page, "trend").evaluate(
        "canvas => Chart.getChart(canvas).data.datasets[0].data.map(each => each.y)"
    )


def fill_time(container, label, seconds):
    container.get_by_label(label, exact=True).fill(
        datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M")
    )


def test_clusters_are_explained_and_highlighted_by_keyboard(page, visit, shops):
    stream, rows = shops
    visit(stream)
    page.get_by_label("Model", exact=True).select_option("kmeans")
    page.get_by_label("Standardise columns").press("Space")
    page.get_by_label("k", exact=True).fill("2-2")
    page.keyboard.press("Enter")
    found = {row[1].split()[0]: row for row in table(page, "The clusters")}
    number, _, price, kilos, shop, typical = found["24.9%"]
    assert float(price.split()[0]) == pytest.approx(rows[300:400, 0].mean(), abs=0.06)
    assert (float(kilos.split()[0]), shop) == (pytest.approx(2, abs=0.01), "<b>south</b> 100%")
    assert typical.split(": ")[1] == "{:g} | {:g}".format(*rows[int(typical[:4]) - 1000])
    expect(part(page, "fit-hint")).to_have_text(
        "k-means with k = 2 (the best of 2 to 2), standardised, fitted to 401 items."
    )

    page.get_by_role("button", name=f"Highlight cluster {number}").press("Enter")
    expect(page.get_by_role("button", name=f"Highlight cluster {number}", pressed=True)).to_be_focused()
    page.reload()
    assert eventually(lambda: page.locator("tbody tr").count() == 2 and len(places(page, "faded")) == 301)
    assert places(page, "dots")[:, :2].tolist() == sorted(rows[300:400].tolist())


def test_a_model_is_saved_listed_downloaded_and_named_by_its_link(page, visit, shops):
    stream, _ = shops
    visit(stream, "fit=gmm&k=2&covariance=diag")
    page.get_by_label("Name for the model").fill("segments")
    page.keyboard.press("Enter")
    expect(part(page, "fit-hint")).to_contain_text('Gaussian mixture "segments"')
    saved = stream.get("/models/segments")
    assert np.shape(saved["covariances"]) == (2, 2)
    with page.expect_download() as download:
        page.get_by_role("button", name="Download segments").click()
    assert json.loads(download.value.path().read_text()) == saved

    link = page.url
    assert "model=segments" in link
    page.get_by_role("button", name="Clear").click()
    page.goto(link)
    expect(page.locator(".figure")).to_have_text(f"{stream.ask('/evaluate', saved)['cost']:,.5g}")
    page.once("dialog", lambda dialog: dialog.accept())
    page.get_by_role("button", name="Delete segments").click()
    expect(page.get_by_role("button", name="Open segments")).to_be_hidden()
    assert stream.get("/models")["models"] == []


def test_clusters_keep_their_numbers_through_refits(page, visit, new_stream):
    stream = new_stream(dim=2)
    stream.add({"points": [[0, 0], [10, 0], [20, 0]], "weights": [100, 10, 1]})
    visit(stream, "fit=kmeans&k=3&follow=1")
    before = [row[2] for row in table(page, "The clusters")]
    stream.add({"points": [[20, 0], [10, 0]], "weights": [1e6, 1e3]})
    expect(part(page, "fit-hint")).to_contain_text("fitted to 5 items")
    expect(page.get_by_role("group", name="The clusters")).to_contain_text("99.9%")
    assert [row[2] for row in table(page, "The clusters")] == before


def test_tags_colour_filter_and_compare(page, visit, shops):
    stream, _ = shops
    visit(stream, "fit=kmeans&k=2&standardize=1&color=tag:shop&tab=groups")
    expect(page.get_by_label("Colours").locator("li")).to_have_text(["<b>south</b>", "north"])
    assert sorted(len(each["data"]) for each in datasets(page, "dots")) == [101, 300]
    expect(page.get_by_role("columnheader", name="Mean cost")).to_be_visible()
    north, south = table(page, "The groups")
    assert (north[:3], sorted(north[4:]), sorted(south[4:])) == (
        ["north", "300", "74.8%"],
        ["0%", "100%"],
        ["1%", "99%"],
    )

    part(page, "where").get_by_label("Value").fill("north")
    page.keyboard.press("Enter")
    dots(page, 300)
    page.reload()
    expect(part(page, "count")).to_have_text("300")
    part(page, "where").get_by_role("button", name="Remove the filter shop:north").click()
    dots(page, 401)


def test_outliers_are_listed_and_marked(page, visit, shops):
    stream, rows = shops
    visit(stream, "fit=kmeans&k=1&tab=outliers")
    worst = table(page, "The outliers")[0]
    assert [worst[0], *worst[2:]] == ["1400", f"{rows[400, 0]:g}", f"{rows[400, 1]:g}", "<b>south</b>"]
    assert eventually(lambda: rows[400].tolist() in places(page, "outliers")[:, :2].tolist())


def test_a_model_stays_through_a_drag_a_click_a_reload_and_a_shared_link(page, visit, pumps):
    stream, hour = pumps
    visit(stream)
    expect(page.get_by_role("img", name="Items in 24 buckets")).to_be_visible()
    fill_time(part(page, "range"), "to", hour - 4 * HOUR)
    expect(part(page, "count")).to_have_text("1,500")
    page.get_by_label("k", exact=True).fill("1")
    page.get_by_label("Refit as data arrives").check()
    page.get_by_role("button", name="Fit", exact=True).click()
    plot = page.get_by_role("img", name="Mean log-likelihood in 24 buckets")
    expect(plot).to_be_visible()
    model = stream.ask(f"/fit?until={hour - 4 * HOUR}", {"type": "gmm", "k": 1})["model"]
    expected = pytest.approx([each["mean_log_likelihood"] for each in stream.ask("/trend", model)["buckets"]])
    assert trend(page) == expected

    plot.scroll_into_view_if_needed()
    width = plot.bounding_box()["width"]
    plot.drag_to(
        plot, source_position={"x": 0.9 * width, "y": 50}, target_position={"x": 0.98 * width, "y": 50}
    )
    expect(part(page, "count")).not_to_have_text("1,500")
    page.get_by_label("Search streams").evaluate(
        "(field, name) => { field.value = name; field.oninput(); }", stream.name
    )
    page.locator("nav [aria-current]").click()
    for forget in ("", "sessionStorage.clear()"):
        page.evaluate(forget or "0")
        page.reload()
        expect(plot).to_be_visible()
        expect(part(page, "fit-hint")).to_contain_text("to 1,500 items")
        assert trend(page) == expected

    page.get_by_role("button", name="Zoom to the range").click()
    expect(page.get_by_role("img", name=re.compile("Mean log-likelihood in [23] buckets"))).to_be_visible()


def test_an_empty_range_shows_no_cost_of_another(page, visit, pumps):
    stream, hour = pumps
    visit(stream, "fit=gmm&k=1")
    expect(part(page, "fitted")).to_contain_text("mean log-likelihood")
    fill_time(part(page, "range"), "to", hour - 30 * HOUR)
    expect(part(page, "count")).to_have_text("0")
    expect(part(page, "cost")).to_contain_text("no items")
    expect(part(page, "fitted")).not_to_contain_text("log-likelihood")
    expect(part(page, "fit-hint")).to_contain_text("fitted to 1,800 items")


def test_drift_is_read_shown_before_and_after_and_saved_as_a_monitor(page, visit, pumps):
    stream, hour = pumps
    visit(stream)
    page.get_by_role("radio", name="Drift").check()
    fill_time(part(page, "current-range"), "from", hour - 6 * HOUR)
    page.get_by_label("Judge each").select_option("pump")
    assert table(page, "The groups that moved")[0][::2] == ["b", "level"]
    page.reload()
    onset = datetime.fromtimestamp(hour - 4 * HOUR, UTC)
    expect(part(page, "verdict")).to_contain_text(
        re.compile(rf"^Drift\. .* from .*\b{onset.hour % 12 or 12}:00")
    )
    assert table(page, "The columns that moved")[0][0] == "heat"
    histogram = page.get_by_role("img", name="Histogram of heat of pump:b")
    bars = histogram.evaluate("canvas => Chart.getChart(canvas).data.datasets.map(each => each.data)")
    assert [sum(bar["x"] * bar["y"] for bar in side) for side in bars] == pytest.approx([0, 6], abs=0.3)

    page.get_by_label("Name for the monitor").fill("heat")
    page.keyboard.press("Enter")
    expect(page.get_by_role("list", name="Monitors")).to_contain_text("drift, score")
    assert stream.get("/monitors/heat")["request"]["by"] == "pump"


@pytest.mark.parametrize(("width", "theme"), [(1300, "light"), (340, "dark")])
def test_every_tab_is_accessible_and_fits_the_screen(page, visit, pumps, width, theme):
    stream, hour = pumps
    page.set_viewport_size({"width": width, "height": 800})
    page.emulate_media(color_scheme=theme)
    visit(stream, f"fit=kmeans&k=2&color=tag:pump&where=pump:a&where=pump:b&current_since={hour - 6 * HOUR}")
    table(page, "The clusters")
    page.get_by_role("radio", name="Clusters").focus()
    for _ in range(6):
        assert serious_violations(page) == []
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        page.keyboard.press("ArrowRight")
    assert "tab=clusters" in page.url


def test_a_link_that_cannot_be_followed_says_why(page, visit, new_stream):
    stream = new_stream(kind="line_sets", dim=2, set_size=1)
    visit(stream, "fit=gmm&x=7")
    expect(part(page, "fit-error")).to_contain_text("fit of gmm cannot be made: this stream takes kmeans")
    expect(part(page, "notice")).to_contain_text("x=7")
