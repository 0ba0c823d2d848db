"""Debouncing of `system` alerts: each is raised at once, and a flapping failure is one alert."""

import math
from dataclasses import dataclass

from edge.alerts.alert import AlertEvent
from edge.alerts.state_machine import AlertStateMachine
from edge.schema.failures import Failure
from models.diagnosis.faults import DetectorName, Fault, Finding

MIN_CLEAR_DELAY_S = 5.0
FLAP_WINDOW_S = 300  # a failure that is absent for this long is no longer flapping


@dataclass
class _FlapState:
    """The recent history of one failure mode."""

    count: int = 0  # occurrences during the current alert
    last_seen_s: float = -math.inf
    is_present: bool = False
    longest_pause_s: float = 0.0
    min_clear_delay_s: float = MIN_CLEAR_DELAY_S


class SystemAlertDebouncer:
    """Debouncer for the `system` alerts of one state machine."""

    def __init__(self, alerts: AlertStateMachine) -> None:
        self._alerts = alerts
        self._flap_states: dict[str, _FlapState] = {}

    def update_alert(
        self,
        mode: str,
        failure: Failure | None,
        now_s: float,
        min_clear_delay_s: float = MIN_CLEAR_DELAY_S,
    ) -> list[AlertEvent]:
        """Record whether `mode` is failing at `now_s`, and return the resulting events.

        The alert clears when the failure has been absent for twice its longest recent pause, and
        for at least `min_clear_delay_s`.
        """
        fault = Fault(DetectorName.SYSTEM, mode)
        alert = self._alerts.active.get(fault)
        if mode not in self._flap_states:
            if not (failure or alert):
                return []
            # An alert restored after a restart continues its count.
            restored = alert and _FlapState(alert.evidence.get("count", 1), now_s, is_present=True)
            self._flap_states[mode] = restored or _FlapState()
        state = self._flap_states[mode]
        state.min_clear_delay_s = min_clear_delay_s
        pause_s = now_s - state.last_seen_s
        was_present, state.is_present = state.is_present, bool(failure)
        if not failure:
            has_ended = pause_s >= max(min_clear_delay_s, 2 * state.longest_pause_s)
            return self._alerts.clear_alert(fault) if has_ended else []
        if not was_present:
            is_flapping = pause_s < FLAP_WINDOW_S
            state.longest_pause_s = max(state.longest_pause_s, pause_s) if is_flapping else 0.0
        state.count = state.count + (not was_present) if alert else 1
        state.last_seen_s = now_s
        summary = failure.message + (f" ({state.count} times)" if state.count > 1 else "")
        return self._alerts.raise_alert(Finding(fault, summary, {"count": state.count}))

    def clear_recovered_alerts(self, now_s: float) -> list[AlertEvent]:
        """Clear the alerts whose delay has elapsed with no update, as between a route's files."""
        return [
            event
            for mode, state in self._flap_states.items()
            if not state.is_present
            for event in self.update_alert(mode, None, now_s, state.min_clear_delay_s)
        ]
