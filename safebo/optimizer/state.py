"""What the optimizer carries and returns. Failure inside jit is a value, not an exception."""

import enum
from typing import Any

import equinox as eqx
from jaxtyping import Array, Bool, Float, Int

from safebo._blocks import Mask
from safebo._pytrees import replace
from safebo.belief import Belief
from safebo.gp.surrogate import Surrogate
from safebo.history import History
from safebo.optimizer.axes import Axes
from safebo.optimizer.bars import Breaches
from safebo.optimizer.safeguards import Verdicts


class Status(enum.IntEnum):
    """How a call went. Anything but OK means that its result must not be acted on."""

    OK = 0
    NO_SAFE_POINT = 1
    NO_FINITE_SCORE = 2
    BAD_READING = 3
    FULL = 4
    OFF_DOMAIN = 5

    @property
    def message(self) -> str:
        """The cause and the remedy."""
        return _MESSAGES[self]


_MESSAGES = {
    Status.OK: "All is well.",
    Status.NO_SAFE_POINT: "No point is known to be safe. Give a safe seed, or a reading that certifies one.",
    Status.NO_FINITE_SCORE: "The rule scored every safe point NaN or -inf. Check the rule's formula.",
    Status.BAD_READING: (
        "A reading was infinite, or NaN for some outputs only, and was not used. "
        "To leave outputs out, build the Model with partial_readings=True."
    ),
    Status.FULL: "There is no room for another reading. Build the Optimizer with a larger capacity.",
    Status.OFF_DOMAIN: (
        "A reading was taken outside the domain's points, and was not used. "
        "Build the Optimizer with representation='exact' to take readings anywhere."
    ),
}


class Proposal(eqx.Module):
    """A point to read next. Unless `status` is OK, it is NaN and `index` is -1."""

    point: Float[Array, "*batch dims"]
    index: Int[Array, "*batch"]
    status: Int[Array, "*batch"]


class Report(eqx.Module):
    """How a `tell` went. `crossed` says that bounds crossed and were restarted, so the model is wrong.

    With safeguards, `surprised` says that a reading contradicted the model, and `changed` that a check
    did too.
    """

    status: Int[Array, ""]
    crossed: Bool[Array, ""]
    surprised: Bool[Array, ""] | bool = False
    changed: Bool[Array, ""] | bool = False


class State(eqx.Module):
    """Everything that the optimizer knows. Only `belief` and `history` are meant to be read.

    With safeguards, `belief` is kept up to date only on a fixed grid. `Optimizer.survey` gives it anywhere.

    Attributes:
        seeds: The points that the user vouched for.
        seeded: The belief's points that are seeds.
        barred: The belief's points at which a reading clearly broke a limit.
        extent: The domain's largest magnitude on each axis, which says what counts as rounding.
        recommended: On a box, the latest distinct recommendations, newest first.
        fault: A status other than OK if evidence was lost where no error could be raised. Nothing is
            proposed from then on.
        verdicts: With safeguards, what they made of each trial.
        proven: With safeguards, the belief's points that are certified without the user's word.
    """

    belief: Belief
    history: History
    seeds: Float[Array, "seeds dims"]
    seeded: Mask
    barred: Mask
    breaches: Breaches
    extent: Float[Array, " dims"]
    recommended: Float[Array, "kept dims"]
    fault: Int[Array, ""]
    rule_memory: Any
    certificate_memory: Any
    axes: Axes | None = None
    verdicts: Verdicts | None = None
    proven: Mask | None = None
    _surrogates: tuple[Surrogate, ...] | None = None

    @property
    def surrogates(self) -> tuple[Any, ...]:
        """One for each group of outputs. Where the belief is kept up to date, they are its posteriors."""
        return self.belief.posteriors if self._surrogates is None else self._surrogates

    def with_surrogates(self, surrogates: tuple[Any, ...]) -> "State":
        if self._surrogates is None:
            return replace(self, belief=replace(self.belief, posteriors=surrogates))
        return replace(self, _surrogates=surrogates)
