"""A benchmark task: a problem whose truth is known, with the protocol for running it."""

from collections.abc import Callable, Mapping

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from safebo._checks import check_count, check_finite, check_not_negative
from safebo._pytrees import as_pytree
from safebo.belief import Belief
from safebo.confidence import Width
from safebo.domains import Box, Domain
from safebo.errors import InputError
from safebo.lipschitz import Lipschitz
from safebo.model import Model
from safebo.safety import Certificate
from safebo.searches import Search
from safebo.simulator import Simulator, SimulatorFamily
from safebo.targets import Targets
from safebo.tuner import Axes

__all__ = ["Task", "World"]

Metrics = Callable[[Belief, Float[Array, "outputs points"]], dict[str, Float[Array, ""]]]


class World(eqx.Module):
    """The truth behind one run.

    Attributes:
        truth: A function from one point to every output, without noise, written with `jax.numpy`. On a
            finite domain, also a table with one row per point and one column per output.
        seeds: Points known to be safe, one per row.
        optimum: The best safe value of the objective. Needed on a box; on a finite domain it is computed.
            With several objectives, it is the hypervolume of the safe front.
    """

    truth: Callable[[Float[Array, " dims"]], ArrayLike] | Float[Array, "points outputs"] = eqx.field(
        converter=as_pytree
    )
    seeds: ArrayLike
    optimum: ArrayLike | None = None

    def __check_init__(self) -> None:
        check_finite("seeds", self.seeds)

    def outputs_at(self, points: Float[Array, "points dims"], outputs: int) -> Float[Array, "points outputs"]:
        """The truth at some points, which for a table must be all of the domain's."""
        truth = self.truth
        values = (
            jax.vmap(lambda point: jnp.atleast_1d(jnp.asarray(truth(point))))(points)
            if callable(truth)
            else jnp.asarray(truth)
        )
        if values.shape != (len(points), outputs):
            raise InputError(
                f"The truth must give {outputs} outputs at each of {len(points)} points, one per prior, "
                f"but gives shape {values.shape}."
            )
        return values.astype(points.dtype)


class Task(eqx.Module):
    """A problem, and how it is run unless the user says otherwise.

    Attributes:
        domain: The settings.
        model: The priors and limits. Readings carry the priors' noise.
        world: The truth: a `World`, a function `key -> World` that draws one for each seed, or a `Simulator`.
        rounds: How many rounds a run lasts.
        beta: The width of the confidence bounds.
        seed_readings: How often each safe seed is read before the first round.
        search: How a box is searched.
        certificate: Why a point counts as safe, if not by `ConfidenceBounds`.
        targets: What transductive rules learn about, if not the potential maximizers.
        lipschitz: True Lipschitz constants, for the oracle baselines and the `BoundedNoise` certificate.
        estimated_lipschitz: Those that the other baselines use; by default they come from prior samples.
        norm_bound: A bound on each output's RKHS norm, for the theory width.
        noise_bound: If given, noise is uniform within this bound and not Gaussian.
        metrics: A function `(belief, truth) -> {name: number}` of more things to record. `truth` holds the
            outputs at `belief.points`, which on a box are the round's candidates.
        references: Values that metrics are compared with, by the metric's name: a limit that none can pass.
        default_method: The rule or method that runs if none is named, by its name in `safebo list`.
        name: What tables and figures call a task that is given as an object.
        harm_from: The first round, counted from 0, whose violations count towards the harm.
        learn: As for a `Method`. It holds for every method that states no `learn`, priors or surrogates.
    """

    domain: Domain
    model: Model
    world: World | Callable[[PRNGKeyArray], World] | Simulator | SimulatorFamily = eqx.field(
        converter=as_pytree
    )
    rounds: int = eqx.field(default=100, static=True, kw_only=True)
    beta: ArrayLike | Width = eqx.field(default=3.0, kw_only=True)
    seed_readings: int = eqx.field(default=1, static=True, kw_only=True)
    search: Search | None = eqx.field(default=None, kw_only=True)
    certificate: Certificate | None = eqx.field(default=None, kw_only=True)
    targets: Targets | None = eqx.field(default=None, kw_only=True)
    lipschitz: Lipschitz | None = eqx.field(default=None, kw_only=True)
    estimated_lipschitz: Lipschitz | None = eqx.field(default=None, kw_only=True)
    norm_bound: ArrayLike | None = eqx.field(default=None, kw_only=True)
    noise_bound: ArrayLike | None = eqx.field(default=None, kw_only=True)
    metrics: Metrics | None = eqx.field(default=None, converter=as_pytree, kw_only=True)
    references: Mapping[str, float] = eqx.field(default_factory=dict, kw_only=True)
    default_method: str | None = eqx.field(default=None, static=True, kw_only=True)
    name: str | None = eqx.field(default=None, static=True, kw_only=True)
    harm_from: int = eqx.field(default=0, static=True, kw_only=True)
    learn: bool | str = eqx.field(default=False, static=True, kw_only=True)

    def __check_init__(self) -> None:
        check_count("rounds", self.rounds)
        check_count("seed_readings", self.seed_readings, minimum=0)
        if self.noise_bound is not None:
            check_not_negative("noise_bound", self.noise_bound)
        if not isinstance(self.name, str | None):
            raise InputError(f"A task's name must be text, but is {self.name!r:.60}.")
        check_count("harm_from", self.harm_from, minimum=0)
        if not (isinstance(self.learn, bool) or self.learn == "from-scratch"):
            raise InputError(f"learn must be True, False or 'from-scratch', but is {self.learn!r:.60}.")
        if not (isinstance(self.world, World | Simulator | SimulatorFamily) or callable(self.world)):
            raise InputError(
                f"world must be a World, a function key -> World or a Simulator, but is {self.world!r:.60}."
            )

    @property
    def axes(self) -> Axes:
        """The domain's geometry, for the protocol of a real machine."""
        return Axes.of(self.domain)

    @property
    def has_simulator(self) -> bool:
        return isinstance(self.world, Simulator | SimulatorFamily)

    def simulator(self, seed: int) -> Simulator:
        """The simulator that the run with this seed meets."""
        if not isinstance(self.world, Simulator | SimulatorFamily):
            raise InputError("This task's truth is a World, not a Simulator. Use draw_world.")
        return self.world.for_seed(seed)

    def draw_world(self, key: PRNGKeyArray) -> World:
        if isinstance(self.world, Simulator | SimulatorFamily):
            raise InputError("jax cannot trace a Simulator. Run this task with sweep, not with simulate.")
        world = self.world if isinstance(self.world, World) else self.world(key)
        if isinstance(world, Simulator):
            raise InputError(
                "To draw a Simulator for each seed, use Simulator.per_seed(function) as the world."
            )
        if not isinstance(world, World):
            raise InputError(
                f"The task's world function must return a World, but returned {type(world).__name__}."
            )
        if isinstance(self.domain, Box) and not callable(world.truth):
            raise InputError("On a box, the truth must be a function of one point, not a table.")
        if isinstance(self.domain, Box) and self.model.objective is not None and world.optimum is None:
            raise InputError("On a box, regret needs the best safe value. Give the World an optimum.")
        return world
