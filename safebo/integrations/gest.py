"""A study as a generator of the gest-api standard, which Xopt, libEnsemble and optimas accept."""

from safebo._extras import require_extra

require_extra("gest", "safebo.integrations.gest", "gest_api")

import contextlib
import copy
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from gest_api.generator import Generator
from gest_api.vocs import VOCS, ExploreObjective
from pydantic_core import SchemaSerializer, core_schema

from safebo.errors import InputError
from safebo.integrations import _shots, _vocs
from safebo.integrations._shared import host_call, refuse_arguments, warn
from safebo.integrations._shots import Shot
from safebo.problem.values import Setting, describe, listed, located, mapping
from safebo.study import NoSafeSettingError, Study, StudyWarning
from safebo.study.entries import shared_axes
from safebo.study.replies import Reply

__all__ = ["SafeGenerator"]

_FROM_VOCS = dict.fromkeys(("constraints", "candidates"), "the VOCS states the problem")
_HOW_TO_RESUME = (
    "Xopt cannot resume a SafeGenerator from its dump. To resume, create the generator again with the same "
    "storage=, or give a new one the dump's data, as in Xopt(generator=..., evaluator=..., data=...)."
)


class _NoSuggestionError(NoSafeSettingError, ValueError):
    """The standard asks for a ValueError."""


def _dumped(generator: "SafeGenerator") -> dict[str, str]:
    """What Xopt's dump holds. `Xopt.from_file` knows only Xopt's own generators, and quotes this name."""
    if host_call("xopt.base", "dump"):
        warn([StudyWarning(_HOW_TO_RESUME)])
    return {"name": f"safebo. {_HOW_TO_RESUME}"}


