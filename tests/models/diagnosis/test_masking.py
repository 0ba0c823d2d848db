"""Whether the fault of an open alert is present, masked or absent in one result."""

from dataclasses import dataclass, replace

import pytest

from edge.alerts.alert import Alert
from edge.alerts.masking import CLEARING_DECREASE_DB, apply_open_alerts, merge_evidence
from models.diagnosis.faults import CHANGED, DetectorName, Fault, Finding
from models.diagnosis.results import DetectionResult, SkipCode

INNER_RACE, OUTER_RACE = (
    Fault(DetectorName.PHYSICS, mode, ("b",)) for mode in ("inner_race", "outer_race")
)
LINES = {"candidate": "b.inner_race", "channel": "x", "measure": 1, "level_db": -20.0}


@dataclass(frozen=True)
class PartialResult:
    """The fields of `AnalysisResult` that `apply_open_alerts` uses."""

    detections: list
    unevaluated: tuple = ()


def make_alert(**evidence):
    return Alert(id="a", machine="m", fault=INNER_RACE, severity="warning", evidence=evidence)


def make_result(level_db, *findings, others=()):
    """Return a result with the lines of `LINES` at `level_db`, and higher levels elsewhere."""
    levels_db = {"b.inner_race": {"x": [0.0, level_db], "y": [0.0, 0.0]}}
    physics = DetectionResult(DetectorName.PHYSICS, findings, levels_db=levels_db)
    return PartialResult([physics, *others])


@pytest.mark.parametrize(
    ("findings", "cause"), [([Finding(OUTER_RACE, "")], "b.outer_race"), ([], "noise")]
)
def test_fault_is_masked_while_its_lines_remain(findings, cause):
    alert = make_alert(lines=LINES)
    result = apply_open_alerts(make_result(-19.9 - CLEARING_DECREASE_DB, *findings), [alert])
    (gap,) = result.detections[0].coverage_gaps
    assert (gap.reason.code, gap.reason.message) == (SkipCode.MASKED, f"masked by {cause}")
    assert gap.masks_fault(INNER_RACE, ["x"], False)
    assert not gap.masks_fault(OUTER_RACE, ["x"], False)
    assert [item.subject for item in result.unevaluated] == ["b.inner_race"]
    assert (alert.evidence["masked_by"], alert.evidence["lines"]) == (cause, LINES)


def test_fault_is_absent_once_its_lines_have_decreased():
    result = make_result(-20.1 - CLEARING_DECREASE_DB, Finding(OUTER_RACE, ""))
    assert not apply_open_alerts(result, [make_alert(lines=LINES)]).unevaluated


@pytest.mark.parametrize(
    "evidence",
    [{}, *({"lines": LINES | field} for field in ({"measure": 2}, {"channel": "z"}))],
    ids=["released_alert", "unknown_measure", "unknown_channel"],
)
def test_alert_without_comparable_level_is_not_masked(evidence):
    assert not apply_open_alerts(make_result(0), [make_alert(**evidence)]).unevaluated


def test_only_open_fault_is_present_within_hysteresis():
    findings = [Finding(fault, "", is_present=False) for fault in (INNER_RACE, OUTER_RACE)]
    result = apply_open_alerts(make_result(-20, *findings), [make_alert(lines=LINES)])
    assert [finding.is_present for finding in result.detections[0].findings] == [True, False]
    assert not result.unevaluated


def test_review_is_idempotent():
    alerts = [make_alert(lines=LINES)]
    reviewed = apply_open_alerts(make_result(-20), alerts)
    assert apply_open_alerts(reviewed, alerts) == reviewed


@pytest.mark.parametrize(("findings", "is_masked"), [([], False), ([Finding(CHANGED, "")], True)])
def test_fault_is_absent_while_signal_matches_baseline(findings, is_masked):
    result = make_result(-20, others=[DetectionResult(DetectorName.BASELINE, findings)])
    alert = make_alert(lines=LINES, above_baseline_db=12.0)
    assert bool(apply_open_alerts(result, [alert]).unevaluated) is is_masked


def test_merged_evidence_keeps_level_that_raised_alert():
    finding = Finding(INNER_RACE, "new", {"lines": LINES | {"level_db": 0.0}})
    previous = {"summary": "old", "lines": LINES, "masked_by": "noise"}
    assert merge_evidence(previous, finding) == {"summary": "new", "lines": LINES}
    assert merge_evidence({}, replace(finding, summary="")) == finding.evidence | {"summary": ""}
