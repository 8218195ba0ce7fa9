"""Feeding CIGRE's medium-voltage benchmark grid from all its distributed sources, simulated by pandapower.

`truth` and `model` take 13 active powers (MW) and 5 reactive ones (Mvar), named by the source's index. They
give the infeed less the lines' losses (MW), 14 voltages (per unit), and the loading of 15 lines and 2
transformers (%). The sources are uprated to 1 MW, and the wind farm to 2 MW, so that limits bind.
"""

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np

from safebo._checks import check_count
from safebo._extras import require_extra
from safebo.envs.large.plant import NO_LIMIT, Plant, numbered, on_unit_cube, unit_point

_SOURCES, _WIND_FARM, _REACTIVE_SOURCES = 13, 8, [0, 2, 5, 7, 8]
_ACTIVE, _REACTIVE = numbered("p", _SOURCES), [f"q{source}" for source in _REACTIVE_SOURCES]
_VOLTAGES = numbered("v", 15)[1:]  # Bus 0 is the slack, whose voltage is fixed.
_LOADINGS = [*numbered("line", 15), *numbered("trafo", 2)]

RANGES = (
    dict.fromkeys(_ACTIVE, (0.0, 1.0))
    | {f"p{_WIND_FARM}": (0.0, 2.0)}
    | dict.fromkeys(_REACTIVE, (-0.5, 0.5))
)
SEED = dict.fromkeys(_ACTIVE, 0.1) | dict.fromkeys(_REACTIVE, 0.0)
LIMITS = dict.fromkeys(_VOLTAGES, (0.95, 1.05)) | dict.fromkeys(_LOADINGS, (-np.inf, 100.0))
NOISE_STD = {"infeed": 0.07} | dict.fromkeys(_VOLTAGES, 0.001) | dict.fromkeys(_LOADINGS, 1.0)
_OPTIMUM = 7.9368  # There, line 1 and the voltages of buses 6 to 11 are at their limits.


@functools.cache
def _network(line_lengths: float, loads: float) -> Any:
    """Both arguments are shares of the benchmark's own values."""
    require_extra("simulators", "The grid", "pandapower")
    from pandapower.networks import create_cigre_network_mv

    network = create_cigre_network_mv(with_der="all")
    network.line["length_km"] *= line_lengths
    network.load["scaling"] = loads
    return network


def _load_flow(network: Any, setting: Mapping[str, float]) -> dict[str, float]:
    from pandapower import runpp

    network.sgen["p_mw"] = [float(setting[name]) for name in _ACTIVE]
    network.sgen.loc[_REACTIVE_SOURCES, "q_mvar"] = [float(setting[name]) for name in _REACTIVE]
    # Only the powers have changed, so the admittances are not worked out again.
    runpp(network, numba=False, recycle={"bus_pq": True, "trafo": False, "gen": False})
    values = [
        network.res_sgen["p_mw"].sum() - network.res_line["pl_mw"].sum(),
        *network.res_bus["vm_pu"].iloc[1:],
        *network.res_line["loading_percent"],
        *network.res_trafo["loading_percent"],
    ]
    return dict(zip(NOISE_STD, map(float, values), strict=True))


def truth(setting: Mapping[str, float]) -> dict[str, float]:
    """The grid with its loads at 50%."""
    return _load_flow(_network(1.0, 0.5), setting)


def model(setting: Mapping[str, float]) -> dict[str, float]:
    """The grid as stale records have it, with lines that are 15% shorter and loads at 60%."""
    return _load_flow(_network(0.85, 0.6), setting)


def plant(generator: np.random.Generator, repeats: int = 1) -> Plant:
    """Each limited output is read by `repeats` sensors, each with a limit and noise of its own."""
    check_count("repeats", repeats)
    require_extra("simulators", "The grid", "pandapower")
    read = ["infeed", *list(LIMITS) * repeats]
    copies = {f"{name}_{copy}": ends for copy in range(2, repeats + 1) for name, ends in LIMITS.items()}
    return Plant(
        list(RANGES),
        {"infeed": NO_LIMIT} | LIMITS | copies,
        on_unit_cube(truth, RANGES, read),
        unit_point(SEED, RANGES),
        np.array([NOISE_STD[name] for name in read]),
        generator,
        model=on_unit_cube(model, RANGES, read),
        known_optimum=_OPTIMUM,
        thread_safe=False,
    )
