"""What is computed once for a machine: line orders, masks, filters and buffer sizes."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import scipy

from models.diagnosis.features.bands import BandFilterBank, compute_band_centers_hz
from models.diagnosis.features.bearings import HARMONIC_COUNT, list_defects
from models.diagnosis.features.gears import IMPACT_HARMONICS, GearPlan, build_order_masks
from models.diagnosis.features.requirements import compute_requirements
from models.diagnosis.features.shafts import SHAFT_HARMONICS
from models.diagnosis.parameters import FeatureParameters
from models.kinematics import Gearbox
from models.known_sources import MOTOR, Motor, NamedFrequency

MAX_IMPACT_ORDER = 26


class Rate(NamedTuple):
    """The rate of a periodic event."""

    section: int
    order: float  # of the input shaft, without belt slip


class ShaftPlan:
    """The analysis of all parts at one speed: a shaft with its parts, or a planetary member."""

    def __init__(self, plan: "AnalysisPlan", gearbox: Gearbox, rate: Rate) -> None:
        self.section, self.order = rate
        parts = {
            part
            for part in gearbox.parts
            if (gearbox.sections[part], round(plan.requirements[part].rotation_order, 9))
            == (rate.section, round(rate.order, 9))
        }
        self.shafts = [shaft for shaft in gearbox.shaft_orders if shaft in parts]
        self.gears = [gear for name, gear in plan.gears.items() if name in parts]
        bearings = [bearing for bearing in gearbox.bearings if bearing.name in parts]
        self.defects = list_defects(bearings, plan.channels, is_planet=not self.shafts)

        max_order = max([SHAFT_HARMONICS, *(gear.max_order for gear in self.gears)]) + 1
        self.vibration_length = scipy.fft.next_fast_len(int(2.5 * max_order) + 16, real=True)
        gears = [gear_plan.gear for gear_plan in self.gears]
        faster_orders = [
            other.order / self.order
            for other in plan.shaft_rates
            if other.order > 1.001 * self.order
        ]
        order_count = self.vibration_length // 2 + 1
        self.order_masks = build_order_masks(gears, order_count, faster_orders) if gears else None

        envelope_orders = [1.06 * HARMONIC_COUNT * defect.order + 1 for defect in self.defects]
        if not all(bearing.defect_orders for bearing in bearings):
            envelope_orders.append(2.4 * plan.parameters.unknown_orders[1])
        for gear in gears:
            comb_order = gear.meshes_per_revolution * IMPACT_HARMONICS[-1]
            envelope_orders.append(min(comb_order, MAX_IMPACT_ORDER) + 1)
        self.max_envelope_order = max(envelope_orders, default=0.0)
        self.envelope_length = 8 * scipy.fft.next_fast_len(
            int(2.3 * self.max_envelope_order / 8) + 1, real=True
        )


class AnalysisPlan:
    """Everything about a machine's feature extraction that does not depend on its signal.

    Lines are planned in orders, so one plan serves the machine's whole speed range.
    """

    def __init__(
        self,
        gearbox: Gearbox | None,
        channels: Sequence[str],
        max_frequency_hz: float,
        parameters: FeatureParameters,
        motor: Motor | None = None,
        frequencies: Sequence[NamedFrequency] = (),
    ) -> None:
        self.channels, self.max_frequency_hz = channels, max_frequency_hz
        self.parameters, self.motor, self.frequencies = parameters, motor, frequencies
        self.band_centers_hz = compute_band_centers_hz(max_frequency_hz)
        self.gearbox = parts = gearbox or Gearbox()
        self.requirements = compute_requirements(parts, motor, frequencies)
        self.gears = {gear.name: GearPlan.from_gear(gear, parts.gears) for gear in parts.gears}
        # The names of the gears of each stage.
        stages = (stage.build_gears(parts.shaft_orders[stage.driver]) for stage in parts.stages)
        self.meshes = [[gear.name for gear in gears] for gears in stages if gears]
        sections = parts.sections
        self.shaft_rates = {
            Rate(sections[name], order) for name, order in parts.shaft_orders.items()
        }
        self.tooth_rates = {
            Rate(sections[gear.name], gear.rotation_order * gear.meshes_per_revolution)
            for gear in parts.gears
        }
        self.mesh_rates = {Rate(sections[gear.name], gear.mesh_order) for gear in parts.gears}
        orders = parts.shaft_orders | {gear.name: gear.rotation_order for gear in parts.gears}
        rates = {
            (sections[part], round(order, 9)): Rate(sections[part], order)
            for part, order in orders.items()
        }
        self.shafts = [ShaftPlan(self, parts, rate) for rate in rates.values()] if gearbox else []
        self.geometry = _describe_geometry(parts)
        if motor:
            self.geometry[MOTOR] = [motor.poles, motor.rotor_bars or 0]
        for entry in frequencies:
            order = (entry.order or 0) * parts.shaft_orders[entry.shaft]
            self.geometry[entry.name] = [order, *(entry.band_hz or [entry.hz or 0])]

    def get_filter_bank(self, step_hz: float) -> BandFilterBank:
        """Return the band filters for a spectrum whose bins are `step_hz` apart."""
        return _build_filter_bank(self.max_frequency_hz, step_hz)


@lru_cache(maxsize=128)
def get_analysis_plan(
    gearbox: Gearbox | None,
    channels: tuple[str, ...],
    max_frequency_hz: float,
    parameters: FeatureParameters,
    motor: Motor | None = None,
    frequencies: tuple[NamedFrequency, ...] = (),
) -> AnalysisPlan:
    """Return the plan for these settings. Streams and machines that are alike share one."""
    return AnalysisPlan(gearbox, channels, max_frequency_hz, parameters, motor, frequencies)


@lru_cache(maxsize=16)
def _build_filter_bank(max_frequency_hz: float, step_hz: float) -> BandFilterBank:
    return BandFilterBank(compute_band_centers_hz(max_frequency_hz), step_hz)


def _describe_geometry(gearbox: Gearbox) -> dict[str, list[float]]:
    """Return, by part, the orders of the input shaft at which its features are measured."""
    geometry = {shaft: [order] for shaft, order in gearbox.shaft_orders.items()}
    geometry |= {gear.name: [gear.rotation_order, gear.mesh_order] for gear in gearbox.gears}
    for bearing in gearbox.bearings:
        defect_orders = gearbox.compute_bearing_orders(bearing).values()
        geometry[bearing.name] = [gearbox.spin_orders[bearing.shaft], *defect_orders]
    return geometry
