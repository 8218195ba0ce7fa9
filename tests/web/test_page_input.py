"""Nothing typed is lost, and no safeguard goes by a slip of the finger."""

import shutil

import pytest
from playwright.sync_api import expect

from safebo import Choice, Constraint, Study
from tests.study.problems import parabola, run
from tests.web.pages import box, dialog, hold, lose_the_reply, press, showing, wait_for

pytestmark = pytest.mark.filterwarnings("ignore::safebo.study.StudyWarning")


def fill(where, **texts):
    for name, text in texts.items():
        box(where, name.replace("_", " ")).fill(text)


def test_a_failure_keeps_the_typed_setting_note_and_readings(page, path):
    study = parabola(storage=path)
    run(study, 1)
    study.ask()
    with showing(page, path):
        page.get_by_text("Add a note").click()
        fill(page, g="-0.4", x_as_set="0.9", Note="smoke")
        press(page, "It failed")
        press(page, "Something else")
        expect(box(page, "g")).to_have_accessible_description(
            "g is -0.4, which breaks its limit (at least 0), so the setting cannot go without blame. "
            "Store that as a reading, or leave it out if it is wrong."
        )
        press(page, "It failed")
        press(page, "The setting is to blame")
        expect(page.locator("#receipt")).to_contain_text("marked as failed")
    trial = study.trials[1]
    assert (trial.params, trial.notes, trial.unused_readings) == ({"x": 0.9}, {"note": "smoke"}, {"g": -0.4})


def test_an_edit_during_a_store_is_offered_as_a_correction(page, path):
    study = parabola(storage=path)
    study.ask()
    with showing(page, path):
        held = hold(page, "**/api/tell")
        fill(page, f="0", g="1.1")
        page.keyboard.press("Enter")
        wait_for(page, lambda: held)
        fill(page, g="1.01")
        held[0].continue_()
        expect(page.locator("#pending")).to_contain_text("not with all that you typed")
        press(page, "Correct the trial with it")
        press(page, "Store the correction")
        expect(page.locator("#pending")).to_be_empty()
    assert study.trials[0].readings == {"f": 0, "g": 1.01}


def test_what_was_typed_for_a_trial_that_is_gone_can_be_added(page, path):
    study = parabola(storage=path)
    study.ask()
    with showing(page, path):
        fill(page, f="0.02", g="0.97")
        study.undo()
        page.reload()
        press(page, "Add it as another reading")
        press(page, "Store it")
        expect(page.locator("#pending")).to_be_empty()
    assert [(each.params, each.readings) for each in study.trials] == [({"x": 0}, {"f": 0.02, "g": 0.97})]


def test_a_reload_keeps_the_form_and_the_named_context_which_can_be_corrected(page, path):
    study = parabola(contexts={"feed": Choice(["dry", "wet"])}, storage=path)
    with showing(page, path):
        press(page, "Suggest the next setting")
        expect(page.locator("#ask")).to_contain_text("feed has no value")
        box(page, "feed now").select_option(label="wet")
        expect(page.locator("#ask")).not_to_contain_text("feed has no value")
        press(page, "Suggest the next setting")
        page.get_by_text("Add a note").click()
        fill(page, f="0.1", g="0.9", Note="first run")
        page.reload()
        expect(box(page, "feed now")).to_have_value('"wet"')
        expect(box(page, "Note")).to_have_value("first run")
        press(page, "Store readings")
        expect(page.locator("#receipt")).to_contain_text("stored")
        assert (study.trials[0].readings, study.trials[0].context) == ({"f": 0.1, "g": 0.9}, {"feed": "wet"})

        press(page, "Correct trial 0")
        box(dialog(page), "feed").select_option(label="dry")
        fill(dialog(page), Note="", g="")
        page.keyboard.press("Enter")
        expect(dialog(page)).to_contain_text("g is empty")
        fill(dialog(page), g="none")
        page.keyboard.press("Enter")
        expect(page.locator("#receipt")).to_contain_text("corrected")
    trial = study.trials[0]
    assert (trial.readings, trial.context, trial.notes) == ({"f": 0.1, "g": None}, {"feed": "dry"}, {})


