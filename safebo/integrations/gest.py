"""A study as a generator of the gest-api standard, which Xopt, libEnsemble and optimas accept."""

from safebo._extras import require_extra

require_extra("gest", "safebo.integrations.gest", "gest_api")

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from gest_api import vocs as gest
from gest_api.generator import Generator

from safebo.errors import InputError
from safebo.integrations._shared import is_missing, readings_from, refuse_arguments, warn
from safebo.problem.values import Setting, is_number, listed, located, mapping, plain, refuse_unknown
from safebo.study import Choice, Constraint, NoSafeSettingError, Objective, Range, Study, Trial
from safebo.study.replies import Reply

__all__ = ["SafeGenerator"]

_MOST_ROUNDING = 0.01  # of a range
_FROM_VOCS = dict.fromkeys(("objective", "constraints", "candidates"), "the VOCS states the problem")


class _NoSuggestionError(NoSafeSettingError, ValueError):
    """The standard asks for a ValueError."""


class _Result(NamedTuple):
    params: Setting
    context: Setting
    readings: dict[str, float | None] | None
    notes: dict[str, Any]


def _axis(name: str, variable: gest.BaseVariable) -> Range | Choice:
    if isinstance(variable, gest.DiscreteVariable):
        # A set has no order, and a study's suggestions depend on the order of its choices.
        return Choice(
            sorted(variable.values, key=lambda each: (0, each) if is_number(each) else (1, str(each)))
        )
    if not isinstance(variable, gest.ContinuousVariable) or np.dtype(variable.dtype or float).shape:  # type: ignore[arg-type]
        raise InputError(f"{name} is neither one number nor one of a set. Give each number its own variable.")
    if not all(map(math.isfinite, variable.domain)):
        raise InputError(
            f"{name} has no bounds, and without them nothing says how large a change of it is small. Give it "
            "a domain, as in ContextualVariable(domain=[0, 40])."
        )
    low, high = variable.domain
    return Range(low, high, integer=np.dtype(variable.dtype or float).kind in "iu")  # type: ignore[arg-type]


def _axes(variables: Mapping[str, gest.BaseVariable], refined: Any, kind: str) -> dict[str, Range | Choice]:
    refined = mapping(f"{kind}s", refined or {}, '{"kp": Range(0, 20, max_step=1)}')
    refuse_unknown(kind, refined, variables)
    for name, axis in refined.items():
        if not isinstance(axis, Range | Choice) or not _allows(variables[name], axis):
            raise InputError(
                f"{kind}s.{name} must be a Range or a Choice within what the VOCS allows. Narrow it."
            )
    return {name: refined.get(name) or _axis(name, variable) for name, variable in variables.items()}


def _allows(variable: Any, axis: Range | Choice) -> bool:
    if isinstance(variable, gest.DiscreteVariable):
        return isinstance(axis, Choice) and set(axis.values) <= variable.values
    values = axis.values if isinstance(axis, Choice) else (axis.low, axis.high)
    return all(is_number(value) and variable.domain[0] <= value <= variable.domain[1] for value in values)


def _constraint(name: str, stated: gest.BaseConstraint) -> Constraint:
    if isinstance(stated, gest.LessThanConstraint):
        return Constraint(name, at_most=stated.value)
    if isinstance(stated, gest.GreaterThanConstraint):
        return Constraint(name, at_least=stated.value)
    if isinstance(stated, gest.BoundsConstraint):
        low, high = (end if math.isfinite(end) else None for end in stated.range)
        return Constraint(name, at_least=low, at_most=high)
    raise InputError(f"{name} is a {type(stated).__name__}. Use LESS_THAN, GREATER_THAN or BOUNDS.")


