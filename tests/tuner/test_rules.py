"""Every gated rule and every search really runs under the tuner, and keeps to its gate."""

import numpy as np
import pytest

from safebo import LineSearch, Lipschitz, Status, constants
from safebo.gp.snapshots import MOST_DENSE_POINTS
from safebo.rules import SafeUCB
from safebo.rules.registry import RULES, build_rule
from safebo.tuner import Batch, core
from tests.study.problems import textbook
from tests.tuner.problems import BOX, GRID, NOISE, SEEDS, truth, tuner_on


def play(tuner, rounds, at_once=1):
    """Check each suggestion against the gate and the truth, and return them all."""
    random, tried = np.random.default_rng(0), []
    first = np.concatenate([SEEDS, 0.1 * np.eye(2), -0.1 * np.eye(2)])
    tuner.tell([Batch(first, truth(first) + random.normal(0, NOISE, (5, 3)))])
    for _ in range(rounds):
        pending = []
        for _ in range(at_once):
            point, _, status = tuner.ask(pending=pending)
            assert status == Status.OK
            pending.append(point)
        points = np.array(pending)
        view = tuner.view(points)
        assert len(np.unique(points, axis=0)) == at_once
        assert view.safe.all()
        if tuner.tuning.is_learned.all():
            assert (view.chance.sum(axis=0) <= constants.RISK).all()
        elif tuner.tuning.grid is None:
            mean, std = textbook(points, tuner.trials.points, tuner.trials.readings[:, 1])
            assert (mean - 3 * std >= 0).all()
        assert (tuner.tuning.margins(truth(points)) > -constants.CLEAR_BREACH * NOISE).all()
        tuner.tell([Batch(points, truth(points) + random.normal(0, NOISE, (at_once, 3)))])
        tried += pending
    return np.array(tried)


@pytest.fixture
def by_rule(monkeypatch):
    """The choices that were left to the rule."""
    choices, choose = [], core.choose_by_rule
    monkeypatch.setattr(
        core, "choose_by_rule", lambda *given, **named: choices.append(choose(*given, **named)) or choices[-1]
    )
    return choices


@pytest.mark.parametrize("name", [name for name, named in RULES.items() if named.gated])
def test_every_gated_rule_runs_on_a_box_with_learned_priors(name, by_rule):
    rule, _ = build_rule(name, lipschitz=Lipschitz(4.0))
    tried = play(tuner_on(BOX, rule, learned=True), 3, at_once=2)
    assert len(by_rule) == 6
    assert np.abs(tried).max() > 0.1


@pytest.mark.parametrize("learned", [False, True], ids=["fixed", "learned"])
@pytest.mark.parametrize("name", ["vtl-ts", "itl", "safeopt", "ise-bo"])
def test_rules_run_on_a_large_grid_with_pending_trials(name, learned, by_rule):
    assert len(GRID.points) > MOST_DENSE_POINTS
    rule, _ = build_rule(name, lipschitz=Lipschitz(4.0))
    tried = play(tuner_on(GRID, rule, learned=learned), 3, at_once=3)
    assert len(by_rule) == 9
    assert (tried[:, None] == np.asarray(GRID.points)).all(axis=2).any(axis=1).all()
    assert np.abs(tried).max() > 0.15


@pytest.mark.parametrize("learned", [False, True], ids=["fixed", "learned"])
@pytest.mark.parametrize("anchor", ["recommendation", "query"])
@pytest.mark.parametrize("direction", ["coordinate", "random", "gradient"])
def test_a_line_search_climbs_in_each_direction(direction, anchor, learned):
    tuner = tuner_on(BOX, SafeUCB(), learned=learned, search=LineSearch(direction, anchor=anchor))
    play(tuner, 15)
    assert truth(tuner.recommend().point)[0] > 0.5
    follows_axes = all(np.abs(direction_of(tuner, number)).max() > 1 - 1e-9 for number in range(3))
    assert follows_axes == (direction == "coordinate")


def direction_of(tuner, number):
    """The known settings come first, and the other candidates lie on a line, unless the box clips them."""
    line = tuner.candidates(number)[len(tuner.trials) + 2 :]
    line = line[(np.abs(line) < 2).all(axis=1)]
    _, (along, across), (axis, _) = np.linalg.svd(line - line.mean(axis=0))
    assert across < 1e-9 * along
    return axis


def test_every_other_gradient_line_leads_uphill():
    tuner, points = tuner_on(BOX, SafeUCB(), learned=False, search=LineSearch("gradient")), GRID.points[::5]
    points, cosines = np.concatenate([SEEDS, points]), []
    for rows in (points, SEEDS):
        tuner.tell([Batch(rows, truth(rows))])
        cosines.append(
            [abs(direction_of(tuner, number) @ [1, 0.5]) / np.hypot(1, 0.5) for number in range(8)]
        )
    assert min(cosines[0]) < 0.8 < 0.99 < min(cosines[1])
