"""The layout and the spectral lines of a machine, for the dashboard and the reports to draw."""

from collections.abc import Sequence
from typing import Any

from edge.config import MachineConfig
from models.kinematics import INPUT_SHAFT, Gearbox, Stage
from models.known_sources import MOTOR


def describe_drive_train(config: MachineConfig) -> dict[str, Any]:
    """Return the shafts from the input onward, each with its driving stage and its parts.

    The motor is on the input shaft, and a named order is on its own shaft. `frequencies` has the
    fixed frequencies and the bands.
    """
    gearbox = config.gearbox or Gearbox()
    monitored = config.monitored_parts if config.evaluates_parts else []

    def describe_part(name: str, kind: str) -> dict[str, str | None]:
        reason = _get_unmonitored_reason(name, config, monitored)
        return {"name": name, "kind": kind, "unwatched": reason}

    shaft_parts = {
        shaft: _list_shaft_parts(shaft, gearbox) if config.gearbox else []
        for shaft in gearbox.shaft_orders
    }
    if config.motor:
        shaft_parts[INPUT_SHAFT].insert(0, (MOTOR, "motor"))
    for entry in config.frequencies:
        if entry.order:
            shaft_parts[entry.shaft].append((entry.name, "frequency"))
    return {
        "has_baseline": bool(config.baseline and config.uses_features),
        "is_route": config.delivery.persists_state,
        "shafts": [
            {
                "drive": _describe_driving_stage(shaft, gearbox),
                "parts": [describe_part(*part) for part in parts],
            }
            for shaft, parts in shaft_parts.items()
            if parts
        ],
        "frequencies": [
            describe_part(entry.name, "band" if entry.band_hz else "frequency")
            for entry in config.frequencies
            if not entry.order
        ],
    }


def compute_lines_hz(
    config: MachineConfig, speeds_hz: Sequence[float], drive_order: float | None = None
) -> dict[str, float]:
    """Return the frequency of every line of the machine, by name. A band has one for each edge.

    `speeds_hz` is the input speed of each section, and is empty if unknown. `drive_order` is the
    measured order of twice the drive frequency, which defaults to its value at zero slip.
    """
    gearbox = config.gearbox or Gearbox()
    lines_hz = gearbox.compute_lines(speeds_hz) if config.gearbox and speeds_hz else {}
    if (motor := config.motor) and speeds_hz:
        lines_hz[f"{MOTOR}.2x_drive"] = (drive_order or motor.poles) * speeds_hz[0]
        if motor.rotor_bars:
            lines_hz[f"{MOTOR}.rotor_bar_pass"] = motor.rotor_bars * speeds_hz[0]
    for entry in config.frequencies:
        if entry.band_hz:
            lines_hz[f"{entry.name}.band_low"], lines_hz[f"{entry.name}.band_high"] = entry.band_hz
        elif entry.hz:
            lines_hz[f"{entry.name}.line"] = entry.hz
        elif entry.order and speeds_hz:
            shaft_hz = gearbox.shaft_orders[entry.shaft] * speeds_hz[gearbox.sections[entry.shaft]]
            lines_hz[f"{entry.name}.line"] = entry.order * shaft_hz
    return lines_hz


def _list_shaft_parts(shaft: str, gearbox: Gearbox) -> list[tuple[str, str]]:
    gears = [gear.name for gear in gearbox.gears if gear.shaft == shaft]
    bearings = [bearing.name for bearing in gearbox.bearings if bearing.shaft in (shaft, *gears)]
    return [
        (shaft, "shaft"),
        *((name, "bearing") for name in bearings),
        *((name, "gear") for name in gears),
    ]


def _describe_driving_stage(shaft: str, gearbox: Gearbox) -> dict[str, str] | None:
    stage: Stage | None = next((stage for stage in gearbox.stages if stage.driven == shaft), None)
    if not stage:
        return None
    kind = "planetary set" if stage.planetary else "belt" if stage.belt else "gears"
    sizes = ":".join(f"{size:g}" for size in stage.teeth or stage.belt or ())
    text = f"{kind} {sizes}".strip() + f" from {stage.driver}"
    return {
        "kind": kind,
        "text": f"{text}, to {gearbox.shaft_orders[shaft]:.3g} of the input's speed",
    }


def _get_unmonitored_reason(part: str, config: MachineConfig, monitored: list[str]) -> str | None:
    if part in monitored:
        return None
    return (
        "ignored"
        if config.evaluates_parts or part not in config.monitored_parts
        else "physics is off"
    )
