"""The level detector."""

from collections.abc import Sequence

from edge.config import MachineConfig
from edge.detectors.context import DetectionContext
from edge.detectors.detector import Detector
from models.diagnosis.faults import DetectorName, Fault
from models.diagnosis.results import CoverageGap, DetectionResult, SkipReason
from models.diagnosis.rules.levels import check_level_limits
from models.diagnosis.rules.sensors import SensorFault


class LevelDetector(Detector):
    """Reports overall levels that exceed their limits, whatever the cause."""

    name = DetectorName.LEVEL

    @property
    def subjects(self) -> list[str]:
        return []

    def evaluate_context(self, context: DetectionContext) -> DetectionResult:
        """Compare each channel's levels with the limits.

        A clipped level is a lower bound, so it can raise an alert but cannot clear one.
        """
        levels = {
            channel: channel_levels
            for channel, channel_levels in context.levels.items()
            if channel in context.usable_channels
            or context.sensor_faults[channel] is SensorFault.NAN_SCATTERED
        }
        findings = list(check_level_limits(levels, self.machine.config.levels))
        return DetectionResult(self.name, findings, context.channel_gaps)

    def restrict_to_standstill(
        self, detection: DetectionResult, skip_reason: SkipReason
    ) -> DetectionResult:
        return DetectionResult(
            self.name, detection.findings, [CoverageGap(skip_reason, one_sided=True)]
        )

    @staticmethod
    def can_raise_fault(fault: Fault, config: MachineConfig, labels: Sequence[str] = ()) -> bool:
        return fault.mode in config.levels.limited_quantities
