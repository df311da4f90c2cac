"""A real browser: Chromium, or with BROWSER=firefox, Firefox. CHROMIUM or FIREFOX may give its path."""

import os
import shutil
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
from playwright.sync_api import expect, sync_playwright
from processes import Service

QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
QUIET += ["--disable-sync", "--no-first-run"]
PATIENCE_MS = int(os.environ.get("PATIENCE_MS", 120_000))  # A first fit compiles its code.

expect.set_options(timeout=PATIENCE_MS)


@pytest.fixture(scope="module")
def browser():
    name = "firefox" if os.environ.get("BROWSER") == "firefox" else "chromium"
    program = shutil.which(os.environ.get(name.upper(), name))
    if program is None:
        pytest.skip(f"these tests need {name} on PATH, or its path in {name.upper()}")
    with sync_playwright() as playwright:
        if name == "firefox":
            yield playwright.firefox.launch(executable_path=program, channel="moz-firefox")
        else:
            yield playwright.chromium.launch(executable_path=program, args=QUIET)


@pytest.fixture
def page(browser):
    """A page that must raise no error, break no rule of its policy, and ask no other host."""
    faults = []
    options = {"locale": "en-US", "timezone_id": "UTC", "has_touch": True}
    with browser.new_context(viewport={"width": 1300, "height": 900}, **options) as context:
        context.set_default_timeout(PATIENCE_MS)
        page = context.new_page()
        page.on("pageerror", lambda error: faults.append(error))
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
