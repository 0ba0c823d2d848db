"""The detectors. To add one, declare it in `edge.config.detectors` and list its class here."""

from edge.config import MachineConfig
from edge.detectors.baseline import BaselineDetector
from edge.detectors.detector import Detector
from edge.detectors.level import LevelDetector
from edge.detectors.model import ModelDetector
from edge.detectors.physics import PhysicsDetector
from edge.detectors.sensor import SensorDetector

SELECTABLE_CLASSES: dict[str, type[Detector]] = {
    detector.name: detector for detector in (ModelDetector, PhysicsDetector, BaselineDetector)
}
ALWAYS_ON: tuple[type[Detector], ...] = (LevelDetector, SensorDetector)


def get_detector_classes(config: MachineConfig) -> list[type[Detector]]:
    """Return the classes of the detectors that run on a machine with `config`."""
    return [*(SELECTABLE_CLASSES[name] for name in config.detectors), *ALWAYS_ON]
