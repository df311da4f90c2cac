"""The coreset's plot."""

import json
import re
import uuid

import numpy as np
import pytest
from pages import (
    CHART,
    box_of,
    datasets,
    dots,
    is_painted,
    part,
    paste,
    pixel_of,
    places,
    point_at,
    table,
)
from playwright.sync_api import expect
from processes import Remote, eventually


def test_points_appear_as_batches_arrive_with_their_weight_as_area(page, visit, new_stream):
    stream = new_stream(columns=["a", "b", "c"])
    visit(stream)
    expect(page.get_by_text("No items yet")).to_be_visible()
    paste(part(page, "command").inner_text())
    assert dots(page, 1).tolist() == [[1, 2]]
    stream.add({"points": [[4, 6, 0], [9, 3, 7]], "weights": [4, 9]})
    assert dots(page, 3).tolist() == [[1, 2], [4, 6], [9, 3]]
    radii = places(page, "dots")[:, 2]
    assert radii / radii[0] == pytest.approx([1, 2, 3], rel=0.06)  # Radii are rounded to a fifth of a pixel.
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
    page.get_by_role("button", name="Fit", exact=True).click()
    fit = stream.ask("/fit", {"type": "gmm", "k": 2})
    expect(page.locator(".figure")).to_have_text(f"{fit['cost']:,.5g}")
    outlines, model, shown = [each["data"] for each in datasets(page, "line")], fit["model"], [2, 0]
    for outline, mean, covariance in zip(outlines, model["means"], model["covariances"], strict=True):
        offsets = np.array([[each["x"], each["y"]] for each in outline]) - np.take(mean, shown)
        squared = (offsets @ np.linalg.inv(np.array(covariance)[np.ix_(shown, shown)]) * offsets).sum(1)
        assert 1 - np.exp(-squared / 2) == pytest.approx(0.95)

    stream.add({"points": [[9, 9, 9]]})
    expect(page.locator(".figure")).to_have_text(f"{stream.ask('/evaluate', model)['cost']:,.5g}")
    page.get_by_role("button", name="Clear").click()
    expect(page.get_by_role("img", name=re.compile("^401 marks on [^,]*$"))).to_be_visible()
    assert datasets(page, "line") == []


def test_ids_and_column_names_that_hold_html_stay_text(page, visit, new_stream):
    markup = "<img src=x onerror=alert(1)><b>bold</b>"
    stream = new_stream(columns=[markup, "y"])
    stream.add({"points": [[0, 0], [5, 5], [9, 1]], "ids": ["a", markup, 2**62 + 1]})
    visit(stream)
    dots(page, 3)
    point_at(page, 5, 5)
    expect(part(page, "tooltip").locator("dd").first).to_have_text(markup)
    expect(part(page, "tooltip").locator("dt").nth(3)).to_have_text(markup)
    assert page.locator("main img, main dt b, main dd b").count() == 0
    point_at(page, 9, 1)
    expect(part(page, "tooltip").locator("dd").first).to_have_text(str(2**62 + 1))


@pytest.mark.parametrize("family", ["pc", "spc"])
def test_principal_axes_are_those_of_the_weighted_covariance(page, visit, new_stream, family):
    rng, stream = np.random.default_rng(1), new_stream(dim=5)
    rows, weights = rng.normal(size=(60, 5)) @ rng.normal(size=(5, 5)) + 1e9, rng.uniform(1, 9, 60)
    stream.add({"points": rows.tolist(), "weights": weights.tolist()})
    centred = rows - np.average(rows, 0, weights)
    if family == "spc":
        centred /= np.sqrt(np.average(centred**2, 0, weights))
    directions = np.linalg.eigh(np.cov(centred.T, aweights=weights))[1][:, [-1, -2]]
    directions *= np.sign(directions[abs(directions).argmax(0), [0, 1]])
    visit(stream, f"x={family}1&y={family}2")
    assert dots(page, 60) == pytest.approx(np.array(sorted((centred @ directions).tolist())), abs=0.01)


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
    expect(part(page, "reset")).to_be_visible()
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
    assert dots(page, 3).tolist() == [[0, 0], [1, 2], [4, 4]]
    visit(gappy)
    assert dots(page, 4).tolist() == [[0, 1], [9, 9]]
    assert is_painted(page, 4, box_of(page)[2] + 0.05)


