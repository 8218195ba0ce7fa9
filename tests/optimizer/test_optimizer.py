import re

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from safebo import (
    Box,
    Finite,
    InputError,
    Limit,
    LineSearch,
    Lipschitz,
    Model,
    Optimizer,
    Prior,
    ScheduledWidth,
    Status,
    grid,
)
from safebo._blocks import best_of
from safebo._pytrees import replace
from safebo.kernels import RBF, Matern52
from safebo.rules import VTL, Uncertainty
from safebo.rules.registry import build_rule
from safebo.safety import BoundedNoise, NoGate
from tests.optimizer.oracle import best
from tests.optimizer.problems import POINTS, Twin, ask, init, tell

KEY = jax.random.key(0)
LINE = grid([0.0], [1.0], 101)
ONE = Model([Prior(RBF(0.3), 0.1)], [Limit(0, at_least=0.0)])
TWO = Model([Prior(RBF(0.3), 0.1)] * 2, [Limit(1, at_least=0.0)])
PLAIN = Optimizer(LINE, TWO, VTL(), capacity=3)
MIDDLE = np.array([0.5])


def test_with_nothing_safe_there_is_a_status_and_no_point():
    _, proposal = ask(PLAIN, init(PLAIN), KEY)
    assert (proposal.status, proposal.index) == (Status.NO_SAFE_POINT, -1)
    assert np.isnan(proposal.point).all()


def test_a_seed_counts_until_a_reading_clearly_breaks_its_limit():
    state = init(PLAIN, MIDDLE[None])
    assert ask(PLAIN, state, KEY)[1].index == 50
    within_noise, _ = tell(PLAIN, state, MIDDLE, np.array([0.0, -0.2]))
    assert within_noise.belief.safe[50]
    broken, _ = tell(PLAIN, state, MIDDLE, np.array([0.0, -0.4]))
    assert ask(PLAIN, broken, KEY)[1].status == Status.NO_SAFE_POINT
    contradicted, _ = tell(PLAIN, broken, MIDDLE, np.array([0.0, 9.0]))
    assert contradicted.belief.safe[49]
    assert not contradicted.belief.safe[50]


def test_crossed_bounds_are_reported_and_restarted():
    state, report = tell(PLAIN, init(PLAIN, MIDDLE[None]), MIDDLE, np.array([0.0, 1.0]))
    assert not report.crossed
    state, report = tell(PLAIN, state, MIDDLE, np.array([3.0, 1.0]))
    objective = state.belief.objective
    assert report.crossed
    assert_allclose(objective.upper, objective.mean + 3 * objective.std)


@pytest.mark.parametrize(
    ("point", "reading", "status"),
    [
        (0.5, [np.inf, 1.0], Status.BAD_READING),
        (0.5, [np.nan, 1.0], Status.BAD_READING),
        (0.505, [1.0, 1.0], Status.OFF_DOMAIN),
        (np.nan, [1.0, 1.0], Status.OFF_DOMAIN),
        (0.5, [np.nan, np.nan], Status.OK),
    ],
)
def test_a_reading_that_cannot_be_used_changes_nothing(point, reading, status):
    before = init(PLAIN, MIDDLE[None])
    after, report = tell(PLAIN, before, np.array([point]), np.array(reading))
    assert (report.status, after.history.count) == (status, 0)
    assert_array_equal(after.belief.objective.mean, before.belief.objective.mean)
    assert_array_equal(after.belief.objective.variance, before.belief.objective.variance)


def test_whether_a_point_is_accepted_does_not_depend_on_the_rule():
    optimizer = Optimizer(LINE, TWO, Uncertainty(), capacity=3)
    state = init(optimizer, MIDDLE[None])
    assert tell(optimizer, state, np.array([0.505]), np.ones(2))[1].status == Status.OFF_DOMAIN
    statuses = []
    for _ in range(4):
        before = state
        state, report = tell(optimizer, state, MIDDLE, np.ones(2))
        statuses.append(report.status)
    assert statuses == [0, 0, 0, Status.FULL]
    assert_array_equal(state.belief.posteriors[0].projection, before.belief.posteriors[0].projection)


