"""What a study raises and warns of, besides `InputError` and `StorageError`."""

from safebo.errors import InputError, SafeBOError


class NoSafeSettingError(SafeBOError):
    """No setting passes the gate, so none is suggested or recommended."""


class UnknownTrialError(InputError):
    """The study has no trial with that id."""


class ClosedTrialError(InputError):
    """The trial is no longer pending."""


class ReusedKeyError(InputError):
    """An idempotency key came again with another request."""


class StudyWarning(UserWarning):
    """Base of a study's warnings. Whatever the call was given has been stored."""


class ViolationWarning(StudyWarning):
    """A reading broke a limit."""


class SurpriseWarning(StudyWarning):
    """The model called a reading all but impossible, so its assumptions are in doubt."""


class ChangeWarning(StudyWarning):
    """The machine is no longer what it was, so earlier readings certify nothing."""


class FrozenWarning(StudyWarning):
    """A sensor repeats its last reading to the bit, so its readings certify nothing."""


class RevokedWarning(StudyWarning):
    """A pending trial was certified when it was suggested, and no longer is."""
