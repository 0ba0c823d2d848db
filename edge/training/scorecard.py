"""Scores detectors on labeled recordings, each replayed from a reset pipeline."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, get_args

from edge.pipeline.result import AnalysisResult
from edge.training.manifest import ManifestRow
from models.diagnosis.faults import Fault
from models.diagnosis.labels import is_label_match, is_unlocalized_match
from models.kinematics import Gearbox
from models.metrics import format_state

Outcome = Literal["right", "vague", "wrong", "silent", "false", "quiet", "unjudged"]
OUTCOMES: tuple[Outcome, ...] = get_args(Outcome)


@dataclass(frozen=True)
class RecordingResult:
    """The faults reported for one recording."""

    row: ManifestRow
    reported: list[Fault]  # present in at least half of the segments where they could be evaluated
    states: Counter[str]  # segment count per machine state
    gearbox: Gearbox | None = None  # resolves the shaft names and tooth counts in labels

    @property
    def outcome(self) -> Outcome:
        if self.states["unknown"] == self.states.total():
            return "unjudged"
        return classify_outcome(self.row.faults, self.reported, self.gearbox)


def classify_outcome(
    labels: Iterable[str], reported: Sequence[Fault], gearbox: Gearbox | None = None
) -> Outcome:
    """Classify the `reported` faults of a recording against its true `labels`.

    A healthy recording is "quiet", or "false" if a fault is reported. A faulty one is "silent" if
    none is reported, "wrong" if a reported fault matches no label, "right" if one matches exactly,
    and "vague" if all matches are unlocalized.
    """
    if not (labels := list(labels)):
        return "false" if reported else "quiet"
    if not reported:
        return "silent"
    exact = [any(is_label_match(label, fault, gearbox) for label in labels) for fault in reported]
    unlocalized = [
        any(is_unlocalized_match(label, fault, gearbox) for label in labels) for fault in reported
    ]
    if not all(map(max, exact, unlocalized)):
        return "wrong"
    return "right" if any(exact) else "vague"


def score_results(
    row: ManifestRow, results: Iterable[AnalysisResult], gearbox: Gearbox | None = None
) -> RecordingResult:
    """Aggregate the per-segment analysis results of the recording of `row`."""
    states, fault_counts, unevaluated_counts = Counter[str](), Counter[Fault](), Counter[str]()
    for result in results:
        states[result.state] += 1
        fault_counts.update(result.faults)
        unevaluated_counts.update({item.subject for item in result.unevaluated})

    def count_evaluated_segments(fault: Fault) -> int:
        return states.total() - min(
            unevaluated_counts[subject] for subject in fault.parts or [fault.detector]
        )

    return RecordingResult(
        row,
        [
            fault
            for fault, count in fault_counts.items()
            if 2 * count >= count_evaluated_segments(fault)
        ],
        states,
        gearbox,
    )


def summarize_results(results: Sequence[RecordingResult]) -> dict[str, Any]:
    """Return the `evaluate --witnesses --json` summary: outcome counts and each recording."""
    outcomes = Counter(result.outcome for result in results)
    return {
        **{outcome: outcomes[outcome] for outcome in OUTCOMES},
        "verdicts": {
            kind: dict(sum((r.states for r in results if bool(r.row.faults) == faulty), Counter()))
            for kind, faulty in (("healthy", False), ("faulty", True))
        },
        "recordings": [
            {
                "file": result.row.path.name,
                "label": format_state(result.row.faults),
                "named": [str(fault) for fault in result.reported],
                "outcome": result.outcome,
                "verdicts": dict(result.states),
            }
            for result in results
        ],
    }
