"""Paired significance tests and ranks over one sweep or several, as tables for a paper."""

import dataclasses
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from safebo._checks import check_probability
from safebo.errors import InputError, unknown_name
from safebo.experiments import typesetting
from safebo.experiments.results import Results, data_frame, mean_and_error
from safebo.experiments.typesetting import Cell

_TESTS = {"wilcoxon": "Wilcoxon signed-rank test", "t": "paired t-test"}
_CORRECTIONS = {"holm": "Holm's correction", "benjamini-hochberg": "the Benjamini-Hochberg correction"}
_HIGHER_IS_BETTER = ("gain", "final_value", "final_safe_size")


@dataclasses.dataclass(frozen=True)
class Comparison:
    """What `compare` returns. Printing it gives the Markdown table.

    Attributes:
        rows: A dict for each task and rule: `task`, `rule`, `seeds` (how many were paired), `mean` and its
            standard `error`, `rank` (1 is best), `violations` (in all), the mean `difference` from the
            baseline, `p_value`, `adjusted_p_value` and `significant`. The baseline's p-values are NaN.
        ranks: Each rule's mean rank over the tasks.
        friedman_p_value: Friedman's test that all rules rank alike over the tasks; NaN with fewer than three
            rules or three tasks.
        caption: What the table shows, in words.
    """

    rows: list[dict[str, Any]]
    ranks: dict[str, float]
    friedman_p_value: float
    caption: str

    def to_frame(self) -> Any:
        """`rows` as a pandas data frame."""
        return data_frame(self.rows)

    def to_markdown(self) -> str:
        return typesetting.markdown(self._cells(), self.caption)

    def to_latex(self) -> str:
        """A `table` environment, which needs the package booktabs."""
        return typesetting.latex(self._cells(), self.caption)

    __str__ = _repr_markdown_ = to_markdown

    def _cells(self) -> list[list[Cell]]:
        """A row for each rule and a column for each task. Violations are always shown."""
        tasks = list(dict.fromkeys(row["task"] for row in self.rows))
        table = [[Cell(text) for text in ("method", *tasks, "mean rank", "violations")]]
        for rule, rank in self.ranks.items():
            rows = [row for row in self.rows if row["rule"] == rule]
            cells = [
                Cell(typesetting.estimate(row["mean"], row["error"]), self._is_best(row), row["significant"])
                for row in rows
            ]
            table.append(
                [Cell(rule), *cells, Cell(f"{rank:.2f}"), Cell(str(sum(r["violations"] for r in rows)))]
            )
        return table

    def _is_best(self, row: dict[str, Any]) -> bool:
        return row["rank"] == min(other["rank"] for other in self.rows if other["task"] == row["task"])


def _by_task(results: Results | Iterable[Results] | Mapping[str, Results]) -> dict[str, Results]:
    sweeps: Any = [results] if isinstance(results, Results) else results
    listed = list(sweeps.values() if isinstance(sweeps, Mapping) else sweeps)
    if not listed or not all(isinstance(each, Results) and each.rules for each in listed):
        raise InputError("compare needs the Results of a sweep with some runs, or a list or a dict of them.")
    names = list(sweeps) if isinstance(sweeps, Mapping) else [each.task for each in listed]
    if len(set(names)) < len(names):
        raise InputError("Two sweeps have the same task. Give a dict of distinct names to Results.")
    for name, each in zip(names, listed, strict=True):
        if set(each.rules) != set(listed[0].rules):
            raise InputError(f"{name} has other rules than {names[0]}. Run the same rules on every task.")
    return dict(zip(map(str, names), listed, strict=True))


def _paired(task: str, results: Results, column: str) -> tuple[dict[str, np.ndarray], dict[str, int]]:
    """Each rule's values and its total of violations, on the seeds that every rule ran."""
    summary = results.summary()
    numeric = [name for name, value in summary[0].items() if not isinstance(value, str)]
    if column not in numeric:
        raise unknown_name("column", column, numeric)
    shared = set.intersection(*(set(seeds.tolist()) for seeds in results.seeds.values()))
    if len(shared) < 2:
        raise InputError(
            f"A paired test needs two or more seeds that every rule ran on {task}. Run more seeds."
        )
    values, violations = {}, {}
    for rule in results.rules:
        rows = [row for row in summary if row["rule"] == rule and row["seed"] in shared]
        values[rule] = np.array([row[column] for row in rows], float)
        violations[rule] = sum(row["violations"] for row in rows)
        if not np.isfinite(values[rule]).all():  # Leaving those runs out would flatter the rule.
            raise InputError(f"Some runs of {rule!r} on {task} have no {column}. Compare another column.")
    return values, violations


