"""The page and the report, in a real browser."""

import contextlib

import numpy as np
import pytest
from playwright.sync_api import expect
from scipy.stats import norm

from benchmarks.browser import CHROMIUM, chromium
from safebo import Choice, Constraint, Objective, Range, Study
from safebo.cli import main
from tests.study.problems import parabola, run
from tests.web.servers import TOKEN, serving

pytestmark = [
    pytest.mark.skipif(
        CHROMIUM is None, reason="The page's tests need chromium on PATH, or SAFEBO_CHROMIUM."
    ),
    pytest.mark.filterwarnings("ignore::safebo.study.StudyWarning"),
]
PATIENCE = 120_000
expect.set_options(timeout=PATIENCE)


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def page(browser):
    """A page that must raise no error, and break none of its own security policy."""
    page, errors = browser.new_page(viewport={"width": 1280, "height": 800}), []
    page.set_default_timeout(PATIENCE)
    page.on("pageerror", lambda error: errors.append(error.stack))
    page.on("console", lambda line: "Content Security Policy" in line.text and errors.append(line.text))
    yield page
    page.close()
    assert errors == []


@pytest.fixture
def path(tmp_path):
    return tmp_path / "s.db"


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


def test_a_person_runs_and_corrects_trials_from_the_keyboard(page, path):
    study = parabola(storage=path)
    with showing(page, path):
        expect(page.locator("#state")).to_contain_text("Ready to start")
        page.get_by_role("button", name="Suggest the next setting").press("Enter")
        f, g = (page.locator("#pending").get_by_label(name, exact=True) for name in "fg")
        expect(f).to_be_focused()
        expect(page.locator("#pending")).to_contain_text("You vouched for it")
        page.keyboard.type("0.01")
        page.keyboard.press("Tab")
        page.keyboard.type("1,1\n")
        expect(g).to_have_accessible_description(
            "g is '1,1', which is not a number. Give a finite number, or None if it was not read."
        )
        expect(g).to_be_focused()
        assert (f.input_value(), g.input_value(), study.trials[0].state) == ("0.01", "1,1", "pending")
        g.fill("1.1")
        page.keyboard.press("Enter")
        expect(page.get_by_role("button", name="Suggest the next setting")).to_be_focused()
        assert study.trials[0].readings == {"f": 0.01, "g": 1.1}

        page.keyboard.press("Enter")
        expect(f).to_be_focused()
        seen = study.predict(study.pending)
        expect(page.locator(".limit")).to_contain_text(f"margin {seen.mean['g'][0]:.2g}")
        odds = int(float(f"{1 / norm.cdf(-seen.mean['g'][0] / seen.std['g'][0]):.2g}"))
        expect(page.locator(".limit")).to_contain_text(f"Chance of breaking it: 1 in {odds:,}")
        page.get_by_role("button", name="It failed").press("Enter")
        page.get_by_role("button", name="The setting is to blame").press("Enter")
        expect(page.locator("#table tbody tr").first).to_contain_text("failed")
        expect(page.locator("#alarms")).to_contain_text("Trial 1 gave no usable reading")
        assert (study.trials[1].state, study.trials[1].retry) == ("failed", False)

        page.get_by_role("button", name="Correct trial 0").press("Enter")
        page.locator("dialog").get_by_label("g", exact=True).fill("1.0")
        page.keyboard.press("Enter")
        expect(page.locator("#history")).to_contain_text("The correction of trial 0")
        assert study.trials[0].readings == {"f": 0.01, "g": 1.0}

        page.get_by_role("button", name="Add a safe setting").press("Enter")
        page.keyboard.type("-0.6\n")
        expect(page.locator("#history")).to_contain_text("The seed x = -0.6")


def test_the_page_follows_a_rig_through_an_alarm_and_keeps_what_was_typed(page, path):
    study = parabola(storage=path)
    run(study, 2)
    first, second = study.ask_batch(2)
    with showing(page, path):
        typed = page.get_by_role("form", name=f"Readings of trial {second.id}").get_by_label("f", exact=True)
        typed.fill("0.12")
        study.tell(first, {"f": 0.3, "g": -30.0})
        expect(page.locator("#alarms")).to_contain_text("A limit was broken")
        expect(typed).to_be_focused()
        page.get_by_role("button", name="The machine changed").click()
        page.get_by_role("button", name="Yes, it has changed").click()
        expect(page.locator("#history")).to_contain_text("change of the machine")
        alarms = page.locator("#alarms")
        expect(alarms).to_contain_text(f"Do not run trial {second.id}")
        expect(page.locator(".trial.revoked")).to_contain_text("Revoked: do not run")
        expect(page.locator("#harm .figure")).to_have_text("1 with no budget set")
        expect(page.locator("#table tbody tr").nth(1).locator(".tag")).to_have_text(["violation", "surprise"])
        expect(page.locator("#trends")).to_contain_text("-30, off scale")
        assert typed.input_value() == "0.12"

        alarms.get_by_role("button", name="Acknowledge").click()
        expect(alarms).not_to_contain_text("A limit was broken")
        expect(alarms).to_contain_text("Do not run")
        page.get_by_role("button", name="Withdraw it").click()
        expect(alarms).to_be_empty()
        assert (study.trials[-1].state, study.trials[-1].retry) == ("failed", True)
    expect(page.locator("#trouble")).to_contain_text("The server does not answer")


