"""Each parameter's effect, against functions whose effects are known."""

import numpy as np
import pytest

from safebo import Choice, Constraint, Objective, Range, Study
from tests.study.problems import learning, parabola

pytestmark = pytest.mark.filterwarnings("ignore::safebo.study.StudyWarning")


def effects_of(function, settings, parameters, **more):
    study = Study(parameters, Objective("f", minimize=True), [Constraint("g", at_most=1e4)], **more)
    study.add([each | {"f": function(each), "g": -100 * function(each)} for each in settings])
    model = study.model()
    return model["f"].effect, {name: effect / 100 for name, effect in model["g"].effect.items()}


def test_a_line_a_bump_a_category_a_context_and_a_parameter_that_does_nothing():
    """The ranges are wider than what was tried, which must not count."""
    random, offsets = np.random.default_rng(0), {"a": 0.0, "b": 1.5, "c": 0.5}
    names, modes = ("line", "bump", "idle", "load"), random.choice(list(offsets), 90).tolist()
    settings = [dict(zip(names, random.uniform(size=4), strict=True), mode=each, held=2) for each in modes]
    parameters = {name: Range(0, 2) for name in names[:3]}
    parameters |= {"mode": Choice([*offsets, "never"]), "held": Range(0, 5)}

    def function(at):
        return 3 * at["line"] - 8 * (at["bump"] - 0.5) ** 2 + offsets[at["mode"]] + at["load"]

    expected = {"line": 3, "bump": 2, "idle": 0, "mode": 1.5, "held": 0, "load": 1}
    for found in effects_of(function, settings, parameters, contexts={"load": Range(0, 1)}):
        assert found == pytest.approx(expected, rel=0.1, abs=0.1)
        assert found["held"] == 0


def test_parameters_that_act_only_together_keep_their_effect():
    """Across x, x·y changes by 2|y|, though by nothing on average."""
    levels = np.linspace(-1, 1, 7)
    settings = [{"x": x, "y": y} for x in levels for y in levels]
    for found in effects_of(lambda at: at["x"] * at["y"], settings, dict.fromkeys("xy", Range(-1, 1))):
        assert found == pytest.approx(dict.fromkeys("xy", 2 * np.abs(levels).mean()), rel=0.02)


def test_a_logarithmic_range():
    settings = [{"x": x} for x in np.geomspace(1, 100, 12)]
    for found in effects_of(lambda at: np.log10(at["x"]), settings, {"x": Range(0.1, 1e3, log=True)}):
        assert found == pytest.approx({"x": 2}, rel=0.02)


@pytest.mark.parametrize("make", [parabola, learning])
def test_only_the_readings_since_a_change_count(make):
    study = make()
    assert study.model()["f"].effect == {"x": 0}
    study.add([{"x": x, "f": x, "g": 1} for x in np.linspace(0, 0.8, 9)])
    assert study.model()["f"].effect["x"] == pytest.approx(0.8, rel=0.03)
    study.mark_change()
    assert study.model()["f"].effect == {"x": 0}
