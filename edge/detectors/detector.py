"""The interface of a detector."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar

from edge.config import MachineConfig
from edge.detectors.context import DetectionContext
from edge.detectors.machine import Machine
from models.diagnosis.faults import DetectorName, Fault
from models.diagnosis.results import DetectionResult, SkipReason


class Detector(ABC):
    """Turns the context of one segment into findings and coverage gaps."""

    name: ClassVar[DetectorName]

    def __init__(self, machine: Machine) -> None:
        self.machine = machine

    @property
    def subjects(self) -> list[str]:
        """The names that a verdict lists as unevaluated when this detector skips a segment."""
        return [self.name.value]

    @property
    def load_lag_s(self) -> float:
        """How long a deviation from the baseline may be a load change that is not yet reported."""
        load = self.machine.config.operating.load
        return load.lag_s + 1 if load and load.lag_s else 0.0

    @abstractmethod
    def evaluate_context(self, context: DetectionContext) -> DetectionResult:
        """Evaluate `context`, assuming that the machine runs. The run state is decided later."""

    def restrict_to_standstill(
        self, detection: DetectionResult, skip_reason: SkipReason
    ) -> DetectionResult:
        """Return the part of `detection` that still holds if the machine is not running."""
        return DetectionResult.from_skip_reason(self.name, skip_reason)

    @staticmethod
    def can_raise_fault(fault: Fault, config: MachineConfig, labels: Sequence[str] = ()) -> bool:
        """Return whether `config` could raise `fault`. An alert that it could not is closed.

        `labels` are those of the machine's model, if it is loaded.
        """
        return True
