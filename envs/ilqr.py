"""Iterative LQR: open-loop controls that minimize a quadratic cost under nonlinear dynamics."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Float

from safebo.errors import SafeBOError

States = Float[np.ndarray, "steps+1 state"]
Controls = Float[np.ndarray, "steps control"]

_RELATIVE_TOLERANCE = 1e-13
_STEP_SIZES = tuple(0.5**halvings for halvings in range(20))


class QuadraticCost(NamedTuple):
    """Σₜ [q·(sₜ - s*)² + r·(uₜ - u*)²] + final·(s_T - s*)², with one weight per component."""

    target_state: tuple[float, ...]
    target_control: tuple[float, ...]
    state_weights: tuple[float, ...]
    control_weights: tuple[float, ...]
    final_weights: tuple[float, ...]

    def total(self, states: States, controls: Controls) -> float:
        errors = (states - self.target_state) ** 2
        efforts = (controls - self.target_control) ** 2
        running = errors[:-1] @ self.state_weights + efforts @ self.control_weights
        return float(running.sum() + errors[-1] @ self.final_weights)


class Solution(NamedTuple):
    states: States
    controls: Controls
    cost: float
    iterations: int


def solve(
    step: Callable[[Array, Array], Array],
    cost: QuadraticCost,
    start: Float[np.ndarray, " state"],
    controls: Controls,
    max_iterations: int = 100,
) -> Solution:
    """Improve `controls` to a local minimum under sₜ₊₁ = step(sₜ, uₜ).

    It works in float64 and returns NumPy, whatever the caller's flag and even inside a trace.
    """
    with jax.ensure_compile_time_eval(), jax.enable_x64(True):
        advance = jax.jit(step)
        linearize = jax.jit(jax.vmap(jax.jacfwd(step, (0, 1))))

        def roll_out(policy: Callable[[int, np.ndarray], np.ndarray]) -> tuple[States, Controls, float]:
            visited, applied = [np.asarray(start, float)], []
            with np.errstate(all="ignore"):  # A step that is too long may diverge, and is then rejected.
                for time in range(len(controls)):
                    applied.append(policy(time, visited[-1]))
                    visited.append(np.asarray(advance(visited[-1], applied[-1])))
                path = np.array(visited), np.array(applied)
                return *path, cost.total(*path)

        def descend(best: Solution) -> Solution | None:
            by_state, by_control = map(np.asarray, linearize(best.states[:-1], best.controls))
            nudges, feedback = _backward_pass(cost, best, by_state, by_control)
            for size in _STEP_SIZES:
                planned = best.controls + size * nudges
                path = roll_out(lambda t, state, u=planned: u[t] + feedback[t] @ (state - best.states[t]))  # type: ignore[misc]
                if path[2] < best.cost:
                    return Solution(*path, best.iterations + 1)
            return None

        best = Solution(*roll_out(lambda time, _: np.asarray(controls[time], float)), 0)
        if not np.isfinite(best.cost):
            raise SafeBOError("The first controls diverge. Start iLQR from controls with a finite cost.")
        for _ in range(max_iterations):
            better = descend(best)
            if better is None or best.cost - better.cost <= _RELATIVE_TOLERANCE * best.cost:
                return better or best
            best = better
    raise SafeBOError(f"iLQR did not converge in {max_iterations} iterations. Allow more, or start nearer.")


def _backward_pass(
    cost: QuadraticCost,
    path: Solution,
    by_state: Float[np.ndarray, "steps state state"],
    by_control: Float[np.ndarray, "steps state control"],
) -> tuple[Controls, Float[np.ndarray, "steps control state"]]:
    """The Riccati recursion along `path`: the change in control, and its feedback on the change in state."""
    q, r, final = map(np.diag, (cost.state_weights, cost.control_weights, cost.final_weights))
    errors, efforts = path.states - cost.target_state, path.controls - cost.target_control
    slope, curvature = final @ errors[-1], final
    nudges, feedback = np.empty_like(efforts), np.empty_like(by_control.mT)
    for time in reversed(range(len(efforts))):
        a, b = by_state[time], by_control[time]
        control_curvature, coupling = r + b.T @ curvature @ b, b.T @ curvature @ a
        nudges[time] = -np.linalg.solve(control_curvature, r @ efforts[time] + b.T @ slope)
        feedback[time] = -np.linalg.solve(control_curvature, coupling)
        slope = q @ errors[time] + a.T @ slope + coupling.T @ nudges[time]
        curvature = q + a.T @ curvature @ a + coupling.T @ feedback[time]
        curvature = (curvature + curvature.T) / 2
    return nudges, feedback