def test_the_tree_shows_each_node_and_the_download_is_the_coreset(page, visit, new_stream):
    stream = new_stream(dim=2, size=50)
    for rows in (50_000, 2000, 2001, 10):
        stream.add(np.random.default_rng(rows).normal(size=(rows, 2)))
    visit(stream, "tab=storage")
    nodes = stream.get("/summary")["nodes"]
    assert len(nodes) >= 4
    expect(part(page, "tree").locator(".node, .pending")).to_have_count(len(nodes))
    part(page, "format").select_option("json")
    with page.expect_download() as download:
        page.get_by_role("button", name="Download", exact=True).click()
    assert download.value.suggested_filename == f"{stream.name}.json"
    assert json.loads(download.value.path().read_text()) == stream.get("/coreset")
    for format in part(page, "format").evaluate("select => [...select].map(option => option.value)"):
        assert stream.http.get(f"{stream.path}/coreset", params={"format": format}).is_success


def test_a_phone_needs_no_sideways_scrolling_and_the_plot_follows_the_theme(page, visit, service):
    stream = Remote(service.http, uuid.uuid4().hex * 4).create(columns=["long" * 60, "y"])
    stream.add({"points": [[1e99, 1e-99], [0, 0]]})
    page.set_viewport_size({"width": 340, "height": 700})
    visit(stream)
    dots(page, 2)
    assert page.evaluate("document.documentElement.scrollWidth - document.documentElement.clientWidth") == 0
    tone = f"{CHART}.data.datasets[0].backgroundColor"
    light = page.evaluate(tone)
    page.emulate_media(color_scheme="dark")
    assert eventually(lambda: page.evaluate(tone) != light)


def test_zoom_size_and_the_signs_of_principal_axes_come_back_after_a_reload(page, visit, new_stream):
    stream = new_stream(dim=2, epsilon=0.2)
    stream.add({"points": [[-11, 10], [0, 0.1], [11, -10]]})
    visit(stream, "x=pc1&y=pc2")
    dots(page, 3)
    # The largest element of the first axis is now its second, which has the other sign.
    stream.add({"points": [[-20, 30], [20, -30]]})
    dots(page, 5)
    assert "flip=pc1" in page.url
    part(page, "size").select_option("all")
    page.get_by_role("button", name="Zoom out").click()
    expect(part(page, "reset")).to_be_visible()
    before = (dots(page, 5), box_of(page))
    page.reload()
    assert dots(page, 5) == pytest.approx(before[0], abs=1e-3)
    assert (box_of(page), part(page, "size").input_value()) == (before[1], "all")


def test_the_axes_stay_still_while_points_arrive(page, visit, new_stream):
    stream = new_stream(dim=2)
    stream.add({"points": [[0, 0], [10, 10]]})
    visit(stream)
    dots(page, 2)
    before = box_of(page)
    stream.add({"points": [[10.2, -0.2]]})
    dots(page, 3)
    assert box_of(page) == before


def test_figures_keep_their_digits(page, visit, new_stream):
    stream = new_stream(columns=["price", "at"])
    points = [[1234567.89, 1700000000123456], [0.1, 1700000000123457]]
    stream.add({"points": points, "weights": [3, 9997]})
    visit(stream, "fit=kmeans&k=2&tab=columns")
    dots(page, 2)
    assert [row[3:] for row in table(page, "The columns' statistics")] == [
        ["0.1", "1,234,567.89"],
        ["1,700,000,000,123,456", "1,700,000,000,123,457"],
    ]
    expect(page.get_by_label("Share of the weight")).to_contain_text("0.03%")
    expect(page.get_by_label("Share of the weight")).to_contain_text("99.97%")
    point_at(page, *points[0])
    expect(part(page, "tooltip").locator("dd")).to_have_text(
        ["0", "3", "1,234,567.89", "1,700,000,000,123,456"]
    )


