"""The experiments of "Active Bipartite Ranking" (Cheshire et al. 2023), and the labels needed to certify.

`python -m benchmarks.paper.ranking DIR [--quick]` runs this part alone.
"""

import argparse
import io
import itertools
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array
from sklearn import metrics
from sklearn.datasets import load_breast_cancer

from benchmarks.paper.claims import Claim
from benchmarks.paper.lab import markdown_table
from safebo import bandit
from safebo._files import write_atomically
from safebo.envs.ranking import SCENARIOS, scenario
from safebo.plotting.ranking import decimal_ticks, draw_labels, legend_below, regret_axes
from safebo.plotting.style import BLACK, new_figure, new_grid, plot_band, rule_style, save_figure

Piece = dict[str, np.ndarray]
Table = dict[tuple[int, str], Piece]

EPSILON, DELTA, BUDGET = 0.05, 0.01, 10**11
SEEDS, BATCH = 200, 50
KEPT = ("labels", "regret", "certificate", "status", "counts", "regret_curve")
STOPPERS = ("active-rank-proof", "active-rank", "active-rank-aggressive", "passive", "certified")
BASELINES = ("passive", "naive", "active-classification")
SWEPT = {"active-rank-aggressive": (0.8, 0.4, 0.2, 0.1, 0.05), "certified": (0.8, 0.4, 0.2, 0.1)}


class _NeverStopping(bandit.Method):
    """A baseline that spends whatever it is given."""

    reads_certificate: ClassVar[bool] = False

    baseline: bandit.Method

    def wanted(self, state: bandit.State, certificate: bandit.Certificate) -> Array:
        return self.baseline.wanted(state, certificate)

    def finished(self, state: bandit.State, certificate: bandit.Certificate) -> Array:
        return jnp.array(False)


class _Lab:
    """Simulates `seeds` seeds in batches of one size, so that each compiles once. Each batch is cached."""

    def __init__(self, cache: Path, seeds: int) -> None:
        cache.mkdir(parents=True, exist_ok=True)
        self.cache, self.seeds = cache, seeds

    def _simulate(self, name: str, number: int, method: bandit.Method, **settings: Any) -> Piece:
        batches = []
        for first in range(0, self.seeds, BATCH):
            seeds = range(first, min(first + BATCH, self.seeds))
            path = self.cache / f"{number}-{name}-{seeds[0]}-{seeds[-1]}.npz"
            if not path.exists():
                runs = bandit.simulate(scenario(number), method, delta=DELTA, seeds=seeds, **settings)
                buffer = io.BytesIO()
                np.savez_compressed(buffer, **{field: getattr(runs, field) for field in KEPT})
                write_atomically(path, buffer.getvalue())
            with np.load(path) as stored:
                batches.append(dict(stored))
        return {field: np.concatenate([batch[field] for batch in batches]) for field in KEPT}

    def to_stop(self, number: int, method: str, epsilon: float) -> Piece:
        name = f"{method}-{epsilon}"
        return self._simulate(name, number, bandit.METHODS[method], epsilon=epsilon, budget=BUDGET)

    def regret_at(self, number: int, method: str, labels: Sequence[int]) -> np.ndarray:
        name = f"{method}-at-{zlib.crc32(str(labels).encode()):08x}"
        endless = _NeverStopping(bandit.METHODS[method])
        return self._simulate(name, number, endless, budget=labels[-1], checkpoints=labels)["regret_curve"]


def _title(number: int) -> str:
    return f"{number} ({SCENARIOS[number - 1]})"


