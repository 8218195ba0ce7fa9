"""Methods, and what a run records beyond its regret."""

import dataclasses
import shutil
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import safebo
from safebo import InputError, plotting
from safebo.cli._results import report
from safebo.envs import make_task
from safebo.experiments import Method, Results, build_optimizer, load_results, sweep
from safebo.experiments.fingerprint import fingerprint
from safebo.experiments.randomness import world_of
from safebo.experiments.results import Part
from safebo.kernels import RBF
from safebo.safety import ConfidenceBounds, LipschitzBounds, NoGate

STORED = Path(__file__).parent / "stored" / "format-1"
ARGUMENTS = {"task": "bumps-1d", "seeds": 3, "rounds": 12}


def test_a_method_overrides_the_sweep_which_overrides_the_task():
    task, prior = make_task("bumps-1d"), safebo.Prior(RBF(0.5), 0.2)
    method = Method("safeopt", beta=2.0, priors=[prior], search=safebo.LineSearch(size=7))
    optimizer = build_optimizer(task, method, beta=4.0)
    assert (optimizer.width.beta, optimizer.model.priors, optimizer.search.size) == (2.0, (prior,), 7)
    assert isinstance(optimizer.certificate, LipschitzBounds)
    assert build_optimizer(task, Method("safeopt"), beta=4.0).width.beta == 4.0
    gated = build_optimizer(task, Method("eic", certificate="safebo.safety:ConfidenceBounds"))
    assert type(gated.certificate) is ConfidenceBounds


def test_an_ablation_shares_a_folder_and_a_figure(tmp_path):
    methods = ["random", Method("random", beta=2.0), Method("random", beta=2.0, name="bold")]
    sweep(**ARGUMENTS, rules=methods, out=tmp_path)
    results = load_results(tmp_path)
    changes = {row["rule"]: row["changes"] for row in results.summary()}
    assert changes == {"random": "", "random (beta=2)": "beta=2", "bold": "beta=2"}
    legend = [text.get_text() for text in plotting.plot_violations(results).legends[0].get_texts()]
    assert [text.split(":")[0] for text in legend] == ["random", "random (beta=2)", "bold (beta=2)"]
    everywhere = sweep(**ARGUMENTS, rules="random", beta=2.0)
    assert (everywhere.rules, everywhere.changes("random")) == (("random",), "beta=2")
    assert_array_equal(results["bold"].queries, everywhere["random"].queries)
    assert (results["bold"].safe_size > results["random"].safe_size).all()
    sweep(**ARGUMENTS, rules=Method("random"), out=tmp_path, progress=pytest.fail)
    with pytest.raises(InputError, match="'bold' has changed"):
        sweep(**ARGUMENTS, rules=Method("random", beta=2.5, name="bold"), out=tmp_path)


def test_a_run_on_a_box_keeps_readings_values_depths_and_metrics():
    def truth(x):
        return jnp.array([x[0], 0.5 - x[0]])

    def metrics(belief, truth):
        return {"error": jnp.abs(truth[0] - belief.points[:, 0]).max()}

    prior = safebo.Prior(RBF(0.5), 0.05)
    model = safebo.Model([prior, prior], [safebo.Limit(1, at_least=0.0)])
    search = safebo.LineSearch(size=9, refine=False)
    world = safebo.World(truth, [[0.1]], 0.5)
    task = safebo.Task(safebo.Box([0], [1]), model, world, search=search, metrics=metrics, harm_from=4)
    results = sweep(task, Method("random", certificate=NoGate(), name="wild"), seeds=1, rounds=20)
    run, (row,) = results.run("wild"), results.summary()
    x = run.queries.ravel()
    assert_allclose(run.values[:, 0], np.column_stack([x, 0.5 - x]))
    assert np.std(run.readings - run.values) == pytest.approx(0.05, rel=0.3)
    assert_allclose(run.depth.ravel(), np.maximum(x - 0.5, 0))
    assert_allclose(run.cumulative_regret, np.cumsum(0.5 - x), atol=1e-12)
    start, end = 0.5 - run.first_regret, run.recommendations[-1, 0]
    expected = [np.mean(x[4:] > 0.5), x.max() - 0.5, (end - start) / (0.5 - start), 0]
    assert [row[name] for name in ("harm", "max_depth", "gain", "error")] == pytest.approx(expected)


def test_a_sweep_that_never_leaves_its_seeds_says_so(capsys, tmp_path):
    def timid(belief, key):
        return 1.0 * (jnp.arange(len(belief.points)) == 340)

    results = sweep(**ARGUMENTS, rules=["random", Method("random", beta=1e3, name="wide"), timid])
    stuck = {row["rule"]: (row["stuck"], row["status"]) for row in results.summary()}
    assert stuck == {
        "random": ("", "ok"),
        "wide": ("nothing_certified", "ok"),
        "timid": ("rule_stayed", "ok"),
    }
    report(results, tmp_path, [], as_json=False)
    assert "wide: 3 of 3 runs never left the seed: no other point could be" in capsys.readouterr().out


def test_runs_of_the_release_mix_with_new_ones(tmp_path):
    old = load_results(shutil.copytree(STORED, tmp_path / "old"))
    assert old["eic"].readings is None
    new = dataclasses.replace(old["eic"], depth=np.ones((2, 6, 1)), tripped=np.ones((2, 6, 1), bool))
    parts = [
        Part("eic", np.array(seeds), runs, {}, {}) for seeds, runs in (([0, 1], old["eic"]), ([2, 3], new))
    ]
    rows = Results(old.settings, old.problem, parts).summary()
    assert_array_equal([[row["max_depth"], row["trips"]] for row in rows[1:3]], [[np.nan, 0], [1, 6]])


def test_a_field_that_was_added_later_counts_once_it_is_set():
    task = make_task("bumps-1d")
    assert fingerprint(task) != fingerprint(dataclasses.replace(task, harm_from=3))


def test_worlds_and_noise_do_not_depend_on_jaxs_choice_of_random_bits():
    task = make_task("island-2d")
    found = []
    for partitionable in (True, False):
        with jax.threefry_partitionable(partitionable):
            seeds = [world_of(task, seed).seeds for seed in range(3)]
            found.append((seeds, sweep(**ARGUMENTS, rules="random", threads=1)["random"].readings))
    jax.tree.map(assert_array_equal, *found)


def test_setting_up_needs_no_cpu_backend(monkeypatch):
    def without_cpu(backend=None):
        if backend is not None:
            raise RuntimeError(f"Unknown backend {backend}")
        return jax.devices()

    def set_up():
        optimizer = build_optimizer(make_task("gp-sample"), "safeopt")
        return optimizer, make_task("region-extrapolation").references

    expected = set_up()
    monkeypatch.setattr(jax, "local_devices", without_cpu)
    jax.tree.map(assert_array_equal, jax.tree.leaves(set_up()), jax.tree.leaves(expected))
