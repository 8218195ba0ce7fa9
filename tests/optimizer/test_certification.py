"""Ways in which an uncertified point could slip through the gate."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from safebo import Box, Finite, InputError, Limit, LineSearch, Model, Optimizer, Prior, Status, grid
from safebo._pytrees import replace
from safebo.confidence import ScheduledWidth, TheoryWidth
from safebo.kernels import RBF
from safebo.rules import Uncertainty
from safebo.safety import KnownRegion
from tests.optimizer.problems import ask, init, tell

KEY = jax.random.key(0)
LINE, MIDDLE = grid([0.0], [1.0], 101), np.array([0.5])
MODEL = Model([Prior(RBF(0.3), 0.1)], [Limit(0, at_least=0.0)])
SMALL = Optimizer(LINE, MODEL, Uncertainty(), capacity=2)
BOX = Optimizer(Box([0.0], [1.0]), MODEL, Uncertainty(), capacity=2, search=LineSearch(size=9, refine=False))


def safe_rows(state):
    return np.flatnonzero(state.belief.safe).tolist()


def test_a_beta_that_is_no_positive_number_certifies_nothing_for_that_round():
    betas = ScheduledWidth(lambda round: jnp.array([-jnp.inf, jnp.nan, 0.0, 2.0])[jnp.minimum(round, 3)])
    optimizer = Optimizer(LINE, MODEL, Uncertainty(), beta=betas, capacity=3)
    state = init(optimizer, MIDDLE[None])
    for _ in range(3):
        assert safe_rows(state) == [50]
        state, _ = tell(optimizer, state, MIDDLE, np.ones(1))
    objective = state.belief.objective
    assert_allclose(objective.lower, objective.mean - 2 * objective.std)


@pytest.mark.parametrize(
    ("beta", "message"),
    [(ScheduledWidth(lambda round: -1.0), "above zero"), (TheoryWidth(np.ones(3)), "one per output")],
)
def test_a_width_that_cannot_work_is_refused(beta, message):
    with pytest.raises(InputError, match=message):
        Optimizer(LINE, MODEL, Uncertainty(), beta=beta)


@pytest.mark.parametrize(("dtype", "noise"), [(np.float64, 1e-10), (np.float32, 1e-5)])
def test_bounds_hold_when_the_noise_is_below_rounding(dtype, noise):
    points = LINE.points.astype(dtype)
    truth = 0.9 * np.exp(-((points - 0.5) ** 2) / 0.08) - 0.5 * np.exp(-((points - 0.9) ** 2) / 0.08)
    model = Model([Prior(RBF(0.2), noise)], MODEL.limits)
    optimizer = Optimizer(
        Finite(points), model, Uncertainty(), beta=TheoryWidth(2.0), capacity=60, representation="exact"
    )
    state = init(optimizer, points[50:51])
    for _ in range(60):
        state, proposal = ask(optimizer, state, KEY)
        state, report = tell(optimizer, state, proposal, truth[proposal.index])
        assert (proposal.status, report.crossed) == (Status.OK, False)
        assert truth[np.asarray(state.belief.safe)].min() >= 0
    assert len(safe_rows(state)) > 40


def test_in_float32_a_seed_or_a_reading_means_one_point_of_a_fine_grid():
    points = np.linspace(2400, 2400.1, 101, dtype=np.float32)[:, None]
    optimizer = Optimizer(Finite(points), MODEL, Uncertainty(), capacity=2)
    state = init(optimizer, points[50:51])
    assert safe_rows(state) == [50]
    assert tell(optimizer, state, points[50], np.ones(1))[0].belief.posteriors[0].latest.index == 50


def test_padding_far_away_vouches_for_nothing():
    rows = np.array([[0.1], [0.5], [1e20], [np.inf], [np.nan]])
    moved = jax.jit(Optimizer.move)(BOX, init(BOX, MIDDLE[None]), rows)
    assert safe_rows(moved) == [1]
    assert moved.belief.valid.tolist() == [True, True, True, False, False]


def test_on_a_box_a_breach_that_the_model_refused_still_bars_its_point():
    state, report = tell(BOX, init(BOX, MIDDLE[None]), MIDDLE, np.array([-np.inf]))
    assert report.status == Status.BAD_READING
    assert ask(BOX, state, KEY)[1].status == Status.NO_SAFE_POINT


def test_nothing_is_proposed_once_there_is_no_room_to_remember_a_breach():
    state = init(BOX, MIDDLE[None])
    for point in np.linspace(0, 0.1, len(state.breaches.points)):
        state, _ = tell(BOX, state, np.array([point]), np.array([-np.inf]))
    assert ask(BOX, state, KEY)[1].status == Status.OK
    state, _ = tell(BOX, state, MIDDLE, np.array([-np.inf]))
    assert ask(BOX, state, KEY)[1].status == Status.FULL


def test_a_jitted_init_that_loses_a_reading_proposes_nothing():
    state = init(SMALL, None, LINE.points[50:53], np.array([[1.0], [1.0], [-3.0]]))
    for proposal in (ask(SMALL, state, KEY)[1], SMALL.recommend(state)):
        assert (proposal.status, proposal.index) == (Status.FULL, -1)


def test_small_breaches_that_add_up_end_a_seed():
    state = init(SMALL, MIDDLE[None])
    for expected in ([50], []):  # 0.25 is 2.5 deviations of one reading, and 3.5 of the mean of two.
        state, _ = tell(SMALL, state, MIDDLE, np.array([-0.25]))
        assert safe_rows(state) == expected


def test_a_proposal_whose_point_was_edited_is_not_read_at_its_old_row():
    state, proposal = ask(SMALL, init(SMALL, MIDDLE[None]), KEY)
    state, report = tell(SMALL, state, replace(proposal, point=jnp.array([0.9])), np.ones(1))
    assert (report.status, state.history.count) == (Status.OFF_DOMAIN, 0)


def test_a_batch_beyond_the_capacity_says_so():
    state = init(SMALL, MIDDLE[None])
    assert jax.jit(Optimizer.ask_batch, static_argnums=3)(SMALL, state, KEY, 4)[1].status.tolist() == [
        0,
        0,
        0,
        4,
    ]
    assert ask(SMALL, state, KEY, pending=LINE.points[:3])[1].status == Status.FULL


@pytest.mark.parametrize("contains", [lambda x: x[0] < 0.025, lambda x: x < 0.025, lambda x: 0.025 - x[0]])
def test_a_known_region_is_a_truth_value_or_a_margin(contains):
    assert safe_rows(init(replace(SMALL, certificate=KnownRegion(contains)))) == [0, 1, 2]


def test_a_known_region_with_several_values_for_a_point_is_refused():
    with pytest.raises(InputError, match="one truth value"):
        init(replace(SMALL, certificate=KnownRegion(lambda x: jnp.tile(x, 2) < 1)))
