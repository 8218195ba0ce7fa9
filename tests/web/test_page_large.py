"""With many limits and parameters, the displays lead with those that matter and keep the rest in reach."""

import json
import re

import numpy as np
import pytest
from playwright.sync_api import expect

from safebo import Constraint, Objective, Range, Study
from safebo.cli import main
from safebo.study import StudyWarning
from tests.web.pages import box, dialog, drawn, press, showing, write_report

pytestmark = pytest.mark.filterwarnings("ignore::safebo.study.StudyWarning")

PARAMETERS, LIMITS = [f"p{at}" for at in range(14)], [f"g{at}" for at in range(30)]
TIGHTEST = ["g29", "g28", "g27", "g26", "g25", "g24"]


@pytest.fixture
def study(path):
    """Only p9 and, less so, p4 change the objective. Each limit has less room than the one before it."""
    prior, seed = {"noise_std": 0.01, "scale": 0.3, "lengthscale": 2.0}, dict.fromkeys(PARAMETERS, 0.5)
    limits = [Constraint(name, at_least=0, mean=3 - 0.09 * at, **prior) for at, name in enumerate(LIMITS)]
    study = Study(
        dict.fromkeys(PARAMETERS, Range(0, 1)), Objective("f", **prior), limits, [seed], storage=path
    )
    margins = {name: 3 - 0.09 * at for at, name in enumerate(LIMITS)}
    points = 0.5 + 0.1 * np.vstack([np.zeros(14), np.eye(14)])
    study.add([dict(zip(PARAMETERS, x, strict=True)) | {"f": x[9] + x[4] / 2} | margins for x in points])
    return study


def test_the_page_leads_with_what_matters_and_finds_the_rest(page, path, study):
    study.ask()
    with showing(page, path):
        columns, captions = page.locator("#table th"), page.locator("#trends figcaption")
        expect(captions).to_have_text([re.compile(f"^{name} ") for name in ("f", *TIGHTEST)])
        assert columns.all_inner_texts()[1:10] == ["f", *TIGHTEST, "p9", "p4"]
        expect(page.locator("#across option:checked, #up option:checked")).to_have_text(["p9", "p4"])
        expect(page.locator("#pending .setting dt")).to_have_text(PARAMETERS)

        margins = page.locator("#best .margin:visible")
        expect(margins).to_have_count(6)
        page.locator("#best").get_by_text("24 more limits").click()
        expect(margins).to_have_count(30)
        box(page, "Find limits or parameters").fill("g3, P13")
        expect(captions).to_have_text([re.compile("^f "), re.compile("^g3 ")])
        expect(columns).to_have_text(["Trial", "f", "g3", "p13", "Time"])
        expect(margins).to_have_count(30)

        press(page, "Correct trial 14")
        box(dialog(page), "Find a field").fill("g17")
        expect(dialog(page).locator(".field:visible")).to_have_count(1)
        box(dialog(page), "g17").fill("-1")
        press(page, "Store the correction")
        expect(columns).to_have_text(["Trial", "f", "g3", "g17", "p13", "Time"])
        assert study.trials[14].violations == ("g17",)
        expect(page.locator("#alarms")).to_contain_text("rial 14 read g17 = -1")


def test_alarms_and_events_do_not_list_every_parameter_or_reading(study):
    row = dict.fromkeys(PARAMETERS, 0.6) | dict.fromkeys(["f", *LIMITS], 1.0) | {"g17": -1.0}
    with pytest.warns(StudyWarning) as raised:
        study.add([row])
    assert any("trial 15 read g17 = -1 " in str(each.message) for each in raised)
    study.add_seed(dict.fromkeys(PARAMETERS, 0.4))
    texts = ["the add of trial 15", "the seed p0 = 0.4, p1 = 0.4, p2 = 0.4 and 11 more"]
    assert [each.text for each in study.history()[-2:]] == texts


def test_the_report_maps_only_the_leading_parameters(page, path, study, monkeypatch):
    page.goto(write_report(path, monkeypatch))
    drawn(page)
    assert len(json.loads(page.locator("#report").text_content())["slices"]) == 6
    assert page.locator("#across option").all_inner_texts()[:2] == ["p9", "p4"]
    expect(page.locator("#across option")).to_have_count(3)
    expect(page.locator("#shown option")).to_have_count(31)


@pytest.mark.parametrize("command", ["best", "model"])
def test_a_command_lists_the_rest_when_asked(path, study, command, monkeypatch, capsys):
    monkeypatch.setattr("safebo.cli._study.configure_jax", lambda *_, **__: None)

    def listed(*options):
        assert main([command, str(path), *options]) == 0
        return list(dict.fromkeys(re.findall(r"\bg\d+", capsys.readouterr().out)))

    assert listed() == TIGHTEST
    assert listed("--all") == LIMITS[::-1]


def test_a_list_is_pasted_and_a_batch_shares_a_value(page, path):
    study = Study(
        dict.fromkeys("pq", Range(0, 1)),
        Objective("infeed", formula="p - losses"),
        [Constraint("voltage", at_most=2, size=3)],
        [{"p": 0.5, "q": 0.5}],
        observables=["losses"],
        storage=path,
    )
    study.ask()
    with showing(page, path) as client:
        card = page.locator("#pending .trial")
        box(card, "losses").fill("0.25")
        box(card, "voltage (3 values)").fill("1.0 1.1")
        press(card, "Store readings")
        expect(card.get_by_text("voltage has 2 values, but its size is 3")).to_be_visible()
        box(card, "voltage (3 values)").fill("1.0\t1.1\tnone")
        press(card, "Store readings")
        expect(card).to_have_count(0)
        readings = {"infeed": 0.25, "voltage": [1.0, 1.1, None], "losses": 0.25}
        assert client.get("/api/trials").json()[0]["readings"] == readings
        expect(page.locator("#table td[data-name='voltage[1]']")).to_contain_text("1.1")

        page.get_by_text("Several at once").click()
        box(page, "How many").fill("2")
        box(page.locator("#ask"), "q").check()
        press(page, "Suggest the next setting")
        expect(card).to_have_count(2)
        assert study.history()[-1].text == "the ask of trials 1 to 2 with the same q"
        drawn(page)
