"""Compares the PLC's values with the vibration, for the sensor detector."""

from collections.abc import Iterator
from dataclasses import replace

from edge.detectors.context import DetectionContext
from edge.detectors.machine import Machine
from models.diagnosis.faults import DetectorName, Fault, Finding
from models.diagnosis.results import CoverageGap, SkipCode, SkipReason

CONTRADICTED = "contradicted"
VALUE_UNKNOWN = SkipReason(SkipCode.NO_SIGNAL, "the PLC's value is not known")


class PlcCheck:
    """Finds operating signals that the vibration contradicts."""

    def __init__(self, machine: Machine) -> None:
        self._signals = machine.config.operating.signals
        self._thresholds = machine.thresholds.run_state
        self._speed_parameters = machine.feature_parameters.speed
        lag_s = max((signal.lag_s for signal in self._signals.values()), default=0.0)
        self._delay_s = self._thresholds.contradicted_after_s + lag_s
        self._reference_g = self._reference_rpm = 0.0  # the values after the last change

    def find_contradictions(self, context: DetectionContext) -> Iterator[Finding]:
        """Yield a finding for each PLC value that contradicts a running machine."""
        operating, rpm = context.operating, context.rpm
        if not self._signals:
            return
        is_steady = self._is_steady(max(context.steady_rms_g.values()), rpm or 0.0)
        if operating.running is False:
            summary = "the PLC says that it is stopped, but it vibrates as when it runs"
            yield replace(self.create_finding("running", summary), is_present=is_steady)
        elif (
            operating.rpm
            and rpm
            and abs(rpm / operating.rpm - 1) > 2 * self._speed_parameters.slip_tolerance
        ):
            yield self.create_finding(
                "rpm", f"the PLC says {operating.rpm:.0f} rpm, but it turns at {rpm:.0f}"
            )

    def find_coverage_gaps(self, context: DetectionContext) -> Iterator[CoverageGap]:
        """Yield a coverage gap for each configured PLC value that is unknown."""
        operating = context.operating
        for name, value in (("running", operating.running), ("rpm", operating.rpm)):
            if name in self._signals and value is None:
                yield CoverageGap(VALUE_UNKNOWN, part=name, channel=name)

    def create_finding(self, quantity: str, summary: str) -> Finding:
        """Return the finding that the PLC's `quantity` is contradicted."""
        fault = Fault(DetectorName.SENSOR, CONTRADICTED, (quantity,))
        return Finding(fault, summary, min_delay_s=self._delay_s)

    def _is_steady(self, level_g: float, rpm: float) -> bool:
        """Return whether level and speed are near their reference, and otherwise reset it."""
        lower_g, higher_g = sorted((level_g, self._reference_g))
        has_slowed = 0 < rpm < (1 - self._speed_parameters.steady_tolerance) * self._reference_rpm
        if higher_g <= self._thresholds.steady_level_factor * lower_g and not has_slowed:
            return True
        self._reference_g, self._reference_rpm = level_g, rpm
        return False
