"""What the page and the report show, as plain data. Every judgement in it is the study's own."""

import itertools
import math
import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from safebo.errors import InputError
from safebo.gp.bank import persistence
from safebo.problem.axis import Axis
from safebo.problem.elements import spread
from safebo.problem.outputs import Output
from safebo.problem.parameters import Range
from safebo.problem.specification import Specification
from safebo.problem.values import FEW, Setting
from safebo.study import Study, Trial, prominence, slices
from safebo.study.results import OutputModel
from safebo.study.summary import hindrance_text
from safebo.web.specification import specification_rows

# A report holds a map for every pair of parameters, so with many of them each map is coarser.
_POINTS_IN_ALL_MAPS, _FEWEST_TICKS, _MOST_TICKS, _LINE_TICKS = 24_000, 32, 64, 160
# The report of a large study maps only so many parameters: the fewer, if it has many outputs.
_MAPPED_OF_MANY, _MAPPED_WITH_MANY_OUTPUTS = 6, 3
_PREDICTED = ("mean", "lower", "upper", "chance")
_CELLS_AROUND, _MOST_LABELLED_STEPS = 3, 12


def ticks_per_axis(axes: int) -> int:
    count = math.isqrt(_POINTS_IN_ALL_MAPS // max(math.comb(axes, 2), 1))
    return min(max(count, _FEWEST_TICKS), _MOST_TICKS)


def _finite(value: Any) -> float | None:
    return float(value) if math.isfinite(value) else None


def _compact(values: np.ndarray) -> list[float | None]:
    """With no more digits than a colour or a curve can show."""
    extent = np.ptp(values[np.isfinite(values)]) if np.isfinite(values).any() else 0.0
    digits = 5 - math.floor(math.log10(extent)) if extent else 300
    return [_finite(round(value, digits)) for value in values.tolist()]


def _prominence(ordered: prominence.Ordered[Any]) -> dict[str, dict[str, Any]]:
    """By name, each one's place in the order, and whether it is shown at once."""
    leading = len(ordered.leading)
    return {each.name: {"rank": at, "leading": at < leading} for at, each in enumerate(ordered.all)}


def _axis_view(axis: Axis, is_context: bool) -> dict[str, Any]:
    return {
        "name": axis.name,
        "context": is_context,
        "low": axis.low,
        "high": axis.high,
        "log": axis.log,
        "names": axis.values if axis.is_named else None,
        "discrete": axis.integer or bool(axis.values),
        "varies": slices.varies(axis),
    }


def _output_view(output: Output, trials: list[Trial]) -> dict[str, Any]:
    limits = dict(output.sides)
    read = [trial.readings.get(output.name) for trial in trials if trial.state == "complete"]
    values = [value for value in read if value is not None]
    return {
        "name": output.name,
        "direction": output.direction,
        "element_of": output.element_of,
        "formula": output.formula and output.formula.text,
        "at_least": limits.get(1),
        "at_most": limits.get(-1),
        "limit": output.limit_text,
        # It decides how many digits are shown, so that 1000.1 and 1000.2 look different.
        "spread": float(np.ptp([*values, *limits.values()])) if values else 0.0,
    }


def _model_view(name: str, model: OutputModel, axes: list[Axis], trials: int) -> dict[str, Any]:
    """The model in an engineer's terms: effects in place of lengthscales, and drift as a distance."""

    def wander(rate: float, apart: int) -> float:
        """The standard deviation of the change in the output at one setting, over so many trials."""
        return model.scale.value * math.sqrt(
            max(2 - 2 * float(persistence(np.array(rate), np.array(apart))), 0)
        )

    noise = model.noise_std
    # Drift is reported only if even the least that is plausible would have stood out from the noise.
    drifts = wander(model.drift.lower, trials) > 2 * noise.upper
    return {
        "name": name,
        "learned": model.learned,
        "effects": [{"name": axis.name, "value": model.effect.get(axis.name)} for axis in axes],
        "trust": list(model.trust.items()),
        "noise": {"value": noise.value, "low": noise.lower, "high": noise.upper},
        "drift_in_ten_trials": wander(model.drift.value, 10) if drifts else None,
    }


def _amendable(specification: Specification) -> dict[str, Any]:
    """By name, the fields that the page offers to amend, and their present values."""
    fields: dict[str, dict[str, Any]] = {}
    for output in specification.read_outputs:
        limits = dict(output.sides)
        fields[output.name] = {"at_least": limits.get(1), "at_most": limits.get(-1)} if limits else {}
        fields[output.name] |= {"noise_std": output.noise_std, "scale": output.scale}
        if isinstance(output.kernel, str) and not isinstance(output.lengthscale, Mapping):
            fields[output.name]["lengthscale"] = output.lengthscale
    fields = _with_lists_whole(specification, fields)
    for objective in specification.objectives if len(specification.objectives) > 1 else ():
        fields.setdefault(objective.name, {})["worst"] = objective.worst
    for name, stated in {**specification.parameters, **specification.contexts}.items():
        if isinstance(stated, Range):
            fields[name] = {"low": stated.low, "high": stated.high, "steps": stated.steps}
            fields[name] |= {"max_step": stated.max_step} if name in specification.parameters else {}
    numbers = {name: getattr(specification, name) for name in ("max_violations", "risk", "learn")}
    numbers |= {"beta": specification.beta} if isinstance(specification.beta, float) else {}
    # Lists of pairs keep their order in JavaScript, even where a name looks like a number.
    return {"fields": list(fields.items()), "numbers": numbers}


def _with_lists_whole(specification: Specification, fields: dict[str, dict[str, Any]]) -> dict[str, Any]:
    """A field that all of a list's elements have alike is offered once, under the name of the list."""
    found: dict[str, dict[str, Any]] = {}
    for name, alike in itertools.groupby(
        specification.read_outputs, lambda each: each.element_of or each.name
    ):
        own = {each.name: fields[each.name] for each in alike}
        first, *others = own.values()
        found[name] = {
            key: value for key, value in first.items() if all(each[key] == value for each in others)
        }
        for element, each in own.items():
            if differing := {key: value for key, value in each.items() if key not in found[name]}:
                found[element] = differing
    return found


def _by_element(specification: Specification, content: Any, *keys: str) -> Any:
    """The JSON of a result, with the lists under some keys spread out, as the page shows them."""
    return content and content | {key: spread(specification.sizes, content[key]) for key in keys}


class Views:
    """Each view is worked out once for a revision of the study, however many people watch."""

    def __init__(self, study: Study) -> None:
        self._study, self.service = study, study._service
        self._revision = -1
        self._kept: dict[Any, Any] = {}

    def _cached(self, key: Any, compute: Any) -> Any:
        with self.service.current() as replay:
            if len(replay.events) != self._revision:
                self._revision, self._kept = len(replay.events), {}
            if key not in self._kept:
                self._kept[key] = compute()
            return self._kept[key]

    def overview(self) -> dict[str, Any]:
        # An event's alarms are stored after it, so they may change while the revision does not.
        with self.service.current():
            return {**self._cached("overview", self._overview), "alarms": self.service.past_alarms().json()}

    def slice(self, first: int, second: int) -> dict[str, Any]:
        """Across the axes at two positions, or along one if they are the same."""
        return dict(self._cached((first, second), lambda: self._slice(first, second)))

    def every_slice(self) -> dict[str, dict[str, Any]]:
        """For a report: over each pair of parameters, or of those that matter most."""
        specification, (outputs, axes) = self.service.specification, self._ordered()
        varied = [specification.space.axes.index(axis) for axis in axes.all if slices.varies(axis)]
        if outputs.rest or axes.rest:
            varied = varied[: _MAPPED_WITH_MANY_OUTPUTS if outputs.rest else _MAPPED_OF_MANY]
        pairs = itertools.combinations_with_replacement(sorted(varied), 2) if self._complete() else ()
        return {f"{first},{second}": self.slice(first, second) for first, second in pairs}

    def _trials(self) -> list[Trial]:
        return list(self._cached("trials", lambda: self._study.trials))

    def _complete(self) -> list[Trial]:
        return [trial for trial in self._trials() if trial.state == "complete"]

    def _varied(self) -> list[int]:
        return [at for at, axis in enumerate(self.service.specification.space.axes) if slices.varies(axis)]

    def _centre(self) -> Setting:
        return dict(self._cached("centre", lambda: slices.centre_of(self._study, self._complete(), {})))

    def _output_models(self) -> dict[str, OutputModel]:
        models = self._cached("models", lambda: self.service.model().value)
        return spread(self.service.specification.sizes, models)

    def _ordered(self) -> tuple[prominence.Ordered[Output], prominence.Ordered[Axis]]:
        specification = self.service.specification
        is_ranked = len(specification.outputs) > FEW and self._complete()
        outputs = prominence.outputs_at(self.service, self._centre() if is_ranked else None)
        axes = prominence.axes_by_effect(specification.space.axes, outputs.leading, self._output_models())
        return outputs, axes

    def _overview(self) -> dict[str, Any]:
        service, specification, trials = self.service, self.service.specification, self._trials()
        space, status, history = specification.space, service.status().json(), service.history().json()
        with service.current() as replay:
            is_fitted = bool(replay.fits)
        status["best"] = _by_element(specification, status["best"], "mean", "lower", "upper")
        risk, ordered = status["risk_to_move"], self._ordered()
        outputs, axes = _prominence(ordered[0]), _prominence(ordered[1])
        return {
            "revision": self._revision,
            "name": os.path.basename(service.log.name),
            "identity": service.log.created,
            "axes": [
                _axis_view(axis, at >= space.size) | axes[axis.name] for at, axis in enumerate(space.axes)
            ],
            "outputs": [_output_view(each, trials) | outputs[each.name] for each in specification.outputs],
            "status": status,
            "front": self._front() if status["front_size"] else [],
            "sources": [{"name": name, **each} for name, each in status["sources"].items()],
            "hindrance": hindrance_text(specification, status["held_back_by"]),
            "risk_of_a_step": risk,
            "max_violations": specification.max_violations,
            "pending": self._pending([trial for trial in trials if trial.state == "pending"]),
            "trials": [
                _by_element(specification, each, "readings", "unused_readings", "noise_std")
                for each in service.trials().json()
            ],
            "model": self._models(status["complete"]),
            "specification": specification_rows(specification),
            "amendable": _amendable(specification),
            "fitted": is_fitted,
            "history": history,
        }

    def _front(self) -> list[dict[str, Any]]:
        """In the context that the status is for."""
        with self.service.current() as replay:
            specification = replay.specification
            context = specification.space.context(replay.whereabouts[0]) if replay.whereabouts else None
        return [
            _by_element(specification, each, "mean", "lower", "upper")
            for each in self.service.front(context).json()
        ]

    def _pending(self, pending: list[Trial]) -> list[dict[str, Any]]:
        if not pending:
            return []
        specification, seen, complete = (
            self.service.specification,
            self._study.predict(pending),
            self._complete(),
        )
        # Before an output is read, its prediction is only the prior, which would alarm to no purpose.
        limited = [
            output
            for output in specification.outputs
            if output.sides and any(trial.readings.get(output.name) is not None for trial in complete)
        ]
        space = specification.space
        rows = np.array([space.row(trial.params, space.parameters, anywhere=True) for trial in pending])
        with self.service.current() as replay:
            is_seed = space.among(rows, replay.seeds)
            closed = [each for each in replay.records.values() if each.trial.readings or each.is_trip]
        places = np.array([each.row for each in closed]).reshape(-1, len(space.axes))[:, : space.size]

        def harmed_before(at: int) -> int | None:
            """The latest trial at the same setting, if that tripped or broke a limit."""
            same = list(itertools.compress(closed, space.among(places, rows[[at]])))
            return same[-1].trial.id if same and same[-1].is_harm else None

        def predicted(output: Output, at: int) -> dict[str, float | None]:
            figures = {name: getattr(seen, name)[output.name][at] for name in _PREDICTED}
            figures["margin"] = output.margin(figures["mean"])
            return {name: _finite(value) for name, value in figures.items()}

        return [
            {
                "id": trial.id,
                "params": trial.params,
                "context": trial.context,
                "risk": trial.risk,
                "safe": bool(seen.safe[at]),
                "seed": bool(is_seed[at]),
                "harmed_before": harmed_before(at),
                "predicted": {output.name: predicted(output, at) for output in limited},
            }
            for at, trial in enumerate(pending)
        ]

    def _models(self, trials: int) -> list[dict[str, Any]]:
        axes = list(filter(slices.varies, self.service.specification.space.axes))
        models = self._output_models()
        return [
            _model_view(each.name, models[each.name], axes, trials)
            | {"formula": each.formula and each.formula.text}
            for each in self.service.specification.outputs
        ]

    def _slice(self, first: int, second: int) -> dict[str, Any]:
        specification, complete, varied = self.service.specification, self._complete(), self._varied()
        if not complete or not {first, second} <= set(varied):
            raise InputError(f"There is no slice over axes {first} and {second}. Reload the page.")
        centre = self._centre()
        settings = [trial.params | trial.context for trial in self._trials()]
        axes = [specification.space.axes[at] for at in dict.fromkeys((first, second))]
        mapped = len(varied) if len(varied) <= FEW else _MAPPED_OF_MANY
        most = _LINE_TICKS if first == second else ticks_per_axis(mapped)
        count = slices.affordable_ticks(most, len(axes), len(specification.outputs))
        grid = slices.grid_through(self._study, centre, axes, count, settings)
        seen, regions = slices.slice_through(self._study, centre, grid)
        cells = (regions == slices.REGIONS.index("safe")).reshape(-1, len(grid[0][1]))
        safe = cells.any(axis=0), cells.any(axis=1)
        tables = ("mean", "lower", "upper") if first == second else ("mean",)
        return {
            "centre": centre,
            "axes": [_ticks_view(axis, ticks, settings, safe[at]) for at, (axis, ticks) in enumerate(grid)],
            "regions": regions.tolist(),
            "candidates": self._safe_candidates(centre, axes),
            "outputs": {
                output.name: {table: _compact(getattr(seen, table)[output.name]) for table in tables}
                for output in specification.outputs
            },
        }

    def _safe_candidates(self, centre: Setting, axes: list[Axis]) -> list[Setting]:
        """Those that lie in the slice. Scattered candidates fill no cell, so the map shows them as dots."""
        specification = self.service.specification
        held = [name for name in specification.parameters if name not in (axis.name for axis in axes)]
        inside = [
            centre | each
            for each in specification.candidates or ()
            if all(each[name] == centre[name] for name in held)
        ]
        return list(itertools.compress(inside, self.service.safe(inside))) if inside else []


def _ticks_view(axis: Axis, ticks: np.ndarray, settings: list[Setting], safe: np.ndarray) -> dict[str, Any]:
    """The zoomed view holds the trials and the ticks with a `safe` cell, and shows where they end."""
    edges = slices.edges_around(axis, ticks)
    places = [*(slices.place(axis, each[axis.name]) for each in settings), *ticks[safe]]
    first, last = np.searchsorted(edges, [min(places), max(places)])
    values = ticks.tolist() if slices.is_listed(axis) else None
    if values:
        ticks, edges = np.arange(len(ticks)), np.arange(len(edges)) - 0.5
    zoomed = edges[np.clip([first - 1 - _CELLS_AROUND, last + _CELLS_AROUND], 0, len(ticks))]
    return {
        "ticks": ticks.tolist(),
        "edges": edges.tolist(),
        "values": values,
        "zoomed": (edges[[0, -1]] if axis.is_named else zoomed).tolist(),
        "stepped": axis.levels is not None and len(axis.levels) == len(ticks) <= _MOST_LABELLED_STEPS,
    }