def _certification_claims(table: Table, numbers: Sequence[int]) -> list[Claim]:
    name = "Ranking: labels to stop"
    mean = {key: piece["labels"].mean() for key, piece in table.items()}
    seeds = len(table[numbers[0], "certified"]["labels"])
    claims = []
    for method in ("certified", "active-rank"):
        pieces = [table[number, method] for number in numbers]
        worst = max(((p["regret"] > EPSILON) | (p["status"] != "finished")).sum() for p in pieces)
        measured = f"at most {worst} of {seeds} runs in a scenario"
        claim, holds = f"{method} fails at most 1% of the time", bool(worst <= DELTA * seeds)
        claims.append(Claim(name, claim, measured, holds, own=method == "certified"))
    wrong = sum((piece["regret"] > piece["certificate"] + 1e-12).sum() for piece in table.values())
    total = seeds * len(table)
    claim = "The final certificate bounds the true regret in at least 99% of runs, for every method"
    measured = f"exceeded in {wrong} of {total} runs"
    claims.append(Claim(name, claim, measured, bool(wrong <= DELTA * total), own=True))
    for rival, factor, words in (("active-rank", 3, "at least 3 times fewer"), ("passive", 1, "fewer")):
        savings = [mean[number, rival] / mean[number, "certified"] for number in numbers]
        measured = ", ".join(f"{saving:.1f}" for saving in savings) + " times fewer"
        claim = f"certified needs {words} labels than {rival} in every scenario"
        claims.append(Claim(name, claim, measured, bool(min(savings) >= factor), own=True))
    return claims


def _certification(lab: _Lab, out: Path, numbers: Sequence[int]) -> tuple[list[Claim], str]:
    table = {(n, m): lab.to_stop(n, m, EPSILON) for n, m in itertools.product(numbers, STOPPERS)}
    figure, panels = new_grid(len(numbers))
    for number, panel in zip(numbers, panels, strict=True):
        counts = {m: table[number, m]["counts"].mean(axis=0) for m in ("certified", "active-rank", "passive")}
        draw_labels(panel, counts, scenario(number))
        panel.set_title(f"Scenario {_title(number)}")
    legend_below(figure, panels[0])
    save_figure(figure, out / "ranking_labels.png")

    def entry(piece: Piece) -> str:
        return f"{piece['labels'].mean():.2e} ({(piece['regret'] > EPSILON).sum()})".replace("e+0", "e")

    rows = [[_title(number), *(entry(table[number, method]) for method in STOPPERS)] for number in numbers]
    caption = (
        f"Mean labels to stop at ε = {EPSILON}, δ = {DELTA}, over {lab.seeds} seeds. "
        "In brackets: the runs that ended with d∞ > ε. Passive sampling stops by the certificate."
    )
    text = markdown_table(["scenario", *STOPPERS], rows)
    return _certification_claims(table, numbers), f"{caption}\n\n{text}"


def _verdict(own: np.ndarray, passive: np.ndarray) -> str:
    error = np.sqrt((own.var(ddof=1) + passive.var(ddof=1)) / len(own))
    gap = own.mean() - passive.mean()
    return "level" if abs(gap) <= 2 * error + 1e-12 else "lower" if gap < 0 else "higher"


def _equal_labels(lab: _Lab, out: Path, numbers: Sequence[int]) -> tuple[list[Claim], str]:
    """The paper's comparison: a run's ε sets its labels, and the baselines get as many."""
    figure, panels = new_grid(len(numbers))
    claims, rows = [], []
    for number, panel in zip(numbers, panels, strict=True):
        swept = {
            method: [lab.to_stop(number, method, e) for e in epsilons] for method, epsilons in SWEPT.items()
        }
        spent = {method: [round(p["labels"].mean()) for p in pieces] for method, pieces in swept.items()}
        labels = sorted(set(itertools.chain(*spent.values())))
        baselines = {method: lab.regret_at(number, method, labels) for method in BASELINES}
        for method, regrets in baselines.items():
            plot_band(panel, labels, regrets, method)
        for method, pieces in swept.items():
            own = np.column_stack([piece["regret"] for piece in pieces])
            passive = baselines["passive"][:, np.searchsorted(labels, spent[method])]
            plot_band(panel, spent[method], own, method)
            panel.plot(spent[method], own.mean(axis=0), "o", markersize=4, color=rule_style(method)["color"])
            verdicts = [_verdict(*pair) for pair in zip(own.T, passive.T, strict=True)]
            lower, level, higher = map(verdicts.count, ("lower", "level", "higher"))
            ratio = np.median(own.mean(axis=0) / passive.mean(axis=0))
            rows.append([_title(number), method, len(own), lower, level, higher, f"{ratio:.2f}"])
            if method != "certified":
                claim = f"Scenario {number}: active-rank (aggressive) has lower regret than passive sampling"
                measured = f"lower at {lower}, level at {level}, higher at {higher} label counts"
                claims.append(Claim("Ranking: equal labels", claim, measured, lower > 0 and higher == 0))
        regret_axes(panel, "mean regret d∞")
        panel.set_title(f"Scenario {_title(number)}")
    legend_below(figure, panels[0])
    save_figure(figure, out / "ranking_equal_labels.png")
    caption = (
        "True regret beside passive sampling's at equal labels. Each method runs at "
        "several ε, and passive sampling gets its mean number of labels. The columns count the ε at which "
        "the method's regret is lower, level (within two standard errors) or higher."
    )
    header = ["scenario", "method", "seeds", "lower", "level", "higher", "median regret ratio"]
    return claims, f"{caption}\n\n{markdown_table(header, rows)}"


