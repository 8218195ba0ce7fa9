"""The large plants, their bad simulators, and the bench that scores methods on them."""

import cloudpickle
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import approx_fprime

from benchmarks import large_peers
from benchmarks.large import Bench, plant_named, tune
from safebo import InputError, SafeBOError
from safebo.envs import make_task
from safebo.envs.large import battery, draw_plant, flattering, mirrored, noisy, steep
from safebo.experiments import sweep
from safebo.plotting.trials import plot_trials

NEEDS = {"coco-sphere": "cocoex", "coco-slope": "cocoex", "battery": "pybamm", "grid": "pandapower"}


def drawn(name, seed=2000, **sizes):
    pytest.importorskip(NEEDS.get(name, "numpy"))
    return draw_plant(name, seed, **sizes)


@pytest.mark.parametrize(
    ("name", "parameters", "limits", "first", "optimum"),
    [
        ("orbit", 24, 32, -0.393978, -0.05),
        ("laser", 40, 1, 0.298197, 1.0),
        ("losses", 16, 200, -0.971367, -0.0935024),
        ("sparse", 30, 1, 0.717869, 3.32237),
        ("coco-sphere", 20, 24, -1771.37, -916.516),
        ("coco-slope", 20, 9, -5239.56, -3415.49),
        ("battery", 6, 3, 1.25, 3.1496),
        ("grid", 18, 31, 1.269009, 7.9368),
    ],
)
def test_a_seed_always_draws_the_same_plant_and_starts_safely(name, parameters, limits, first, optimum):
    plant = drawn(name)
    values, task = plant.truth(plant.start), make_task(name)
    assert (task.domain.dims, len(task.model.limits), task.rounds) == (parameters, limits, 10 * parameters)
    assert_allclose([values[0], plant.optimum], [first, optimum], rtol=1e-5)
    assert plant.keeps_limits(values + 5 * plant.noise_std)
    assert plant.keeps_limits(values - 5 * plant.noise_std)
    sent = cloudpickle.loads(cloudpickle.dumps(task.simulator(2000)))
    assert_allclose(sent.function(plant.start, 7), plant.read(plant.start, 7))


def test_noise_has_its_stated_size_and_depends_on_the_trial_alone():
    plant = drawn("orbit")
    noise = np.array([plant.noise(trial) for trial in range(300)])
    assert_allclose(noise.std(axis=0), plant.noise_std, rtol=0.2)
    assert_allclose(plant.noise(5), noise[5])


def test_sizes_are_options_of_the_task():
    task = make_task("losses", magnets=40, monitors=7)
    assert (task.domain.dims, len(task.model.limits)) == (40, 7)
    with pytest.raises(InputError, match="magnets, monitors, score_every"):
        make_task("losses", dims=40)
    with pytest.raises(InputError, match="dims"):
        make_task("sparse", dims=5)


@pytest.mark.parametrize("name", NEEDS)
def test_a_missing_simulator_names_its_extra(name, monkeypatch):
    monkeypatch.setattr("safebo._extras.find_spec", lambda _: None)
    with pytest.raises(SafeBOError, match=rf"{NEEDS[name]} cannot be imported.*\[simulators\]"):
        make_task(name)


def test_the_best_charge_meets_the_anodes_limit_which_the_simpler_model_misjudges():
    plant = drawn("battery", heat=True)
    real, modelled = battery.truth(battery.BEST_SETTING), battery.model(battery.BEST_SETTING)
    assert real["charge"] == pytest.approx(5 * sum(battery.BEST_SETTING.values()) / 12)
    assert real["charge"] == pytest.approx(plant.optimum, abs=1e-3)
    assert real["anode"] == pytest.approx(0, abs=0.1)
    assert modelled["anode"] > 5
    assert 0 < plant.truth(plant.start)[plant.outputs.index("heat")] < real["heat"]


def test_the_grids_repeated_sensors_share_a_value_but_not_their_noise():
    plant = drawn("grid", repeats=10)
    pair = [plant.outputs.index(name) for name in ("line1", "line1_10")]
    assert len(plant.outputs) == 311
    assert np.ptp(plant.truth(plant.start)[pair]) == 0 < np.ptp(plant.read(plant.start, 0)[pair])


def test_the_bad_simulators_are_wrong_as_they_say():
    plant = drawn("orbit")
    start, far = plant.start, plant.start + 0.3
    slopes = approx_fprime(start, plant.model)
    for simulator, factor in ((mirrored, -1), (steep, 3), (flattering, 1)):
        assert_allclose(simulator(plant)(start), plant.model(start))
        assert_allclose(approx_fprime(start, simulator(plant)), factor * slopes, atol=1e-5)
    assert_allclose(flattering(plant)(far), [plant.model(far)[0], *plant.model(start)[1:]])
    scatter = np.array([noisy(plant)(start + 1e-9 * step) for step in range(300)])
    assert_allclose(scatter.std(axis=0), 20 * plant.noise_std, rtol=0.2)
    assert_allclose(noisy(plant)(start), scatter[0])
    with pytest.raises(InputError, match="no model"):
        mirrored(drawn("sparse"))


def test_the_bench_scores_by_the_truth():
    plant = plant_named("laser:dims=2", 1)
    grid = np.stack(np.meshgrid(*[np.linspace(0, 1, 101)] * 2), axis=-1).reshape(-1, 2)
    energies = np.array([plant.truth(point)[0] for point in grid])
    bench = Bench(plant, 1, trials=4)
    for point in (plant.start, grid[energies.argmin()], grid[energies.argmax()]):
        bench.read(point)
    run = bench.result()
    assert (run.trials_run, run.harm, run.early_gain, run.best_is_unsafe) == (3, 0.25, 0, False)
    assert run.gain == pytest.approx(1, abs=0.01)


def test_cobyqa_gets_one_reading_for_each_trial():
    bench = Bench(plant_named("laser:dims=2", 1), 1, trials=15)
    large_peers.cobyqa(bench)
    assert bench.result().trials_run == 15
    assert bench.result().gain > 0.5


@pytest.mark.filterwarnings("ignore::safebo.study.StudyWarning")
def test_a_sweep_on_a_plant_does_what_a_study_does():
    bench = Bench(plant_named("laser:dims=3", 1), 1, trials=6)
    tune(bench)
    run = sweep("laser", ["study"], seeds=[1], rounds=6, options={"dims": 3}).run("study", 1)
    assert_allclose(run.queries[:, 0], [point for point, _ in bench._read], atol=1e-6)
    assert np.ptp(run.queries, axis=0).max() > 0


@pytest.mark.filterwarnings("ignore::safebo.study.StudyWarning")
def test_a_sweeps_figure_shows_the_limits_that_came_nearest_to_breaking():
    results = sweep("losses", ["study"], seeds=[1], rounds=3, options={"magnets": 2, "monitors": 30})
    margins = 1 - results.run("study", 1).readings[:, 0, 1:]
    tightest = (margins / margins[0]).min(axis=0).argmin() + 1
    labels = [panel.get_ylabel() for panel in plot_trials(results).axes]
    assert len(labels) == 5
    assert labels[:2] == ["output 0 (objective)", f"output {tightest} (constraint)"]
