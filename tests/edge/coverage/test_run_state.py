"""Tests that `running` requires evidence, and that a stop neither raises nor clears a fault."""

from dataclasses import replace
from itertools import cycle, islice

import numpy as np
import pytest
import scipy.signal

from edge.config import load_config
from edge.pipeline.monitor import Monitor
from tests.support import (
    DATA_DIRECTORY,
    RATE_HZ,
    REPOSITORY_ROOT,
    filter_messages,
    make_demo_machine,
    make_physics_machine,
    requires_data,
    simulate_samples,
)
from tests.support.pipeline import (
    get_raised_faults,
    get_states,
    load_machine,
    make_alert_state_machine,
    make_events,
    measure_segments,
    run_pipeline,
)
from tests.support.signals import (
    NOMINAL_SPEED,
    OUTER_RACE,
    TACH_SPEED,
    add_transient,
    fit_healthy_baseline,
    generate_tone,
    get_alert_events,
    make_time_slice,
)

STARTER_MACHINE = load_config(REPOSITORY_ROOT / "edge/data/starter.yaml").machines[0]
HOUR_S = 3600


def generate_ambient_noise(kind, duration_s, rms_g):
    """Return three channels of ambient noise of the given `kind`, scaled to `rms_g`."""
    noise = np.random.default_rng(0).normal(size=(3, duration_s * RATE_HZ))
    if kind == "low-pass":
        noise = scipy.signal.lfilter(*scipy.signal.butter(1, 100, fs=RATE_HZ), noise)
    elif kind == "mains":
        noise += sum(generate_tone(noise, 50 * harmonic, 1 / harmonic) for harmonic in (1, 2, 3))
    elif kind == "identical machine":
        noise = simulate_samples(seconds=duration_s, seed=5)
    noise *= rms_g / noise.std(axis=1).max()
    if kind == "transients":
        for at_s in range(1, duration_s):
            add_transient(noise[at_s % 3], at_s + 0.3, 3)
    return noise


@pytest.mark.parametrize("rms_g", [0.01, 0.04])
@pytest.mark.parametrize("kind", ["white", "low-pass", "mains", "transients", "identical machine"])
def test_stop_in_ambient_noise_does_not_clear_alert(kind, rms_g):
    samples = np.hstack(
        [simulate_samples(["outer_race"], seconds=14), generate_ambient_noise(kind, 40, rms_g)]
    )
    messages = run_pipeline(STARTER_MACHINE, make_events(samples))
    assert get_alert_events(messages)[0] == ("raised", OUTER_RACE)
    assert {fault for _, fault in get_alert_events(messages)} == {OUTER_RACE}
    assert not get_alert_events(messages, event="cleared")
    stopped_results = filter_messages(messages, "verdict")[14:]
    assert {
        (result["state"], result["run_state"], result["rpm"]) for result in stopped_results
    } == {("unknown", "stopped", 0)}


@pytest.mark.parametrize("kind", ["white", "low-pass", "mains", "transients"])
@pytest.mark.parametrize(
    "settings", [STARTER_MACHINE, make_demo_machine()], ids=["physics", "model"]
)
def test_machine_stopped_at_startup_has_unknown_state(settings, kind):
    messages = run_pipeline(settings, make_events(generate_ambient_noise(kind, 30, 0.04)))
    assert {(item.get("state"), item.get("run_state")) for item in messages} == {
        ("unknown", "stopped")
    }


def test_high_level_adjacent_machine_does_not_clear_alert():
    samples = np.hstack(
        [
            simulate_samples(["outer_race"], seconds=14),
            generate_ambient_noise("identical machine", 40, 0.056),
        ]
    )
    messages = run_pipeline(STARTER_MACHINE, make_events(samples))
    assert get_alert_events(messages) == [("raised", OUTER_RACE)]
    assert "healthy" not in get_states(messages)


@pytest.mark.parametrize("use_baseline", [False, True])
def test_low_level_bearing_fault_after_higher_level_is_evidence_of_running(use_baseline):
    faulty = simulate_samples(["outer_race"], seconds=14)
    samples = np.hstack([simulate_samples(seconds=4), 0.025 * faulty / faulty.std(axis=1).max()])
    baseline = fit_healthy_baseline(ambient_rms_g=0.03) if use_baseline else None
    messages = run_pipeline(STARTER_MACHINE, make_events(samples), baseline)
    assert get_raised_faults(messages, witness="physics") == [OUTER_RACE]
    assert {result["run_state"] for result in filter_messages(messages, "verdict")[7:]} == {
        "running"
    }


def test_low_level_machine_is_detected_as_running_from_spectral_lines():
    messages = run_pipeline(STARTER_MACHINE, make_events(simulate_samples(seconds=5) / 20))
    assert {(result["state"], result["run_state"]) for result in messages[2:]} == {
        ("healthy", "running")
    }


