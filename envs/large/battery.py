"""Fast charging of an LG M50 cell, simulated by PyBaMM with the parameters of Chen et al. (2020).

From 10% charge, six currents flow for five minutes each. `truth` and `model` take them by name, as C-rates.
They give the charge gained (Ah), the highest voltage (V) and temperature (°C), the lowest potential of the
anode (mV), below zero of which lithium plates, and the heat given off (Wh), which has no limit.
"""

import functools
import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from safebo._extras import require_extra
from safebo.envs.large.plant import NO_LIMIT, Plant, on_unit_cube, unit_point

RANGES = {f"i{step}": (0.2, 1.8) for step in range(1, 7)}
SEED = dict.fromkeys(RANGES, 0.5)
LIMITS = {"voltage": (-np.inf, 4.2), "temperature": (-np.inf, 40.0), "anode": (0.0, np.inf)}
NOISE_STD = {"charge": 0.02, "voltage": 0.005, "temperature": 0.2, "anode": 1.0, "heat": 0.01}
# It gives 3.1496 Ah, with the anode at its limit.
BEST_SETTING = dict(zip(RANGES, (1.7056, 1.3755, 1.3249, 1.3094, 1.0345, 0.8091), strict=True))
_OPTIMUM = 3.1496
_STEP_SECONDS, _AMPERES_AT_1C = 300.0, 5.0
_CURRENT = "Current function [A]"
_ANODE = "Negative electrode surface potential difference at separator interface [V]"


@functools.cache
def _simulation(equations: str) -> Any:
    require_extra("simulators", "The battery", "pybamm")
    os.environ.setdefault("PYBAMM_DISABLE_TELEMETRY", "true")  # PyBaMM would otherwise report its use.
    import pybamm

    cell = getattr(pybamm.lithium_ion, equations)({"thermal": "lumped", "heat of mixing": "false"})
    cell.events = []  # Without the voltage cut-offs, a protocol beyond a limit still gives a reading.
    properties = pybamm.ParameterValues("Chen2020")
    properties["Total heat transfer coefficient [W.m-2.K-1]"] = 20.0
    properties.set_initial_state(0.1)
    properties[_CURRENT] = "[input]"
    solver = pybamm.IDAKLUSolver(rtol=1e-6, atol=1e-8)
    simulation = pybamm.Simulation(cell, parameter_values=properties, solver=solver)
    simulation.build()
    return simulation


def _charge(equations: str, setting: Mapping[str, float]) -> dict[str, float]:
    simulation = _simulation(equations)
    solution: Any = None
    for name in RANGES:
        inputs = {_CURRENT: -_AMPERES_AT_1C * setting[name]}  # PyBaMM counts a discharge as positive.
        solution = simulation.solver.step(solution, simulation.built_model, _STEP_SECONDS, inputs=inputs)
    readings = {
        "charge": -solution["Discharge capacity [A.h]"].entries[-1],
        "voltage": solution["Voltage [V]"].entries.max(),
        "temperature": solution["Volume-averaged cell temperature [K]"].entries.max() - 273.15,
        "anode": 1000 * solution[_ANODE].entries.min(),
        "heat": np.trapezoid(solution["Total heating [W]"].entries, solution.t) / 3600,
    }
    return {name: float(value) for name, value in readings.items()}


def truth(setting: Mapping[str, float]) -> dict[str, float]:
    """The single-particle model with electrolyte, which stands for the real cell."""
    return _charge("SPMe", setting)


def model(setting: Mapping[str, float]) -> dict[str, float]:
    """The single-particle model, which leaves the electrolyte out."""
    return _charge("SPM", setting)


def plant(generator: np.random.Generator, heat: bool = False) -> Plant:
    """With `heat`, that is read too, as the last output."""
    require_extra("simulators", "The battery", "pybamm")
    limits = {"charge": NO_LIMIT} | LIMITS | ({"heat": NO_LIMIT} if heat else {})
    return Plant(
        list(RANGES),
        limits,
        on_unit_cube(truth, RANGES, list(limits)),
        unit_point(SEED, RANGES),
        np.array([NOISE_STD[name] for name in limits]),
        generator,
        model=on_unit_cube(model, RANGES, list(limits)),
        known_optimum=_OPTIMUM,
        thread_safe=False,
    )
