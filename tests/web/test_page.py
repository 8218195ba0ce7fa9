"""The page and the report, in a real browser."""

import re
import shutil
import subprocess

import numpy as np
import pytest
from playwright.sync_api import expect
from scipy.stats import norm

from safebo import Choice, Constraint, Objective, Range, Study
from safebo.cli import main
from tests.study.problems import parabola, run
from tests.web.pages import drawn, hold, press, showing, trace, wait_for, write_report
from tests.web.servers import TOKEN

pytestmark = pytest.mark.filterwarnings("ignore::safebo.study.StudyWarning")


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
        expect(page.locator("#alarms")).to_contain_text("A trial failed")
        assert (study.trials[1].state, study.trials[1].retry) == ("failed", False)

        page.get_by_role("button", name="Correct trial 0").press("Enter")
        page.locator("dialog").get_by_label("g", exact=True).fill("1.0")
        page.keyboard.press("Enter")
        expect(page.locator("#history")).to_contain_text("The correction of trial 0")
        assert study.trials[0].readings == {"f": 0.01, "g": 1.0}

        page.get_by_role("button", name="Add a safe seed").press("Enter")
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

        press(alarms.locator(".banner", has_text="A limit was broken"), "Acknowledge")
        expect(alarms).not_to_contain_text("A limit was broken")
        expect(alarms).to_contain_text("Do not run")
        page.get_by_role("button", name="Withdraw it").click()
        press(page, "Yes, withdraw it")
        expect(alarms).not_to_contain_text("Do not run trial")
        assert (study.trials[-1].state, study.trials[-1].retry) == ("failed", True)
    expect(page.locator("#trouble")).to_contain_text("The server does not answer")


def test_a_watcher_gives_the_token_and_gets_no_forms(page, path):
    parabola(storage=path).ask()
    with showing(page, path, token=TOKEN, read_only=True):
        expect(page.locator("#sign-in")).to_contain_text("SAFEBO_TOKEN")
        page.route("**/view/revision", lambda route: route.abort(), times=1)
        page.get_by_label("Token").fill(TOKEN)
        page.keyboard.press("Enter")
        expect(page.locator("#sign-in .error")).to_have_text("The server does not answer.")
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
    expect(page.locator("#history")).to_contain_text("The amendment (beta from 3 to 2.5)")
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


def test_a_failed_request_leaves_no_old_map_and_a_hung_one_stops_nothing(page, path):
    study = parabola(storage=path)
    run(study, 2)
    with showing(page, path):
        drawn(page)
        page.route("**/view/slice*", lambda route: route.abort())
        study.mark_change()
        expect(page.locator("#slice-note")).to_contain_text("could not be updated")
        expect(page.locator("#safe-map")).to_be_hidden()
        page.unroute("**/view/slice*")
        expect(page.locator("#safe-map")).to_be_visible()

        for pattern, trials in (("**/view/slice*", 3), ("**/view/revision", 4), ("**/view/overview", 5)):
            held = hold(page, pattern)
            study.add({"x": 0.0, "f": 0.0, "g": 1.0})
            wait_for(page, lambda held=held: held)
            if "slice" in pattern:
                expect(page.locator("#maps")).to_have_class("maps waiting")
            else:
                expect(page.locator("#trouble")).to_be_visible()
            expect(page.locator("#harm")).to_contain_text(f"{trials} trials read")
        expect(page.locator("#link")).to_contain_text("Live")
        expect(page.locator("#maps")).to_have_class("maps")


def test_a_seed_that_has_just_tripped_is_not_shown_as_safe(page, path):
    study = parabola(x=Range(-3, 3, steps=3), storage=path)
    run(study, 1)
    study.fail(study.ask())
    assert study.ask().params == {"x": 0.0}
    with showing(page, path):
        expect(page.locator("#pending .tag")).to_have_text("Went wrong in trial 1")
        expect(page.locator("#alarms")).to_contain_text("is offered once more")


