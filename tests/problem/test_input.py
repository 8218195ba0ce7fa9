"""Bad input names its field and creates nothing."""

import numpy as np
import pytest

from safebo import Choice, Constraint, InputError, Objective, Range, Study
from safebo.kernels import RBF
from safebo.problem.axis import Axis
from safebo.rules import EIC
from safebo.safety import NoGate
from tests.study.problems import parabola

ONLY_G = {"constraints": [Constraint("g", at_least=0, noise_std=1, scale=1)]}


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: Range(2, 1), "low that is below high"),
        (lambda: Range(0, np.inf), "high is inf"),
        (lambda: Range(0, 1, log=True), "no logarithm"),
        (lambda: Range(0, 1, steps=2.5), "steps is 2.5"),
        (lambda: Range(0, 1, steps=10**9), "steps is 1000000000"),
        (lambda: Range(0, 1, steps=3, max_step=0.1), "could not move"),
        (lambda: Choice([]), "0 choices"),
        (lambda: Choice("abc"), "Give a list"),
        (lambda: Choice([1, 1.0]), "twice"),
        (lambda: Objective("f", scale=-1), "scale of f is -1"),
        (lambda: Objective("f", noise_std=-1, scale=1), "noise_std of f is -1"),
        (lambda: parabola(objective={"noise_std": 1e-12, "scale": 1}), "at least 1e-07"),
        (lambda: Objective("f", noise_std=1, scale=1, minimize="no"), "minimize of f"),
        (lambda: Objective("f", noise_std=1, scale=1, kernel="matern"), "Did you mean"),
        (lambda: Objective("f", noise_std=1, scale=1, kernel=RBF(), lengthscale=1), "kernel alone"),
        (lambda: Constraint("g", noise_std=1, scale=1), "no limit"),
        (lambda: Constraint("g", at_least=2, at_most=1, noise_std=1, scale=1), "below at_most"),
    ],
)
def test_a_bad_part_is_refused(build, message):
    with pytest.raises(InputError, match=message):
        build()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"parameters": {"x": (0, 1)}}, "parameters.x is .* Give Range"),
        ({"parameters": {}}, "0 parameters"),
        ({"candidates": [{"x": 0}]}, "either parameters or candidates"),
        ({"parameters": None, "candidates": [{"x": 0}, {"y": 1}]}, r"candidates\[1\] has"),
        ({"parameters": None, "candidates": [{"x": 0}, {"x": np.nan}]}, r"candidates\[1\].x is nan"),
        ({"parameters": None, "candidates": [{"x": -1}, {"x": 1}]}, r"safe_seeds\[0\]: x is 0"),
        ({"safe_seeds": [{"x": 3.1}]}, r"safe_seeds\[0\]: x is 3.1, outside"),
        ({"safe_seeds": [{"X": 0}]}, "Unknown parameter 'X'"),
        ({"safe_seeds": [{}]}, "x has no value"),
        ({"safe_seeds": {"x": 0}}, "safe_seeds is .* Give a list"),
        ({"contexts": {"f": Range(0, 1)}}, "f names two"),
        ({"constraint": {"lengthscale": {"y": 1}}}, "lengthscale of g: Unknown parameter 'y'"),
        ({"constraint": {"lengthscale": None, "kernel": RBF([1, 2])}}, "2 lengthscales"),
        ({"constraints": [Constraint("f", at_least=0, noise_std=1, scale=2)]}, "one reading, .* noise_std"),
        ({"constraints": ONLY_G["constraints"] * 2}, "Two constraints are named g"),
        ({"rule": "eic"}, "no safety gate"),
        ({"rule": EIC()}, "no safety gate"),
        ({"certificate": NoGate()}, "no safety gate"),
        ({"rule": "vlt"}, "Unknown rule"),
        ({"rule": "oracle-safeopt"}, "Lipschitz constants"),
        ({"certificate": "bounded-noise", "constraint": {"lipschitz": 1}}, "noise_bound of g"),
        ({"beta": 0}, "beta is 0"),
        ({"seed": -1}, "seed is -1"),
    ],
)
def test_a_bad_study_is_refused_and_leaves_no_file(changes, message, tmp_path):
    with pytest.raises(InputError, match=message):
        parabola(storage=tmp_path / "s.db", **changes)
    assert not list(tmp_path.iterdir())


def test_a_rule_that_needs_an_objective_is_refused_at_once():
    with pytest.raises(InputError, match="needs an objective"):
        Study({"x": Range(0, 1)}, rule="safe-ucb", **ONLY_G)


def test_one_bad_row_adds_nothing():
    study, good = parabola(), {"x": 0, "f": 0, "g": 1}
    with pytest.raises(InputError, match=r"rows\[1\]: g is nan"):
        study.add([good, good | {"g": np.nan}])
    with pytest.raises(InputError, match="at most 4,096 trials"):
        study.add([good] * 4097)
    assert study.trials == []


def test_a_trial_of_another_study_is_refused():
    study, other = parabola(), parabola(safe_seeds=[{"x": 0.6}])
    study.ask()
    with pytest.raises(InputError, match="another setting"):
        study.tell(other.ask(), {"f": 0, "g": 1})
    with pytest.raises(InputError, match=r"no trial 7. Pending trials: \[0\]"):
        study.fail(7)


def test_steps_are_the_decimals_that_a_person_would_write():
    assert Axis("x", Range(-0.3, 0.3, steps=7)).levels.tolist() == [-0.3, -0.2, -0.1, 0, 0.1, 0.2, 0.3]
    assert Axis("x", Range(1e-3, 10, steps=5, log=True)).levels.tolist() == [0.001, 0.01, 0.1, 1, 10]
    gears = Axis("gear", Choice([4, 1, 2]))
    assert type(gears.decode(gears.encode(2.0))) is int
    with pytest.raises(InputError, match=r"gear is 3. Give one of \[4, 1, 2\]"):
        gears.encode(3)