class SafeGenerator(Generator):
    """Suggests only seeds and settings that are certified for every constraint of the VOCS.

    Args:
        vocs: The problem, with at most four objectives. Priors are learned, since a VOCS states none. Later
            changes of its limits and ranges are followed.
        safe_seeds: Settings that you vouch for.
        same: Parameters that have one value in all the settings of one `suggest`.
        **study_arguments: As for `Study`: `risk`, `max_violations`, `storage` and so on. `parameters` and
            `contexts` refine the variables that they name, for instance with a `max_step`. `objective` may
            give objectives a formula or a `worst`, and `observables` names those to model, which are
            otherwise notes.

    Attributes:
        context: The contextual variables' values for the next suggestion. Each `ingest` sets it to the
            newest that were read. Set it yourself where you know better.
    """

    __pydantic_serializer__ = SchemaSerializer(
        core_schema.any_schema(serialization=core_schema.plain_serializer_function_ser_schema(_dumped))
    )

    def __init__(
        self,
        vocs: VOCS,
        safe_seeds: Sequence[Setting] = (),
        *,
        same: Sequence[str] = (),
        **study_arguments: Any,
    ) -> None:
        self._validate_vocs(vocs)
        refuse_arguments("SafeGenerator", study_arguments, _FROM_VOCS)
        refined = [study_arguments.pop(name, None) or {} for name in ("parameters", "contexts")]
        if any(isinstance(aim, ExploreObjective) for aim in vocs.objectives.values()):
            study_arguments.setdefault("rule", "uncertainty")
        seeds = [mapping("A seed", seed, '{"kp": 4.0}') for seed in listed("safe_seeds", safe_seeds, "dicts")]
        seeds = [
            {name: value for name, value in seed.items() if name not in vocs.constants} for seed in seeds
        ]
        outputs = [study_arguments.pop(name, None) for name in ("objective", "observables")]
        problem = _vocs.arguments_from(vocs, *refined, *outputs)
        self._study = Study(safe_seeds=seeds, **problem, **study_arguments)
        space = self._study._specification.space
        self._same = [space.names[at] for at in shared_axes(space, same)]
        _vocs.refuse_looser_limits(self._study._specification, vocs)
        self._vocs, self._followed, self._refined = vocs, copy.deepcopy(vocs), {*refined[0], *refined[1]}
        self._first_constants = _shots.constants_of(vocs)
        # The ids of the trials that this generator has suggested, and of those that the host has rows for.
        self._suggested: set[int] = set()
        self._stepped: set[int] = set()
        self._ingested: set[int] = set()
        self.context: Setting = self._starting_context()

    def _validate_vocs(self, vocs: VOCS) -> None:
        if not isinstance(vocs, VOCS):
            raise InputError(f"vocs is {vocs!r:.60}. Give a gest_api.vocs.VOCS.")

    def _starting_context(self) -> Setting:
        """Before any reading only a seed can be suggested, so a guess at the context risks nothing."""
        specification, trials = self._study._specification, self._study.trials
        if trials:
            return trials[-1].context
        seed = next(iter(specification.safe_seeds), {})
        return {
            axis.name: seed.get(axis.name, axis.decode(axis.low)) for axis in specification.space.contexts
        }

    @property
    def vocs(self) -> VOCS:
        """The problem. Reading it is all that Xopt asks of a generator before it samples at random."""
        if call := host_call("xopt.base", "random_evaluate", "grid_evaluate"):
            raise InputError(
                f"{call.f_code.co_name} would run settings that the gate has not passed. Leave it out: the "
                "seeds are the start. To run a setting on your own word, use evaluate_data."
            )
        return self._vocs

    @vocs.setter
    def vocs(self, vocs: VOCS) -> None:
        self._validate_vocs(vocs)
        self._vocs = vocs

    @property
    def study(self) -> Study:
        """The `Study` behind it, for `best`, `status` and the rest, under the VOCS as it is now."""
        with contextlib.suppress(InputError):  # `suggest` raises it. Results must still be stored.
            self._follow_vocs()
        return self._study

    def _follow_vocs(self) -> None:
        with located("The VOCS was changed in a way that the study cannot follow"):
            changes = _vocs.amendment(self._study._specification, self._followed, self._vocs, self._refined)
            alarms = self._study._service.amend(changes).alarms if changes else None
        if changes:
            self._followed = copy.deepcopy(self._vocs)
        warn(alarms or ())

    def suggest(self, num_points: int | None = None) -> list[dict[str, Any]]:
        """Exactly `num_points` settings, by default one, with the constants and without the contexts.

        Raises:
            ValueError: If no setting is known to be safe, or the study no longer describes the machine.
        """
        self._follow_vocs()
        self._refuse_other_constants()
        # Other hosts may ask while runs are under way. Xopt's step waits for every one that it starts.
        if host_call("xopt.base", "step") and (lost := self._study.pending):
            number = lost[0].id
            raise InputError(
                f"Trials {[trial.id for trial in lost]} were suggested, but Xopt gave no result, as when the "
                f"evaluator raises. Say what happened to each. For trial {number} "
                f"({describe(lost[0].params)}), call X.generator.study.fail({number}) if the machine "
                f"tripped, fail({number}, retry=True) if the setting is not to blame, or tell({number}, "
                "readings)."
            )
        try:
            reply = self._study._service.ask(num_points, self.context, same=self._same)
        except NoSafeSettingError as error:
            raise _NoSuggestionError(str(error)) from None
        trials = reply.value
        self._suggested |= {trial.id for trial in trials}
        if host_call("xopt.base", "step"):
            self._stepped |= {trial.id for trial in trials}
        warn(reply.alarms or ())
        constants = {name: constant.value for name, constant in self._vocs.constants.items()}
        return [trial.params | constants for trial in trials]

    def _refuse_other_constants(self) -> None:
        constants = _shots.constants_of(self._vocs)
        for trial in self._study.trials if constants else ():
            ran_with = self._first_constants | trial.notes  # A trial that was told directly has no note.
            if name := _shots.other_constant(constants, ran_with):
                raise InputError(
                    f"The constant {name} is {constants[name]!r}, but trial {trial.id} ran with "
                    f"{ran_with[name]!r}, so its readings certify nothing now. Change {name} back, or "
                    "create a new SafeGenerator, with another storage if it has one. A value that changes "
                    "belongs in a contextual variable."
                )

    def ingest(self, results: Sequence[Mapping[str, Any]]) -> None:
        """Store results, whether or not they were suggested. A run with no finite output is a trip."""
        shots, alarms = self._shots_in(results, is_one_visit=True)
        space = self._study._specification.space
        awaited = [trial for trial in self._study.pending if trial.id in self._suggested]
        if not (host_call("xopt.base", "evaluate_data") or _shots.match_pending(shots, awaited, space)):
            # They have not just been run, so they may be old data that the storage holds already.
            shots = self._without_told(shots, ignoring=self._ingested)
        warn(alarms + self._store(shots))

    def add_data(self, frame: Any) -> None:
        """Xopt calls this with the data frame that it was created with."""
        shots, alarms = self._shots_in(() if frame is None else frame, is_one_visit=False)
        warn(alarms + self._store(self._without_told(shots)))

    def _replace_data(self, frame: Any) -> None:
        shots, alarms = self._shots_in(() if frame is None else frame, is_one_visit=False)
        before, self._ingested = self._ingested, set()
        alarms += self._store(self._without_told(shots, preferring=before))
        harmful = []
        for trial in self._study.trials:
            if trial.id in before - self._ingested:
                if trial.violations or trial.state == "failed":
                    harmful.append(trial.id)
                else:
                    alarms += self._study._service.discard(trial.id).alarms or ()
        if harmful:
            text = (
                f"The rows of trials {harmful} were removed, but those tripped or broke a limit, so the "
                "study keeps them. If one was a slip, drop it with X.generator.study.discard(id)."
            )
            alarms.append(StudyWarning(text))
        warn(alarms)

    data = property(
        fset=_replace_data, doc="Xopt's `remove_data` and `reset_data` set this to the rows that remain."
    )

    def _shots_in(self, results: Any, *, is_one_visit: bool) -> tuple[list[Shot], list[StudyWarning]]:
        """Check every row before any is stored."""
        specification, constants = self.study._specification, _shots.constants_of(self._vocs)
        shots, foreign = [], []
        for at, given in enumerate(listed("results", results, "dicts")):
            with located(f"results[{at}]"):
                row = mapping("The result", given, '{"kp": 4.0, "error": 0.8}')
                if name := _shots.other_constant(constants, row):
                    foreign.append(f"{name} = {row[name]!r}, where the VOCS has {constants[name]!r}")
                else:
                    shots.append(_shots.shot_from(specification, self._vocs, row, self.context))
        text = "{} of the rows ran under another value of a constant ({}), so the study has not taken them."
        alarms = [StudyWarning(text.format(len(foreign), foreign[0]))] if foreign else []
        return _shots.in_evaluations(shots, is_one_visit=is_one_visit), alarms

    def _without_told(
        self, shots: list[Shot], ignoring: Collection[int] = (), preferring: Collection[int] = ()
    ) -> list[Shot]:
        """The rows that the study does not hold yet."""
        with self._study._service.current() as replay:
            facts = _shots.as_told(replay)
        numbers = sorted(facts.keys() - ignoring, key=lambda number: (number not in preferring, number))
        held = _shots.match_told(shots, {number: facts[number] for number in numbers})
        self._ingested.update(held.values())
        # A blank row that was excused when its neighbours were stored has left no trial to match.
        read_at = [shots[at].params for at in held if shots[at].readings]
        return [
            shot
            for at, shot in enumerate(shots)
            if at not in held
            and (shot.is_trip or shot.fresh)
            and not (shot.is_blank and shot.params in read_at)
        ]

    def _store(self, shots: list[Shot]) -> list[StudyWarning]:
        service, space = self._study._service, self._study._specification.space
        pending = self._study.pending
        if host_call("xopt.base", "evaluate_data") and not host_call("xopt.base", "step"):
            # The user's own experiment says nothing of what became of a trial that a step has lost.
            pending = [trial for trial in pending if trial.id in self._suggested - self._stepped]
        matched = _shots.match_pending(shots, pending, space)
        alarms: list[StudyWarning] = []
        unsolicited: list[dict[str, Any]] = []

        def keep(reply: Reply[Any]) -> None:
            trials = reply.value if isinstance(reply.value, list) else [reply.value]
            self._ingested.update(trial.id for trial in trials if not trial.retry)
            alarms.extend(reply.alarms or ())

        for at, shot in enumerate(shots):
            trial, self.context = matched.get(at), shot.context
            if shot.is_trip:
                # A trip bars less after a setting has worked, so the order counts.
                keep(service.add(unsolicited))
                unsolicited = []
                trial = trial or service.enqueue(shot.params, shot.context).value
                keep(service.fail(trial, notes=shot.notes, params=shot.params, context=shot.context))
            elif trial and shot.readings:
                keep(service.tell(trial, shot.readings, shot.params, shot.context, notes=shot.notes))
            elif trial:
                keep(
                    service.fail(
                        trial, retry=True, notes=shot.notes, params=shot.params, context=shot.context
                    )
                )
            elif shot.fresh:
                unsolicited.append(shot.params | shot.context | shot.fresh | {"notes": shot.notes})
        keep(service.add(unsolicited))
        return alarms
