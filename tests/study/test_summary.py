"""How a study shows itself in a notebook."""

from xml.etree import ElementTree

import pytest

from safebo import Range
from safebo.study import StudyWarning
from tests.study.problems import parabola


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
