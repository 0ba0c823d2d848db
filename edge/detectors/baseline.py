"""The baseline detector."""

from dataclasses import replace

from edge.detectors.context import DetectionContext
from edge.detectors.detector import Detector
from models.diagnosis.faults import DetectorName
from models.diagnosis.results import CoverageGap, DetectionResult
from models.diagnosis.rules.change import detect_change

MAX_DIAGNOSIS_WAIT_S = 30.0


class BaselineDetector(Detector):
    """Reports vibration that has increased over the machine's healthy baseline."""

    name = DetectorName.BASELINE

    def evaluate_context(self, context: DetectionContext) -> DetectionResult:
        deviation, thresholds = context.deviation, self.machine.thresholds
        is_recognized = bool(deviation and deviation.power_overlap >= thresholds.min_power_overlap)
        if skip_reason := context.feature_skip_reason or context.baseline_skip_reason:
            return DetectionResult(
                self.name, coverage_gaps=[CoverageGap(skip_reason)], confirms_running=is_recognized
            )
        assert deviation
        finding = detect_change(deviation, thresholds, context.candidates)
        delay_s = max(self.load_lag_s, _compute_diagnosis_wait_s(context))
        findings = [replace(finding, min_delay_s=delay_s)] if finding else []
        return DetectionResult(self.name, findings, context.channel_gaps, is_recognized)


def _compute_diagnosis_wait_s(context: DetectionContext) -> float:
    """Return how long the unmeasured parts need, within a limit. They may explain a deviation."""
    features = context.features
    if not (features and features.speed_hz and context.candidates):
        return 0.0
    waits_s = (
        requirements.compute_min_duration_s(features.speed_hz) + 1
        for part, requirements in features.plan.requirements.items()
        if part not in features.window_ages_s
    )
    return max((wait_s for wait_s in waits_s if wait_s <= MAX_DIAGNOSIS_WAIT_S), default=0.0)
