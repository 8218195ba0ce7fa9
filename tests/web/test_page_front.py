"""The front over HTTP, on the page and in the report."""

from pathlib import Path

import pytest
from playwright.sync_api import expect

from safebo import Constraint, Objective, Range, Study
from safebo.envs.large import battery
from tests.study.trade_offs import PRIOR, informed
from tests.web.pages import drawn, showing, trace, write_report
from tests.web.servers import serving

pytestmark = pytest.mark.filterwarnings("ignore::safebo.study.StudyWarning")


def click_on_the_front(page, place):
    """With the mouse, as a person would."""
    page.locator("#front-chart").scroll_into_view_if_needed()
    box = (
        page.locator("#front-chart .scatterlayer .trace").nth(-2).locator(".point").nth(place).bounding_box()
    )
    page.mouse.click(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)


def shown_setting(page):
    return [float(text) for text in page.locator("#chosen-point dd").all_inner_texts()]


def test_the_batterys_front_is_shown_and_a_point_is_picked(page, path):
    study = Study(
        {name: Range(*ends) for name, ends in battery.RANGES.items()},
        [Objective("charge"), Objective("heat", minimize=True)],
        [
            Constraint("voltage", at_most=4.2),
            Constraint("temperature", at_most=40),
            Constraint("anode", at_least=0),
        ],
        [battery.SEED],
        storage=path,
    )
    study.add(Path(__file__).with_name("battery.csv"))  # The first trials of such a study on `battery.truth`.
    front = study.front()
    with showing(page, path):
        drawn(page)
        expect(page.locator("#best")).to_contain_text("of the front may be left to find")
        assert trace(page, "#front-chart", "front")["y"] == pytest.approx(
            [each.mean["heat"] for each in front]
        )
        assert shown_setting(page) != pytest.approx(list(front[0].params.values()), abs=0.002)
        click_on_the_front(page, 0)
        expect(page.locator("#front-place")).to_have_value("0")
        assert shown_setting(page) == pytest.approx(list(front[0].params.values()), abs=0.002)
        for words in ("voltage", "temperature", "anode", "Certified safe"):
            expect(page.locator("#chosen-point")).to_contain_text(words)


def test_a_report_shows_any_two_of_three_objectives(page, path, monkeypatch):
    objectives = [
        Objective("output", **PRIOR),
        Objective("heat", minimize=True, **PRIOR),
        Objective("room", **PRIOR),
    ]
    front = informed(steps=9, prior=PRIOR, objective=objectives, storage=path).front()
    page.goto(write_report(path, monkeypatch))
    drawn(page)
    page.locator("#front-up").select_option(label="room")
    page.locator("#front-place").press("End")
    assert trace(page, "#front-chart", "front")["y"] == pytest.approx([each.mean["room"] for each in front])
    assert shown_setting(page) == pytest.approx(list(front[-1].params.values()), abs=0.002)


def test_the_routes_give_what_python_does(path):
    study = informed(steps=9, prior=PRIOR, storage=path)
    with serving(path) as client:

        def best(subject_to):
            return client.get("/api/best", params={"subject_to": subject_to})

        assert [each["params"] for each in client.get("/api/front").json()] == [
            each.params for each in study.front()
        ]
        chosen = study.best(subject_to=[Constraint("heat", at_most=0.3)])
        assert best('{"heat": {"at_most": 0.3}}').json()["params"] == chosen.params
        for subject_to, code, words in (
            ("{}", 400, "Choose one from front"),
            ('{"heat": 0.3}', 400, "at_most"),
            ('{"heat": {"below": 0.3}}', 400, "below"),
            ('{"heat": {"at_most": -1}}', 409, "No certified setting"),
        ):
            assert (best(subject_to).status_code, words in best(subject_to).text) == (code, True)
