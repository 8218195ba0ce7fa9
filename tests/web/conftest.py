"""A real browser, for the tests of the page and the report."""

import pytest
from playwright.sync_api import expect

from benchmarks.browser import CHROMIUM, chromium

PATIENCE = 120_000
expect.set_options(timeout=PATIENCE)


@pytest.fixture(scope="module")
def browser():
    if CHROMIUM is None:
        pytest.skip("The page's tests need chromium on PATH, or SAFEBO_CHROMIUM.")
    with chromium() as browser:
        yield browser


@pytest.fixture
def page(browser):
    """A page that must raise no error, and break none of its own security policy."""
    context = browser.new_context(viewport={"width": 1280, "height": 800})
    page, errors = context.new_page(), []
    page.set_default_timeout(PATIENCE)
    page.on("pageerror", lambda error: errors.append(error.stack))
    page.on("console", lambda line: "Content Security Policy" in line.text and errors.append(line.text))
    yield page
    context.close()
    assert errors == []


@pytest.fixture
def path(tmp_path):
    return tmp_path / "s.db"
