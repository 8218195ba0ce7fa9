"""How a study shows itself in a notebook."""

import math
from xml.etree import ElementTree

import pytest

from safebo import Range
from safebo.study import StudyWarning
from tests.study.problems import diagnosed_as, parabola


def rows_of(study):
    return {name.text: text.text for name, text in ElementTree.fromstring(study._repr_html_())}


def test_the_summary_gives_the_state_the_best_setting_and_the_violations_as_text():
    name = "<b>x</b> & y"
    study = parabola(parameters={name: Range(-3, 3, steps=101)}, safe_seeds=[{name: 0.0}])
    assert "Best" not in rows_of(study)
    with pytest.warns(StudyWarning):
        study.add([{name: 0.0, "f": 0.0, "g": 1.0}, {name: 1.5, "f": 1.5, "g": -1.25}])
    rows = rows_of(study)
    assert (rows["Parameters"], rows["Objective"], rows["Limits"]) == (name, "maximize f", "g at least 0")
    assert (rows["State"], rows["Violations"]) == (str(study.status()), "1 (trial 1)")
    assert rows["Best"].startswith(f"{name} = {study.best().params[name]:g}: f about")


def test_the_summary_says_what_holds_the_study_back(monkeypatch):
    study = parabola()
    for cause, text in [("g", "g (its limit is at least 0)"), ("trip", "trip (it keeps away"), (None, "")]:
        diagnosed_as(monkeypatch, held_back_by=cause, gap=math.inf)
        shown = rows_of(study).get("Held back by", "")
        assert (shown.startswith(text), bool(shown)) == (True, bool(cause))
        monkeypatch.undo()