@pytest.mark.parametrize("kind", ["smooth", "rough"])
def test_a_batch_is_greedy_and_never_enlarges_the_safe_set(kind):
    twin = Twin(kind)
    optimizer, dense = replace(twin.optimizer, rule=VTL()), twin.dense
    state = replace(twin.state, rule_memory=jax.jit(VTL.init)(VTL(), twin.state.belief))
    _, batch = jax.jit(Optimizer.ask_batch, static_argnums=3)(optimizer, state, KEY, 4)
    safe, targets, expected = dense.safe, dense.maximizers, []
    for _ in range(4):
        expected.append(best(dense.vtl(targets), safe))
        dense.tell(expected[-1:], [dense.mean[:, expected[-1]]])
    assert batch.index.tolist() == expected
    pending = np.concatenate([POINTS[expected[:2]], np.full((1, 2), np.nan)])
    assert ask(optimizer, state, KEY, pending=pending)[1].index == expected[2]


def test_allowed_narrows_the_choice_and_cannot_widen_it():
    state, _ = tell(PLAIN, init(PLAIN, MIDDLE[None]), MIDDLE, np.array([0.0, 1.0]))
    assert ask(PLAIN, state, KEY, allowed=np.isin(np.arange(101), [0, 51]))[1].index == 51
    assert ask(PLAIN, state, KEY, allowed=np.arange(101) == 0)[1].status == Status.NO_SAFE_POINT


def test_a_plain_function_is_a_rule_and_only_no_gate_lets_it_out():
    def rightmost(belief, key):
        return belief.points[:, 0]

    for certificate, expected in ((None, 50), (NoGate(), 100)):
        optimizer = Optimizer(
            LINE,
            ONE,
            rightmost,
            beta=ScheduledWidth(lambda round: 2.0 + round),
            certificate=certificate,
            capacity=1,
        )
        state = init(optimizer, MIDDLE[None])
        assert (state.belief.beta, ask(optimizer, state, KEY)[1].index) == (2.0, expected)


def test_bounded_noise_certifies_a_ball_whatever_the_prior():
    model = Model([Prior(RBF(100.0), 0.001, mean=50.0)], [Limit(0, at_least=0.3)])
    optimizer = Optimizer(LINE, model, Uncertainty(), certificate=BoundedNoise(3.0, 0.1), capacity=2)
    # (1 - 0.1 - 0.3) / 3 = 0.2; the last digit keeps rounding from deciding the end points.
    safe = init(optimizer, None, MIDDLE[None], np.array([[1.000001]])).belief.safe
    assert np.flatnonzero(safe).tolist() == list(range(30, 71))


def test_float32_points_stay_float32():
    optimizer = Optimizer(Finite(np.float32(LINE.points)), TWO, VTL(), capacity=3)
    state, proposal = ask(optimizer, init(optimizer, MIDDLE[None]), KEY)
    state, _ = tell(optimizer, state, proposal, np.ones(2))
    assert state.belief.bounds.lower.dtype == state.belief.posteriors[0].root.dtype == np.float32


def walk(optimizer, truth, seed, rounds):
    state, points = init(optimizer, seed[None], seed[None], truth(seed)[None]), []
    for round in range(rounds):
        state, proposal = ask(optimizer, state, jax.random.key(round))
        points.append(np.asarray(proposal.point))
        state, report = tell(optimizer, state, proposal, truth(points[-1]))
        assert report.status == proposal.status == Status.OK
    return np.array(points)


def test_refining_gets_past_a_line_too_coarse_for_the_lengthscale():
    model = Model([Prior(Matern52(0.01), 0.01)], [Limit(0, at_least=0.0)])

    def spread(refine):
        search = LineSearch("coordinate", size=10, refine=refine)
        optimizer = Optimizer(Box([0.0], [100.0]), model, VTL(), capacity=16, search=search)
        return np.ptp(walk(optimizer, lambda point: np.full(1, 2.0), np.array([50.3]), 15))

    assert spread(refine=False) == 0
    assert spread(refine=True) > 0.03


