"""The sensor detector."""

from collections.abc import Sequence

from edge.config import MachineConfig
from edge.detectors.context import DetectionContext
from edge.detectors.detector import Detector
from edge.detectors.machine import Machine
from edge.detectors.plc_check import CONTRADICTED, PlcCheck
from models.diagnosis.faults import DetectorName, Fault, Finding
from models.diagnosis.results import CoverageGap, DetectionResult, SkipCode, SkipReason
from models.diagnosis.rules.sensors import SensorFault

LOST = "lost"
# A valid sensor on a stopped machine can show these faults.
EXPECTED_AT_STANDSTILL = (
    LOST,
    CONTRADICTED,
    SensorFault.HUM.mode,
    SensorFault.LOW_LEVEL.mode,
    SensorFault.BIAS_DRIFT.mode,
)


class SensorDetector(Detector):
    """Reports faults of the accelerometers, the tachometer and the PLC's values."""

    name = DetectorName.SENSOR

    def __init__(self, machine: Machine) -> None:
        super().__init__(machine)
        self._plc = PlcCheck(machine)

    @property
    def subjects(self) -> list[str]:
        return []

    def evaluate_context(self, context: DetectionContext) -> DetectionResult:
        findings = [
            self._create_finding(
                channel,
                sensor_fault.mode,
                sensor_fault.format_message(channel),
                self._get_min_delay_s(sensor_fault, context),
            )
            for channel, sensor_fault in context.sensor_faults.items()
        ]
        tach = self.machine.config.tach
        if tach and not (context.angle_profile or context.speeds.is_tach_starting):
            summary = f"tachometer {tach} gives no regular pulses, though the machine vibrates"
            findings.append(self._create_finding(tach, LOST, summary))
        findings += self._plc.find_contradictions(context)
        coverage_gaps = [*context.channel_gaps, *self._plc.find_coverage_gaps(context)]
        return DetectionResult(self.name, findings, coverage_gaps)

    def _get_min_delay_s(self, sensor_fault: SensorFault, context: DetectionContext) -> float:
        """Return how long a coast-down or an unreported load change can mimic `sensor_fault`."""
        if sensor_fault is not SensorFault.ATTENUATED:
            return 0.0
        coast_down_s = (
            0.0 if context.angle_profile else self.machine.thresholds.sensors.coast_down_s
        )
        return max(coast_down_s, self.load_lag_s)

    def _create_finding(
        self, channel: str, mode: str, summary: str, min_delay_s: float = 0.0
    ) -> Finding:
        fault = Fault(self.name, mode, (channel,))
        return Finding(fault, summary, channel=channel, min_delay_s=min_delay_s)

    def restrict_to_standstill(
        self, detection: DetectionResult, skip_reason: SkipReason
    ) -> DetectionResult:
        findings = [
            finding
            for finding in detection.findings
            if finding.fault.mode not in EXPECTED_AT_STANDSTILL
        ]
        if skip_reason.code is SkipCode.CONTRADICTED:
            findings.append(self._plc.create_finding("running", skip_reason.message))
        return DetectionResult(self.name, findings, [CoverageGap(skip_reason, one_sided=True)])

    @staticmethod
    def can_raise_fault(fault: Fault, config: MachineConfig, labels: Sequence[str] = ()) -> bool:
        if fault.mode == CONTRADICTED:
            return bool(config.operating.signals)
        channels = config.channel_names
        return not channels or set(fault.parts) <= set(channels)