def test_lost_replies_store_each_action_once_and_never_say_that_it_is_not_stored(page, path):
    study = parabola(storage=path)
    with showing(page, path):
        page.route("**/api/ask", lose_the_reply, times=1)
        press(page, "Suggest the next setting")
        expect(box(page, "f")).to_be_focused()
        assert len(study.trials) == 1

        page.route("**/api/tell", lose_the_reply)
        fill(page, f="0", g="1")
        page.keyboard.press("Enter")
        expect(page.locator("#harm")).to_contain_text("1 trial read")
        expect(page.locator("#pending")).to_be_empty()
        page.unroute_all(behavior="wait")  # A retry may be under way, and must lose its reply first.
        expect(page.locator("#receipt")).to_have_text("Trial 0 is stored.")

        # The same request again is another action, even though the first never got its reply.
        for count in (1, 2):
            page.route("**/api/change", lose_the_reply)
            press(page, "The machine changed")
            press(page, "Yes, it has changed")
            expect(dialog(page)).to_contain_text("may or may not be stored")
            press(page, "Cancel")
            page.unroute("**/api/change")
            assert [each.kind for each in study.history()].count("change") == count


def test_a_proxy_s_error_page_counts_as_no_answer(page, path):
    study = parabola(storage=path)

    def time_out(route):
        route.fetch()
        route.fulfill(status=504, body="<h1>Gateway Time-out</h1>")

    with showing(page, path):
        page.route("**/api/ask", time_out, times=1)
        press(page, "Suggest the next setting")
        expect(box(page, "f")).to_be_focused()
    assert len(study.trials) == 1


def test_a_late_reply_closes_no_other_dialog_and_takes_no_focus(page, path):
    study = parabola(storage=path)
    study.ask()
    with showing(page, path):
        change, tell = hold(page, "**/api/change"), hold(page, "**/api/tell")
        fill(page, f="0", g="1")
        page.keyboard.press("Enter")
        press(page, "The machine changed")
        press(page, "Yes, it has changed")
        wait_for(page, lambda: change and tell)
        press(page, "Cancel")
        press(page, "Add a safe seed")
        page.keyboard.type("0.1")
        change[0].continue_()
        expect(page.locator("#history")).to_contain_text("change of the machine")
        tell[0].continue_()
        expect(page.locator("#receipt")).to_contain_text("Trial 0 is stored")
        page.keyboard.type("2")
        expect(box(dialog(page), "x")).to_have_value("0.12")


def test_enter_never_lifts_a_bar_and_undo_takes_back_what_it_names(page, path):
    study = parabola(storage=path)
    run(study, 1)
    tripped = study.fail(study.ask())
    study.ask()

    def press_enter_twice(name):
        page.get_by_role("button", name=name).press("Enter")
        expect(dialog(page)).to_be_visible()
        page.keyboard.press("Enter")

    with showing(page, path):
        revision = study._service.revision()
        for name in ("Withdraw it", "It failed", "Undo", "The machine changed"):
            press_enter_twice(name)
            expect(page.locator("dialog")).to_have_count(0)
        press_enter_twice("Correct trial 1")
        expect(dialog(page)).to_contain_text("Nothing is changed yet")
        press_enter_twice("Discard the trial")
        box(dialog(page), "Outcome").select_option('"blameless"')
        press_enter_twice("Store the correction")
        expect(page.locator("dialog")).to_have_count(1)
        assert study._service.revision() == revision

        press(page, "Store the correction")
        press(page, "Lift it")
        expect(page.locator("#receipt")).to_contain_text("corrected")
        assert study.predict(tripped.params).safe[0]
        press(page, "Undo")
        expect(dialog(page)).to_contain_text("the outcome from tripped to blameless")
        study.add_seed({"x": 0.3})
        press(page, "Undo it")
        expect(dialog(page)).to_contain_text("Someone else has just changed the study")
        press(page, "Cancel")
        expect(page.locator("#history")).to_contain_text("The seed")
        for undone in ("The seed", "The correction of trial 1"):
            press(page, "Undo")
            press(page, "Undo it")
            expect(page.locator("#receipt")).to_contain_text(f"Undone: {undone}")
            expect(page.locator("#history")).to_contain_text(f"Took back: {undone}")
        assert not study.predict(tripped.params).safe[0]

        press(page, "Correct trial 1")
        press(page, "Discard the trial")
        press(page, "Discard it")
        expect(page.locator("dialog")).to_have_count(0)
    assert [each.id for each in study.trials] == [0, 2]


def test_a_failed_trial_s_setting_and_readings_can_be_corrected(page, path):
    study = parabola(storage=path)
    run(study, 1)
    study.fail(study.ask())
    with showing(page, path):
        press(page, "Correct trial 1")
        fill(dialog(page), x="0.6", f="0.6")
        page.keyboard.press("Enter")
        press(page, "Lift it")
        expect(page.locator("dialog")).to_have_count(0)
        trial = study.trials[1]
        assert (trial.state, trial.params, trial.unused_readings) == ("failed", {"x": 0.6}, {"f": 0.6})

        press(page, "Correct trial 1")
        box(dialog(page), "Outcome").select_option('"complete"')
        fill(dialog(page), g="0.64")
        page.keyboard.press("Enter")
        press(page, "Lift it")
        expect(page.locator("dialog")).to_have_count(0)
    assert study.trials[1].readings == {"f": 0.6, "g": 0.64}


