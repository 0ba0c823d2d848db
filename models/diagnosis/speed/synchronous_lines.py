"""Selection of the spectral line whose phase gives the most accurate shaft angle."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from models.diagnosis.dsp.peaks import MIN_BIN, POSITION_ERROR_BINS, Peaks
from models.diagnosis.parameters import SpeedParameters
from models.kinematics import Gear

SHAFT_HARMONIC_COUNT = 16
MESH_HARMONIC_COUNT = 3
SIDEBAND_INDICES = range(-2, 3)


@dataclass(frozen=True)
class SynchronousLine:
    """A line that agrees with the other lines of its section on the shaft speed."""

    order: float  # of the input shaft
    hz: float
    channel: int  # the index of the channel with the best signal-to-noise ratio
    angle_error: float  # RMS over one segment, in revolutions of the input shaft
    has_gear_line: bool  # whether a mesh tone or one of its sidebands is among the agreeing lines


class SynchronousLines:
    """The shaft harmonics, mesh harmonics and mesh sidebands of one section."""

    def __init__(
        self, shaft_order: float, gears: Sequence[Gear], parameters: SpeedParameters
    ) -> None:
        """List the lines of `gears`, and of the section's fastest shaft at `shaft_order`."""
        self._min_strength = parameters.min_tone_strength
        harmonics = [round(n * shaft_order, 9) for n in range(1, SHAFT_HARMONIC_COUNT + 1)]
        spacings = dict.fromkeys(harmonics, shaft_order)  # by order; to the adjacent line
        for gear in gears:
            # A fixed sensor sees the planets pass, so a planetary mesh has carrier sidebands.
            spacing = gear.carrier_order or gear.rotation_order
            for harmonic in range(1, MESH_HARMONIC_COUNT + 1):
                for index in SIDEBAND_INDICES:
                    order = round(harmonic * gear.mesh_order + index * spacing, 9)
                    if order > 0:
                        spacings[order] = max(
                            spacings.get(order, 0), spacing if index else gear.mesh_order
                        )
        self._orders, self._spacings = np.array(list(spacings.items())).T
        # Any machine at a similar speed has the shaft harmonics, so they identify no gearbox.
        self._is_gear_line = np.arange(len(spacings)) >= SHAFT_HARMONIC_COUNT

    def select_line(self, peaks: Peaks, speed_hz: float) -> SynchronousLine | None:
        """Return the line with the least angle error near input speed `speed_hz`, if any.

        Mains harmonics are excluded, as are lines that contradict the median speed of the others,
        such as a bearing line beside a shaft harmonic. At least two distinct peaks must agree.
        """
        nearest, fit = peaks.match_lines(speed_hz * self._orders)
        lines = np.flatnonzero(
            (fit > 0)
            & (peaks.max_strength[nearest] >= self._min_strength)
            & (self._spacings * speed_hz >= MIN_BIN * peaks.step_hz)
            & ~peaks.find_mains_peaks()[nearest]
        )
        # A peak counts once, for the line that fits it best.
        lines = lines[np.argsort(-fit[lines], kind="stable")]
        indices, first = np.unique(nearest[lines], return_index=True)
        if len(indices) < 2:
            return None
        lines = lines[first]
        orders = self._orders[lines]
        speeds_hz = peaks.hz[indices] / orders
        # The Cramér-Rao bound of a linear chirp's phase, in radians of the input shaft.
        errors = 1 / (orders * np.sqrt(peaks.compute_snr(indices)))
        median = np.argsort(speeds_hz)[len(lines) // 2]
        tolerances_hz = POSITION_ERROR_BINS * peaks.step_hz * np.hypot(errors, errors[median])
        agreeing = np.flatnonzero(np.abs(speeds_hz - speeds_hz[median]) <= tolerances_hz)
        if len(agreeing) < 2:
            return None
        best = agreeing[errors[agreeing].argmin()]
        return SynchronousLine(
            float(orders[best]),
            float(peaks.hz[indices[best]]),
            int(peaks.channels[indices[best]]),
            float(errors[best] / (2 * np.pi)),
            bool(self._is_gear_line[lines[agreeing]].any()),
        )
