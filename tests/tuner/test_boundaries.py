"""What trips, breaches and kinks take away from the safe set."""

import numpy as np
import pytest

from safebo import constants
from safebo.rules import SafeUCB
from safebo.tuner import Batch
from tests.tuner.problems import BOX, NOISE, SEEDS, truth, tuner_on

ANGLES = np.linspace(0, 2 * np.pi, 12, endpoint=False)
CIRCLE = np.column_stack([np.cos(ANGLES), np.sin(ANGLES)])


def after(points, change=lambda readings: None, *, learned):
    tuner, points = tuner_on(BOX, SafeUCB(), learned=learned), np.vstack([SEEDS, points])
    readings = truth(points) + np.random.default_rng(0).normal(0, NOISE, (len(points), 3))
    change(readings)
    tuner.tell(Batch(*each) for each in zip(points[:, None], readings[:, None], strict=True))
    return tuner


@pytest.mark.parametrize("trips", [1, 2])
def test_trips_among_good_trials_mark_a_hole(trips):
    centre = np.array([0.35, 0.1])
    points = np.vstack([centre + 0.35 * CIRCLE, centre + 0.1 * CIRCLE[:trips]])
    tuner = after(points, lambda readings: readings[-trips:].fill(np.nan), learned=False)
    inside, *outside = tuner.knowledge.boundaries.chance_beyond(np.vstack([centre, points[:12]]))
    assert inside > (constants.TRIP_RISK if trips == 2 else constants.TRIP_RISK_OF_BEST)
    assert max(outside) < 1e-9
    assert tuner.view(centre[None]).safe[0]  # No output shows the hole.


def test_a_breach_next_to_the_seed_leaves_the_seed_and_halves_the_steps():
    def breach(readings):
        readings[-1, 1] = -30

    points = np.array([[0, 0], [0, 0], [0.02, 0]])
    tuner = after(points, breach, learned=True)
    view = tuner.view(np.array([[0, 0], [-0.009, 0], [-0.011, 0], [0.015, 0]]))
    assert view.safe[0]
    assert view.barred.tolist() == [False, False, False, True]
    assert view.in_reach.tolist() == [True, True, False, False]
    assert after(points[:2], learned=True).view(np.array([[-0.011, 0]])).in_reach[0]


def test_only_the_output_whose_forecast_was_far_out_gets_heavy_tails_and_its_kink_is_taken():
    def kink(readings):
        readings[-2, 1] -= 0.5

    points = np.vstack([0.1 * CIRCLE, 0.2 * CIRCLE, 0.3 * CIRCLE, [[0.35, 0]], SEEDS])
    smooth, kinked = after(points, learned=True), after(points, kink, learned=True)
    assert abs(kinked.trials.deviations[-2, 1]) > constants.SURPRISE
    assert kinked.trials.taken.all()
    assert smooth.surrogate.most_freedom[1] > 7
    assert kinked.surrogate.most_freedom[1] < 5 < 20 < kinked.surrogate.most_freedom[2]
