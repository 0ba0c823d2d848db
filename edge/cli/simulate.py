"""The `simulate` command."""

import zlib
from collections.abc import Sequence
from itertools import product
from pathlib import Path
from typing import Annotated
from urllib.parse import quote

import yaml
from typer import Option

from drivers.simulator.damage import (
    AXES,
    PAPER_FAULTS,
    choose_drive_train,
    list_damages,
    list_source_damages,
)
from drivers.simulator.source import Simulator, SimulatorConfig, TimelineChange
from drivers.source import Block, SourceBinding
from drivers.wav_writer import write_wav
from edge.cli.options import MachineName, Seed
from edge.config import load_config
from edge.formatting.console import track_progress
from edge.system.errors import UserError
from edge.training.manifest import append_recording, check_appendable, parse_faults
from models.bundle import HEALTHY
from models.diagnosis.labels import normalize_label
from models.kinematics import Gearbox
from models.known_sources import Motor, NamedFrequency
from models.metrics import format_state

PAPER_STATES = (
    HEALTHY,
    *PAPER_FAULTS,
    "outer_race+chipped_tooth",
    "ball+missing_tooth",
    "inner_race+cracked_tooth",
    "ball+worn_tooth",
)
TACH_CHANNEL = "tach"


def simulate_recordings(
    output_directory: Annotated[
        Path,
        Option("--out", metavar="DIRECTORY", help="For the recordings, manifest.csv and rig.yaml."),
    ] = Path("simulated"),
    labels: Annotated[
        list[str] | None,
        Option(
            "--faults",
            metavar="LABEL",
            help="A state, such as ball+worn_tooth. Default: the paper's twelve.",
        ),
    ] = None,
    duration_s: Annotated[
        int, Option("--seconds", min=1, max=86_400, help="The duration of each recording.")
    ] = 8,
    run_count: Annotated[
        int, Option("--runs", min=1, max=1000, help="The number of recordings per state and speed.")
    ] = 3,
    speeds_rpm: Annotated[
        list[float] | None,
        Option("--rpm", min=60, max=6000, help="An input speed. Default: the config's, or 1500."),
    ] = None,
    severity: Annotated[
        float, Option(min=0.01, max=4, help="The fault size; 1 is clearly detectable.")
    ] = 1.0,
    rate_hz: Annotated[
        int, Option("--rate", metavar="HZ", min=5000, max=200_000, help="The sample rate.")
    ] = 20480,
    seed: Seed = 0,
    config_path: Annotated[
        Path | None,
        Option("--config", help="Simulate this config's drive train, by default with every fault."),
    ] = None,
    machine_name: MachineName = None,
) -> None:
    """Write recordings of each state and speed, their manifest, and a config that reads them.

    The drive train is the paper's gearbox unless `config_path` describes one.
    """
    machine = load_config(config_path).get_machine(machine_name) if config_path else None
    rpm_range = machine.speed.rpm_range if machine and machine.speed else None
    speeds_rpm = speeds_rpm or [min(rpm_range[1], 6000) if rpm_range else 1500]
    configured_gearbox = machine.gearbox if machine else None
    motor, frequencies = (machine.motor, machine.frequencies) if machine else (None, ())
    configured_faults = [
        *(list_damages(configured_gearbox) if configured_gearbox else ()),
        *list_source_damages(motor, [entry for entry in frequencies if not entry.ignore]),
    ]
    states = _parse_states(labels, configured_faults)
    try:
        gearbox, _ = choose_drive_train(
            configured_gearbox, set().union(*states), motor, frequencies
        )
    except ValueError as error:
        raise UserError(f"--faults: {error}.") from error
    jobs = {}
    for state, rpm, run in product(states, speeds_rpm, range(1, run_count + 1)):
        name = f"{quote(format_state(state), safe='+')}_{rpm:g}rpm_seed{seed}_{run}.wav"
        if (path := output_directory / "recordings" / name).exists():
            raise UserError(
                f"{path} exists. Choose another --out, or another --seed to add to this directory."
            )
        jobs[path] = state, rpm, run
    manifest_path = output_directory / "manifest.csv"
    check_appendable(manifest_path)
    with track_progress("Simulating", delay_s=3) as on_progress:
        for file_count, (path, (state, rpm, run)) in enumerate(jobs.items(), 1):
            change = TimelineChange.model_validate(
                {"at_s": 0, "faults": dict.fromkeys(state, severity)}
            )
            config = SimulatorConfig(
                type="simulator",
                sample_rate_hz=rate_hz,
                rpm=rpm,
                seconds=duration_s,
                timeline=(change,),
                seed=zlib.crc32(path.name.encode()),
            )
            binding = SourceBinding(
                path.stem,
                config,
                TACH_CHANNEL,
                gearbox=gearbox,
                motor=motor,
                frequencies=frequencies,
            )
            with write_wav(path, config.get_expected_start(binding), duration_s) as append_samples:
                for event in Simulator(binding).generate_events():
                    if isinstance(event, Block):
                        append_samples(event.samples)
            kind = ("healthy", "single", "compound")[min(len(state), 2)]
            cells = {
                "faults": format_state(state),
                "kind": kind,
                "rpm": f"{rpm:g}",
                "run": str(run),
            }
            append_recording(manifest_path, path, cells)
            on_progress(file_count / len(jobs))
    if not (rig_path := output_directory / "rig.yaml").exists():
        rig_path.write_text(_format_rig_config(gearbox, motor, frequencies))
    print(f"Wrote {len(jobs)} simulated recordings, {manifest_path} and {rig_path}")


def _parse_states(
    labels: Sequence[str] | None, configured_faults: Sequence[str]
) -> list[frozenset[str]]:
    """Return each distinct label as a set of faults, spelled as in `configured_faults`.

    The default is `healthy` and each of `configured_faults`, or else the paper's states.
    """
    default_labels = [HEALTHY, *configured_faults] if configured_faults else PAPER_STATES
    configured_names = {normalize_label(name): name for name in configured_faults}
    return [
        frozenset(configured_names.get(fault, fault) for fault in state)
        for state in dict.fromkeys(parse_faults(label) for label in labels or default_labels)
    ]


def _format_rig_config(
    gearbox: Gearbox, motor: Motor | None, frequencies: Sequence[NamedFrequency]
) -> str:
    """Return the YAML config that replays the simulated recordings."""
    machine: dict[str, object] = {
        "name": "simulated",
        "source": {
            "type": "replay",
            "files": "recordings",
            "channels": {name: name for name in (*AXES, TACH_CHANNEL)},
        },
        "speed": {"tach": TACH_CHANNEL, "pulses_per_rev": 1},
        "gearbox": gearbox.model_dump(mode="json", exclude_unset=True),
    }
    if motor:
        machine["motor"] = motor.model_dump(mode="json", exclude_unset=True)
    if frequencies:
        machine["frequencies"] = [
            e.model_dump(mode="json", exclude_unset=True) for e in frequencies
        ]
    heading = (
        "# Reads the simulated recordings beside it. Add `model:` or `baseline:` to the machine.\n"
    )
    return heading + yaml.safe_dump(
        {"machines": [machine]}, sort_keys=False, default_flow_style=None, width=120
    )