def test_a_light_item_is_a_strong_dot_and_markers_do_not_hide_each_other(page, visit, new_stream):
    stream = new_stream(dim=3)
    stream.add({"points": [[0, 0, 0], [0, 0, 50], [9, 9, 0]], "weights": [1e6, 1e6, 1]})
    visit(stream, "fit=kmeans&k=2")
    expect(page.get_by_role("img", name=re.compile("with 2 centres"))).to_be_visible()
    assert places(page, "dots")[-1, 2] > 2
    assert is_painted(page, 9, 9)
    left, top = pixel_of(page, 0, 0)
    pixels = page.evaluate(f"[...{CHART}.ctx.getImageData({left} - 35, {top} - 35, 70, 70).data]")
    colours = np.reshape(pixels, (-1, 4))[:, :3]
    for tone in ([0xE8, 0x59, 0x0C], [0x0C, 0x99, 0x68]):
        assert (colours == tone).all(1).sum() > 100


def test_the_keyboard_reads_points_and_zooms(page, visit, new_stream):
    stream = new_stream(dim=2)
    stream.add({"points": [[0, 0], [5, 5], [10, 6], [4, 10]], "ids": ["low", "middle", "right", "top"]})
    visit(stream)
    dots(page, 4)
    part(page, "plot").focus()
    for key, name in [("Up", "middle"), ("Right", "right"), ("Left", "middle"), ("Up", "top")]:
        page.keyboard.press(f"Arrow{key}")
        expect(part(page, "tooltip").locator("dd").first).to_have_text(name)
    left, right, _, _ = box_of(page)
    page.keyboard.press("+")
    expect(part(page, "reset")).to_be_visible()
    assert box_of(page)[:2] == pytest.approx(4 + np.array([-1, 1]) * (right - left) / 4)
    page.keyboard.press("0")
    expect(part(page, "reset")).to_be_hidden()


def test_a_square_touch_drag_zooms_and_does_not_scroll(page, visit, new_stream, browser):
    if browser.browser_type.name != "chromium":
        pytest.skip("touches are sent through Chromium's own protocol")
    stream = new_stream(dim=2)
    stream.add({"points": [[0, 0], [10, 10]]})
    page.set_viewport_size({"width": 380, "height": 900})
    visit(stream)
    dots(page, 2)
    part(page, "plot").scroll_into_view_if_needed()
    box = part(page, "plot").bounding_box()
    scrolled = page.evaluate("scrollY")
    session = page.context.new_cdp_session(page)
    for step in range(6):
        touch = {"x": box["x"] + 220 - 20 * step, "y": box["y"] + 220 - 22 * step}
        session.send(
            "Input.dispatchTouchEvent",
            {"type": "touchMove" if step else "touchStart", "touchPoints": [touch]},
        )
    session.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})
    expect(part(page, "reset")).to_be_visible()
    assert page.evaluate("scrollY") == scrolled


def test_one_column_is_a_histogram_of_its_weight(page, visit, new_stream):
    stream = new_stream(columns=["stars"])
    stream.add({"points": [[1], [1], [3]], "weights": [1, 2, 7]})
    visit(stream)
    expect(page.get_by_role("img", name="Histogram of stars")).to_be_visible()
    assert page.evaluate(f"{CHART}.data.datasets[0].data.map(bar => bar.y)") == pytest.approx([0.3, 0, 0.7])
    part(page, "y").select_option("arrival")
    assert dots(page, 3).tolist() == [[1, 0], [1, 1], [3, 2]]
