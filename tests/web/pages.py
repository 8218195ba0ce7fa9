"""Steps that the tests in a browser share."""

import contextlib

from safebo.cli import main
from tests.web.servers import serving


@contextlib.contextmanager
def showing(page, path, **access):
    with serving(path, **access) as client:
        page.goto(str(client.base_url))
        yield client


def drawn(page):
    page.wait_for_selector("#slices[aria-busy=false]")


def trace(page, chart, name):
    script = "(node, name) => node.data.find((each) => each.name === name)"
    return page.locator(chart).evaluate(script, name)


def write_report(path, monkeypatch):
    monkeypatch.setattr("safebo.cli._study.configure_jax", lambda *_, **__: None)
    assert main(["report", str(path), str(path.with_suffix(".html"))]) == 0
    return path.with_suffix(".html").as_uri()


def press(where, name):
    where.get_by_role("button", name=name).click()


def box(where, name):
    return where.get_by_label(name, exact=True)


def dialog(page):
    return page.locator("dialog").last


def lose_the_reply(route):
    """The server stores the change, and the page never hears of it."""
    route.fetch()
    route.abort()


def hold(page, pattern):
    """Keep the next such request waiting. The list gets its route, for the test to let go."""
    held = []
    page.route(pattern, lambda route: route.fallback() if held else held.append(route))
    return held


def wait_for(page, condition):
    for _ in range(2400):
        if condition():
            return
        page.wait_for_timeout(50)
    raise TimeoutError
