"""The `unjudged` alert, for a machine that has not been fully evaluated for too long."""

from edge.config.machine import AlertDelays
from edge.pipeline.result import AnalysisResult
from edge.schema.timers import CoverageTimer, DelayTimer
from models.diagnosis.faults import UNEVALUATED, Finding
from models.diagnosis.results import SkipCode
from models.diagnosis.rules.run_state import RunState

# A refit was requested by an operator, and an out-of-distribution state has its own alert.
EXPECTED_SKIP_CODES = (SkipCode.REFITTING, SkipCode.OUT_OF_DISTRIBUTION, SkipCode.MASKED)


def advance_coverage_timer(
    timer: CoverageTimer,
    result: AnalysisResult,
    delays: AlertDelays,
    recording_index: int,
    pause_s: float,
) -> Finding | None:
    """Advance `timer` by one segment, and return a finding if it has reached its delay.

    `pause_s` is the pause since the previous recording. A stop neither advances nor resets the
    unevaluated time.
    """
    # A gap gives one result per second while a source is down, but one for a whole gap in a file.
    duration_s = 1.0 if result.segment.gap else result.segment.duration_s
    timer.is_covered = False
    if result.run_state is RunState.UNCONFIRMED_STOP:
        timer.silent_s += duration_s + (pause_s if timer.silent_s else 0.0)
        reason = "it appears to be stopped, but detached sensors would give the same signal"
        is_overdue = timer.silent_s >= delays.silent_after_s
        return _build_finding(timer.silent_s, reason) if is_overdue else None
    if result.run_state is not RunState.UNKNOWN:
        timer.silent_s = 0.0
    if result.run_state is RunState.STOPPED:
        return None
    skipped = [
        item for item in result.unevaluated if item.skip_reason.code not in EXPECTED_SKIP_CODES
    ]
    if not skipped:
        timer.unevaluated, timer.is_covered = DelayTimer(), True
        return None
    # A recording counts as unevaluated only once the next one has started.
    delay = timer.unevaluated
    delay.add_segment(
        duration_s, recording_index if delay.elapsed_s else delay.last_recording_index
    )
    delay.last_recording_index = recording_index
    # The time that a slow shaft needs is added to the delay.
    limit_s = delays.unjudged_after_s + min(item.skip_reason.wait_s for item in skipped)
    reason = "; ".join(dict.fromkeys(item.message for item in skipped))
    return _build_finding(delay.elapsed_s, reason) if delay.has_reached(limit_s) else None


def _build_finding(elapsed_s: float, reason: str) -> Finding:
    summary = f"not fully evaluated for {elapsed_s:.0f} s: {reason}"
    return Finding(UNEVALUATED, summary, {"seconds": round(elapsed_s)})
