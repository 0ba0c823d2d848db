"""The per-machine values that a control system reads over Modbus or OPC UA."""

import time
from collections.abc import Collection
from typing import NamedTuple

from edge.schema.messages import MachineSnapshot, Snapshot
from models.diagnosis.faults import DetectorName

STALE_AFTER_S = 3
LEVEL_TAGS = ("rms_g", "peak_g", "crest_factor", "kurtosis", "velocity_rms_mm_s")
# A label's numeric code is its index. PLC memory is initialized to 0, so 0 never means healthy.
TAG_CODES = {
    "state": ("unknown", "healthy", "anomalous", "faulty"),
    "condition": ("unknown", "ok", "warning", "danger"),
    "severity": ("none", "warning", "danger"),
    "run_state": ("unknown", "running", "stopped"),
}


class Tags(NamedTuple):
    """A machine's tag values. The defaults represent an unknown machine."""

    state: str = "unknown"
    condition: str = "unknown"
    severity: str = "none"
    run_state: str = "unknown"
    alerts: int = 0
    rpm: float | None = None
    load: float | None = None
    # Each level is the maximum over the channels.
    rms_g: float | None = None
    peak_g: float | None = None
    crest_factor: float | None = None
    kurtosis: float | None = None
    velocity_rms_mm_s: float | None = None
    fault: str = ""  # of the most severe active alert

    @classmethod
    def from_snapshot(cls, name: str, status: MachineSnapshot) -> "Tags":
        """Extract the tags of machine `name` from its snapshot, ignoring test alerts."""
        machine_alerts = [
            alert for alert in status.active if alert.machine == name and not alert.test
        ]
        most_severe = max(
            machine_alerts,
            key=lambda alert: (
                alert.severity == "danger",
                alert.detector not in (DetectorName.SENSOR, DetectorName.SYSTEM),
                alert.is_localized,
            ),
            default=None,
        )
        verdict = status.verdict
        channels = verdict.levels.values() if verdict else ()
        return cls(
            status.state,
            status.condition,
            status.severity or "none",
            status.run_state,
            len(machine_alerts),
            verdict.rpm if verdict else None,
            verdict.operating.load if verdict and verdict.operating else None,
            **{
                key: max((getattr(levels, key) for levels in channels), default=None)
                for key in LEVEL_TAGS
            },
            fault=most_severe.fault if most_severe else "",
        )


class TagStore:
    """Holds the latest snapshot. The main thread writes it, and a server thread reads it."""

    def __init__(self) -> None:
        self._snapshot: Snapshot | None = None
        self._updated_s = 0.0
        self.watchdog = 0  # increments each second while analysis runs, and wraps at 2¹⁶

    def update_snapshot(self, snapshot: Snapshot) -> None:
        """Store `snapshot`, and advance the watchdog if analysis is running."""
        self._snapshot, self._updated_s = snapshot, time.monotonic()
        self.watchdog = (self.watchdog + snapshot.is_analyzing) % 2**16

    @property
    def is_stale(self) -> bool:
        return time.monotonic() - self._updated_s > STALE_AFTER_S

    @property
    def machines(self) -> Collection[str]:
        return self._snapshot.machines.keys() if self._snapshot else ()

    @property
    def host_alert_count(self) -> int:
        snapshot = self._snapshot
        return sum(alert.machine == snapshot.host for alert in snapshot.active) if snapshot else 0

    def get_tags(self, name: str) -> Tags:
        """Return a machine's tags. If the snapshot is stale, only the alert tags are set."""
        status = self._snapshot and self._snapshot.machines.get(name)
        tags = Tags.from_snapshot(name, status) if status else Tags()
        if self.is_stale:
            return Tags(severity=tags.severity, alerts=tags.alerts, fault=tags.fault)
        return tags