@requires_data
@pytest.mark.parametrize(
    ("config", "file", "run_state"),
    [
        ("rigs/mfs_compound/rig.yaml", "rigs/mfs_compound/H.flac", "running"),
        ("ims2/rig.yaml", "ims2/snapshots/983*", "stopped"),
    ],
)
def test_run_state_of_real_low_level_recordings_is_detected(config, file, run_state):
    settings = (
        load_config(DATA_DIRECTORY / config)
        .machines[0]
        .copy_with_files(list(DATA_DIRECTORY.glob(file)))
    )
    assert {
        result["run_state"] for result in filter_messages(run_pipeline(settings), "verdict")
    } == {run_state}


@pytest.mark.parametrize(
    ("speed", "expected"),
    [(TACH_SPEED, []), (NOMINAL_SPEED, [("raised", "unjudged"), ("cleared", "unjudged")])],
)
def test_only_stop_inferred_from_low_level_alerts_after_silent_after_s(speed, expected):
    timeline = [{"at_s": 5, "rpm": 0}, {"at_s": 35, "rpm": 1500}]
    settings = make_physics_machine(speed=speed, seconds=42, timeline=timeline, ambient_rms_g=0.03)
    messages = run_pipeline(settings | {"alerts": {"unjudged_after_s": 5, "silent_after_s": 20}})
    run_states = [result["run_state"] for result in filter_messages(messages, "verdict")]
    assert run_states == ["running"] * 5 + ["stopped"] * 30 + ["running"] * 7
    assert get_alert_events(messages) == expected
    assert all(alert["evidence"]["seconds"] >= 20 for alert in filter_messages(messages, "alert"))


def test_failed_tachometer_on_low_level_machine_does_not_confirm_stop():
    samples = simulate_samples(seconds=20, tach="tach") / 8
    samples[3, make_time_slice(5)] = 0
    settings = make_physics_machine() | {"alerts": {"silent_after_s": 10}}
    assert get_raised_faults(run_pipeline(settings, make_events(samples))) == ["unjudged"]


def test_coast_down_is_unevaluated_and_does_not_clear_alert():
    timeline = [{"at_s": 0, "faults": ["outer_race"]}, {"at_s": 6, "ramp_s": 4, "rpm": 0}]
    messages = run_pipeline(make_physics_machine(seconds=40, timeline=timeline))
    assert "healthy" not in get_states(messages)
    assert filter_messages(messages, "verdict")[8]["reason"] == "changing speed"
    assert get_raised_faults(messages) == [OUTER_RACE]
    assert not get_alert_events(messages, event="cleared")


def simulate_week(machine, faults, speed, stride_s):
    """Yield the measurements of five two-shift days and a weekend.

    The first and last segments of each day are simulated individually. In between, a pool of
    simulated segments is repeated, each with a duration of `stride_s`.
    """
    timeline = [
        {"at_s": 0, "faults": faults},
        {"at_s": 30, "ramp_s": 8, "rpm": 1500},
        {"at_s": 100, "ramp_s": 12, "rpm": 0},
    ]
    source = make_physics_machine(
        speed=speed, rpm=0, seconds=150, timeline=timeline, ambient_rms_g=0.03
    )
    day_measurements = measure_segments(load_machine(source, machine.baseline))

    def repeat_measurements(pool, hours):
        extended = [
            replace(item, segment=replace(item.segment, duration_s=stride_s)) for item in pool
        ]
        return islice(cycle(extended), hours * HOUR_S // stride_s)

    for night_hours in (8, 8, 8, 8, 56):
        yield from day_measurements[:70]
        yield from repeat_measurements(day_measurements[70:100], 16)
        yield from day_measurements[100:120]
        yield from repeat_measurements(day_measurements[120:], night_hours)
    yield from day_measurements[:70]


@pytest.mark.parametrize(
    "speed",
    [pytest.param(TACH_SPEED, marks=pytest.mark.long), NOMINAL_SPEED],
    ids=["tachometer", "nominal"],
)
@pytest.mark.parametrize("use_baseline", [pytest.param(False, marks=pytest.mark.long), True])
@pytest.mark.parametrize("faults", [[], ["outer_race"]], ids=["healthy", "faulty"])
def test_two_shift_week_raises_only_true_fault_once(faults, use_baseline, speed):
    settings = STARTER_MACHINE.model_dump(exclude_unset=True) | {"speed": speed}
    machine = load_machine(
        settings, fit_healthy_baseline(ambient_rms_g=0.03) if use_baseline else None
    )
    monitor, state_machine = Monitor(machine), make_alert_state_machine(machine)
    alert_events = [
        (event.event, str(event.alert.fault))
        for measurement in simulate_week(machine, faults, speed, stride_s=120)
        for event in state_machine.process_result(monitor.evaluate_context(measurement))
        if event.event != "escalated"
    ]
    assert alert_events == [("raised", OUTER_RACE)] * len(faults)
