"""Sensor fault detection, and its effect on the other detectors."""

import numpy as np
import pytest

from tests.support import (
    RATE_HZ,
    filter_messages,
    make_demo_machine,
    make_physics_machine,
    make_simulator_source,
    simulate_samples,
)
from tests.support.pipeline import get_raised_faults, get_states, make_events, run_pipeline

PHYSICS_MACHINE = make_physics_machine()
TIMES_S = np.arange(5 * RATE_HZ) / RATE_HZ
FAULT_INJECTORS = {
    "nan": lambda x: np.where(np.arange(len(x)) % 9000 < 100, np.nan, x),
    "flat": lambda x: np.full_like(x, 0.7),
    "clipped": lambda x: x.clip(-0.3, 0.3),
    "hum": lambda x: x + np.sin(2 * np.pi * 60 * TIMES_S),
    "quiet": lambda x: x / 30,
}


def simulate_sensor_fault(sensor_fault, faults=(), tach=None):
    """Return the events of a 14 s stream whose channel y has `sensor_fault` from 2 s to 7 s."""
    samples = simulate_samples(faults, seconds=14, tach=tach)
    samples[1, 2 * RATE_HZ : 7 * RATE_HZ] = FAULT_INJECTORS[sensor_fault](
        samples[1, 2 * RATE_HZ : 7 * RATE_HZ]
    )
    return make_events(samples)


@pytest.mark.parametrize("sensor_fault", FAULT_INJECTORS)
def test_sensor_fault_skips_model_and_raises_alert(sensor_fault):
    messages = run_pipeline(make_demo_machine(), simulate_sensor_fault(sensor_fault))
    assert get_states(messages) == ["healthy"] * 2 + ["unknown"] * 5 + ["healthy"] * 7
    assert all(
        v["reason"].startswith("channel y") and not v["model"]["windows"]
        for v in filter_messages(messages, "verdict", state="unknown")
    )
    alerts = [(a["event"], a["witness"], a["fault"]) for a in filter_messages(messages, "alert")]
    assert alerts == [
        ("raised", "sensor", f"y.{sensor_fault}"),
        ("cleared", "sensor", f"y.{sensor_fault}"),
    ]


@pytest.mark.parametrize("sensor_fault", FAULT_INJECTORS)
def test_valid_channels_are_evaluated_during_sensor_fault(sensor_fault):
    messages = run_pipeline(
        PHYSICS_MACHINE, simulate_sensor_fault(sensor_fault, ["inner_race"], "tach")
    )
    assert set(get_states(messages)[1:7]) == {"faulty"}
    assert get_raised_faults(messages) == ["idler_bearing.inner_race", f"y.{sensor_fault}"]


def test_bias_drift_raises_alert_without_skipping_evaluation():
    samples = simulate_samples(seconds=10)
    samples[0] += np.linspace(0, 1, samples.shape[1])
    messages = run_pipeline(make_demo_machine(), make_events(samples))
    assert (get_raised_faults(messages), set(get_states(messages))) == (
        ["x.bias_drift"],
        {"healthy"},
    )


def test_tachometer_loss_while_running_raises_alert():
    samples = simulate_samples(seconds=9, tach="tach")
    samples[3, 4 * RATE_HZ :] = 0
    messages = run_pipeline(PHYSICS_MACHINE, make_events(samples))
    assert (get_raised_faults(messages, witness="sensor"), get_states(messages)) == (
        ["tach.lost"],
        ["unknown"] * 2 + ["healthy"] * 2 + ["unknown"] * 5,
    )


@pytest.mark.parametrize(
    "signal",
    [
        np.sin(2 * np.pi * 1024 * TIMES_S),
        np.round(3 * np.random.default_rng(0).normal(size=len(TIMES_S))) / 100,
        np.round(50 * np.sin(2 * np.pi * 30 * TIMES_S)) / 100,
    ],
    ids=["a pure tone", "few counts", "a coarse slow sine"],
)
def test_valid_signals_are_not_flagged_as_clipped(signal):
    settings = {"name": "m", "source": make_simulator_source(), "levels": {"iso_class": "none"}}
    messages = run_pipeline(settings, make_events(signal[None]))
    assert (len(get_states(messages)), get_raised_faults(messages)) == (5, [])


def test_shaft_at_50_hz_is_not_flagged_as_hum():
    samples = simulate_samples(seconds=5, tach="tach", rpm=3000, speed_wander=0)
    samples[0] += 3 * np.sin(2 * np.pi * 50 * TIMES_S)
    messages = run_pipeline(PHYSICS_MACHINE, make_events(samples))
    assert (len(get_states(messages)), get_raised_faults(messages, witness="sensor")) == (5, [])
