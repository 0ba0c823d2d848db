"""Construction of messages from results and alerts, and of alerts from journaled messages."""

import uuid
from collections import Counter
from typing import Literal, TypedDict

from msgspec import UNSET, UnsetType
from msgspec.structs import asdict

from edge.acquisition.operating_point import OperatingPoint
from edge.acquisition.segments import Segment
from edge.alerts.alert import Alert, AlertEvent
from edge.formatting.times import format_iso_time
from edge.pipeline.result import AnalysisResult
from edge.schema.messages import (
    ActiveAlert,
    AlertMessage,
    ChannelLevels,
    Heartbeat,
    JournalPosition,
    MachineSnapshot,
    ModelVerdict,
    OperatingValues,
    Verdict,
)
from models.diagnosis.faults import Fault
from models.metrics import format_state

MAX_TIME_S = 2.5e11  # late in the year 9892; a corrupt time column could exceed any date


class _Envelope(TypedDict):
    """The fields that every message has."""

    v: Literal[1]
    machine: str
    boot_id: str
    seq: int
    time: str


class MessageFactory:
    """Builder of messages, with one boot id and a sequence number per kind and machine."""

    def __init__(self) -> None:
        self.boot_id = uuid.uuid4().hex
        self._sequences = Counter[tuple[type, str]]()

    def _build_envelope(self, kind: type, machine: str, time: str) -> _Envelope:
        self._sequences[kind, machine] += 1
        seq = self._sequences[kind, machine]
        return _Envelope(v=1, machine=machine, boot_id=self.boot_id, seq=seq, time=time)

    def build_verdict(self, result: AnalysisResult, time_s: float) -> Verdict:
        """Build the `verdict` message for `result`, with timestamp `time_s`."""
        unevaluated: dict[str, str] = {}
        for item in result.unevaluated:
            unevaluated.setdefault(item.subject, item.skip_reason.message)
        return Verdict(
            **self._build_envelope(Verdict, result.machine, format_iso_time(time_s)),
            duration_s=round(result.segment.duration_s, 4),
            state=result.state,
            reason=result.reason,
            faults=list(dict.fromkeys(map(str, result.faults))),
            run_state=result.run_state.published,
            unevaluated=unevaluated | result.scope_limits,
            model=_build_model_verdict(result),
            rpm=result.rpm and round(result.rpm, 2),
            levels={
                channel: ChannelLevels(
                    **{name: float(f"{value:.5g}") for name, value in vars(levels).items()},
                    zone=result.zones[channel],
                )
                for channel, levels in result.levels.items()
            },
            skipped=result.skipped_window_count,
            skipped_frames=result.skipped_segment_count,
            operating=_build_operating_values(result.operating),
            file=result.segment.stream_start.file or UNSET,
        )

    def build_alert(
        self, event: AlertEvent, time_s: float, file: str | None = None
    ) -> AlertMessage:
        """Build the `alert` message for `event`. A raise also sets the alert's `raised_at`."""
        time = format_iso_time(time_s)
        if event.event == "raised":
            event.alert.raised_at = time
        envelope = self._build_envelope(AlertMessage, event.alert.machine, time)
        return AlertMessage(
            **{**asdict(to_active_alert(event.alert)), **envelope},
            event=event.event,
            event_id=uuid.uuid4().hex,
            reason=event.reason,
            file=file or UNSET,
        )

    def build_heartbeat(
        self, machine: str, status: MachineSnapshot, time: str, journal: JournalPosition
    ) -> Heartbeat:
        """Build the `heartbeat` message from a machine's current `status`."""
        envelope = self._build_envelope(Heartbeat, machine, time)
        return Heartbeat(**status.get_status_fields(), **envelope, journal=journal)


def _build_operating_values(operating: OperatingPoint) -> OperatingValues | UnsetType:
    if not operating.readings:
        return UNSET
    rpm, load = (value and float(f"{value:.6g}") for value in (operating.rpm, operating.load))
    return OperatingValues(operating.running, rpm, load)


def _build_model_verdict(result: AnalysisResult) -> ModelVerdict:
    if not (prediction := result.prediction):
        return ModelVerdict([], {}, 0)
    probabilities = {label: round(value, 5) for label, value in prediction.probabilities.items()}
    nearest_state = format_state(prediction.anomaly.nearest_state) if prediction.anomaly else UNSET
    return ModelVerdict(list(prediction.faults), probabilities, result.window_count, nearest_state)


def to_active_alert(alert: Alert) -> ActiveAlert:
    """Convert `alert` to its published form."""
    fault = alert.fault
    return ActiveAlert(
        **{**asdict(alert), "fault": str(fault)},
        detector=fault.detector,
        mode=fault.mode,
        parts=list(fault.parts),
        is_localized=fault.is_localized,
    )


def restore_alert(message: AlertMessage) -> Alert:
    """Rebuild the alert that a journaled event in the current format describes."""
    fields = {name: getattr(message, name) for name in Alert.__struct_fields__}
    fields["fault"] = Fault(message.detector, message.mode or "", tuple(message.parts or ()))
    return Alert(**fields)


class ReplayClock:
    """Source of timestamps for replayed segments.

    A file starts at its own timestamp. A file without one follows the previous file, and the first
    such file starts at the epoch.
    """

    def __init__(self) -> None:
        self._stream_start_s = self._last_end_s = 0.0
        self._stream_start: object = None

    def get_timestamp_s(self, segment: Segment) -> float:
        """Return the start time of `segment` in seconds since the epoch. Pass segments in order."""
        if segment.stream_start is not self._stream_start:
            self._stream_start = segment.stream_start
            self._stream_start_s = segment.stream_start.time_s or self._last_end_s
        time_s = min(self._stream_start_s + segment.offset_s, MAX_TIME_S)
        self._last_end_s = time_s + segment.duration_s
        return time_s
