"""Fault identities and the findings that report them for one segment."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum
from typing import Any, Literal

import msgspec

from models.kinematics import BEARING_MODES

Severity = Literal["warning", "danger"]


class DetectorName(str, Enum):
    """The detector that reported a fault."""

    MODEL = "model"
    PHYSICS = "physics"
    BASELINE = "baseline"
    LEVEL = "level"
    SENSOR = "sensor"
    SYSTEM = "system"

    __str__ = str.__str__  # as in enum.StrEnum, which Python 3.10 lacks


class Fault(msgspec.Struct, frozen=True):
    """The detector, mode and parts that identify a fault. It has at most one alert at a time."""

    detector: DetectorName = msgspec.field(name="witness")
    # For example `outer_race`, `clipped`, `rms_g` or a model's label.
    mode: str = msgspec.field(name="mode")
    # Several if they are indistinguishable. For a sensor fault, the channel.
    parts: tuple[str, ...] = msgspec.field(name="parts", default=())

    def __str__(self) -> str:
        return f"{'/'.join(self.parts)}.{self.mode}" if self.parts else self.mode

    @property
    def is_localized(self) -> bool:
        """Return whether the fault identifies a defect, not just a change or a level."""
        return self.detector != DetectorName.LEVEL and self not in (ANOMALY, CHANGED)

    @property
    def subsumes_deviations(self) -> bool:
        """Return whether the fault can account for an anomaly or a baseline deviation."""
        return self.is_localized and self.detector in (DetectorName.MODEL, DetectorName.PHYSICS)

    def subsumes(self, other: "Fault") -> bool:
        """Return whether `other` is a less specific description of the same defect.

        A level fault is never subsumed.
        """
        if other.detector == self.detector == DetectorName.PHYSICS:
            is_narrower = self.mode == other.mode and set(self.parts) < set(other.parts)
            identifies_element = other.mode == DEFECT and self.mode in BEARING_MODES
            return is_narrower or (
                identifies_element and not set(self.parts).isdisjoint(other.parts)
            )
        # A physics fault explains only the lines that it can produce: see `Finding.explained_by`.
        explains_change = other == CHANGED and self.detector == DetectorName.MODEL
        return self.subsumes_deviations and (other == ANOMALY or explains_change)


DEFECT = "defect"  # the mode of a bearing fault whose element is unidentified
LUBRICATION = "lubrication"  # the only physics mode whose part is a channel
ANOMALY = Fault(DetectorName.MODEL, "anomaly")
CHANGED = Fault(DetectorName.BASELINE, "changed")
UNEVALUATED = Fault(DetectorName.SENSOR, "unjudged")


@dataclass(frozen=True)
class Finding:
    """The evidence for one fault in one segment."""

    fault: Fault
    summary: str  # one sentence that describes the evidence
    metrics: Mapping[str, Any] = field(default_factory=dict)
    severity: Severity = "warning"
    # False inside the hysteresis band: too weak to raise an alert, too strong to clear one.
    is_present: bool = True
    channel: str | None = None  # the channel with the strongest evidence
    against_baseline: bool = False  # whether detection used a baseline
    # Minimum on-delay, for a condition that benign causes sustain beyond the configured on-delay.
    min_delay_s: float = 0.0
    # For a finding without parts: each (part, mode) pair that it may represent.
    candidate_defects: frozenset[tuple[str, str]] = frozenset()
    # For a baseline deviation that named faults can produce entirely: the main causes.
    explained_by: frozenset[Fault] = frozenset()

    def is_subsumed_by(self, cause: Fault) -> bool:
        """Return whether `cause` subsumes this fault or is one of its candidate defects."""
        return (
            cause.subsumes(self.fault)
            or cause in self.explained_by
            or any((part, cause.mode) in self.candidate_defects for part in cause.parts)
        )

    @property
    def evidence(self) -> dict[str, Any]:
        """Return the summary, channel and metrics as an alert publishes them."""
        channel = {"channel": self.channel} if self.channel else {}
        return {"summary": self.summary, **channel, **self.metrics}
