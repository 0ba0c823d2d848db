"""The faults that can be simulated, on any drive train and on the paper's gearbox."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from models.kinematics import Bearing, Gear, Gearbox, Stage
from models.known_sources import MOTOR, Motor, NamedFrequency

AXES = ("x", "y", "z")
# The gearbox of the CSAM-MSCNN paper's Experiment 1.
GEARBOX = Gearbox(
    stages=(
        Stage(driver="input", driven="idler", teeth=(36, 90)),
        Stage(driver="idler", driven="output", teeth=(28, 100)),
    ),
    bearings=tuple(
        Bearing(
            name=f"{shaft}_bearing",
            shaft=shaft,
            elements=9,
            element_diameter=7.94,
            pitch_diameter=38.5,
        )
        for shaft in ("input", "idler", "output")
    ),
)
DamageKind = Literal[
    "outer_race",
    "inner_race",
    "rolling_element",
    "cage",
    "tooth_damage",
    "uneven_wear",  # of one gear, with a different depth on each tooth
    "wear",  # uniform, of all gears in one mesh
    "eccentricity",
    "lubrication",
    "imbalance",
    "misalignment",
    "looseness",
    "electrical",  # of the motor
    "increase",  # of a named frequency
]


@dataclass(frozen=True)
class Damage:
    """The excitation that one fault of one part produces."""

    part: str  # for "wear", the result of `format_mesh_name`; for "lubrication", one of `AXES`
    kind: DamageKind
    # Force on each housing mode, by mode frequency in Hz. Each defect is at a different location in
    # the housing, and so excites the modes in different proportions.
    forces: Mapping[int, float] = field(default_factory=dict)
    mesh_modulation: float = 0.0  # mesh amplitude increase while the damaged tooth carries the load
    # Fraction of the force applied at every tooth, since a cracked rim is less damped.
    per_tooth_fraction: float = 0.0


BEARING_FORCES: dict[DamageKind, dict[int, float]] = {
    "outer_race": {3300: 14, 4700: 4.2, 6100: 2.8},
    "inner_race": {3300: 4.2, 4700: 14, 6100: 4.2},
    "rolling_element": {3300: 2.8, 4700: 4.2, 6100: 14},
    "cage": {3300: 30, 4700: 15},
}
CHIP_FORCES = {1250: 5, 2350: 25}
SHAFT_KINDS: tuple[DamageKind, ...] = ("imbalance", "misalignment", "looseness")
PAPER_FAULTS = {
    "ball": Damage("idler_bearing", "rolling_element", BEARING_FORCES["rolling_element"]),
    "inner_race": Damage("idler_bearing", "inner_race", BEARING_FORCES["inner_race"]),
    "outer_race": Damage("idler_bearing", "outer_race", BEARING_FORCES["outer_race"]),
    "chipped_tooth": Damage("idler_90t", "tooth_damage", CHIP_FORCES, mesh_modulation=3),
    "missing_tooth": Damage("input_36t", "tooth_damage", {1250: 40, 2350: 16}, mesh_modulation=4),
    "worn_tooth": Damage("idler_28t", "uneven_wear", {7600: 0.2}),
    "cracked_tooth": Damage(
        "output_100t", "tooth_damage", {1730: 60}, 3, per_tooth_fraction=1 / 12
    ),
}


def format_mesh_name(gears: Sequence[Gear]) -> str:
    """Return the name of the mesh of one stage's `gears`, such as `input_23t/idler_67t`."""
    return "/".join(gear.name for gear in gears)


def list_damages(gearbox: Gearbox) -> dict[str, Damage]:
    """Return every fault that `gearbox` can have, keyed by the name that alerts use."""
    meshes = [stage.build_gears(gearbox.shaft_orders[stage.driver]) for stage in gearbox.stages]
    damages = [
        *(Damage(b.name, *pair) for b in gearbox.bearings for pair in BEARING_FORCES.items()),
        *(
            Damage(gear.name, "tooth_damage", CHIP_FORCES, mesh_modulation=3)
            for gear in gearbox.gears
        ),
        *(Damage(shaft, kind) for shaft in gearbox.shaft_orders for kind in SHAFT_KINDS),
        *(Damage(format_mesh_name(gears), "wear") for gears in meshes if gears),
        *(Damage(gear.name, "eccentricity") for gear in gearbox.gears if not gear.planet_count),
        *(Damage(axis, "lubrication") for axis in AXES),
    ]
    return {f"{damage.part}.{damage.kind}": damage for damage in damages}


def list_source_damages(
    motor: Motor | None, frequencies: Sequence[NamedFrequency]
) -> dict[str, Damage]:
    """Return the faults of `motor` and `frequencies`, keyed by the name that alerts use."""
    damages = [Damage(MOTOR, "electrical")] if motor else []
    damages += [Damage(entry.name, "increase") for entry in frequencies]
    return {f"{damage.part}.{damage.kind}": damage for damage in damages}


def choose_drive_train(
    configured: Gearbox | None,
    faults: set[str],
    motor: Motor | None = None,
    frequencies: Sequence[NamedFrequency] = (),
) -> tuple[Gearbox, dict[str, Damage]]:
    """Return the gearbox to simulate and the damage for each of `faults`.

    The paper's gearbox is used if `configured` is None or if `faults` names one of the paper's
    faults. Raise `ValueError` for an unknown fault.
    """
    if configured and faults.isdisjoint(PAPER_FAULTS):
        gearbox, known = configured, list_damages(configured)
    else:
        gearbox, known = GEARBOX, PAPER_FAULTS | list_damages(GEARBOX)
    for entry in frequencies:
        if entry.shaft not in gearbox.shaft_orders:
            raise ValueError(f"the simulated gearbox has no shaft {entry.shaft!r}")
    known |= list_source_damages(motor, frequencies)
    if unknown := faults - known.keys():
        raise ValueError(f"the simulator has no fault {min(unknown)!r}. It has {', '.join(known)}")
    return gearbox, {name: damage for name, damage in known.items() if name in faults}