def test_numbers_are_shown_whole_and_withdrawn_trials_are_not_failures(page, path):
    study = parabola(storage=path)
    study.add([{"x": 0.0, "f": 1234567, "g": 1.0}, {"x": 0.59282, "f": 1234567.4321098, "g": -1e-7 / 3}])
    study.fail(study.ask(), retry=True)
    with showing(page, path):
        cells = page.locator("#table tbody td[data-name]")
        expect(cells.last).to_be_visible()
        assert cells.all_text_contents()[3:] == ["1234567.432", "-3.3333e-8", "0.59282", "1234567", "1", "0"]
        expect(page.locator("#harm")).to_contain_text("0 failed, 1 withdrawn")
        drawn(page)
        assert trace(page, "#trends .js-plotly-plot >> nth=0", "failed")["x"] == []
        assert page.evaluate("[number(1234567), number(-98765.4, 2), number(0.012345)]") == [
            "1234567",
            "-98765",
            "0.0123",
        ]


def test_the_best_setting_shows_its_margins(page, path):
    study = parabola(storage=path)
    run(study, 4)
    best = study.best()
    with showing(page, path):
        expect(page.locator("#best .margin")).to_have_text(
            f"g at least 0margin {best.mean['g']:.2g} at worst {best.lower['g']:.2g}"
        )


def test_a_log_axis_labels_each_tick_with_its_whole_value(page, path, monkeypatch):
    study = parabola(x=Range(0.1, 3, steps=101, log=True), safe_seeds=[{"x": 0.3}], storage=path)
    run(study, 2)
    page.goto(write_report(path, monkeypatch))
    page.get_by_label("Zoom").uncheck()
    drawn(page)
    labels = list(map(float, page.locator("#safe-map .xtick text").all_text_contents()))
    assert 0.2 in labels
    assert labels == sorted(labels)


@pytest.mark.skipif(shutil.which("pdftotext") is None, reason="Reading the print needs pdftotext on PATH.")
def test_a_wide_table_cuts_no_number_and_a_report_prints_whole_on_a4(page, path, monkeypatch):
    names, prior = [f"quadrupole{number}" for number in range(9)], {"noise_std": 0.02, "scale": 1.0}
    study = Study(
        dict.fromkeys(names, Range(0, 1)),
        Objective("f", **prior),
        [Constraint("g", at_least=0, **prior)],
        [dict.fromkeys(names, 0.5)],
        storage=path,
    )
    points = np.random.default_rng(0).uniform(0.45, 0.55, (30, 9)).round(5)
    study.add([dict(zip(names, point, strict=True)) | {"f": 0.0, "g": 1.0} for point in points])
    page.emulate_media(color_scheme="dark")
    page.goto(write_report(path, monkeypatch))
    drawn(page)
    assert page.locator("#table").evaluate("(node) => node.scrollWidth <= node.clientWidth")

    page.pdf(path=path.with_suffix(".pdf"), prefer_css_page_size=True)
    command = ["pdftotext", "-bbox", path.with_suffix(".pdf"), "-"]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert float(re.search(r'<page width="([\d.]+)"', printed)[1]) == pytest.approx(595, abs=1)
    words = re.findall(r'xMax="([\d.]+)" yMax="[\d.]+">([^<]*)<', printed)
    assert set(map(str, points.ravel())) <= {word for _, word in words}
    assert max(float(right) for right, _ in words) <= 595 - 30
    assert page.locator("#table tbody tr").count() == 12, "the screen is as it was"


def test_a_listed_number_s_cell_does_not_cover_the_gap_to_the_next(page, path, monkeypatch):
    study = parabola(x=Choice([0, 0.1, 0.2, 3]), storage=path)
    run(study, 3)
    page.goto(write_report(path, monkeypatch))
    drawn(page)
    assert page.locator("#safe-map .xtick text").all_text_contents() == ["0", "0.1", "0.2", "3"]
    assert trace(page, "#safe-map", "regions")["x"] == [-0.5, 0.5, 1.5, 2.5, 3.5]
    assert trace(page, "#safe-map", "trials")["x"] == [
        [0, 0.1, 0.2].index(each.params["x"]) for each in study.trials
    ]
