"""An open page shows every alarm, whoever caused it, until that very alarm is acknowledged."""

import shutil

import pytest
from playwright.sync_api import expect

from safebo import Constraint, Study
from safebo.cli import main
from tests.study.problems import NOISE, parabola, read, run
from tests.web.pages import box, showing, wait_for

pytestmark = pytest.mark.filterwarnings("ignore::safebo.study.StudyWarning")


def titles(page):
    return [text.split("\n")[0] for text in page.locator("#alarm-list .banner strong").all_inner_texts()]


def acknowledge_each(page):
    buttons = page.locator("#alarm-list button")
    while count := buttons.count():
        buttons.first.click()
        expect(buttons).to_have_count(count - 1)


def limit(at_least):
    return [Constraint("g", at_least=at_least, noise_std=NOISE, scale=2.0, lengthscale=1.5)]


def test_a_change_that_also_breaks_a_limit_comes_first_and_stays_in_sight(page, path):
    study = parabola(storage=path)
    run(study, 8)
    with showing(page, path):
        run(study, 2, lambda params: read(params) | {"g": -3.0})
        expect(page.locator("#alarm-list .banner").first).to_contain_text("The machine has changed")
        assert sum("A limit was broken" in title for title in titles(page)) == 2
        page.locator("#history").scroll_into_view_if_needed()
        expect(page.locator("#alarm-list .banner").first).not_to_be_in_viewport()
        expect(page.locator("#alarm-strip")).to_be_in_viewport(ratio=1)
        expect(page.locator("#alarm-strip")).to_contain_text(
            "The machine has changed · A limit was broken (2)"
        )

        before = titles(page)
        page.locator("#alarm-list .banner").first.get_by_role("button").dblclick()
        page.reload()
        expect(page.locator("#alarm-list .banner")).to_have_count(len(before) - 1)
        assert titles(page) == before[1:]


def test_every_alarm_of_every_client_is_shown_though_all_before_it_were_acknowledged(
    page, path, monkeypatch, capsys
):
    monkeypatch.setattr("safebo.cli._study.configure_jax", lambda *_, **__: None)
    study = parabola(storage=path, max_violations=2)
    run(study, 4)
    service = study._service

    def warnings_of(reply):
        return [each["message"] for each in reply.json()["warnings"]]

    def command(*words):
        assert main([words[0], str(path), *words[1:]]) == 0
        return [line.removeprefix("safebo: warning: ") for line in capsys.readouterr().err.splitlines()]

    with showing(page, path) as client:
        calls = [
            ("A limit was broken", lambda: command("correct", "0", "g=-2")),
            (None, lambda: command("undo")),
            ("A limit was broken", lambda: warnings_of(service.amend({"constraints": limit(0.999)}))),
            (None, lambda: warnings_of(service.amend({"constraints": limit(0.0)}))),
            ("A limit was broken", lambda: warnings_of(client.post("/api/undo"))),
            (None, lambda: warnings_of(client.post("/api/undo"))),
            ("Warning", lambda: warnings_of(service.add({"x": 10.0, "f": 0.0, "g": None}))),
            ("A trial failed", lambda: warnings_of(service.fail(study.ask()))),
            ("The budget is spent", lambda: warnings_of(service.tell(study.ask(), {"f": 0, "g": "-inf"}))),
            (None, lambda: warnings_of(service.amend({"max_violations": None}))),
            ("marked as changed", lambda: study.ask() and warnings_of(client.post("/api/change"))),
        ]
        said = []
        for title, call in calls:
            messages = call()
            wait_for(page, lambda: page.evaluate("view?.revision") == service.revision())
            if title:
                expect(page.locator("#alarm-list")).to_contain_text(title)
            for message in messages:
                expect(page.locator("#alarm-list")).to_contain_text(message.split(": ", 1)[-1][1:])
            said += messages
            acknowledge_each(page)
        assert len(said) >= 7
        for message in said:
            expect(page.locator("#history")).to_contain_text(message)
        expect(page.locator("#harm")).to_contain_text("1 beyond a limit")
        expect(page.locator("#table td.bad")).to_have_text("-inf")


def test_a_restored_backup_is_an_alarm_and_hides_no_later_one(page, path):
    study = parabola(storage=path)
    run(study, 2)
    backup = shutil.copy(path, path.with_name("backup.db"))
    study.fail(study.ask())
    with showing(page, path) as client:
        expect(page.locator("#alarm-list")).to_contain_text("A trial failed")
        acknowledge_each(page)
        page.route("**/view/*", lambda route: route.abort())
        shutil.copy(backup, path)
        restored = Study.load(path)
        restored.fail(restored.ask())  # The same event numbers again.
        page.unroute("**/view/*")
        expect(page.locator("#trouble")).to_contain_text("replaced by an older copy")
    with showing(page, path, port=client.base_url.port):
        expect(page.locator("#alarm-list .banner")).to_have_count(2)
        assert "restored from a copy" in titles(page)[0]
        assert "A trial failed" in titles(page)[1]


def test_the_receipt_names_the_alarms_that_a_reading_raised(page, path):
    parabola(storage=path).ask()
    with showing(page, path):
        box(page, "f").fill("0")
        box(page, "g").fill("-1")
        page.keyboard.press("Enter")
        expect(page.locator("#receipt")).to_contain_text("Trial 0 is stored. A limit was broken")