def _breast_cancer(out: Path, budget: int = 20_000) -> list[Claim]:
    data = load_breast_cancer()
    columns = [list(data.feature_names).index(name) for name in ("worst radius", "worst concave points")]
    rows, malignant = data.data[:, columns], data.target == 0
    cells, generator = bandit.Cells(rows, 16), np.random.default_rng(0)
    ranker, cell_of = bandit.Ranker(cells, EPSILON, DELTA, budget=budget), cells.assign(rows)
    while not ranker.done:
        drawn = cells.draw(rows, ranker.ask(), generator)
        ranker.tell_labels(cell_of[drawn], malignant[drawn])

    rates = np.bincount(cell_of, malignant) / cells.sizes
    ours = bandit.roc_curve(ranker.scores, rates, cells.weights)
    theirs = metrics.roc_curve(malignant, ranker.score(rows), drop_intermediate=False)[:2]
    difference = np.abs(np.subtract(ours, theirs)).max()
    area, regret = (f(ranker.scores, rates, cells.weights) for f in (bandit.auc, bandit.regret))

    figure, (curves, spent) = new_figure(1, 2)
    curves.plot(*ours, **rule_style("certified"))
    curves.plot(*theirs, "x", color=BLACK, label="the same scores, by scikit-learn")
    curves.set(xlabel="false positive rate", ylabel="true positive rate", title="Breast cancer, 16 cells")
    curves.legend(frameon=False)
    spent.plot(rates, ranker.counts, "o", alpha=0.6, color=rule_style("certified")["color"])
    spent.set(xlabel="share of malignant rows in the cell", ylabel="labels drawn", yscale="log")
    decimal_ticks(spent)
    save_figure(figure, out / "ranking_breast_cancer.png")
    name = "Ranking: breast cancer data"
    outcome = (
        f"regret {regret:.3f}, certificate {ranker.certificate:.3f} after {ranker.labels:,} draws from "
        f"{len(rows)} rows (status: {ranker.status}; {(rates == 1).sum()} cells are wholly malignant)"
    )
    agreement = f"largest difference {difference:.1e}; AUC {area:.4f}"
    agrees, is_bounded = bool(difference < 1e-12), regret <= ranker.certificate + 1e-12
    return [
        Claim(name, "The ROC curve agrees with scikit-learn's", agreement, agrees, own=True),
        Claim(name, "The certificate bounds the true regret", outcome, is_bounded, own=True),
    ]


def run(out: Path, quick: bool) -> list[Claim]:
    """Quick mode takes scenario 4 alone, with 10 seeds."""
    numbers, seeds = ((4,), 10) if quick else ((1, 2, 3, 4, 5), SEEDS)
    lab = _Lab(out / "ranking-cache", seeds)
    certifying, first_table = _certification(lab, out, numbers)
    comparing, second_table = _equal_labels(lab, out, numbers)
    write_atomically(out / "ranking.md", f"{first_table}\n\n{second_table}\n".encode())
    return [*certifying, *comparing, *_breast_cancer(out)]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("--quick", action="store_true")
    for result in run(**vars(parser.parse_args())):
        print(f"{'holds' if result.holds else 'FAILS'}: {result.claim}: {result.measured}")
