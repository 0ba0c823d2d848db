"""Classification metrics for fault sets. A prediction of None (no state) is always incorrect."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

from models.bundle import HEALTHY
from models.prediction import FaultSet

UNKNOWN_STATE_NAME = "anomalous or unknown"


def format_state(faults: FaultSet | None) -> str:
    """Format `faults` as labels joined by "+", or as the name of the healthy or unknown state."""
    return UNKNOWN_STATE_NAME if faults is None else "+".join(sorted(faults)) or HEALTHY


def compute_ratio(numerator: float, denominator: float) -> float | None:
    """Return `numerator / denominator`, or None if `denominator` is 0."""
    return numerator / denominator if denominator else None


@dataclass
class ConfusionCounts:
    """The count of each (true fault set, predicted fault set) pair."""

    counts: Counter[tuple[FaultSet, FaultSet | None]] = field(default_factory=Counter)

    def add_predictions(self, truth: FaultSet, predictions: Iterable[FaultSet | None]) -> None:
        """Count `predictions` against the true fault set `truth`."""
        self.counts.update((truth, prediction) for prediction in predictions)

    def __add__(self, other: "ConfusionCounts") -> "ConfusionCounts":
        return ConfusionCounts(self.counts + other.counts)

    @property
    def total(self) -> int:
        return self.counts.total()

    @property
    def exact_match(self) -> float | None:
        """Return the fraction of predictions that equal the true fault set, or None if empty."""
        return compute_ratio(
            sum(count for (truth, predicted), count in self.counts.items() if truth == predicted),
            self.total,
        )

    @property
    def miss_rate(self) -> float | None:
        """Return the fraction of predictions on faulty recordings that are healthy."""
        faulty = [(predicted, count) for (truth, predicted), count in self.counts.items() if truth]
        return compute_ratio(
            sum(count for predicted, count in faulty if predicted == frozenset()),
            sum(count for _, count in faulty),
        )

    def compute_fault_scores(self) -> dict[str, dict[str, float | None]]:
        """Return the precision and recall of each fault label. An undefined ratio is None."""
        present, reported, true_positives = Counter[str](), Counter[str](), Counter[str]()
        for (truth, predicted), count in self.counts.items():
            predicted = predicted or frozenset()
            for counter, faults in (
                (present, truth),
                (reported, predicted),
                (true_positives, truth & predicted),
            ):
                counter.update(dict.fromkeys(faults, count))
        return {
            fault: {
                "precision": compute_ratio(true_positives[fault], reported[fault]),
                "recall": compute_ratio(true_positives[fault], present[fault]),
            }
            for fault in sorted(present | reported)
        }

    def build_confusion_matrix(self) -> dict[str, dict[str, int]]:
        """Return the counts by true state name, and then by predicted state name."""
        table: dict[str, dict[str, int]] = {}
        for (truth, predicted), count in self.counts.items():
            table.setdefault(format_state(truth), {})[format_state(predicted)] = count
        return table
