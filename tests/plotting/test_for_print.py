"""Figures for a paper, on made-up runs."""

import pytest
from matplotlib.figure import Figure

from safebo import plotting
from safebo.plotting.style import BLACK, OLIVE, rule_styles
from tests.experiments.made_up_sweeps import SWEEPS


def test_a_figure_for_print_has_its_width_and_holds_its_legend():
    figure = plotting.plot_regret(SWEEPS[0], width_cm=8.5)
    figure.draw_without_rendering()
    legend, panel = figure.legends[0].get_window_extent(), figure.axes[0].get_tightbbox()
    assert figure.get_size_inches()[0] * 2.54 == pytest.approx(8.5)
    assert panel.x0 >= 0
    assert 0 <= legend.x0 < legend.x1 <= figure.bbox.x1
    assert 0 <= legend.y0 < legend.y1 <= panel.y0


def test_ones_own_axes_are_drawn_in_and_their_figure_is_left_alone():
    figure = Figure(figsize=(3, 2))
    left, right = figure.subplots(1, 2)
    assert plotting.plot_violations(SWEEPS[0], ax=right) is figure
    assert (len(left.lines), len(right.lines), figure.get_size_inches().tolist()) == (0, 3, [3, 2])


def test_ones_own_rules_get_clear_colours_that_are_free():
    colours = [style["color"] for style in rule_styles(["itl", "mine", "safeopt", "yours"]).values()]
    assert len(set(colours) - {BLACK, OLIVE}) == 4
