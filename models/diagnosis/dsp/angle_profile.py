"""The shaft angle of one drive train section during one segment."""

from dataclasses import dataclass
from enum import Enum, auto

import numpy as np

KNOTS = np.linspace(-0.25, 1.25, 25)  # the times of a smooth profile, in segment durations


class SpeedSource(Enum):
    """The origin of a speed estimate, which determines its accuracy."""

    TACHOMETER = auto()
    MESH_TONES = auto()  # equivalent to a tachometer, because they also give the angle
    SYNCHRONOUS_LINE = auto()  # the same from a sideband or a shaft harmonic
    SHAFT_LINES = auto()  # accurate to about 0.1 revolution per second
    NOMINAL = auto()  # the signal neither confirms the configured speed nor contradicts it


@dataclass(frozen=True)
class AngleProfile:
    """Cumulative revolutions at times that enclose a segment, which starts at 0 s.

    They are revolutions of the input shaft or, behind a belt, of an equivalent input shaft without
    slip.
    """

    times_s: np.ndarray
    revolutions: np.ndarray
    speed_hz: float
    is_steady: bool = True
    source: SpeedSource = SpeedSource.TACHOMETER
    # The estimated RMS error within the segment, in revolutions. It is 0 where it is not estimated:
    # for dense tachometer pulses, and for a source that does not give the angle.
    angle_error: float = 0.0

    @classmethod
    def from_knots(
        cls, revolutions: np.ndarray, duration_s: float, steady_tolerance: float
    ) -> "AngleProfile":
        """Build a profile from the angle at `KNOTS`.

        It is steady if the relative speed change during the segment is below `steady_tolerance`.
        """
        times_s = KNOTS * duration_s
        first_hz, speed_hz, final_hz = np.interp(
            [0, 0.5, 1], (KNOTS[1:] + KNOTS[:-1]) / 2, np.diff(revolutions) / np.diff(times_s)
        ).tolist()
        is_steady = abs(final_hz - first_hz) < steady_tolerance * speed_hz
        return cls(times_s, revolutions, speed_hz, is_steady)

    @property
    def rpm(self) -> float:
        return 60 * self.speed_hz

    @property
    def is_angle_known(self) -> bool:
        """Return whether the source tracks the shaft angle, and not only the speed."""
        return self.source not in (SpeedSource.SHAFT_LINES, SpeedSource.NOMINAL)

    def interpolate_revolutions(self, times_s: np.ndarray) -> np.ndarray:
        """Return the cumulative revolutions at `times_s`, by linear interpolation."""
        return np.interp(times_s, self.times_s, self.revolutions)

    def compute_speed_hz(self, time_s: float) -> float:
        """Return the instantaneous speed at `time_s`."""
        speeds_hz = np.diff(self.revolutions) / np.diff(self.times_s)
        return float(np.interp(time_s, (self.times_s[1:] + self.times_s[:-1]) / 2, speeds_hz))
