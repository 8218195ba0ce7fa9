"""From a task and a rule's name to an optimizer."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import ArrayLike

from safebo._checks import check_count
from safebo._devices import on_cpu
from safebo._pytrees import replace
from safebo.confidence import TheoryWidth, Width
from safebo.domains import Box, Domain, checked_seeds
from safebo.errors import InputError, unknown_name
from safebo.experiments.methods import FROM_SCRATCH, Method, MethodChoice, as_method
from safebo.experiments.sources import chosen_sources
from safebo.gp.hyperprior import Learned
from safebo.lipschitz import Lipschitz
from safebo.model import Model, Prior
from safebo.optimizer import Optimizer
from safebo.problem.priors import unstated_prior
from safebo.problem.values import located
from safebo.rules.registry import build_rule, default_rule, find_rule, import_object
from safebo.safeguards import Safeguards
from safebo.safety import BoundedNoise, Certificate
from safebo.searches import LineSearch, Search
from safebo.tasks import Task, World
from safebo.tuner import MOST_TRIALS, Tuner, Tuning

CERTIFICATES = ("default", "lipschitz")
_SLOPE_POINTS, _SLOPE_SAMPLES = 100, 10


def estimate_lipschitz(domain: Domain, model: Model) -> Lipschitz:
    """For each output, the steepest slope along an axis that ten prior samples show at up to 100 places."""
    generator = np.random.default_rng(0)
    if isinstance(domain, Box):
        starts = generator.uniform(domain.low, domain.high, (_SLOPE_POINTS, domain.dims))
        ends = starts + 1e-3 * np.eye(domain.dims)[generator.integers(domain.dims, size=_SLOPE_POINTS)] * (
            domain.high - domain.low
        )
    else:
        points = np.asarray(domain.points)
        starts = generator.permutation(points)[:_SLOPE_POINTS]
        distances = (np.abs(points - start).sum(axis=1) for start in starts)
        ends = points[[np.where(distance > 0, distance, np.inf).argmin() for distance in distances]]
    lengths = np.maximum(np.abs(ends - starts).sum(axis=1), np.finfo(float).tiny)
    constants = []
    with on_cpu():
        both = jnp.asarray(np.concatenate([starts, ends]), float)
        for prior in model.priors:
            variances, axes = np.linalg.eigh(np.asarray(prior.kernel(both, both)))
            root = (
                axes * np.sqrt(np.maximum(variances, 0))
            ) @ axes.T  # Symmetric, so the same on every machine.
            draws = np.asarray(prior.mean_at(both))[:, None] + root @ generator.standard_normal(
                (len(both), _SLOPE_SAMPLES)
            )
            constants.append((np.abs(draws[len(starts) :] - draws[: len(starts)]) / lengths[:, None]).max())
    return Lipschitz(np.array(constants))


def _lipschitz_for(task: Task, name: str) -> Lipschitz | None:
    needs = find_rule(name).needs
    if needs == "estimated":
        return task.estimated_lipschitz or estimate_lipschitz(task.domain, task.model)
    return task.lipschitz if needs == "true" else None


def _width(task: Task, beta: ArrayLike | Width | str | None, delta: float) -> ArrayLike | Width:
    if not isinstance(beta, str):
        return task.beta if beta is None else beta
    if beta != "theory":
        raise InputError(f"beta must be a number or 'theory', but is {beta!r}.")
    if task.norm_bound is None:
        raise InputError(
            "The theory width needs a bound on the RKHS norm, and this task states none. Try gp-sample."
        )
    return TheoryWidth(task.norm_bound, delta)


def load_certificate(reference: str) -> Certificate:
    """The certificate that `module:Name` names: an instance, or a class that needs no arguments."""
    found = import_object(reference)
    try:
        certificate = found() if isinstance(found, type) else found
    except TypeError as error:
        raise InputError(
            f"Cannot build {reference!r}: {error}. Give its fields defaults, or name an instance."
        ) from error
    if not isinstance(certificate, Certificate):
        raise InputError(f"{reference!r} is no certificate. Derive it from safebo.safety.Certificate.")
    return certificate


def default_rule_for(task: Task) -> str:
    return default_rule(seeks_optimum=task.targets is None and task.model.objective is not None)


def _unstated_prior(task: Task, output: int) -> Prior:
    limits = [side.threshold for side in task.model.sides if side.output == output]
    return unstated_prior(task.axes, limits)


def _with_priors(task: Task, method: Method) -> Task:
    old, priors = task.model, method.priors
    if method.learn == FROM_SCRATCH:
        if priors is not None:
            raise InputError(
                f"learn={FROM_SCRATCH!r} would ignore the priors. To start from them, use learn=True."
            )
        priors = [_unstated_prior(task, output) for output in range(len(old.priors))]
    if priors is None:
        return task
    if not isinstance(priors, Sequence) or len(priors) != len(old.priors):
        raise InputError(f"A Method's priors must list {len(old.priors)} Prior objects, one per output.")
    return replace(task, model=Model(priors, old.limits, old.objectives, worst=old.worst))


def _surrogates(task: Task, method: Method) -> Sequence[Learned | None]:
    if not method.learn:
        return method.surrogates or ()
    is_stated = method.learn != FROM_SCRATCH
    return [Learned(scale_stated=is_stated, noise_stated=is_stated)] * len(task.model.priors)


def _safeguards(task: Task, method: Method, search: Search | None) -> Safeguards | None:
    stated = {key: value for key in ("risk", "max_violations") if (value := getattr(method, key)) is not None}
    if "risk" in stated and not (method.learn or method.surrogates):
        raise InputError("risk applies to learned priors. Learn them too, or set beta for fixed ones.")
    needs = [
        *stated,
        *(key for key in ("learn", "surrogates", "exclusions", "sources") if getattr(method, key)),
    ]
    needs += [] if isinstance(search, LineSearch | None) else [type(search).__name__]
    needs += ["several objectives"] * (len(task.model.objectives) > 1)
    needs += ["a prior mean of None"] * any(prior.mean is None for prior in task.model.priors)
    if method.safeguards is False and needs:
        raise InputError(f"The papers' protocol cannot run with {needs[0]}. Leave safeguards=False out.")
    if not (needs or (task.has_simulator if method.safeguards is None else method.safeguards)):
        return None
    if isinstance(method.safeguards, Safeguards):
        return dataclasses.replace(method.safeguards, **stated)
    bound = np.asarray(np.inf if task.noise_bound is None else task.noise_bound, float)
    return Safeguards(noise_bound=np.broadcast_to(bound, len(task.model.priors)), **stated)


def _seed_count(task: Task) -> int:
    if task.has_simulator:
        return len(checked_seeds(task.domain, task.simulator(0).seeds, float))
    if isinstance(task.world, World):
        return len(checked_seeds(task.domain, task.world.seeds, float))
    return len(jax.eval_shape(lambda key: jnp.asarray(task.draw_world(key).seeds), jax.random.key(0)))


def _certificate(task: Task, certificate: Certificate | str) -> Certificate | None:
    if not isinstance(certificate, str):
        return certificate
    if ":" in certificate:
        return load_certificate(certificate)
    if certificate not in CERTIFICATES:
        raise unknown_name("certificate", certificate, [*CERTIFICATES, "module:Name"])
    if certificate == "default":
        return None
    if task.lipschitz is None or task.noise_bound is None:
        raise InputError(
            "The Lipschitz certificate needs true Lipschitz constants and bounded noise, and this task lacks "
            "one of them. Try gp-sample-bounded."
        )
    return BoundedNoise(task.lipschitz, task.noise_bound)


def build_optimizer(
    task: Task,
    rule: MethodChoice,
    *,
    rounds: int | None = None,
    batch: int = 1,
    beta: ArrayLike | Width | str | None = None,
    delta: float = 0.05,
    certificate: Certificate | str = "default",
) -> Optimizer | Tuning:
    """The optimizer that runs a rule on a task, with room for all its readings; with safeguards, a `Tuning`.

    Args:
        task: The task, whose settings hold where none is given here.
        rule: A name as in `safebo list`, `module:Name`, a rule, a function, or a `Method`, whose
            settings come before those given here.
        rounds: How many rounds it will run.
        batch: Readings in each round.
        beta: A number, a `Width`, or "theory".
        delta: The theory width's probability of failure.
        certificate: A certificate, `module:Name`, "lipschitz" for `BoundedNoise` with the task's constants,
            or "default": the one that the rule is published with, or else the task's.
    """
    rounds = task.rounds if rounds is None else rounds
    check_count("rounds", rounds)
    check_count("batch", batch)
    method = as_method(rule)
    if method.learn is None and method.priors is None and method.surrogates is None:
        method = dataclasses.replace(method, learn=task.learn)
    chosen_sources(method.sources, task.simulator(0) if method.sources and task.has_simulator else None)
    task, published = _with_priors(task, method), None
    chosen = default_rule_for(task) if method.rule is None else method.rule
    if isinstance(chosen, str):
        chosen, published = build_rule(chosen, task.targets, _lipschitz_for(task, chosen))
    search = method.search or task.search
    safeguards = _safeguards(task, method, search)
    shared: dict[str, Any] = {
        "beta": _width(task, beta if method.beta is None else method.beta, delta),
        "certificate": _certificate(task, method.certificate or certificate) or published or task.certificate,
        "search": search,
    }
    capacity = _seed_count(task) * task.seed_readings + rounds * batch
    if safeguards is None:
        return Optimizer(task.domain, task.model, chosen, capacity=capacity, **shared)
    if capacity > MOST_TRIALS:
        raise InputError(
            f"With safeguards a run has at most {MOST_TRIALS:,} trials, not {capacity:,}. Use fewer rounds."
        )
    surrogates, exclusions = _surrogates(task, method), method.exclusions or ()
    tuning = Tuning(
        task.domain,
        task.model,
        chosen,
        safeguards=safeguards,
        surrogates=surrogates,
        exclusions=exclusions,
        axes=task.axes,
        **shared,
    )
    if len(task.model.objectives) > 1:
        # Many rules take one objective, and must say so before others have run.
        with located(method.rule if isinstance(method.rule, str) else type(tuning.rule).__name__):
            Tuner(tuning, []).rehearse()
    return tuning
