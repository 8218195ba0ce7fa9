"""The figure that `safebo plot` makes of a study."""

import re

import pytest

from safebo import Constraint, Objective, Range, Study
from safebo.cli import _plot_study
from safebo.plotting.study import plot_study


def test_a_figure_shows_every_output_along_all_of_nine_parameters():
    names = [f"p{number}" for number in range(9)]
    prior, seed = {"noise_std": 0.02, "scale": 1.0}, dict.fromkeys(names, 0.5)
    study = Study(
        {name: Range(0, 1, steps=5) for name in names},
        Objective("f", **prior),
        [Constraint("g", at_least=0, **prior)],
        [seed],
    )
    study.add(seed | {"f": 0.0, "g": 1.0})
    labels = [(panel.get_xlabel(), panel.get_ylabel()) for panel in plot_study(study).axes]
    assert {(name, output) for name in names for output in "fg"} <= set(labels)
    assert {name for pair in labels if set(pair) <= set(names) for name in pair} == set(names)


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("kp, kd", ["kp", "kd"]),
        ("gain, inner", ["gain, inner"]),
        ("kp,gain,inner,kd", ["kp", "gain, inner", "kd"]),
        ("gain,kp,", ["gain", "kp"]),
        ("kp,\u03bcs", ["kp", "\u00b5s"]),
        ("kp,typo", ["kp", "typo"]),
    ],
)
def test_a_name_with_a_comma_can_be_given_as_an_axis(text, names):
    assert _plot_study._names(text, ["kp", "kd", "gain", "gain, inner", "\u00b5s"]) == names


def test_of_many_limits_the_figure_shows_those_nearest_to_binding():
    constraints = [Constraint(f"g{at}", at_least=0, noise_std=0.01, scale=1.0) for at in range(30)]
    study = Study({"x": Range(0, 1)}, Objective("f"), constraints, [{"x": 0.0}])
    study.add([{"x": x, "f": x} | {f"g{at}": 1 - at * x / 10 for at in range(30)} for x in (0.0, 0.1, 0.2)])
    labels = " ".join(panel.get_title() + " " + panel.get_ylabel() for panel in plot_study(study).axes)
    assert set(re.findall(r"g\d+", labels)) == {"g26", "g27", "g28", "g29"}