def test_a_lost_reply_stores_nothing_twice(page, path):
    study = parabola(storage=path)

    def lose_the_reply(route):
        route.fetch()
        route.abort()

    with showing(page, path):
        page.route("**/api/ask", lose_the_reply, times=1)
        page.locator("#ask button").click()
        expect(page.locator("#ask")).to_contain_text("Press the button again")
        page.locator("#ask button").click()
        expect(page.locator("#pending input").first).to_be_focused()
    assert len(study.trials) == 1


def test_a_watcher_gives_the_token_and_gets_no_forms(page, path):
    parabola(storage=path).ask()
    with showing(page, path, token=TOKEN, read_only=True):
        page.get_by_label("Token").fill("a-token-of-another-study")
        page.keyboard.press("Enter")
        expect(page.locator("#sign-in")).to_contain_text("not this study's token")
        page.get_by_label("Token").fill(TOKEN)
        page.keyboard.press("Enter")
        expect(page.locator("#pending")).to_contain_text("Trial 0")
        expect(page.locator("#mode")).to_have_text("read-only")
        assert page.locator("form:visible").count() == 0
        with page.expect_download() as download:
            page.get_by_role("button", name="Export CSV").click()
        assert download.value.path().read_text(encoding="utf-8-sig").startswith("trial,state,x,f,g")


MARKUP = [
    "<img><b>x</b>",
    "</script><script>window.hit++</script>",
    "<a>$a$ %{x}</a>",
    "__proto__",
]
NOTE = "<!--<script></script><img src=x onerror=hit=1>&amp;"


def everything_shown(page):
    """The page's text, and the numbers behind each chart for three choices of axes."""
    drawn(page)
    shown = [
        page.locator(part).text_content() for part in (".tiles", ".facts", "#table", "#learned", ".records")
    ]
    for across, up in (("0", "1"), ("2", "0"), ("0", "0")):
        page.get_by_label("Across").select_option(across)
        page.get_by_label("Up").select_option(up)
        drawn(page)
        shown.append(page.locator(".js-plotly-plot").evaluate_all("(all) => all.map((each) => each.data)"))
    return shown


def test_the_report_shows_what_the_page_does_and_markup_stays_text_in_both(page, path, monkeypatch):
    (x, mode, f, y), prior = MARKUP, {"noise_std": 0.02, "scale": 2.0}
    study = Study(
        {x: Range(-3, 3, steps=21), mode: Choice(["<i>a</i>", "b"]), y: Range(1, 100, steps=9, log=True)},
        Objective(f, **prior),
        [Constraint("<u>g</u>", at_least=0, **prior)],
        [{x: 0.0, mode: "<i>a</i>", y: 10.0}],
        storage=path,
    )
    for _ in range(4):
        trial = study.ask()
        study.tell(
            trial, {f: trial.params[x], "<u>g</u>": 2 - trial.params[x] ** 2}, notes={"<b>by</b>": NOTE}
        )
    study.add({x: 2.1, mode: "<i>a</i>", y: 10.0, f: 2.1, "<u>g</u>": -2.4})
    study.amend(beta=2.5)
    study.ask()

    def assert_markup_is_text():
        drawn(page)
        assert not page.evaluate("'hit' in window")
        assert page.locator("main :is(img, script, a, b, i, u)").count() == 0
        assert page.locator("#table th").all_text_contents()[1:6] == [f, "<u>g</u>", x, mode, y]
        assert page.locator("td.notes").last.text_content() == f"<b>by</b>: {NOTE}"
        assert page.locator("#safe-map :is(.xtitle, .ytitle)").all_text_contents() == [x, mode]
        assert page.locator("#safe-map .ytick text").all_text_contents() == ["<i>a</i>", "b"]

    with showing(page, path):
        assert_markup_is_text()
        live = everything_shown(page)
        page.goto("about:blank")

    address, requests = write_report(path, monkeypatch), []
    page.on("request", lambda request: requests.append(request.url))
    page.goto(address)
    assert_markup_is_text()
    assert everything_shown(page) == live
    assert [url for url in requests if not url.startswith(("data:", "blob:"))] == [address]
    assert page.locator("form:visible").count() == 0
    expect(page.locator("#history")).to_contain_text("The amendment")
    expect(page.locator("#specification")).to_contain_text("from 1 to 100, 9 steps, logarithmic")

    # The map over the third parameter and the first is the study's own safe set, the right way round.
    page.get_by_label("Across").select_option("2")
    drawn(page)
    regions, (xs, _, ys) = trace(page, "#safe-map", "regions"), study._specification.space.axes
    points = [study.best().params | {x: up, y: across} for up in xs.levels for across in ys.levels]
    safe = study.predict(points).safe.reshape(21, 9)
    assert safe.any()
    np.testing.assert_array_equal(np.equal(regions["z"], 2), safe)
    assert trace(page, "#safe-map", "violations")["x"] == [10.0]
    page.set_viewport_size({"width": 768, "height": 1024})
    page.wait_for_function("() => document.documentElement.scrollWidth <= 768")


def test_a_report_of_a_new_study_opens_and_never_replaces_the_study(page, path, monkeypatch, capsys):
    parabola(storage=path)
    page.goto(write_report(path, monkeypatch))
    expect(page.locator("#state")).to_contain_text("Ready to start")
    assert main(["report", str(path), str(path)]) == 1
    assert "must end in .html" in capsys.readouterr().err
    assert Study.load(path).trials == []
