"""Tests, ranks and tables for a paper, on made-up runs."""

import shutil
import subprocess

import numpy as np
import pytest
from scipy import stats

from safebo import InputError
from safebo.experiments import compare
from tests.experiments.made_up import made_up
from tests.experiments.made_up_sweeps import REGRETS, SWEEPS, results_of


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
