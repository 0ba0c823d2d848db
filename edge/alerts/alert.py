"""An alert and its lifecycle events."""

from dataclasses import dataclass
from typing import Any

import msgspec

from edge.schema.messages import Acknowledgement, EventName, Shelving
from models.diagnosis.faults import Fault, Severity


class Alert(msgspec.Struct, kw_only=True):
    """One occurrence of a fault, from when it is raised until it clears."""

    id: str
    machine: str
    fault: Fault
    severity: Severity
    evidence: dict[str, Any]
    raised_at: str | None = None
    acknowledged: Acknowledgement | None = None
    shelved: Shelving | None = None
    captures: list[str] = msgspec.field(default_factory=list)
    test: bool = False


@dataclass(frozen=True)
class AlertEvent:
    """A state transition of an alert."""

    event: EventName
    alert: Alert
    reason: str | None = None  # why it was unshelved, or why it cleared if the fault did not end

    @property
    def is_raise_or_escalation(self) -> bool:
        """Return whether the event raises the alert or increases its severity."""
        return self.event in ("raised", "escalated")
