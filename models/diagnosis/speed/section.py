"""The shaft angle of one drive train section, from the phase of one of its lines."""

from dataclasses import replace

import numpy as np

from models.diagnosis.dsp.angle_profile import KNOTS, AngleProfile, SpeedSource
from models.diagnosis.dsp.peaks import Peaks
from models.diagnosis.dsp.spectra import SegmentSpectra
from models.diagnosis.parameters import SpeedParameters
from models.diagnosis.speed.chirp import estimate_chirp
from models.diagnosis.speed.comb import CombFit, HarmonicComb
from models.diagnosis.speed.synchronous_lines import SynchronousLine, SynchronousLines
from models.kinematics import Gearbox

LOCK_SEGMENT_COUNT = 10  # for which shaft harmonics alone continue a lock to a gear line


class Section:
    """The parts of a drive train that turn at fixed ratios, and the lines that they produce."""

    def __init__(self, gearbox: Gearbox, index: int, parameters: SpeedParameters) -> None:
        sections = gearbox.sections
        gears = [gear for gear in gearbox.gears if sections[gear.name] == index]
        self.shaft_order = max(
            order for shaft, order in gearbox.shaft_orders.items() if sections[shaft] == index
        )
        self.comb = HarmonicComb(self.shaft_order, gears, parameters)
        self._lines = SynchronousLines(self.shaft_order, gears, parameters) if gears else None
        mesh_order = max((gear.mesh_order for gear in gears), default=self.shaft_order)
        # In revolutions of the input shaft.
        self.max_angle_error = parameters.max_mesh_phase_error / (2 * np.pi * mesh_order)
        self._steady_tolerance = parameters.steady_tolerance
        self._lock_count, self._locked_hz = 0, 0.0

    def track_angle(
        self, spectra: SegmentSpectra, peaks: Peaks, fit: CombFit
    ) -> AngleProfile | None:
        """Return the angle from the phase of a synchronous line, or None if none is clear enough.

        The angle has an arbitrary offset.
        """
        is_accurate = fit.mesh_order and fit.mesh_angle_error <= self.max_angle_error
        line = None if is_accurate else self._select_locked_line(peaks, fit)
        if fit.mesh_order:
            self._lock_count, self._locked_hz = LOCK_SEGMENT_COUNT, fit.speed_hz
        if line and line.angle_error <= self.max_angle_error:
            tone_hz, sweep_hz_s = estimate_chirp(spectra, line.hz, line.channel)
            # Otherwise the peak is only a ripple on an adjacent tone that sweeps.
            if abs(tone_hz - line.hz) < peaks.step_hz:
                profile = self._integrate_chirp(spectra, tone_hz, sweep_hz_s, line.order)
                return replace(
                    profile, source=SpeedSource.SYNCHRONOUS_LINE, angle_error=line.angle_error
                )
        if not fit.mesh_order:
            return None
        tone_hz, sweep_hz_s = estimate_chirp(spectra, fit.mesh_order * fit.speed_hz)
        profile = self._integrate_chirp(spectra, tone_hz, sweep_hz_s, fit.mesh_order)
        return replace(profile, source=SpeedSource.MESH_TONES, angle_error=fit.mesh_angle_error)

    def _integrate_chirp(
        self, spectra: SegmentSpectra, tone_hz: float, sweep_hz_s: float, order: float
    ) -> AngleProfile:
        """Return the profile of a line at `order`, which is at `tone_hz` in mid-segment."""
        times_s = (KNOTS - 0.5) * spectra.duration_s
        revolutions = (tone_hz + sweep_hz_s / 2 * times_s) * times_s / order
        return AngleProfile.from_knots(revolutions, spectra.duration_s, self._steady_tolerance)

    def _select_locked_line(self, peaks: Peaks, fit: CombFit) -> SynchronousLine | None:
        """Return the best line, if a gear line has recently confirmed that speed.

        Shaft harmonics alone could be those of an adjacent machine, or of a bearing defect.
        """
        line = self._lines.select_line(peaks, fit.speed_hz) if self._lines else None
        if line and line.has_gear_line:
            self._lock_count, self._locked_hz = LOCK_SEGMENT_COUNT, fit.speed_hz
            return line
        # A step of more than one bin at the tracked line may be a switch to another source.
        is_continuous = line and abs(line.hz - line.order * self._locked_hz) < peaks.step_hz
        self._lock_count = self._lock_count - 1 if is_continuous else 0
        self._locked_hz = fit.speed_hz
        return line if self._lock_count > 0 else None
