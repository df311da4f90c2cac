"""Reading and working the dashboard in a browser."""

import re
import subprocess
from pathlib import Path

import numpy as np
import pytest
from playwright.sync_api import expect
from processes import environment

CHART = "Chart.getChart(document.querySelector('[data-part=plot]'))"
AXE = Path(__file__).parents[1] / "node_modules/axe-core/axe.min.js"


def part(page, name):
    return page.locator(f"[data-part={name}]")


def datasets(page, label):
    """The plot's datasets of one sort: dots, faded, outliers or line."""
    wanted = f"{CHART}.data.datasets.filter(d => (d.label ?? d.type) == '{label}')"
    return page.evaluate(f"{wanted}.map(d => ({{data: d.data, r: d.pointRadius, tone: d.backgroundColor}}))")


def places(page, label):
    """Sorted rows of x, y and radius."""
    found = [[dot["x"], dot["y"], each["r"]] for each in datasets(page, label) for dot in each["data"]]
    return np.reshape(sorted(found), (-1, 3))


def dots(page, marks):
    """The dots' sorted coordinates, once the plot has this many marks."""
    expect(page.get_by_role("img", name=re.compile(f"^{marks} marks on"))).to_be_visible()
    return places(page, "dots")[:, :2]


def box_of(page):
    return page.evaluate(f"['x', 'y'].flatMap(key => [{CHART}.scales[key].min, {CHART}.scales[key].max])")


def table(page, name):
    """The text of each cell of each row."""
    rows = page.get_by_role("group", name=name).locator("tbody tr")
    expect(rows.first).to_be_visible()
    return rows.evaluate_all("rows => rows.map(row => [...row.cells].map(cell => cell.textContent))")


def serious_violations(page):
    """What axe finds in the page as it is now."""
    if not AXE.exists():
        pytest.skip("this check needs axe-core; run npm ci")
    expect(page.locator("[aria-busy]")).to_have_count(0)
    page.evaluate(f"window.axe || (() => {{ {AXE.read_text()} }})()")
    found = page.evaluate("axe.run({resultTypes: ['violations']}).then(result => result.violations)")
    serious = [each for each in found if each["impact"] in ("serious", "critical")]
    return [(each["id"], node["html"]) for each in serious for node in each["nodes"]]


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
