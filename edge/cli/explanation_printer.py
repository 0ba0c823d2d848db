"""Human-readable output of `replay --explain`."""

from collections import defaultdict
from pathlib import Path

from edge.formatting.console import print_table
from edge.formatting.text import to_printable
from edge.pipeline.explanation import CandidateExplanation, Explanation
from models.diagnosis.rules.candidates import CandidateState

MAX_LISTED_NAMES = 4


class ExplanationPrinter:
    """Prints a line when a candidate's state changes, and a table at the end of each recording."""

    def __init__(self) -> None:
        self._last: Explanation | None = None
        self._evaluated_names: set[str] = set()

    def print_changes(self, explanation: Explanation) -> None:
        """Print the candidates whose state differs from that in the previous segment.

        Until a candidate has been evaluated, only its presence counts as a change.
        """
        last = self._last
        if last and (last.machine, last.file) != (explanation.machine, explanation.file):
            self.print_final_table()
        previous_states = {c.name: c.state for c in self._last.candidates} if self._last else {}
        changes: dict[str, list[str]] = defaultdict(list)
        for candidate in explanation.candidates:
            is_reported = (
                candidate.name in self._evaluated_names or candidate.state is CandidateState.PRESENT
            )
            if is_reported and candidate.state is not previous_states.get(candidate.name):
                changes[_describe_state(candidate)].append(candidate.name)
            if candidate.state is not CandidateState.NOT_EVALUATED:
                self._evaluated_names.add(candidate.name)
        for description, names in changes.items():
            subject = (
                ", ".join(names) if len(names) <= MAX_LISTED_NAMES else f"{len(names)} candidates"
            )
            print(to_printable(f"{_format_position(explanation)}: {subject} {description}"))
        self._last = explanation

    def print_final_table(self) -> None:
        """Print every candidate of the last segment, by descending margin, and reset the states."""
        last, self._last, self._evaluated_names = self._last, None, set()
        if not last:
            return
        print(to_printable(f"\n{_format_position(last)}, the last segment:"))
        candidates = sorted(
            last.candidates,
            key=lambda c: (
                c.state is not CandidateState.PRESENT,
                c.margin_db is None,
                -(c.margin_db or 0),
            ),
        )
        if candidates:
            print_table(
                ["Candidate", "State", "Margin dB", "Channel", "Reason"],
                (
                    [c.name, c.state.value, _format_margin(c), c.channel, c.reason]
                    for c in candidates
                ),
            )
        else:
            print("No candidates, because neither `physics` nor `baseline` runs on this machine.")
        print()


def _format_position(explanation: Explanation) -> str:
    file = f", {Path(explanation.file).name}" if explanation.file else ""
    return f"{explanation.machine}{file} at {explanation.offset_s:.0f} s"


def _format_margin(candidate: CandidateExplanation) -> str | None:
    return None if candidate.margin_db is None else f"{candidate.margin_db:+.1f}"


def _describe_state(candidate: CandidateExplanation) -> str:
    """Return the state and the reason, with the margin if the candidate was evaluated."""
    margin = candidate.state is not CandidateState.NOT_EVALUATED and _format_margin(candidate)
    return f"{candidate.state.value}{f' ({margin} dB)' if margin else ''}: {candidate.reason}"
