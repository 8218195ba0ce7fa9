"""Whether a study is progressing, has converged or is stuck, and why. This is advice: it gates nothing."""

from typing import Literal, NamedTuple

import numpy as np

from safebo.problem.outputs import margins
from safebo.problem.space import Rows
from safebo.safety import BoundedNoise, LipschitzBounds
from safebo.study import search
from safebo.study.engine import View
from safebo.study.gate import Gate

_REPEATS = 10  # The set can grow if this many more readings at each edge setting might certify a new one.
_FRONTIER = 96
# The next three are in lengthscales.
_LEAST_GROWTH = 0.02
_EDGE_LOCATED = 0.5
_UNRELATED = 1e3


class Diagnosis(NamedTuple):
    state: Literal["progressing", "converged", "stuck"]
    reason: str
    gap: float | None = None


def _nearest(gate: Gate, rows: Rows, others: Rows) -> tuple[np.ndarray, np.ndarray]:
    """For each row, the distance in lengthscales to the nearest of `others`, and its index."""
    if not len(others) or not len(rows):
        return np.full(len(rows), np.inf), np.zeros(len(rows), int)
    lengths, space = search.shortest_lengthscales(gate), gate.space
    rows, others = space.coordinates(rows), space.coordinates(others)
    distances, indices = [], []
    for block in np.array_split(rows, 1 + len(rows) * len(others) // 2**21):
        squared = np.zeros((len(block), len(others)))
        for at, length in enumerate(lengths):
            offsets = block[:, at, None] - others[:, at]
            squared += ((offsets != 0 if space.is_named[at] else offsets) / (length or 1 / _UNRELATED)) ** 2
        distances.append(np.sqrt(squared.min(axis=1)))
        indices.append(squared.argmin(axis=1))
    return np.concatenate(distances), np.concatenate(indices)


def _noise(gate: Gate) -> np.ndarray:
    return np.array([gate.engine.fits.get(each.name, vars(each))["noise_std"] for each in gate.outputs])


def _prospects(gate: Gate, rows: Rows, seen: View, frontier: np.ndarray, sources: np.ndarray) -> np.ndarray:
    """The certified margin of each frontier row, in scales, after a lucky run of readings at the sources."""
    engine, scales = gate.engine, np.abs(gate.engine.units.unit)[:, None]
    means, beta, noise = (
        margins(gate.outputs, seen.mean, seen.mean),
        engine.beta[:, None],
        _noise(gate)[:, None],
    )
    certificate = engine.optimizer.certificate
    if isinstance(certificate, LipschitzBounds | BoundedNoise):
        offsets = gate.space.coordinates(gate.with_context(rows[frontier])) - gate.space.coordinates(
            gate.with_context(rows[sources])
        )
        slopes = np.asarray(certificate.lipschitz.constants)[:, None]
        drops = np.linalg.norm(slopes * offsets, ord=certificate.lipschitz.norm, axis=2)
        std = seen.std[:, sources]
        doubt = beta * (std**-2.0 + _REPEATS / noise**2) ** -0.5
        if isinstance(certificate, BoundedNoise):
            doubt = np.asarray(certificate.noise_bound)[:, None] * scales - noise
        return (means[:, sources] + std - doubt) / scales - drops
    read = np.unique(sources)
    joint, count = engine.covariances(gate.with_context(rows[np.concatenate([read, frontier])])), len(read)
    cross = joint[:, :count, count:]
    among = joint[:, :count, :count] + np.eye(count) * (noise**2 / _REPEATS + 1e-12 * scales**2)[:, :, None]
    explained = np.maximum((cross * np.linalg.solve(among, cross)).sum(axis=1), 0)
    left = np.sqrt(np.maximum(seen.std[:, frontier] ** 2 - explained, 0))
    return (means[:, frontier] + np.sqrt(explained) - beta * left) / scales


def _obstacle(gate: Gate, rows: Rows, seen: View, target: int, source: int, at: int) -> str:
    """Why output `at` cannot be certified at row `target` from the safe row `source`."""
    space, output, noise = gate.space, gate.outputs[at], _noise(gate)[at]
    margin, lengths = output.margin(seen.mean[at, source]), search.shortest_lengthscales(gate)
    offsets = np.abs(space.coordinates(rows[target]) - space.coordinates(rows[source]))
    widest = int((offsets / np.where(lengths > 0, lengths, offsets / _UNRELATED + 1e-300)).argmax())
    axis, edge = space.parameters[widest], space.describe(rows[source])
    if axis.is_named:
        return (
            f"nothing is known about {axis.name} = {axis.decode(rows[target, widest])}, and readings "
            f"under other names cannot certify it. Add a seed there, or give {axis.name} a lengthscale."
        )
    if margin < gate.engine.beta[at] * noise:
        return (
            f"the margin is too thin for the noise. At {edge}, {output.name} is about "
            f"{seen.mean[at, source]:.4g} (limit: {output.limit_text}), with noise_std {noise:.3g}. Add a "
            "seed with more margin, or lower the noise."
        )
    is_gp = not isinstance(gate.engine.optimizer.certificate, LipschitzBounds | BoundedNoise)
    assumption = "lengthscale" if is_gp else "Lipschitz constant"
    if axis.levels is not None:
        return (
            f"the grid is too coarse for the {assumption}. From {edge}, the next {axis.name} is "
            f"{offsets[widest]:.3g}{' decades' * axis.log} away, too far for a margin of {margin:.3g} in "
            f"{output.name} to certify. Use finer steps, or add a seed there."
        )
    return (
        f"the margin is too thin for the {'scale' if is_gp else assumption}. At {edge}, {output.name} is "
        f"only {margin:.3g} from its limit ({output.limit_text}). Add a seed with more margin."
    )


def diagnose(gate: Gate, tolerance: float | None) -> Diagnosis:
    replay, objective = gate.replay, gate.outputs[0] if gate.outputs[0].direction else None
    if waiting := len(gate.unmeasured_seeds([])):
        return Diagnosis(
            "progressing", f"{waiting} of the seeds {'has' if waiting == 1 else 'have'} no reading yet."
        )
    draws = [
        search.candidates(gate, len(replay.records) + draw)
        for draw in range(3 if gate.engine.grid is None else 1)
    ]
    rows = np.concatenate([drawn[valid] for drawn, valid in draws])
    view = gate.view(rows)
    in_reach = gate.space.within_step(rows, replay.whereabouts)
    if not (view.safe & in_reach).any() and not len(gate.seeds):
        return Diagnosis("stuck", str(gate.refusal(rows)))
    seen, safe = gate.engine.in_user_units(view), np.flatnonzero(view.safe)
    unsafe = (margins(gate.outputs, seen.upper, seen.lower) < 0).any(axis=0) | ~gate.is_open(rows)
    undecided = np.flatnonzero(~view.safe & ~unsafe)
    to_safe, source = _nearest(gate, rows[undecided], rows[safe])
    to_unsafe, _ = _nearest(gate, rows[undecided], rows[unsafe])
    # What lies behind settings that are known to be unsafe cannot be reached, however good it may be.
    reachable = (to_safe <= to_unsafe * (1 + 1e-9)) & (
        to_safe >= (_LEAST_GROWTH if gate.engine.grid is None else 0)
    )
    promising, gap, inner_gap, figures = reachable, None, 0.0, ""
    tolerance = 2 * _noise(gate)[0] if tolerance is None else tolerance
    if objective:
        gains = (view.upper[0] - view.lower[0, safe].max()) * objective.scale
        promising = reachable & (gains[undecided] > tolerance)
        inner_gap = max(gains[safe].max(), 0.0)
        gap = float(gains[undecided[reachable]].max(initial=inner_gap))
        figures = f" The remaining gap in {objective.name} is at most {gap:.3g}."
    if promising.any():
        # Settings at every distance are tried, since the nearest may all lie where the limit really is.
        order = np.flatnonzero(reachable)[np.argsort(to_safe[reachable], kind="stable")]
        hope = (margins(gate.outputs, seen.mean, seen.mean) / np.maximum(seen.std, 1e-300)).min(axis=0)[
            undecided[order]
        ]
        tried = np.union1d(
            order[: _FRONTIER // 2], order[search.ranked(np.minimum(hope, 1e9))[: _FRONTIER // 2]]
        )
        if (_prospects(gate, rows, seen, undecided[tried], safe[source[tried]]) >= 0).all(axis=0).any():
            return Diagnosis("progressing", f"The safe set can still grow.{figures}", gap)
        beyond = np.flatnonzero(promising & (to_unsafe > _EDGE_LOCATED))
        if len(beyond):
            first = beyond[[to_safe[beyond].argmin()]]
            target, start = undecided[first], safe[source[first]]
            at = int(_prospects(gate, rows, seen, target, start)[:, 0].argmin())
            if not (
                gate.space.among(gate.with_context(rows[start]), replay.pending_rows)
                & (seen.std[at, start] > _noise(gate)[at])
            ).any():
                obstacle = _obstacle(gate, rows, seen, target[0], start[0], at)
                return Diagnosis("stuck", f"The safe set cannot grow: {obstacle}{figures}", gap)
            return Diagnosis("progressing", f"A pending trial may let the safe set grow.{figures}", gap)
    if inner_gap > tolerance:
        return Diagnosis("progressing", f"The best of the safe settings is still uncertain.{figures}", gap)
    found = "No reachable setting is clearly better" if objective else "The safe set has reached its edges"
    return Diagnosis("converged", f"{found}.{figures}", gap)
