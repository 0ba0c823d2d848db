"""What each selectable detector needs and provides. `edge.detectors` has the implementations."""

from dataclasses import dataclass

from models.diagnosis.faults import DetectorName


@dataclass(frozen=True)
class DetectorSpec:
    """The declaration of a detector that a machine's `witnesses` key can select."""

    required_keys: tuple[str, ...]  # machine config keys without which it cannot run
    needs_model: bool = False
    needs_features: bool = False
    evaluates_parts: bool = False  # it reports on each monitored part of the drive train

    @property
    def requirement(self) -> str:
        """The required keys, formatted for an error message."""
        if self.evaluates_parts:
            return "`speed` and `gearbox`, a `motor`, or `frequencies`"
        return " and ".join(f"`{key}`" for key in self.required_keys)


# A machine is reported healthy only if at least one of these runs.
SELECTABLE_DETECTORS: dict[str, DetectorSpec] = {
    DetectorName.MODEL: DetectorSpec(("model",), needs_model=True),
    DetectorName.PHYSICS: DetectorSpec((), needs_features=True, evaluates_parts=True),
    DetectorName.BASELINE: DetectorSpec(("baseline",), needs_features=True),
}
