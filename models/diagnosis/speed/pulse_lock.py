"""Verification that a tracked line is locked to the shaft, by comparison with tachometer pulses."""

import numpy as np

from models.diagnosis.dsp.angle_profile import AngleProfile
from models.diagnosis.speed.tachometer import PULSE_RETENTION_S, PulseSpan


class PulseLock:
    """Compares the angle that a line has accumulated between two pulses with the true angle.

    Sparse pulses leave the speed uncertain by several percent, and within that range the harmonics
    of a bearing defect or of an adjacent machine may fit a mesh.
    """

    def __init__(self, max_drift: float) -> None:
        """Create an unlocked detector. `max_drift` is the largest relative angle mismatch."""
        self._max_drift = max_drift
        self._times_s, self._revolutions = np.zeros(1), np.zeros(1)  # up to the next segment
        self.is_locked = False

    def add_segment(self, profile: AngleProfile | None, span: PulseSpan, duration_s: float) -> None:
        """Append the line's `profile` (None without a line), and update `is_locked`.

        It keeps its value until the line has been tracked throughout `span`.
        """
        if not profile:
            self._times_s, self._revolutions = np.zeros(1), np.zeros(1)
            return
        new_times_s = np.linspace(0, duration_s, 9)
        increments = np.diff(profile.interpolate_revolutions(new_times_s))
        times_s = np.append(self._times_s, new_times_s[1:])
        revolutions = np.append(self._revolutions, self._revolutions[-1] + increments.cumsum())
        if times_s[0] <= span.begin_s:
            tracked = np.ptp(np.interp([span.begin_s, span.end_s], times_s, revolutions))
            self.is_locked = bool(abs(tracked / span.revolutions - 1) < self._max_drift)
        is_recent = times_s > -2 * PULSE_RETENTION_S
        self._times_s, self._revolutions = times_s[is_recent] - duration_s, revolutions[is_recent]
