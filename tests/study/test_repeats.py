"""The warning of a study that only repeats itself."""

import re

import numpy as np
import pytest

from safebo import Range, Study
from safebo.study import StudyWarning, repeats
from safebo.study.replies import Request
from tests.study.problems import coarse, learning, parabola, read


def warnings_in(open_study, rounds, function=read):
    """By trial, what `ask` warned of."""
    found = {}
    for _ in range(rounds):
        service = open_study()._service
        reply = service.ask()
        (trial,) = reply.value
        if reply.alarms:
            found[trial.id] = str(reply.alarms[0])
        service.tell(trial, function(trial.params))
    return found


@pytest.fixture
def diagnoses(monkeypatch):
    """How many trials the study had each time that `ask` diagnosed it."""
    calls, real = [], repeats.diagnose
    monkeypatch.setattr(
        repeats, "diagnose", lambda engine, *rest: calls.append(len(engine.records)) or real(engine, *rest)
    )
    return calls


def test_it_warns_once_however_often_the_study_is_opened(tmp_path, diagnoses):
    path = tmp_path / "s.db"
    coarse(storage=path)
    found = warnings_in(lambda: Study.load(path), 12)
    assert (list(found), diagnoses) == ([5], [5])
    assert "too coarse" in found[5]
    alarms = Study.load(path)._service.past_alarms().value
    assert [(each["kind"], each["message"]) for each in alarms] == [("caution", found[5])]


@pytest.mark.parametrize("seed", range(4))
def test_the_advised_risk_still_works_after_the_next_reading(seed):
    study, random = coarse(), np.random.default_rng(seed)
    found = warnings_in(lambda: study, 6, lambda _: {"f": 0, "g": 1 + 0.03 * random.normal()})
    assert study.ask(risk=float(re.findall(r"ask\(risk=([\d.]+)\)", found[5])[-1])).params["x"] != 0


def test_a_fixed_prior_is_offered_no_risk_and_an_amendment_that_does_not_help_is_warned_of_again():
    study = parabola(Range(-3, 3, steps=5))
    warnings_in(lambda: study, 5)
    with pytest.warns(StudyWarning, match="only repeat") as caught:
        trial = study.ask()
    assert (caught[0].filename, "risk" in str(caught[0].message)) == (__file__, False)
    study.tell(trial, read(trial.params))
    study.amend(seed=1)
    assert list(warnings_in(lambda: study, 6)) == [10]


def test_a_batch_carries_its_warning_in_its_first_trial_and_a_repeated_request_gets_it_again():
    study = coarse()
    warnings_in(lambda: study, 4)
    first, second, again = (study._service.ask(3, request=Request(key)).json() for key in "aba")
    assert [len(each.get("warnings", ())) for each in first + second] == [1, 0, 0, 0, 0, 0]
    assert again == first


@pytest.mark.parametrize("rule", ["safe-ucb", "vtl"])
def test_a_study_that_has_converged_is_not_warned_and_seldom_diagnosed(diagnoses, rule):
    study = parabola(rule=rule)
    assert warnings_in(lambda: study, 45) == {}
    assert study.status().state == "converged"
    assert 1 <= len(diagnoses) <= 2


def test_repeats_that_average_the_noise_at_a_seed_are_not_warned_of():
    study, readings = learning(), iter([0.05, 0.01, 0.04, 0.02, 0.06, 0.01, 0.03] * 3)
    assert warnings_in(lambda: study, 18, lambda params: {"f": params["x"], "g": next(readings)}) == {}
    settings = [trial.params["x"] for trial in study.trials]
    assert (any(settings[:6]), any(settings)) == (False, True)


def test_a_check_is_not_warned_of():
    study = parabola(Range(-3, 3, steps=5))
    warnings_in(lambda: study, 4)
    warnings_in(lambda: study, 1, lambda _: {"f": 0, "g": 3})
    assert study.status().surprises == (4,)
    assert warnings_in(lambda: study, 1) == {}
