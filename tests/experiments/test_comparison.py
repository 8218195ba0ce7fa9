"""Tests, ranks, tables and figures for a paper, on made-up runs."""

import dataclasses
import shutil
import subprocess

import numpy as np
import pytest
from matplotlib.figure import Figure
from scipy import stats

from safebo import InputError, plotting
from safebo.experiments import Results, compare
from safebo.experiments.results import Part
from safebo.plotting.style import BLACK, OLIVE, rule_styles
from tests.experiments.test_results_and_figures import made_up

AWKWARD = r"[a]_b & 5% $x$ \y #{|}~^<"
RULES = ("base", "better", AWKWARD)
REGRETS = np.random.default_rng(0).uniform(1, 2, (3, 1, 12)) + np.random.default_rng(1).normal(
    [[0], [-0.3], [0.03]], 0.1, (3, 3, 12)
)


def results_of(task, regrets, seeds=range(12)):
    template = made_up()
    parts = []
    for rule, finals in zip(RULES, regrets, strict=True):
        fields = {
            name: value[[0] * 12] for name, value in vars(template["mine"]).items() if hasattr(value, "ndim")
        }
        runs = dataclasses.replace(
            template["mine"], **fields | {"regret": np.tile(finals, (3, 1)).T}, metrics={}
        )
        parts.append(Part(rule, np.array(seeds if rule == "base" else range(12)), runs, {}, {}))
    return Results({"task": task, "rounds": 3}, template.problem, parts)


SWEEPS = [results_of(f"task_{number}", regrets) for number, regrets in enumerate(REGRETS)]


@pytest.mark.parametrize(("test", "reference"), [("wilcoxon", stats.wilcoxon), ("t", stats.ttest_rel)])
def test_p_values_are_scipys_with_holms_correction(test, reference):
    expected = np.array([reference(task[rule], task[0]).pvalue for task in REGRETS for rule in (1, 2)])
    frame = compare(SWEEPS, test=test).to_frame().query("rule != 'base'")
    np.testing.assert_allclose(frame.p_value, expected)
    holm = [min(1, max(q * (expected >= q).sum() for q in expected[expected <= p])) for p in expected]
    np.testing.assert_allclose(frame.adjusted_p_value, holm)
    assert frame.significant.tolist() == [True, False] * 3
    frame = compare(SWEEPS, test=test, correction="benjamini-hochberg").to_frame().dropna()
    np.testing.assert_allclose(frame.adjusted_p_value, stats.false_discovery_control(expected))


def test_ranks_follow_the_direction_of_the_column():
    means = REGRETS.mean(axis=2)
    by_regret = compare(SWEEPS)
    assert list(by_regret.ranks.values()) == pytest.approx(stats.rankdata(means, axis=1).mean(axis=0))
    assert by_regret.friedman_p_value == pytest.approx(stats.friedmanchisquare(*means.T).pvalue)
    assert compare(SWEEPS, "gain").ranks == by_regret.ranks
    ties = compare(SWEEPS, "violations")
    assert (set(ties.ranks.values()), ties.rows[1]["p_value"]) == ({2}, 1)


def test_only_seeds_that_every_rule_ran_are_paired():
    base, better, _ = compare(results_of("task", REGRETS[0], seeds=range(4, 16))).rows
    assert base["seeds"] == better["seeds"] == 8
    assert better["difference"] == pytest.approx(np.mean(REGRETS[0, 1, 4:] - REGRETS[0, 0, :8]))


def test_tables_mark_the_best_and_the_significant_and_keep_names_as_text():
    comparison, values = compare(SWEEPS[0]), REGRETS[0, 1]
    cell = f"{values.mean():.3f} ± {stats.sem(values):.3f}"
    assert rf"| better | **{cell}** \* | 1.00 | 24 |" in comparison.to_markdown()
    assert r"| \[a\]\_b \& 5% \$x\$ \\y #{\|}\~^\< |" in comparison.to_markdown()
    assert r"{[}a{]}\_b \& 5\% \$x\$ \textbackslash{}y" in comparison.to_latex()


@pytest.mark.skipif(shutil.which("pdflatex") is None, reason="needs LaTeX")
def test_the_latex_table_compiles(tmp_path):
    preamble = r"\documentclass{article}\usepackage{booktabs}\begin{document}"
    (tmp_path / "paper.tex").write_text(preamble + compare(SWEEPS).to_latex() + r"\end{document}")
    subprocess.run(["pdflatex", "-halt-on-error", "paper.tex"], cwd=tmp_path, check=True, input=b"")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"column": "regret"}, "final_regret"),
        ({"column": "max_depth"}, "have no max_depth"),
        ({"baseline": "vtl"}, "baseline"),
        ({"results": SWEEPS[:1] * 2}, "same task"),
        ({"results": [SWEEPS[0], made_up()]}, "other rules"),
        ({"results": results_of("task", REGRETS[0], seeds=range(11, 23))}, "two or more seeds"),
    ],
)
def test_mistakes_name_their_cause(arguments, message):
    with pytest.raises(InputError, match=message):
        compare(**{"results": SWEEPS} | arguments)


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
