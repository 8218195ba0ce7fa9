"""Tuning a real machine by ask and tell: units, validation, storage, and the one mutable object."""

from safebo.problem.outputs import Constraint, Objective, Observable
from safebo.problem.parameters import Choice, Inequality, Range
from safebo.study.errors import (
    ChangeWarning,
    FrozenWarning,
    NoSafeSettingError,
    RevokedWarning,
    StudyWarning,
    SurpriseWarning,
    ViolationWarning,
)
from safebo.study.results import (
    Best,
    Estimate,
    Fitted,
    HistoryEntry,
    OutputModel,
    Prediction,
    SourceStatus,
    StudyStatus,
    Trial,
)
from safebo.study.study import Study

__all__ = [
    "Best",
    "ChangeWarning",
    "Choice",
    "Constraint",
    "Estimate",
    "Fitted",
    "FrozenWarning",
    "HistoryEntry",
    "Inequality",
    "NoSafeSettingError",
    "Objective",
    "Observable",
    "OutputModel",
    "Prediction",
    "Range",
    "RevokedWarning",
    "SourceStatus",
    "Study",
    "StudyStatus",
    "StudyWarning",
    "SurpriseWarning",
    "Trial",
    "ViolationWarning",
]
