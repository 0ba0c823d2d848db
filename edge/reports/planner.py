"""The data of a condition report, from a replay or a daemon. planner.js reads it as JSON."""

from collections.abc import Mapping, Sequence
from typing import Any

from msgspec import Struct, field

from edge.reports.page import render_page

Json = Mapping[str, Any]


class AlertWaveform(Struct, frozen=True):
    """The plots of the signal at an alert."""

    title: str = field(name="title")
    time: str = field(name="time")
    plot_data: Json = field(name="views")  # includes the alert's `evidence`


class MachineReport(Struct, frozen=True):
    """The report data of one machine. `parts` to `history` match the replies to those requests."""

    # The name, state, reason, active alerts with recommended actions, and unevaluated subjects.
    status: Json = field(name="status")
    parts: Json = field(name="parts")
    trends: Json = field(name="trends")
    growth: Json = field(name="growth")
    waterfall: Json = field(name="waterfall")
    history: Sequence[Json] = field(name="history")  # newest first
    waveforms: Sequence[AlertWaveform] = field(name="moments")


def render_report(
    title: str, machine_reports: Sequence[MachineReport], notes: Sequence[str]
) -> bytes:
    """Render the condition report as HTML, with `notes` as warnings at the top."""
    return render_page(title, "planner.js", dossiers=machine_reports, notes=notes)
