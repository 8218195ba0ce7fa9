"""The safety gate: the one place, under either protocol, where scores become a point."""

import enum
from typing import Any

from jaxtyping import Bool, Float, Int

from safebo.errors import InputError
from safebo.information import first_best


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


def gate(
    scores: Float[Any, " points"], allowed: Bool[Any, " points"], fault: Any = Status.OK.value
) -> tuple[Int[Any, ""], Int[Any, ""]]:
    """The index of the allowed point with the best score, whatever the scores are, and a `Status`.

    The index is -1 unless the status is OK, which it is not if `fault` is not. Arrays may be NumPy's too.
    """
    if scores.shape != allowed.shape:
        raise InputError(
            f"A rule must return one score per point, shape {allowed.shape}, but returned {scores.shape}."
        )
    numpy = scores.__array_namespace__()
    gated = numpy.where(allowed & (scores > -numpy.inf), scores, -numpy.inf)
    index = first_best(gated).astype(numpy.int32)
    # An argmax over nothing is index 0, which would be an unsafe query.
    found = (gated[index] > -numpy.inf) & (fault == Status.OK.value)
    failure = numpy.where(allowed.any(), Status.NO_FINITE_SCORE.value, Status.NO_SAFE_POINT.value)
    failure = numpy.where(fault == Status.OK.value, failure, fault)
    return numpy.where(found, index, -1), numpy.where(found, Status.OK.value, failure).astype(numpy.int32)
