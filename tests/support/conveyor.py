"""The example in configs/conveyor.yaml, with the simulator replacing its sensor."""

import itertools
import random

import yaml

from edge.config import MachineConfig
from edge.detectors.machine import Machine
from edge.pipeline.monitor import Monitor
from models.diagnosis.baseline.fitting import BaselineFitter
from tests.support import REPOSITORY_ROOT

EXAMPLE_CONFIG = REPOSITORY_ROOT / "configs" / "conveyor.yaml"
SPEEDS_RPM, LOADS = (1000, 1450), (0.3, 0.9)
SLIP_RATIO = 1.025  # the drive reports synchronous speed, which exceeds the motor's speed
# Simulator channels replace the PLC, so that runs can be faster than real time.
OPERATING_SIGNALS = {
    "running": {"channel": "running"},
    "rpm": {"channel": "rpm", "scale": SLIP_RATIO},
    "load": {"channel": "load", "scale": 100},
}


def make_source(timeline, **settings):
    """Return the settings of the conveyor's simulator source."""
    simulator = {"type": "simulator", "sample_rate_hz": 16_000, "ambient_rms_g": 0.02}
    return simulator | {"timeline": timeline, **settings}


def make_machine_settings(timeline, **source_settings):
    """Return the example's machine settings, with a simulator source and no baseline."""
    (machine,) = yaml.safe_load(EXAMPLE_CONFIG.read_text())["machines"]
    del machine["baseline"]
    return machine | {
        "source": make_source(timeline, **source_settings),
        "operating": OPERATING_SIGNALS,
    }


def fit_conveyor_baseline(state_duration_s):
    """Fit a baseline on `state_duration_s` of each combination of speed and load."""
    states = enumerate(itertools.product(SPEEDS_RPM, LOADS))
    timeline = [
        {"at_s": n * state_duration_s, "ramp_s": 3, "rpm": r, "load": x} for n, (r, x) in states
    ]
    config = MachineConfig(
        **make_machine_settings(timeline, seconds=4 * state_duration_s, seed=1, rpm=SPEEDS_RPM[0])
    )
    monitor, fitter = Monitor(Machine(config)), BaselineFitter()
    for result in monitor.analyze_events(config.list_recordings()[0].read_events()):
        if result.runs_steadily:
            fitter.add_segment(monitor.context.features, result.operating.load)
    return fitter.build_baseline()


def make_day_config(day_s, change_interval_s, seed):
    """Return the machine config for one simulated day of `day_s` seconds.

    The machine is stopped for a third of the day. While it runs, speed and load are redrawn every
    `change_interval_s`.
    """
    rng, timeline = random.Random(seed), []
    for at_s in range(day_s // 4, day_s * 11 // 12 - 10, change_interval_s):
        state = {"rpm": rng.choice(SPEEDS_RPM), "load": rng.choice(LOADS)}
        timeline.append({"at_s": at_s, "ramp_s": rng.uniform(2, 10), **state})
    timeline.append({"at_s": day_s * 11 // 12, "ramp_s": 6, "rpm": 0})
    return MachineConfig(**make_machine_settings(timeline, seconds=day_s, seed=seed, rpm=0))


def simulate_week(day_s, change_interval_s):
    """Yield the source events of seven simulated days."""
    for day_index in range(7):
        config = make_day_config(day_s, change_interval_s, seed=10 + day_index)
        yield from config.list_recordings()[0].read_events()