class SafeGenerator(Generator):
    """Suggests only seeds and settings that are certified for every constraint of the VOCS.

    Args:
        vocs: The problem, with at most one objective. Priors are learned, since a VOCS states none.
        safe_seeds: Settings that you vouch for.
        **study_arguments: As for `Study`: `risk`, `max_violations`, `storage` and so on. `parameters` and
            `contexts` refine the variables that they name, for instance with a `max_step`.

    Attributes:
        study: The `Study` behind it, for `best`, `status` and the rest.
        context: The contextual variables' values for the next suggestion. Each `ingest` sets it to the
            newest that were read. Set it yourself where you know better.
    """

    def __init__(self, vocs: gest.VOCS, safe_seeds: Sequence[Setting] = (), **study_arguments: Any) -> None:
        self._validate_vocs(vocs)
        refuse_arguments("SafeGenerator", study_arguments, _FROM_VOCS)
        self.vocs = vocs
        observed = {
            name: each for name, each in vocs.variables.items() if isinstance(each, gest.ContextualVariable)
        }
        tuned = {name: each for name, each in vocs.variables.items() if name not in observed}
        objective = None
        for name, aim in vocs.objectives.items():
            objective = Objective(name, minimize=isinstance(aim, gest.MinimizeObjective))
            if isinstance(aim, gest.ExploreObjective):
                study_arguments.setdefault("rule", "uncertainty")
        seeds = [mapping("A seed", seed, '{"kp": 4.0}') for seed in listed("safe_seeds", safe_seeds, "dicts")]
        self.study = Study(
            _axes(tuned, study_arguments.pop("parameters", None), "parameter"),
            objective,
            [_constraint(name, stated) for name, stated in vocs.constraints.items()],
            [{name: value for name, value in seed.items() if name not in vocs.constants} for seed in seeds],
            contexts=_axes(observed, study_arguments.pop("contexts", None), "context"),
            **study_arguments,
        )
        self.context: Setting = self._starting_context()

    def _validate_vocs(self, vocs: gest.VOCS) -> None:
        if not isinstance(vocs, gest.VOCS):
            raise InputError(f"vocs is {vocs!r:.60}. Give a gest_api.vocs.VOCS.")
        if len(vocs.objectives) > 1:
            raise InputError(
                f"The VOCS has several objectives: {', '.join(vocs.objectives)}. Keep one, and make the "
                "others constraints or observables."
            )

    def _starting_context(self) -> Setting:
        """Before any reading only a seed can be suggested, so a guess at the context risks nothing."""
        specification, trials = self.study._specification, self.study.trials
        if trials:
            return trials[-1].context
        seed = next(iter(specification.safe_seeds), {})
        return {
            axis.name: seed.get(axis.name, axis.decode(axis.low)) for axis in specification.space.contexts
        }

    def suggest(self, num_points: int | None = None) -> list[dict[str, Any]]:
        """Exactly `num_points` settings, by default one, with the constants and without the contexts.

        Raises:
            ValueError: If no setting is known to be safe.
        """
        try:
            trials = self.study.ask_batch(1 if num_points is None else num_points, self.context)
        except NoSafeSettingError as error:
            raise _NoSuggestionError(str(error)) from None
        constants = {name: constant.value for name, constant in self.vocs.constants.items()}
        return [trial.params | constants for trial in trials]

    def ingest(self, results: Sequence[Mapping[str, Any]]) -> None:
        """Store results, whether or not they were suggested. One with no finite output is a failed trial."""
        checked = []
        for at, row in enumerate(listed("results", results, "dicts")):
            with located(f"results[{at}]"):
                checked.append(self._checked(mapping("The result", row, '{"kp": 4.0, "error": 0.8}')))
        service, pending, unsolicited = self.study._service, self.study.pending, []
        replies: list[Reply[Any]] = []
        for params, context, readings, notes in checked:
            self.context = context
            trial = self._take_suggested(pending, params)
            if readings is None:
                trial = trial or service.enqueue(params, context).value
                replies.append(service.fail(trial.id, notes=notes))
            elif trial:
                replies.append(service.tell(trial.id, readings, params, context, notes=notes))
            else:
                unsolicited.append(params | context | readings | {"notes": notes})
        replies.append(service.add(unsolicited))
        warn(alarm for reply in replies for alarm in reply.alarms or ())

    def add_data(self, frame: Any) -> None:
        """Xopt calls this with the data frame that it was created with."""
        self.ingest(frame.to_dict("records"))

    def _checked(self, row: Mapping[str, Any]) -> _Result:
        specification = self.study._specification
        space, readings = specification.space, readings_from(specification, row)
        # A misspelt output must not pass for a failure. Xopt does leave them all out after an exception.
        absent = [output.name for output in specification.outputs if output.name not in row]
        if absent and not row.get("xopt_error"):
            raise InputError(f"{absent[0]} is missing. Give its reading, or NaN if it was not read.")
        if readings is None:
            row = {
                **row,
                **{name: value for name, value in self.context.items() if is_missing(row.get(name))},
            }
        setting = space.row(row, space.axes)
        observed = {name: plain(row.get(name)) for name in self.vocs.observables}
        notes = {name: value for name, value in observed.items() if _is_storable(value)}
        return _Result(space.params(setting), space.context(setting), readings, notes)

    def _take_suggested(self, pending: list[Trial], params: Setting) -> Trial | None:
        """Remove and return the pending trial at this setting, allowing for a rig that rounded it."""
        space = self.study._specification.space
        settings = [params, *(trial.params for trial in pending)]
        rows = space.coordinates(np.array([space.row(each, space.parameters) for each in settings]))
        # Two names are never near each other, however many names there are.
        spans = np.where(space.is_named, 1.0, space.spans)[: space.size]
        distances = (np.abs(rows[1:] - rows[0]) / spans).max(axis=1)
        return pending.pop(distances.argmin()) if (distances <= _MOST_ROUNDING).any() else None


def _is_storable(value: Any) -> bool:
    return isinstance(value, str | int) or (isinstance(value, float) and math.isfinite(value))
