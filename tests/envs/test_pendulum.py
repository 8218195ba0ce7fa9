import pytest


def test_the_pendulum_improves_on_its_seed_within_the_limit():
    pytest.importorskip("gymnasium")
    from benchmarks import pendulum

    study = pendulum.tune(seed=0, trials=25, rule="vtl")
    cost, peak_speed = pendulum.check(study.best().params, repeats=3)
    assert cost < 0.6 * pendulum.check(pendulum.SAFE_SEED, repeats=3)[0]
    assert peak_speed <= pendulum.SPEED_LIMIT
