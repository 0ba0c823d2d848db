"""Run state detection. Running requires evidence, or ambient noise would be reported as healthy."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum, auto
from typing import Literal

from models.diagnosis.parameters import DEFAULT_THRESHOLDS, RunStateThresholds


class RunState(Enum):
    """Whether the machine is running, and whether a stop is confirmed."""

    RUNNING = auto()
    STOPPED = auto()  # a tachometer or a PLC confirms it
    UNCONFIRMED_STOP = auto()  # apparently stopped, but detached sensors would give the same signal
    UNKNOWN = auto()

    @property
    def published(self) -> Literal["running", "stopped", "unknown"]:
        """Return the state as messages report it, where an unconfirmed stop is "stopped"."""
        if self is RunState.RUNNING:
            return "running"
        return "unknown" if self is RunState.UNKNOWN else "stopped"


@dataclass(frozen=True)
class RunEvidence:
    """The observations of one segment that determine the run state."""

    steady_rms_g: Mapping[str, float]  # of the usable channels
    tach_pulses: bool | None  # None without a tachometer
    steady_speed: bool
    lines_rms_g: float  # of the harmonics of this machine's speed; 0 if it has none
    is_recognized: bool  # a detector recognizes the signal as this machine running
    shows_fault: bool = False  # that detector also localizes a fault of this machine
    plc_running: bool | None = None  # None if no PLC reports it

    @property
    def has_signature(self) -> bool:
        """Return whether the signal is recognized or contains the machine's lines."""
        return bool(self.is_recognized or self.lines_rms_g)


class RunStateDetector:
    """Classifies the run state, relative to the minimum level seen during confirmed running."""

    def __init__(
        self,
        ambient_rms_g: float,
        reference_rms_g: Mapping[str, float],
        thresholds: RunStateThresholds = DEFAULT_THRESHOLDS.run_state,
    ) -> None:
        self._thresholds = thresholds
        self._ambient_rms_g = ambient_rms_g
        self._min_levels_g = dict(reference_rms_g)
        self._min_lines_g = math.inf
        self._confirmed_level_g = 0.0  # the previous segment's level, if running was confirmed

    def classify_state(self, evidence: RunEvidence) -> RunState:
        """Return the run state of the next segment.

        The PLC decides where the signal is ambiguous, but does not override clear evidence.
        """
        if evidence.plc_running is False:
            return self._classify_plc_stop(evidence)
        state = self._classify_signal(evidence)
        if not (evidence.plc_running and evidence.steady_rms_g) or state is RunState.RUNNING:
            return state
        is_above_ambient = max(evidence.steady_rms_g.values()) > self._ambient_rms_g
        return RunState.RUNNING if is_above_ambient else RunState.UNKNOWN

    def _classify_plc_stop(self, evidence: RunEvidence) -> RunState:
        """Return the run state while the PLC reports a stop."""
        thresholds = self._thresholds
        ambient_ratio = max(evidence.steady_rms_g.values(), default=0) / self._ambient_rms_g
        level_ratio = self._compute_level_ratio(evidence.steady_rms_g)
        if level_ratio is None:
            is_unambiguous = ambient_ratio > (
                1 if evidence.has_signature else thresholds.ambiguous_ambient_factor
            )
        else:
            is_unambiguous = level_ratio >= thresholds.confirmed_stop_level_ratio
        may_be_running = is_unambiguous or evidence.tach_pulses
        if may_be_running and self._classify_signal(evidence) is RunState.RUNNING:
            return RunState.RUNNING
        self._confirmed_level_g = 0.0
        has_decreased = level_ratio is not None and level_ratio < thresholds.stopped_level_ratio
        return (
            RunState.STOPPED if has_decreased or ambient_ratio <= 1 else RunState.UNCONFIRMED_STOP
        )

    def _classify_signal(self, evidence: RunEvidence) -> RunState:
        """Return the run state from the vibration and the tachometer alone."""
        if evidence.tach_pulses:
            return self._confirm_running(evidence)
        levels_g, thresholds = evidence.steady_rms_g, self._thresholds
        if not levels_g:
            return RunState.UNKNOWN
        max_level_g = max(levels_g.values())
        ambient_ratio = max_level_g / self._ambient_rms_g
        is_above_ambient, level_ratio = ambient_ratio > 1, self._compute_level_ratio(levels_g)
        # An identical adjacent machine has the same spectrum at a much lower level. If the
        # machine's lines are as strong as before, the decrease is only a fault that has subsided.
        has_decreased = (
            level_ratio is not None
            and level_ratio < thresholds.stopped_level_ratio
            and ambient_ratio < thresholds.ambiguous_ambient_factor
            and evidence.lines_rms_g < 0.5 * self._min_lines_g
        )
        if evidence.has_signature and not has_decreased and max_level_g > thresholds.sensor_noise_g:
            return self._confirm_running(evidence)
        # The weak lines of a low-level machine can vanish for one segment while its level holds.
        previous_level_g, self._confirmed_level_g = self._confirmed_level_g, 0.0
        is_steady = thresholds.steady_level_factor * max_level_g > previous_level_g > 0
        if (is_above_ambient and not has_decreased) or is_steady:
            return RunState.RUNNING
        # A stopped part has no fault lines. The reference levels are not lowered, because a fault
        # outlasts a stop in a slow shaft's buffer, and an adjacent machine would then be "running".
        if evidence.shows_fault and max_level_g > thresholds.sensor_noise_g:
            return RunState.RUNNING
        if evidence.tach_pulses is None:
            return RunState.UNKNOWN if is_above_ambient else RunState.UNCONFIRMED_STOP
        # Unless the level has also decreased, the tachometer may have failed.
        confirmed = level_ratio is None or level_ratio < thresholds.confirmed_stop_level_ratio
        return RunState.STOPPED if confirmed else RunState.UNCONFIRMED_STOP

    def _compute_level_ratio(self, levels_g: Mapping[str, float]) -> float | None:
        """Return `levels_g` relative to the minimum running level, or None if unknown."""
        known = [channel for channel in levels_g if self._min_levels_g.get(channel)]
        if not known:
            return None
        return math.hypot(*map(levels_g.__getitem__, known)) / math.hypot(
            *map(self._min_levels_g.__getitem__, known)
        )

    def _confirm_running(self, evidence: RunEvidence) -> RunState:
        """Update the reference levels from a segment of confirmed running, and return `RUNNING`."""
        self._confirmed_level_g = max(evidence.steady_rms_g.values(), default=0) * (
            not evidence.tach_pulses
        )
        if evidence.steady_speed:
            self._min_lines_g = min(self._min_lines_g, evidence.lines_rms_g or math.inf)
            for channel, level_g in evidence.steady_rms_g.items():
                previous_min_g = self._min_levels_g.get(channel, level_g) * (
                    1 + self._thresholds.min_level_drift
                )
                self._min_levels_g[channel] = min(level_g, previous_min_g)
        return RunState.RUNNING
