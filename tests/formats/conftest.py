"""Gives the tests of the HTML report their browsers."""

import pytest

from xprobe.render.exports import EVERYTHING, html

from browser import Chromium, Firefox
from captures import opened
from support import slow


@pytest.fixture(scope="session")
def started_browser(lacking, tmp_path_factory):
    """Gives a function that returns the browser of a class. Each is started only once."""
    started = {}

    def start(kind):
        if kind not in started:
            if not kind.find():
                lacking(f"needs {kind.__name__}")
            started[kind] = kind(tmp_path_factory.mktemp("profile"))
        return started[kind]

    yield start
    for browser in started.values():
        browser.close()


@pytest.fixture(params=[pytest.param(Chromium, id="chromium"), slow(Firefox, id="firefox")])
def browser(request, started_browser):
    return started_browser(request.param)


@pytest.fixture
def page(tmp_path):
    return tmp_path / "report.html"


@pytest.fixture
def show(browser, page):
    """Opens the report on some captures. Whatever a test does, it must not fail or fetch."""

    def shown(*files, question=EVERYTHING, **options):
        with opened(*files) as capture:
            page.write_bytes(b"".join(html.chunks(capture, question)))
        browser.open(page, **options)
        return browser

    yield shown
    assert (browser.problems, browser.requests) == ([], [])
