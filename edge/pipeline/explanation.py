"""The state, margin and reason of every candidate in one segment, for `replay --explain`."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from msgspec import Struct

from edge.config import MachineConfig
from edge.detectors.context import DetectionContext
from edge.detectors.machine import Machine
from edge.detectors.physics import PhysicsDetector
from edge.pipeline.result import AnalysisResult
from models.diagnosis.faults import CHANGED, DEFECT, LUBRICATION, DetectorName, Fault
from models.diagnosis.features.bearings import Pattern
from models.diagnosis.results import CoverageGap, DetectionResult
from models.diagnosis.rules.candidates import Candidate, CandidateState
from models.diagnosis.rules.change import detect_change
from models.diagnosis.rules.known_sources import MOTOR_FAULT
from models.kinematics import BEARING_MODES, Gearbox

SHAFT_MODES = ("imbalance", "misalignment", "looseness")
IGNORED = "ignored by the config"
NOT_MEASURED = "its lines are not measured at this speed and sample rate"


class CandidateExplanation(Struct, frozen=True):
    """The decision on one candidate."""

    name: str
    state: CandidateState
    reason: str
    margin_db: float | None = None  # over the threshold of its weakest criterion
    channel: str | None = None


class Explanation(Struct, frozen=True, tag_field="kind", tag="explanation"):
    """The decisions behind one verdict."""

    machine: str
    time: str
    file: str | None
    offset_s: float  # of the segment, from the start of its stream
    candidates: list[CandidateExplanation]


def explain_candidates(
    machine: Machine, context: DetectionContext, result: AnalysisResult
) -> list[CandidateExplanation]:
    """Explain every physics candidate of the segment in `context`, sorted by name, and `changed`.

    `result` must come from `AlertStateMachine.review_result`, which adds the masked alerts.
    """
    detections = {detection.detector: detection for detection in result.detections}
    explanations = []
    if physics := detections.get(DetectorName.PHYSICS):
        explanations += _explain_physics(machine.config, context, physics)
    if baseline := detections.get(DetectorName.BASELINE):
        explanations.append(_explain_change(machine, context, baseline))
    return explanations


def _explain_physics(
    config: MachineConfig, context: DetectionContext, detection: DetectionResult
) -> list[CandidateExplanation]:
    gaps = detection.coverage_gaps
    # A stopped machine has candidates too, but the evaluator has discarded them.
    candidates = () if _find_machine_gap(gaps) else context.candidates
    explanations = {
        str(fault): _explain_unmeasured(fault, config, gaps)
        for fault in _list_faults(config, context.segment.stream_start.accelerometers)
    }
    for bearing in config.gearbox.bearings if config.gearbox else ():
        if element := explanations.get(f"{bearing.name}.{Pattern.ROLLING_ELEMENT.value}"):
            name = f"{element.name}:{Pattern.LOAD_ZONE.value}"
            explanations[name] = CandidateExplanation(name, element.state, element.reason)
    for candidate in candidates:
        explanations[candidate.name] = _explain_measured(candidate, config, context, detection)
    for gap in gaps:
        if gap.fault:
            name, measured = str(gap.fault), explanations.get(str(gap.fault))
            explanations[name] = CandidateExplanation(
                name,
                CandidateState.NOT_EVALUATED,
                f"its alert stays open, {gap.reason.message}",
                measured.margin_db if measured else None,
                measured.channel if measured else None,
            )
    return [explanations[name] for name in sorted(explanations)]


def _list_faults(config: MachineConfig, channels: Sequence[str]) -> Iterator[Fault]:
    """Yield the fault of every candidate that the drive train has, whether measured or not."""
    gearbox = config.gearbox or Gearbox()
    modes: list[tuple[Sequence[str], Sequence[str]]] = [
        *(([shaft], SHAFT_MODES) for shaft in gearbox.shaft_orders if config.gearbox),
        *(([entry.name], ["increase"]) for entry in config.frequencies),
        *(([gear.name], ["tooth_damage"]) for gear in gearbox.gears),
        *(([gear.name], ["eccentricity"]) for gear in gearbox.gears if not gear.planet_count),
        *(([bearing.name], [DEFECT]) for bearing in gearbox.bearings),
        *(([bearing.name], BEARING_MODES) for bearing in gearbox.bearings if bearing.defect_orders),
        *(([channel], [LUBRICATION]) for channel in channels),
    ]
    if config.motor:
        yield MOTOR_FAULT
    for stage in gearbox.stages:
        if gears := stage.build_gears(gearbox.shaft_orders[stage.driver]):
            modes.append(([gear.name for gear in gears], ["wear"]))
    for parts, part_modes in modes:
        yield from (Fault(DetectorName.PHYSICS, mode, tuple(parts)) for mode in part_modes)


def _find_machine_gap(gaps: Sequence[CoverageGap]) -> CoverageGap | None:
    """Return the gap that covers the whole segment, if there is one."""
    return next((g for g in gaps if not (g.part or g.channel or g.fault or g.baseline_only)), None)


def _explain_unmeasured(
    fault: Fault, config: MachineConfig, gaps: Sequence[CoverageGap]
) -> CandidateExplanation:
    """Explain a fault for which the rules returned no candidate."""
    reasons = (
        gap.reason.message
        for gap in gaps
        if not (gap.fault or gap.baseline_only)
        and gap.part in (None, *fault.parts)
        and gap.channel in (None, *fault.parts)
    )
    reason = (
        next(reasons, NOT_MEASURED) if PhysicsDetector.can_raise_fault(fault, config) else IGNORED
    )
    return CandidateExplanation(str(fault), CandidateState.NOT_EVALUATED, reason)


def _explain_measured(
    candidate: Candidate,
    config: MachineConfig,
    context: DetectionContext,
    detection: DetectionResult,
) -> CandidateExplanation:
    """Explain `candidate`, as the config, the coverage gaps and the open alerts modify it."""
    assert context.features
    evidence, finding = candidate.evidence, candidate.finding
    is_weighed = math.isfinite(evidence.margin_db)
    channel = context.features.channels[evidence.row] if is_weighed else None
    state, reason = candidate.state, candidate.reason
    channels = [channel] if channel else context.usable_channels
    gaps = [
        gap
        for gap in detection.coverage_gaps
        if not gap.fault and gap.masks_fault(candidate.fault, channels, against_baseline=True)
    ]
    if not PhysicsDetector.can_raise_fault(finding.fault if finding else candidate.fault, config):
        state, reason = CandidateState.NOT_EVALUATED, IGNORED
    elif finding and finding.is_present:
        reason = reason if finding.fault == candidate.fault else f"as {finding.fault}: {reason}"
    elif finding and any(f.is_present and f.fault == finding.fault for f in detection.findings):
        state, reason = CandidateState.PRESENT, f"within the hysteresis of {finding.fault}"
    elif gaps and not candidate.skip_reason:
        gap = min(gaps, key=lambda gap: gap.baseline_only)
        if gap.baseline_only and is_weighed:
            reason = f"{reason} (without the baseline: {gap.reason.message})"
        else:
            state, reason = CandidateState.NOT_EVALUATED, gap.reason.message
    elif finding and evidence.margin_db >= 0:
        reason = "too low: mean margin of the last segments"
    margin_db = round(float(evidence.margin_db), 1) if is_weighed else None
    return CandidateExplanation(candidate.name, state, reason, margin_db, channel)


def _explain_change(
    machine: Machine, context: DetectionContext, detection: DetectionResult
) -> CandidateExplanation:
    """Explain `changed`. Its margin is that of the increase that no named fault can produce."""
    name = str(CHANGED)
    if gap := _find_machine_gap(detection.coverage_gaps):
        return CandidateExplanation(name, CandidateState.NOT_EVALUATED, gap.reason.message)
    assert context.deviation
    finding = next(iter(detection.findings), None)
    if finding and finding.explained_by:
        causes = " and ".join(sorted(map(str, finding.explained_by)))
        state, reason = CandidateState.NOT_EVALUATED, f"explained by {causes}: {finding.summary}"
    elif finding and finding.is_present:
        state, reason = CandidateState.PRESENT, finding.summary
    else:
        # With unlimited hysteresis, the rule describes the largest increase however small it is.
        thresholds = replace(machine.thresholds, hysteresis_db=math.inf)
        finding = finding or detect_change(context.deviation, thresholds)
        assert finding
        state, reason = CandidateState.ABSENT, f"too low: {finding.summary}"
    ratio = finding.metrics["times_threshold"]
    margin_db = round(20 * math.log10(ratio), 1) if ratio else None
    return CandidateExplanation(name, state, reason, margin_db, finding.channel)
