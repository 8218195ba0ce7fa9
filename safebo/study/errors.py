"""What a study raises and warns of, besides `InputError` and `StorageError`."""

from safebo.errors import SafeBOError


class NoSafeSettingError(SafeBOError):
    """No setting passes the gate, so none is suggested or recommended."""


class StudyWarning(UserWarning):
    """Base of a study's warnings. Whatever the call was given has been stored."""


class ViolationWarning(StudyWarning):
    """A reading broke a limit."""


class SurpriseWarning(StudyWarning):
    """The model called a reading all but impossible, so its assumptions are in doubt."""


class RevokedWarning(StudyWarning):
    """A pending trial was certified when it was suggested, and no longer is."""
