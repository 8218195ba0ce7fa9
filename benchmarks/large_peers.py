"""Other methods on the large plants, from the same seeds and with the same noise as `benchmarks.large`.

pip install xopt torch       # for Xopt's rows alone
python -m benchmarks.large_peers --trials 60 --out results/large

study      a Study with nothing stated
xopt       Xopt's constrained expected improvement in its safety trust region, with its default settings
cobyqa     SciPy's COBYQA. Its first steps are a tenth of each range, since its default spans the whole box
safeopt    SafeOpt on lines through the best setting, with a Study's learned priors, risk and safeguards.
           Every other line follows the objective's slope, which gained most of the three kinds on seed 1

Xopt and COBYQA recommend the best reading among the trials that read as safe, as Xopt's `select_best` does.
COBYQA spends its first 2n + 1 trials on the axes of its n parameters.
"""

import functools

from safebo.cli._shared import configure_jax, use_one_blas_thread

use_one_blas_thread()

import numpy as np  # noqa: E402
from scipy.optimize import Bounds, NonlinearConstraint, minimize  # noqa: E402

from benchmarks.large import Bench, Contender, new_parser, print_table, tune  # noqa: E402
from safebo.envs.large.plant import Outputs, task_of  # noqa: E402
from safebo.envs.plants import Point  # noqa: E402
from safebo.experiments import Method, build_optimizer, steppers  # noqa: E402
from safebo.optimizer import Status  # noqa: E402
from safebo.searches import LineSearch  # noqa: E402

PEER_PLANTS = ["battery", "sparse", "laser", "coco-slope"]


def xopt(bench: Bench) -> None:
    import pandas as pd
    import torch
    from xopt import VOCS
    from xopt.generators.bayesian import ExpectedImprovementGenerator

    torch.set_num_threads(1)
    torch.manual_seed(bench.seed)
    plant = bench.plant
    # One of Xopt's constraints has one side, so an output with two is passed under two names.
    sides = {
        f"{name}_{kind}": (at, [kind, end])
        for at, (name, ends) in enumerate(plant.limits.items())
        for kind, end in zip(("GREATER_THAN", "LESS_THAN"), ends, strict=True)
        if np.isfinite(end)
    }
    vocs = VOCS(
        variables={name: [0.0, 1.0] for name in plant.parameters},
        objectives={plant.outputs[0]: "MAXIMIZE"},
        constraints={name: limit for name, (_, limit) in sides.items()},
    )
    generator = ExpectedImprovementGenerator(vocs=vocs, turbo_controller="safety")
    setting = dict(zip(plant.parameters, plant.start.tolist(), strict=True))
    while True:
        values = bench.read(np.array([setting[name] for name in plant.parameters]))
        if bench.is_spent:
            return
        readings = {plant.outputs[0]: values[0]} | {name: values[at] for name, (at, _) in sides.items()}
        generator.add_data(pd.DataFrame([setting | readings]))
        (setting,) = generator.generate(1)


def cobyqa(bench: Bench) -> None:
    plant = bench.plant

    @functools.cache  # COBYQA asks for the objective and the constraints apart, and one trial gives both.
    def read(*point: float) -> Outputs:
        return bench.read(np.array(point))

    low, high = plant.ranges[:, 1:]
    minimize(
        lambda point: -read(*point)[0],
        plant.start,
        method="COBYQA",
        bounds=Bounds(np.zeros_like(plant.start), np.ones_like(plant.start)),
        constraints=NonlinearConstraint(lambda point: read(*point)[1:], low, high),
        options={"maxfev": bench.trials, "initial_tr_radius": 0.1},
    )


def safeopt(bench: Bench, rule: str = "widest-safeopt", direction: str = "gradient") -> None:
    """A Study has no choice of search, so this takes the steps of a sweep, which drives the same tuner."""
    configure_jax()
    plant, seeds = bench.plant, bench.plant.start[None]
    method = Method.study(rule, search=LineSearch(direction))
    tuning = build_optimizer(task_of(lambda _: plant), method, rounds=bench.trials)
    steps = steppers.start(tuning, seeds, seeds[:0], plant.noise_std[None][:0], bench.seed, bench.trials)

    def recommend() -> Point:
        point = steps.recommend()
        return plant.start if np.isnan(point).any() else point

    bench.recommend = recommend
    while not bench.is_spent:
        points, status = steps.ask(1)
        if status != Status.OK:
            return
        steps.tell(points, bench.read(points[0])[None])


CONTENDERS: dict[str, Contender] = {"study": tune, "xopt": xopt, "cobyqa": cobyqa, "safeopt": safeopt}

if __name__ == "__main__":
    parser = new_parser(__doc__, PEER_PLANTS)
    parser.add_argument("--methods", nargs="+", choices=CONTENDERS, default=list(CONTENDERS))
    options = parser.parse_args()
    print_table({name: CONTENDERS[name] for name in options.methods}, options)
