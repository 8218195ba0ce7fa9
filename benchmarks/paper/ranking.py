"""The experiments of "Active Bipartite Ranking" (Cheshire et al. 2023), and the labels needed to certify."""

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

from benchmarks.paper.claims import (
    Check,
    Claim,
    Finding,
    Verdict,
    all_of,
    fresh_seeds,
    observed,
    positive,
    under_other_protocol,
)
from benchmarks.paper.lab import markdown_table
from safebo import bandit
from safebo._files import write_atomically
from safebo.envs.ranking import SCENARIOS, scenario
from safebo.plotting.ranking import decimal_ticks, draw_labels, legend_below, regret_axes
from safebo.plotting.style import BLACK, new_figure, new_grid, plot_band, rule_style, save_figure

Piece = dict[str, np.ndarray]
Table = dict[tuple[int, str], Piece]

EPSILON, DELTA, BUDGET = 0.05, 0.01, 10**11
SEEDS, BATCH = fresh_seeds(200), 50
KEPT = ("labels", "regret", "certificate", "status", "counts", "regret_curve")
STOPPERS = ("active-rank-proof", "active-rank", "active-rank-aggressive", "passive", "certified")
BASELINES = ("passive", "naive", "active-classification")
# The paper's experiments use smaller constants than its proof, and do not give them. This keeps the proof's
# radius.
SWEPT = {"active-rank": bandit.ActiveRank(scale=0.1, radius=6.0), "certified": bandit.Certified()}
EPSILONS = (0.8, 0.4, 0.2, 0.1)
JUDGED = 2  # Claims are judged at this many of the largest numbers of labels.
NEARLY = 1.25  # Regrets within this factor of each other are nearly the same.


class _NeverStopping(bandit.Method):
    """A baseline that spends whatever it is given."""

    reads_certificate: ClassVar[bool] = False

    baseline: bandit.Method

    def wanted(self, state: bandit.State, certificate: bandit.Certificate) -> Array:
        return self.baseline.wanted(state, certificate)

    def finished(self, state: bandit.State, certificate: bandit.Certificate) -> Array:
        return jnp.array(False)


def _independent_regrets(rates: np.ndarray, labels: Sequence[int], seed: int) -> list[float]:
    """The paper's passive sampling draws each label's cell at random, where `Passive` goes in turn."""
    generator, cells = np.random.default_rng([seed, 3]), len(rates)
    batches = generator.multinomial(np.diff(labels, prepend=0), np.full(cells, 1 / cells))
    means = generator.binomial(batches, rates).cumsum(axis=0) / np.maximum(batches.cumsum(axis=0), 1)
    ties = generator.permutation(cells)
    return [bandit.regret(bandit.scores_of(np.lexsort((ties, -each))), rates) for each in means]


class _Lab:
    """Simulates `seeds` in batches of one size, so that each compiles once. Each batch is cached."""

    def __init__(self, cache: Path, seeds: range) -> None:
        cache.mkdir(parents=True, exist_ok=True)
        self.cache, self.seeds = cache, seeds

    def _simulate(self, name: str, number: int, method: bandit.Method, **settings: Any) -> Piece:
        batches = []
        for first in range(0, len(self.seeds), BATCH):
            seeds = self.seeds[first : first + BATCH]
            path = self.cache / f"{number}-{name}-{seeds[0]}-{seeds[-1]}.npz"
            if not path.exists():
                runs = bandit.simulate(scenario(number), method, delta=DELTA, seeds=seeds, **settings)
                buffer = io.BytesIO()
                np.savez_compressed(buffer, **{field: getattr(runs, field) for field in KEPT})
                write_atomically(path, buffer.getvalue())
            with np.load(path) as stored:
                batches.append(dict(stored))
        return {field: np.concatenate([batch[field] for batch in batches]) for field in KEPT}

    def to_stop(self, number: int, name: str, method: bandit.Method, epsilon: float) -> Piece:
        return self._simulate(f"{name}-{epsilon}", number, method, epsilon=epsilon, budget=BUDGET)

    def regret_at(self, number: int, method: str, labels: Sequence[int]) -> np.ndarray:
        if method == "passive":
            return np.array([_independent_regrets(scenario(number), labels, seed) for seed in self.seeds])
        name = f"{method}-at-{zlib.crc32(str(labels).encode()):08x}"
        endless = _NeverStopping(bandit.METHODS[method])
        return self._simulate(name, number, endless, budget=labels[-1], checkpoints=labels)["regret_curve"]


