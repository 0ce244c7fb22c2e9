"""Traces that are really recorded, a server on a real socket, and pages in a real browser."""

import shlex
import threading
from contextlib import ExitStack

import pytest
from playwright.sync_api import expect, sync_playwright

from benchmarks.viewer import launch
from glasswork.cli import execute
from glasswork.view.following import TraceWatcher
from glasswork.view.server import address, listen, make_server
from tests.support.tools import require_program
from tests.support.viewed import record_model

PATIENCE = 60_000  # milliseconds, for a machine that is busy with other tests


@pytest.fixture(scope="session")
def trace(tmp_path_factory):
    return record_model(tmp_path_factory.mktemp("traces") / "a.gwtrace")


@pytest.fixture(scope="session")
def unfused_trace(tmp_path_factory):
    return record_model(tmp_path_factory.mktemp("traces") / "b.gwtrace", disable=["group"])


@pytest.fixture
def printed(tmp_path, monkeypatch, capfd):
    """Runs a command line in an empty folder, and returns the lines that it printed."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("glasswork.support.timing._MOST_RUNS", 20)

    def run(line):
        assert execute(shlex.split(line)) in (0, 1)
        return capfd.readouterr().out.splitlines()

    return run


@pytest.fixture
def serve():
    """Takes the paths of traces, and returns the server's address."""
    with ExitStack() as stack:

        def start(*paths):
            listener, server = stack.enter_context(listen(0)), make_server(TraceWatcher(paths))
            thread = threading.Thread(target=server.run, args=[[listener]])
            thread.start()
            stack.callback(thread.join)
            stack.callback(setattr, server, "should_exit", True)
            return address(listener)

        yield start


@pytest.fixture(scope="module")
def browser():
    program = require_program("chromium", "chromium")
    expect.set_options(timeout=PATIENCE)
    with sync_playwright() as playwright:
        yield launch(playwright, program)


@pytest.fixture
def visit(browser, serve):
    """Opens an address. The test fails on a console error, or a request for anything that is not under it.

    `page.complaints` holds them so far. This asks for `serve` so that the page is closed before the server.
    """
    context = browser.new_context(viewport={"width": 1440, "height": 900}, color_scheme="light")
    context.set_default_timeout(PATIENCE)
    complaints = []

    def open_page(url, view=""):
        def check(request):
            if not request.url.startswith((url, "data:")):
                complaints.append(f"a request for {request.url}")

        page = context.new_page()
        page.on("request", check)
        page.on("console", lambda message: complaints.append(message.text))
        page.on("pageerror", lambda error: complaints.append(str(error)))
        page.complaints = complaints
        page.goto(f"{url}#/{view}")
        return page

    yield open_page
    context.close()
    assert complaints == []
