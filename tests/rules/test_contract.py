"""What every rule must do, on a finite domain and on a box."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from safebo import Box, Limit, LineSearch, Lipschitz, Model, Optimizer, Prior, Status, grid
from safebo._pytrees import replace
from safebo.kernels import RBF
from safebo.rules import Rule
from safebo.rules.registry import RULES, build_rule
from safebo.safety import ConfidenceBounds
from tests.optimizer.problems import Idle

ROUNDS = 8
SEED = np.zeros((1, 2))
MODEL = Model([Prior(RBF(1.0), 0.05)] * 2, [Limit(1, at_least=0.0)])
DOMAINS = {"finite": grid([-2, -2], [2, 2], 11), "box": Box([-2, -2], [2, 2])}
TRACES = []


def truth(points):
    return np.stack([points[..., 0], 2 - (points**2).sum(axis=-1)], axis=-1)


class Sabotaged(Rule):
    """A rule whose scores are overwritten inside and outside the safe set, unless the stand-in is zero."""

    rule: Rule
    inside: float = 0.0
    outside: float = 0.0

    def __call__(self, belief, key):
        raise AssertionError("The optimizer calls step.")

    def init(self, belief):
        return self.rule.init(belief)

    def move(self, memory, belief):
        return self.rule.move(memory, belief)

    def step(self, memory, belief, key):
        TRACES.append(None)
        memory, scores = self.rule.step(memory, belief, key)
        stand_in = jnp.where(belief.safe, self.inside, self.outside)
        return memory, jnp.where(stand_in == 0, scores, stand_in)


@functools.cache
def optimizer_on(domain):
    return Optimizer(
        DOMAINS[domain],
        MODEL,
        Idle(),
        beta=2.0,
        capacity=ROUNDS + 1,
        search=LineSearch(size=30, refine=False),
    )


init = jax.jit(jax.vmap(lambda optimizer, reading: optimizer.init(SEED, SEED, reading[None]), (None, 0)))
tell = jax.jit(jax.vmap(Optimizer.tell, (None, 0, 0, 0)))


def play(ask, idle, rule, first_memory, seeds):
    """Seeds side by side. Only `ask` sees the rule, so the rest is compiled once for all rules."""
    noise = np.stack(
        [0.05 * np.random.default_rng(seed).standard_normal((ROUNDS + 1, 2)) for seed in seeds], axis=1
    )
    state = init(idle, truth(SEED) + noise[0])
    memory = first_memory(state.belief)
    for round in range(1, ROUNDS + 1):
        keys = jax.vmap(jax.random.key)(100 * np.array(seeds) + round)
        state, proposal = ask(replace(idle, rule=rule), replace(state, rule_memory=memory), keys)
        yield jax.device_get((state.belief, proposal))
        memory, state = state.rule_memory, replace(state, rule_memory=None)
        state, _ = tell(idle, state, proposal, truth(np.asarray(proposal.point)) + noise[round])


@pytest.mark.parametrize("domain", DOMAINS)
@pytest.mark.parametrize("name", [name for name in RULES if RULES[name].needs != "true"])
def test_contract(name, domain):
    """An oracle form is its parent with another constant, so it is not run again."""
    rule, certificate = build_rule(name, lipschitz=Lipschitz(4.0))
    gated = RULES[name].gated
    # The ungated baseline is put under the gate too: no rule can get past it.
    idle = replace(
        optimizer_on(domain), certificate=certificate if certificate and gated else ConfidenceBounds()
    )
    ask = jax.jit(jax.vmap(Optimizer.ask, (None, 0, 0)))
    run = functools.partial(play, ask, idle, first_memory=jax.jit(jax.vmap(lambda belief: rule.init(belief))))
    TRACES.clear()

    def certified_queries(rule, seeds):
        queries = []
        for belief, proposal in run(rule=rule, seeds=seeds):
            chosen = np.arange(len(seeds)), proposal.index
            assert (proposal.status == Status.OK).all()
            assert_array_equal(belief.points[chosen], proposal.point)
            assert belief.safe[chosen].all()
            if certificate is None or not gated:
                assert ((belief.bounds.lower[:, 1][chosen] >= 0) | (proposal.point == 0).all(axis=1)).all()
            queries.append(proposal.point)
        return np.array(queries)

    queries = certified_queries(Sabotaged(rule), [0, 1])
    assert_array_equal(certified_queries(Sabotaged(rule), [1, 2])[:, 0], queries[:, 1])
    for outside in (np.nan, np.inf):
        assert_array_equal(certified_queries(Sabotaged(rule, outside=outside), [0, 1]), queries)
    for _, proposal in run(rule=Sabotaged(rule, inside=np.nan, outside=1.0), seeds=[0, 1]):
        assert (proposal.status == Status.NO_FINITE_SCORE).all()
        assert np.isnan(proposal.point).all()
    assert len(TRACES) == 1
