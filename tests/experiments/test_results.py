"""Summaries of made-up runs."""

import pytest
from scipy.stats import sem

from safebo import InputError, plotting
from tests.experiments.made_up import made_up


def test_summaries():
    rows = made_up().summary()
    columns = ("seed", "final_regret", "mean_regret", "violations", "status", "spread")
    assert [[row[name] for name in columns] for row in rows] == [
        [0, 0.0, 2.0, 2, "ok", 1.0],
        [1, 1.0, 2.0, 0, "ok", 1.0],
        [5, 6.0, 6.0, 1, "no_finite_score", 1.0],
    ]
    (row,) = made_up().overview()
    assert (row["final_regret"], row["final_regret_error"]) == pytest.approx((7 / 3, sem([0, 1, 6])))
    assert (row["violations"], row["violating_runs"], row["unsafe_final_recommendations"]) == (3, 2, 1)
    assert row["statuses"] == {"ok": 2, "no_finite_score": 1}


def test_one_run_is_found_by_its_seed():
    assert made_up().run("mine", 5).regret.tolist() == [6, 6, 6]
    with pytest.raises(InputError, match="seed 2"):
        made_up().run("mine", 2)
    with pytest.raises(InputError, match="no picture"):
        plotting.plot_sets(made_up(), seed=1)