def test_gradient_lines_climb_out_of_a_corner_and_stay_in_the_box():
    def truth(point):
        return np.array([point @ [1.0, 0.02, 1.0] - 4, 2.0])

    model = Model([Prior(RBF([1.0, 50.0, 1.0]), 0.02)] * 2, [Limit(1, at_least=0.0)])
    box = Box([0.0, 0.0, 3.0], [1.0, 50.0, 3.0])
    optimizer = Optimizer(
        box, model, Uncertainty(), capacity=21, search=LineSearch("gradient", size=20, refine=False)
    )
    points = walk(optimizer, truth, box.low, 20)
    assert box.contains(points).all()
    assert max(truth(point)[0] for point in points) > 0.8


def test_a_proposal_from_an_earlier_line_is_read_where_it_was():
    optimizer = Optimizer(
        Box([0.0], [1.0]), ONE, Uncertainty(), capacity=3, search=LineSearch(size=20, refine=False)
    )
    state, early = ask(optimizer, init(optimizer, MIDDLE[None], MIDDLE[None], np.ones((1, 1))), KEY)
    state, report = tell(optimizer, state, replace(early, index=early.index + 3), np.ones(1))
    assert report.status == Status.OK
    assert_array_equal(state.belief.posteriors[0].read_points[1], early.point)


search = jax.jit(lambda ceiling, scores: best_of(ceiling, 3, lambda block: scores[block]))


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: Prior(RBF(1.0), 0.0), "noise_std must be above zero"),
        (lambda: Prior(RBF(-1.0), 0.1), "lengthscale must be above zero"),
        (lambda: Prior("rbf", 0.1), "kernel must be a Kernel"),
        (lambda: Finite(np.arange(3.0)), "use points[:, None]"),
        (lambda: Finite([[np.nan]]), "points holds NaN"),
        (lambda: Box([1.0], [0.0]), "exceeds high"),
        (lambda: grid([0] * 6, [1] * 6, 1000), "GB"),
        (lambda: Limit(0), "at_least, at_most or both"),
        (lambda: Limit(0, at_least=1, at_most=0), "must be below"),
        (lambda: Model(ONE.priors, [Limit(1, at_least=0)]), "Output 1 has no prior"),
        (lambda: Optimizer(LINE, ONE, VTL), "A rule is an object"),
        (lambda: Optimizer(LINE, ONE, VTL(), beta=0), "beta must be above zero"),
        (lambda: Optimizer(LINE.points, ONE, VTL()), "domain must be Finite"),
        (
            lambda: Optimizer(LINE, Model([Prior(RBF(), lambda x: x[0])]), VTL()),
            "noise_std must be above zero",
        ),
        (lambda: Optimizer(LINE, Model([Prior(RBF([1, 2]), 0.1)]), VTL()), "2 lengthscales"),
        (lambda: Optimizer(LINE, ONE, VTL(), capacity=10**7, representation="exact"), "GB"),
        (lambda: PLAIN.init([[0.505]]), "not in the domain"),
        (lambda: PLAIN.init([0.5]), "one point per row"),
        (lambda: PLAIN.tell(init(PLAIN), MIDDLE, [1.0]), "readings must have shape (2,)"),
        (
            lambda: replace(PLAIN, rule=Uncertainty()).ask(init(PLAIN), KEY, allowed=np.ones(3, bool)),
            "one entry per point",
        ),
        (lambda: LineSearch("diagonal"), "Unknown direction"),
        (lambda: Lipschitz(-1.0), "zero or more"),
        (lambda: build_rule("vlt"), "Unknown rule 'vlt'"),
        (lambda: build_rule("VTL"), "Did you mean 'vtl'?"),
        (lambda: build_rule("safeopt"), "needs Lipschitz constants"),
        (lambda: build_rule("nowhere:Rule"), "Cannot load"),
    ],
)
def test_bad_input_gets_one_clear_line(mistake, message):
    with pytest.raises(InputError, match=re.escape(message)) as error:
        mistake()
    assert "\n" not in str(error.value)
