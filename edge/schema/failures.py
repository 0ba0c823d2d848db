"""Typed description of an error that the daemon reports and survives."""

from dataclasses import dataclass
from enum import Enum, auto


class FailureCode(Enum):
    """The category of a `Failure`. Code branches on this, never on the message."""

    LOAD_FAILED = auto()
    INFERENCE_FAILED = auto()
    ANALYSIS_FAILED = auto()
    SOURCE_FAILED = auto()
    OVERLOADED = auto()
    BASELINE_FIT_FAILED = auto()
    WORKER_LOADING = auto()
    WORKER_UNRESPONSIVE = auto()
    WORKER_EXITED = auto()
    OUTPUT_FAILED = auto()
    CONNECTION_FAILED = auto()
    REQUEST_REJECTED = auto()
    VALUE_UNAVAILABLE = auto()
    WRITE_FAILED = auto()
    STORAGE_REPLACED = auto()


@dataclass(frozen=True)
class Failure:
    """An error code, with the message that is shown to the user."""

    code: FailureCode
    message: str