def _p_value(values: np.ndarray, baseline: np.ndarray, test: str) -> float:
    from scipy import stats  # Imported here because it is slow to load.

    if (values == baseline).all():
        return 1.0
    return float((stats.wilcoxon if test == "wilcoxon" else stats.ttest_rel)(values, baseline).pvalue)


def _adjusted(p_values: np.ndarray, correction: str) -> np.ndarray:
    from scipy import stats

    if correction == "benjamini-hochberg":
        return stats.false_discovery_control(p_values)
    order, adjusted = p_values.argsort(), np.empty_like(p_values)
    adjusted[order] = np.maximum.accumulate(p_values[order] * np.arange(len(order), 0, -1))
    return np.minimum(adjusted, 1)


def compare(
    results: Results | Iterable[Results] | Mapping[str, Results],
    column: str = "final_regret",
    *,
    baseline: str | None = None,
    test: str = "wilcoxon",
    correction: str = "holm",
    alpha: float = 0.05,
    higher_is_better: bool | None = None,
) -> Comparison:
    """Test every rule against a baseline, seed by seed, and rank the rules over the tasks.

    Args:
        results: A sweep's results, a list with one per task, or a dict that names them.
        column: What is compared: any numeric column of `Results.summary()`.
        baseline: The rule that the others are tested against; by default, the first.
        test: "wilcoxon" or "t". Both are two-sided, and paired by seed.
        correction: "holm" or "benjamini-hochberg", over all the tests in the table.
        alpha: The level at which an adjusted p-value is significant.
        higher_is_better: By default, true only for `gain`, `final_value` and `final_safe_size`.
    """
    from scipy import stats

    for what, name, known in (("test", test, _TESTS), ("correction", correction, _CORRECTIONS)):
        if name not in known:
            raise unknown_name(what, name, known)
    check_probability("alpha", alpha)
    sweeps = _by_task(results)
    rules = next(iter(sweeps.values())).rules
    baseline = rules[0] if baseline is None else baseline
    if baseline not in rules:
        raise unknown_name("baseline", baseline, rules)
    higher = column in _HIGHER_IS_BETTER if higher_is_better is None else higher_is_better
    rows: list[dict[str, Any]] = []
    for task, each in sweeps.items():
        values, violations = _paired(task, each, column)
        ranks = stats.rankdata([(-1 if higher else 1) * values[rule].mean() for rule in rules])
        for rule, rank in zip(rules, ranks.tolist(), strict=True):
            mean, error = map(float, mean_and_error(values[rule]))
            rows.append(
                {
                    "task": task,
                    "rule": rule,
                    "seeds": len(values[rule]),
                    "mean": mean,
                    "error": error,
                    "rank": rank,
                    "violations": violations[rule],
                    "difference": float(np.mean(values[rule] - values[baseline])),
                    "p_value": np.nan if rule == baseline else _p_value(values[rule], values[baseline], test),
                    "adjusted_p_value": np.nan,
                    "significant": False,
                }
            )
    tested = [row for row in rows if row["rule"] != baseline]
    adjusted = _adjusted(np.array([row["p_value"] for row in tested]), correction).tolist() if tested else []
    for row, p_value in zip(tested, adjusted, strict=True):
        row.update(adjusted_p_value=p_value, significant=p_value <= alpha)

    ranks = np.reshape([row["rank"] for row in rows], (len(sweeps), len(rules)))
    has_friedman = min(ranks.shape) >= 3 and np.ptp(ranks) > 0
    friedman = float(stats.friedmanchisquare(*ranks.T).pvalue) if has_friedman else np.nan
    counts = " to ".join(dict.fromkeys(str(end(row["seeds"] for row in rows)) for end in (min, max)))
    caption = (
        f"{column.replace('_', ' ').capitalize()} ({'higher' if higher else 'lower'} is better): mean ± "
        f"standard error over {counts} seeds, with the best in bold. A star marks a difference from "
        f"{baseline} at level {alpha:g} ({_TESTS[test]}, with {_CORRECTIONS[correction]} for {len(tested)} "
        "tests). Violations are totals over all runs."
    )
    return Comparison(rows, dict(zip(rules, ranks.mean(axis=0).tolist(), strict=True)), friedman, caption)