def _title(number: int) -> str:
    return f"{number} ({SCENARIOS[number - 1]})"


def _certification_claims(table: Table, numbers: Sequence[int]) -> list[Finding]:
    name = "Ranking: labels to stop"
    mean = {key: piece["labels"].mean() for key, piece in table.items()}
    seeds = len(table[numbers[0], "certified"]["labels"])
    claims: list[Finding] = []
    for method in ("certified", "active-rank-proof"):
        pieces = [table[number, method] for number in numbers]
        worst = max(((p["regret"] > EPSILON) | (p["status"] != "finished")).sum() for p in pieces)
        measured = f"at most {worst} of {seeds} runs in a scenario"
        claim, holds = f"{method} fails at most 1% of the time", bool(worst <= DELTA * seeds)
        if method == "certified":
            claims.append(Check(name, claim, measured, holds))
        else:
            claims.append(Claim("Theorem 3.2", name, f"{claim} (δ)", measured, observed(holds)))
    wrong = sum((piece["regret"] > piece["certificate"] + 1e-12).sum() for piece in table.values())
    total = seeds * len(table)
    claim = "The final certificate bounds the true regret in at least 99% of runs, for every method"
    measured = f"exceeded in {wrong} of {total} runs"
    claims.append(Check(name, claim, measured, bool(wrong <= DELTA * total)))
    for rival, factor, words in (("active-rank", 3, "at least 3 times fewer"), ("passive", 1, "fewer")):
        savings = [mean[number, rival] / mean[number, "certified"] for number in numbers]
        measured = ", ".join(f"{saving:.1f}" for saving in savings) + " times fewer"
        claim = f"certified needs {words} labels than {rival} in every scenario"
        claims.append(Check(name, claim, measured, bool(min(savings) >= factor)))
    return claims


def _certification(lab: _Lab, out: Path, numbers: Sequence[int]) -> tuple[list[Finding], str]:
    table = {
        (n, m): lab.to_stop(n, m, bandit.METHODS[m], EPSILON) for n, m in itertools.product(numbers, STOPPERS)
    }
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
        f"Mean labels to stop at ε = {EPSILON}, δ = {DELTA}, over {len(lab.seeds)} seeds. "
        "In brackets: the runs that ended with d∞ > ε. Passive sampling stops by the certificate."
    )
    text = markdown_table(["scenario", *STOPPERS], rows)
    return _certification_claims(table, numbers), f"{caption}\n\n{text}"


def _ratios(own: np.ndarray, rival: np.ndarray) -> str:
    """Of the mean regrets, at each number of labels."""
    pairs = zip(own.mean(axis=0), rival.mean(axis=0), strict=True)
    return ", ".join(f"{ours / theirs:.2f}" if theirs else "∞" if ours else "1.00" for ours, theirs in pairs)


