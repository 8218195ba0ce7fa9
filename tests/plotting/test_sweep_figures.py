"""Figures of made-up runs."""

import numpy as np
import pytest
from scipy.stats import sem

from safebo import InputError, plotting, selection
from safebo.bandit import METHODS
from safebo.plotting.style import rule_styles
from safebo.rules.registry import RULES
from tests.experiments.made_up import GRID, made_up


def legend(figure):
    return [text.get_text() for text in figure.legends[0].get_texts()]


def test_regret_has_its_band_and_owns_up_to_violations():
    figure = plotting.plot_regret(made_up())
    np.testing.assert_allclose(figure.axes[0].lines[0].get_ydata(), [8, 5, 11 / 3, 7 / 3])
    corners = figure.axes[0].collections[0].get_paths()[0].vertices
    assert np.ptp(corners[corners[:, 0] == 3, 1]) == pytest.approx(2 * sem([0, 1, 6]))
    assert legend(figure) == ["mine\n(violations: 3)\n(failed runs: 1)"]


def test_violations_accumulate():
    np.testing.assert_allclose(
        plotting.plot_violations(made_up()).axes[0].lines[0].get_ydata(), [0, 1 / 3, 2 / 3, 1]
    )


def test_metrics_skip_unmeasured_rounds_and_show_their_reference():
    curve, reference = plotting.plot_metrics(made_up()).axes[0].lines
    assert curve.get_xydata().tolist() == [[1, 3], [3, 1]]
    assert reference.get_ydata()[0] == 0.5


@pytest.mark.parametrize(
    "rules", [RULES, selection.RULES, METHODS], ids=["optimizer", "selection", "ranking"]
)
def test_rules_differ_in_colour_or_line_and_also_without_colour(rules):
    styles = rule_styles(rules).values()
    assert len({(style["color"], style["linestyle"]) for style in styles}) == len(rules)
    if rules is not METHODS:
        assert len({(style["marker"], style["linestyle"]) for style in styles}) == len(rules)


def test_every_rule_and_many_of_a_users_own_look_distinct_and_fit_the_legend():
    figure = plotting.plot_safe_size(made_up(rules=[*RULES, *"abcdefghijkl"]))
    lines = figure.axes[0].lines
    assert len({(line.get_color(), line.get_marker(), line.get_linestyle()) for line in lines}) == len(lines)
    assert figure.legends[0].get_window_extent().height < figure.bbox.height


def test_a_table_that_is_named_quadcopter_has_no_flights():
    results = made_up()
    results.task, results.settings["task_digest"] = "quadcopter", "0123456789abcdef"
    with pytest.raises(InputError, match="has no flights"):
        plotting.plot_tuned_flight(results)


@pytest.mark.parametrize(
    "points", [GRID, GRID[:-1], np.arange(9.0)[::-1, None]], ids=["grid", "dots", "line"]
)
def test_pictures_mark_each_violation(points):
    figure = plotting.plot_sets(made_up(points))
    marks = next(line for panel in figure.axes for line in panel.lines if line.get_label() == "violation")
    assert marks.get_xdata().tolist() == points[[0, 2], 0].tolist()


def test_without_an_objective_there_is_no_regret(tmp_path):
    results = made_up(np.arange(9.0)[:, None], objective=None)
    with pytest.raises(InputError, match="no objective"):
        plotting.plot_regret(results)
    names = [path.name for path in plotting.save_figures(results, tmp_path)]
    assert names == ["violations.png", "safe-set.png", "metrics.png", "sets-mine.png"]
    results.write_summary(tmp_path / "summary.csv")
    assert (tmp_path / "summary.csv").read_text().splitlines()[1].startswith("made-up,mine,0,3,,,2,ok")