def test_limits_and_ranges_are_amended_without_reverting_another_client(page, path):
    study = parabola(storage=path)
    with showing(page, path):
        press(page, "Amend limits")
        study.amend(constraints=[Constraint("g", at_least=0, noise_std=0.05, scale=2.0, lengthscale=1.5)])
        fill(dialog(page), g_at_least="0.25", x_to="-4")
        page.keyboard.press("Enter")
        press(page, "Amend it")
        expect(box(dialog(page), "x to")).to_have_accessible_description(
            "x: low is -3 and high is -4. Give a low that is below high."
        )
        fill(dialog(page), x_to="2")
        page.get_by_label("Budget").fill("5")
        page.keyboard.press("Enter")
        expect(dialog(page)).to_contain_text("g at least: 0 → 0.25")
        press(page, "Amend it")
        expect(page.locator("#history")).to_contain_text(
            "the upper end of x from 3 to 2; the lower limit of g from 0 to 0.25; "
            "the budget of violations from none to 5"
        )
    stated = Study.load(path)._specification
    assert (stated.constraints[0].at_least, stated.constraints[0].noise_std) == (0.25, 0.05)
    assert (stated.parameters["x"].high, stated.max_violations) == (2, 5)


def test_a_refusal_to_suggest_goes_when_its_cause_does(page, path):
    study = parabola(storage=path)
    study.fail(study.ask())
    with showing(page, path):
        press(page, "Suggest the next setting")
        expect(page.locator("#ask")).to_contain_text("No setting is known to be safe")
        study.add_seed({"x": 0.6})
        expect(page.locator("#ask")).not_to_contain_text("No setting is known to be safe")


def test_a_reported_trip_stays_until_the_study_holds_it(page, path):
    study = parabola(storage=path)
    run(study, 2)

    def blame():
        press(page, "The setting is to blame")

    def store_it_after_all():
        expect(page.locator("#pending")).to_contain_text("not with the trip that you reported")
        press(page, "Correct the trial with it")
        press(page, "Store the correction")
        expect(page.locator("#pending")).to_be_empty()

    with showing(page, path):
        trial = study.ask()
        press(page, "It failed")
        study.fail(trial, retry=True)
        expect(page.locator("#pending")).to_be_empty()
        blame()
        store_it_after_all()

        study.ask()
        held = hold(page, "**/api/tell")
        fill(page, f="0", g="1")
        press(page, "Store readings")
        wait_for(page, lambda: held)
        press(page, "It failed")
        blame()
        held[0].continue_()
        store_it_after_all()

        study.ask()
        page.route("**/api/fail", lambda route: route.abort())
        press(page, "It failed")
        blame()
        expect(page.locator("#pending")).to_contain_text("has not answered")
        page.reload()
        expect(page.locator("#pending")).to_contain_text("You reported a trip, which is not stored yet")
    assert [(each.state, each.retry) for each in study.trials[2:4]] == [("failed", False)] * 2


def test_a_correction_lifts_neither_a_violation_s_bar_unasked_nor_a_trip_that_it_has_not_seen(page, path):
    study = parabola(storage=path)
    study.add({"x": 1.5, "f": 1.5, "g": -0.5})
    study.fail(study.ask(), retry=True)
    with showing(page, path):
        press(page, "Correct trial 0")
        fill(dialog(page), g="0.5")
        page.keyboard.press("Enter")
        expect(dialog(page)).to_contain_text("Trial 0 broke a limit")
        page.keyboard.press("Enter")
        expect(page.locator("dialog")).to_have_count(1)
        page.keyboard.press("Escape")
        press(page, "Drop it")

        press(page, "Correct trial 1")
        study.correct(1, retry=False)
        fill(dialog(page), f="0.1")
        page.keyboard.press("Enter")
        expect(dialog(page)).to_contain_text("Someone else has just changed trial 1")
    assert (study.trials[0].violations, study.trials[1].retry) == (("g",), False)


def test_typed_readings_never_move_to_another_setting_after_a_restore(page, path):
    study = parabola(storage=path)
    backup = shutil.copy(path, path.with_name("backup.db"))
    study.ask()
    with showing(page, path) as client:
        fill(page, f="0", g="1")
    shutil.copy(backup, path)
    Study.load(path)._service.enqueue({"x": 0.3})
    with showing(page, path, port=client.base_url.port):
        expect(page.locator(".trial.closed")).to_contain_text("no longer in the study")
        expect(box(page.locator(".trial:not(.closed)"), "g")).to_have_value("")