def _equal_labels_findings(number: int, own: np.ndarray, rivals: dict[str, np.ndarray]) -> list[Finding]:
    """The regrets are seeds × numbers of labels."""
    name, place = f"Ranking: scenario {number}", "§4, Figure 4"
    measured = {rule: f"regret ratio as labels grow: {_ratios(own, rival)}" for rule, rival in rivals.items()}
    own, rivals = own[:, -JUDGED:], {rule: rival[:, -JUDGED:] for rule, rival in rivals.items()}
    lower = {rule: all_of(map(positive, (rival - own).T)) for rule, rival in rivals.items()}
    if number == 5:
        claim = "With many labels, active-rank beats passive sampling"
        return [Check(name, claim, measured["passive"], lower["passive"] == Verdict.HOLDS)]
    if number <= 2:
        claim = (
            "With many labels, active-rank and passive sampling have nearly equal regret "
            f"(within a factor of {NEARLY})"
        )
        margins = [*(NEARLY * own - rivals["passive"]).T, *(NEARLY * rivals["passive"] - own).T]
        claims = [Claim(place, name, claim, measured["passive"], all_of(map(positive, margins)))]
    else:
        claims = [
            Claim(place, name, f"With many labels, active-rank beats `{rule}`", measured[rule], lower[rule])
            for rule in rivals
        ]
    return [under_other_protocol(claim) for claim in claims]


def _equal_labels(lab: _Lab, out: Path, numbers: Sequence[int]) -> tuple[list[Finding], str]:
    """The paper's comparison: a run's ε sets its labels, and the baselines get as many."""
    figure, panels = new_grid(len(numbers))
    findings, rows = [], []
    for number, panel in zip(numbers, panels, strict=True):
        swept = {
            name: [lab.to_stop(number, f"swept-{name}", method, epsilon) for epsilon in EPSILONS]
            for name, method in SWEPT.items()
        }
        spent = {name: [round(p["labels"].mean()) for p in pieces] for name, pieces in swept.items()}
        labels = sorted(set(itertools.chain(*spent.values())))
        baselines = {name: lab.regret_at(number, name, labels) for name in BASELINES}
        for name, regrets in baselines.items():
            plot_band(panel, labels, regrets, name)
        for name, pieces in swept.items():
            own = np.column_stack([piece["regret"] for piece in pieces])
            rivals = {rule: each[:, np.searchsorted(labels, spent[name])] for rule, each in baselines.items()}
            plot_band(panel, spent[name], own, name)
            panel.plot(spent[name], own.mean(axis=0), "o", markersize=4, color=rule_style(name)["color"])
            rows.append([_title(number), name, *(_ratios(own, rival) for rival in rivals.values())])
            if name == "active-rank":
                findings += _equal_labels_findings(number, own, rivals)
        regret_axes(panel, "mean regret d∞")
        panel.set_title(f"Scenario {_title(number)}")
    legend_below(figure, panels[0])
    save_figure(figure, out / "ranking_equal_labels.png")
    caption = (
        "Mean regret over a baseline's, at equal labels. Each method runs at ε = "
        f"{', '.join(map(str, EPSILONS))}, and the baselines get its mean number of labels. As in the paper, "
        "passive sampling here draws each label's cell at random. active-rank has the aggressive preset with "
        f"the proof's radius of 6: the paper does not give its constants. Claims are judged at the {JUDGED} "
        "smallest ε."
    )
    return findings, f"{caption}\n\n{markdown_table(['scenario', 'method', *BASELINES], rows)}"


def _breast_cancer(out: Path, budget: int = 20_000) -> list[Finding]:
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
        Check(name, "The ROC curve agrees with scikit-learn's", agreement, agrees),
        Check(name, "The certificate bounds the true regret", outcome, is_bounded),
    ]


def run(out: Path, quick: bool) -> list[Finding]:
    """Quick mode takes scenario 4 alone, with 10 seeds."""
    numbers, seeds = ((4,), SEEDS[:10]) if quick else ((1, 2, 3, 4, 5), SEEDS)
    lab = _Lab(out / "ranking-cache", seeds)
    certifying, first_table = _certification(lab, out, numbers)
    comparing, second_table = _equal_labels(lab, out, numbers)
    write_atomically(out / "ranking.md", f"{first_table}\n\n{second_table}\n".encode())
    return [*certifying, *comparing, *_breast_cancer(out)]
