"""Runs here share one shape, 20 seeds of 16 cells, so that each stage compiles once."""

import csv
import functools
import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from safebo import InputError
from safebo.bandit import METHODS, Certified, Method, regret, scores_of, simulate
from safebo.bandit.active_rank import neighbour_weight
from safebo.cli import main, rank
from safebo.envs.ranking import scenario

SEEDS = 20
EXPECTED_LABELS = {
    1: {"active-rank-proof": 7.7e7, "active-rank": 5.3e5, "certified": 8.5e4, "passive": 1.3e5},
    4: {"active-rank-proof": 1.1e7, "active-rank": 6.1e4, "certified": 1.6e4, "passive": 2.4e4},
}


@functools.cache
def to_stop(number, method):
    return simulate(scenario(number), method, seeds=SEEDS)


@pytest.mark.parametrize("number", [1, 4])
def test_labels_match_an_independent_implementation_and_no_run_fails(number):
    for method, expected in EXPECTED_LABELS[number].items():
        runs = to_stop(number, method)
        assert runs.labels.mean() == pytest.approx(expected, rel=0.15)
        assert set(runs.status) == {"finished"}
        assert (runs.regret <= np.minimum(runs.certificate, 0.05)).all()
    assert to_stop(number, "active-rank").labels.mean() > 3 * to_stop(number, "certified").labels.mean()


def test_the_proof_preset_pays_for_one_population_label_a_round():
    runs = to_stop(4, "active-rank-proof")
    np.testing.assert_array_equal(runs.labels, runs.counts.sum(axis=1) + runs.counts.max(axis=1))


@pytest.mark.parametrize("method", METHODS)
def test_every_method_keeps_to_the_budget_and_its_certificate_holds_throughout(method):
    weights = np.arange(1, 17)
    runs = simulate(scenario(4), method, weights=weights, budget=777, seeds=SEEDS, checkpoints=[5, 100])
    assert (runs.labels == 777).all()
    assert set(runs.status) == {"budget"}
    assert (runs.regret_curve <= runs.certificate_curve).all()
    assert runs.regret.mean() < runs.regret_curve[:, 0].mean()
    assert runs.regret[3] == regret(scores_of(runs.ranking[3]), scenario(4), weights / weights.sum())


def test_baselines_spend_where_they_should():
    def counts(method, **settings):
        return simulate(scenario(4), method, budget=8000, seeds=SEEDS, **settings).counts.mean(axis=0)

    weights = np.arange(1, 17)
    np.testing.assert_allclose(counts("passive", weights=weights), 8000 * weights / weights.sum(), rtol=0.02)
    near_half = counts("active-classification")
    assert near_half.argmax() == 8  # The cell whose rate is 1/2.
    assert near_half[0] < near_half[8] / 50
    naive = counts("naive")
    assert naive[8] / naive[0] == pytest.approx(0.25 / 0.09, rel=0.2)  # In proportion to the variances.


def test_favouring_saves_labels_with_unequal_weights():
    run = functools.partial(simulate, scenario(4), weights=np.tile([1, 1, 1, 20], 4), seeds=SEEDS)
    assert run(Certified()).labels.mean() < 0.85 * run(Certified(favour=False)).labels.mean()


def test_a_seed_does_not_depend_on_its_company():
    runs = simulate(scenario(4), seeds=range(SEEDS + 9, 9, -1))
    np.testing.assert_array_equal(runs.counts[:9:-1], to_stop(4, "certified").counts[10:])


def test_a_method_of_ones_own_cannot_corrupt_the_counts():
    class Careless(Method):
        def wanted(self, state, certificate):
            return jnp.zeros(16).at[:3].set(jnp.array([jnp.nan, -4, 99.5]))

    runs = simulate(scenario(4), Careless(), budget=216, seeds=SEEDS)
    np.testing.assert_array_equal(runs.counts[0], [1, 1, 201] + [1] * 13)


@pytest.mark.parametrize("cells", [16, 200])
def test_neighbour_weight_for_few_cells_and_for_many(cells):
    generator = np.random.default_rng(0)
    values, weights = generator.integers(32, size=cells) / 32, generator.random(cells)
    expected = [
        np.delete(weights * (abs(values - value) <= 0.125), i).sum() for i, value in enumerate(values)
    ]
    np.testing.assert_allclose(jax.jit(neighbour_weight)(values, weights, 0.125), expected, atol=1e-12)


@pytest.mark.parametrize(
    "settings",
    [{"seeds": 0}, {"seeds": []}, {"seeds": [-1]}, {"checkpoints": [9, 3]}, {"budget": 0.5}, {"epsilon": 1}],
)
def test_bad_settings(settings):
    with pytest.raises(InputError, match=next(iter(settings))):
        simulate(scenario(4), **settings)


@pytest.fixture
def command(monkeypatch, capsys, tmp_path):
    monkeypatch.setattr(rank, "configure_jax", lambda: None)  # It would turn on a cache for later tests.

    def run(*arguments):
        code = main(["rank", "--seeds", str(SEEDS), "--out", str(tmp_path / "out"), *arguments])
        return code, *capsys.readouterr()

    return run


def test_the_command_writes_what_it_reports(command, tmp_path):
    code, out, _ = command("swapped", "--methods", "certified,passive", "--budget", "1e5", "--json")
    report = json.loads(out)["methods"]
    with (tmp_path / "out/summary.csv").open() as file:
        labels = [int(row["labels"]) for row in csv.DictReader(file) if row["method"] == "certified"]
    assert (code, len(labels), report["certified"]["finished"]) == (0, SEEDS, SEEDS)
    assert np.mean(labels) == report["certified"]["labels"] < report["passive"]["labels"]
    for name in ("regret", "roc", "labels"):
        assert (tmp_path / f"out/{name}.png").read_bytes().startswith(b"\x89PNG")


def test_the_command_ends_plainly_on_all_zero_rates(command):
    code, out, _ = command(",".join("0" * 16), "--methods", "certified", "--budget", "500")
    assert code == 0
    assert "Every rate is 0" in out
    assert out.splitlines()[1].split() == ["certified", "500", "0.0000", "1.0000", "0/20", "0/20"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["9"], "Unknown scenario"),
        (["0.1,x"], "Cannot read the rates"),
        (["0.1,1.5"], "probabilities from 0 to 1"),
        (["--methods", "certifed"], "Did you mean 'certified'"),
        (["--weights", "1,2"], "each of the 16 cells"),
        (["--delta", "0"], "between 0 and 1"),
        (["--budget", "nan"], "--budget"),
    ],
)
def test_the_command_refuses_mistakes_in_one_line(command, tmp_path, arguments, message):
    code, _, error = command(*arguments)
    assert (code, error.count("\n")) == (1, 1)
    assert message in error
    assert not (tmp_path / "out").exists()


def test_the_command_leaves_other_results_alone(command, tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out/summary.csv").write_text("mine")
    assert "did not write" in command()[2]
    assert (tmp_path / "out/summary.csv").read_text() == "mine"


def test_checkpoints_must_be_listed():
    with pytest.raises(InputError, match="List the numbers"):
        simulate([0.1, 0.5], checkpoints=100)
