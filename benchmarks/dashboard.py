"""How often the dashboard's plot refreshes beside a writer, and how smooth the page stays."""

import shutil
import threading

import numpy as np
from common import Table
from inputs import clusters
from playwright.sync_api import sync_playwright
from serving import served

from corestream_client import Client

SECONDS = 10
BATCH = 10_000
BATCHES_PER_SECOND = 10

# Counts the chart's updates and its ranges, and times the gaps between frames.
WATCH = """async (seconds) => {
    const chart = Chart.getChart(document.querySelector("[data-part=plot]"));
    const found = { updates: 0, ranges: new Set(), gaps: [] };
    const update = chart.update.bind(chart);
    chart.update = () => {
        update();
        found.updates += 1;
        found.ranges.add(`${chart.scales.x.min} ${chart.scales.y.min}`);
    };
    for (let last = performance.now(), end = last + 1000 * seconds; last < end; ) {
        await new Promise(requestAnimationFrame);
        found.gaps.push(performance.now() - last);
        last = performance.now();
    }
    return { ...found, ranges: found.ranges.size };
}"""


def write(stream, rows, stop):
    rng = np.random.default_rng(0)
    while not stop.wait(1 / BATCHES_PER_SECOND):
        stream.add(rows[rng.integers(len(rows), size=BATCH)] + rng.normal(0, 1e-3, (BATCH, rows.shape[1])))


def main():
    rows = clusters(np.random.default_rng(0), 1_000_000)[:, :3]
    table = Table("points", "refreshes a second", "moves of the axes", "frames a second", "longest frame, ms")
    with (
        served() as service,
        Client(url := str(service.http.base_url)) as client,
        sync_playwright() as playwright,
    ):
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        for size in (2000, 10_000):
            stream = client.create(f"size-{size}", dim=3, size=size)
            stream.add(rows)
            page = browser.new_page()
            page.goto(f"{url}/#/size-{size}?size={size}")
            page.get_by_role("img", name="marks on").wait_for()
            writer = threading.Thread(target=write, args=(stream, rows, stop := threading.Event()))
            writer.start()
            found = page.evaluate(WATCH, SECONDS)
            stop.set()
            writer.join()
            page.close()
            gaps = found["gaps"]
            table.row(size, found["updates"] / SECONDS, found["ranges"] - 1, len(gaps) / SECONDS, max(gaps))


if __name__ == "__main__":
    main()
