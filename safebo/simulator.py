"""A task's truth as plain Python, which jax never traces."""

import dataclasses
from collections.abc import Callable, Mapping

import jax
import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from safebo._checks import check_count, check_finite, check_not_negative
from safebo.errors import InputError

__all__ = ["Simulator"]


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True, eq=False)
class Simulator:
    """A `World` from a Python function. A sweep calls it once for each trial, and stores every result.

    A call that raises an exception, or returns NaN or infinity, is a trip: a trial with no reading. Only
    a lack of memory is not, and stops the sweep.

        def reactor(point):
            return run_my_solver(temperature=point[0])  # one number per output

        task = safebo.Task(domain, model, safebo.Simulator(reactor, seeds=[[300.0]]), rounds=30)

    Attributes:
        function: From one point, as a NumPy array, to every output.
        seeds: Points known to be safe, one per row.
        optimum: The best safe value of the objective. Without it there is no regret and no gain. With several
            objectives, it is the hypervolume of the safe front, measured from the model's `worst`.
        noise_std: The noise that is added to what `function` returns, for all outputs or one for each. By
            default it is the priors' noise. Give 0 for a function that has noise of its own.
        truth: A cheap function like `function` that gives the exact outputs. It is used only to score trials
            and recommendations. Without it, what `function` returned counts as true, and the recommendation
            is chosen among the points that were tried, so that scoring it costs no further call.
        timed: Whether both functions take the trial's number, counted from 0, as a second argument.
        thread_safe: Whether several threads may call `function` at once. If so, a sweep starts no processes.
        score_every: The recommendation and the safe set are renewed every this many rounds, counted back from
            the last. With safeguards on a box, recommending takes longer than the rest of a round.
        sources: Cheaper and rougher stand-ins for `function`, by name, which a `Method` may consult.
            Each takes one point, and gives every output, with NaN for any that it does not know.
    """

    function: Callable[..., ArrayLike]
    seeds: ArrayLike
    optimum: float | None = None
    _: dataclasses.KW_ONLY
    noise_std: ArrayLike | None = None
    truth: Callable[..., ArrayLike] | None = None
    timed: bool = False
    thread_safe: bool = False
    score_every: int = 1
    sources: Mapping[str, Callable[..., ArrayLike]] | None = None

    def __post_init__(self) -> None:
        if not callable(self.function):
            raise InputError(f"function must be a function of one point, but is {self.function!r:.60}.")
        if not (self.truth is None or callable(self.truth)):
            raise InputError(f"truth must be a function of one point, but is {self.truth!r:.60}.")
        if not (
            self.sources is None
            or (isinstance(self.sources, Mapping) and all(map(callable, self.sources.values())))
        ):
            raise InputError(
                f"sources must be a dict of functions of one point, but is {self.sources!r:.60}."
            )
        check_count("score_every", self.score_every)
        check_finite("seeds", self.seeds)
        if self.optimum is not None:
            check_finite("optimum", self.optimum)
            if np.ndim(self.optimum):
                raise InputError("optimum must be one number: the objective's best safe value.")
        if self.noise_std is not None:
            check_not_negative("noise_std", self.noise_std)

    @staticmethod
    def per_seed(draw: Callable[[int], "Simulator"]) -> "SimulatorFamily":
        """A world that differs from run to run: `draw(seed)` gives the simulator for each seed of a sweep."""
        if not callable(draw):
            raise InputError(f"per_seed takes a function seed -> Simulator, but got {draw!r:.60}.")
        return SimulatorFamily(draw)

    def for_seed(self, seed: int) -> "Simulator":
        """The simulator that the run with this seed meets."""
        return self

    def arguments(self, point: ArrayLike, trial: int) -> tuple[Float[np.ndarray, " dims"], *tuple[int, ...]]:
        """What `function` and `truth` are called with. The point is a copy, so they may change it."""
        copy = np.array(point, float)
        return (copy, trial) if self.timed else (copy,)


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True, eq=False)
class SimulatorFamily:
    """What `Simulator.per_seed` returns."""

    draw: Callable[[int], Simulator]

    def for_seed(self, seed: int) -> Simulator:
        simulator = self.draw(seed)
        if not isinstance(simulator, Simulator):
            raise InputError(
                f"The function given to per_seed must return a Simulator, not {type(simulator).__name__}."
            )
        return simulator
