"""The revolutions and bandwidth that the analysis of each part requires."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from models.diagnosis import parameters
from models.diagnosis.features.motor import MIN_CYCLES
from models.diagnosis.results import SkipCode, SkipReason
from models.kinematics import Gearbox
from models.known_sources import MOTOR, Motor, NamedFrequency

USABLE_BAND_FRACTION = 0.45  # of the sample rate; the band below the anti-aliasing filter
MESH_SIDEBANDS = 6


@dataclass(frozen=True)
class AnalysisRequirements:
    """A part's rotation rate and highest required line, in orders of the input shaft."""

    rotation_order: float
    max_order: float

    def compute_min_duration_s(self, speed_hz: float) -> float:
        """Return the signal duration that the part requires at input speed `speed_hz`."""
        return parameters.MIN_REVOLUTIONS / (self.rotation_order * speed_hz)

    def compute_min_rate_hz(self, speed_hz: float) -> float:
        """Return the sample rate that the part requires at input speed `speed_hz`."""
        return self.max_order * speed_hz / USABLE_BAND_FRACTION

    def get_unmet_requirement(self, speed_hz: float, max_frequency_hz: float) -> SkipReason:
        """Return the reason that the part is unmeasured: too little bandwidth, or else duration."""
        if self.max_order * speed_hz > max_frequency_hz:
            rate_hz = self.compute_min_rate_hz(speed_hz)
            return SkipReason(SkipCode.ABOVE_BAND, f"needs a sample rate of {rate_hz:.0f} Hz")
        wait_s = self.compute_min_duration_s(speed_hz)
        return SkipReason(SkipCode.TOO_FEW_REVOLUTIONS, f"needs {max(wait_s, 2):.0f} s", wait_s)


def compute_requirements(
    gearbox: Gearbox, motor: Motor | None = None, frequencies: Sequence[NamedFrequency] = ()
) -> dict[str, AnalysisRequirements]:
    """Return the requirements of every part whose lines follow the speed, by name."""
    requirements = {
        shaft: AnalysisRequirements(order, 2 * order)
        for shaft, order in gearbox.shaft_orders.items()
    }
    for gear in gearbox.gears:
        requirements[gear.name] = AnalysisRequirements(
            gear.rotation_order, (gear.teeth + MESH_SIDEBANDS) * gear.rotation_order
        )
    for bearing in gearbox.bearings:
        # The envelope must include the second harmonic, and extends to half of the usable band.
        spin_order = gearbox.spin_orders[bearing.shaft]
        highest = max(
            bearing.defect_orders.values(), default=parameters.FeatureParameters.unknown_orders[1]
        )
        requirements[bearing.name] = AnalysisRequirements(
            spin_order, 2 * (2 * highest * spin_order)
        )
    if motor:
        # Its window takes as long as the minimum number of revolutions at this rate.
        rotation_order = motor.poles * parameters.MIN_REVOLUTIONS / MIN_CYCLES
        requirements[MOTOR] = AnalysisRequirements(rotation_order, 1.2 * motor.poles)
    for entry in frequencies:
        if entry.order:
            order = entry.order * gearbox.shaft_orders[entry.shaft]
            requirements[entry.name] = AnalysisRequirements(math.inf, 1.01 * order)
    return requirements
