"""A study that cannot move, over HTTP and on the page."""

import math
import re

import pytest
from playwright.sync_api import expect

from safebo.study import alarm_log
from safebo.study.alarms import Alarm
from tests.study.problems import coarse, diagnosed_as, parabola, read, run
from tests.web.pages import dialog, press, showing, write_report
from tests.web.servers import serving

pytestmark = pytest.mark.filterwarnings("ignore::safebo.study.StudyWarning")


def test_http_warns_takes_a_risk_and_has_no_infinity(path, monkeypatch):
    diagnosed_as(monkeypatch, held_back_by="grid", gap=math.inf)
    study = coarse(storage=path)
    run(study, 5)
    with serving(path) as client:
        assert "only repeat" in client.post("/api/ask").json()["warnings"][0]["message"]
        status = client.get("/api/status").json()
        assert (status["gap"], status["held_back_by"]) == (None, "grid")
        wrong = [client.get(f"/api/best?risk={risk}") for risk in ("0.5", "nan", "much")]
        for reply in (*wrong, client.post("/api/ask", json={"risk": "0.1"})):
            assert (reply.status_code, reply.json()["error"][:8]) == (400, "risk is ")
        step = client.post("/api/ask", json={"risk": 0.3}).json()
        assert (step["id"], step["risk"], abs(step["params"]["x"])) == (6, 0.3, 0.6)
        study.tell(6, read(step["params"]))
        assert client.get("/api/best?risk=0.3").json()["lower"] == study.best(risk=0.3).lower
        assert client.get("/api/model").json()["g"]["effect"] == study.model()["g"].effect


def test_the_page_says_why_and_takes_one_step_once_that_is_confirmed(page, path, monkeypatch):
    diagnosed_as(monkeypatch, held_back_by="grid", gap=math.inf)
    study = coarse(storage=path)
    run(study, 6)
    risk = study.status().risk_to_move
    with showing(page, path):
        expect(page.locator("#state")).to_contain_text("Held back by: grid (")
        expect(page.locator("#alarm-list")).to_contain_text("only repeat")
        expect(page.locator("#learned")).to_contain_text("none seen yet")
        assert not re.search(r"\b(null|inf|Infinity|NaN)\b", page.locator("main").inner_text())
        press(page, "Take one step")
        press(dialog(page), "Cancel")
        assert study.pending == []
        press(page, "Take one step")
        press(dialog(page), "Yes, suggest that step")
        expect(page.locator(".facts")).to_contain_text(f"Certified at a risk of {100 * risk:g}%")
        expect(page.locator("#step")).to_be_hidden()
        expect(page.locator("#history")).to_contain_text(f"Suggested trial 6 (at risk = {risk})")
        expect(page.locator("#alarm-list")).not_to_contain_text("Do not run")
    (step,) = study.pending
    assert (step.risk, abs(step.params["x"])) == (risk, 0.6)
    study.tell(step, read(step.params))
    page.goto(write_report(path, monkeypatch))
    expect(page.locator("#learned .bars").last).to_have_text(f"x{study.model()['g'].effect['x']:.2g}")


def test_a_frozen_sensor_comes_before_a_broken_limit(page, path, monkeypatch):
    alarms = [Alarm("violation", "A limit was broken: g."), Alarm("frozen", "g repeats its value.")]
    monkeypatch.setattr(alarm_log, "raised_by", lambda *_, **__: alarms)
    run(parabola(storage=path), 1)
    with showing(page, path):
        expect(page.locator("#alarm-list .banner.bad").first).to_contain_text("A sensor is frozen")
        expect(page.locator("#alarm-strip")).to_contain_text("A sensor is frozen · A limit was broken")
