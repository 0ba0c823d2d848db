"""Tests that an attenuated, frozen or partly invalid signal never passes for a healthy machine."""

from itertools import islice

import numpy as np
import pytest

from drivers.source import Block
from drivers.source_group import SourceGroup
from edge.config import load_config
from edge.pipeline.monitor import Monitor
from tests.support import (
    DATA_DIRECTORY,
    RATE_HZ,
    filter_messages,
    make_demo_machine,
    make_physics_machine,
    make_simulator_source,
    requires_data,
    save_wav,
    simulate_samples,
)
from tests.support.pipeline import (
    fit_baseline,
    get_raised_faults,
    get_states,
    load_machine,
    make_events,
    measure_segments,
    run_pipeline,
)
from tests.support.signals import (
    OUTER_RACE,
    fit_healthy_baseline,
    generate_tone,
    generate_velocity_tone,
    make_time_slice,
)

PLAIN_MACHINE = {"name": "m", "source": make_simulator_source()}
TIMES_S = np.arange(8 * RATE_HZ) / RATE_HZ


def load_shared_machine(config, files):
    """Return the machine of a shared `config`, reading the `files` pattern beside it."""
    path = DATA_DIRECTORY / config
    return load_config(path).machines[0].copy_with_files(sorted(path.parent.glob(files)))


def scale_events(settings, gain):
    """Return the events of a machine's source, with every sample multiplied by `gain`."""
    return [
        Block(gain * event.samples) if isinstance(event, Block) else event
        for _, event in SourceGroup((settings.binding,)).open()
    ]


def invalidate_samples(samples, period, count, value=np.nan):
    """Return `samples` with `count` of every `period` set to `value`, on all channels."""
    return np.where((np.arange(samples.shape[1]) + period // 2) % period < count, value, samples)


@requires_data
def test_worn_gearbox_at_fifth_of_sensitivity_raises_sensor_alert():
    config = "synthetic/gearbox/rig.yaml"
    baseline = fit_baseline(
        measure_segments(load_machine(load_shared_machine(config, "healthy/*0[12].flac")))
    )
    settings = load_shared_machine(config, "misalignment_then_wear/*03.flac")
    messages = run_pipeline(settings, scale_events(settings, 0.2), baseline)
    assert "x.quiet" in get_raised_faults(messages)
    assert "healthy" not in get_states(messages)


@requires_data
@pytest.mark.parametrize(("fitted", "replayed"), [("High", "Low"), ("Low", "High")])
def test_other_load_is_not_attenuation(fitted, replayed):
    reference, settings = (
        load_shared_machine("phm2009/helical.yaml", f"helical/helical1_50hz_{load}_1.flac")
        for load in (fitted, replayed)
    )
    baseline = fit_baseline(measure_segments(load_machine(reference)))
    assert not get_raised_faults(run_pipeline(settings, baseline=baseline), witness="sensor")


def test_attenuation_is_detected_when_added_lines_restore_total_power():
    samples = simulate_samples(seconds=6, tach="tach")
    samples[1] = samples[1] / 5 + generate_tone(samples, 900, samples[1].std())
    messages = run_pipeline(make_physics_machine(), make_events(samples), fit_healthy_baseline())
    assert get_raised_faults(messages) == ["y.quiet"]


@pytest.mark.parametrize(("duration_s", "expected"), [(10, []), (32, ["x.quiet"])])
def test_attenuation_without_speed_must_outlast_coast_down(duration_s, expected):
    samples = 5 * simulate_samples(seconds=duration_s)[:1]
    contexts = measure_segments(load_machine(PLAIN_MACHINE), make_events(samples), 8000)
    messages = run_pipeline(PLAIN_MACHINE, make_events(samples / 5), fit_baseline(contexts))
    assert (get_raised_faults(messages), set(get_states(messages))) == (expected, {"unknown"})


@pytest.mark.parametrize(
    ("period", "count", "value"),
    [(RATE_HZ, 1, np.nan), (RATE_HZ, 1, np.inf), (500, 1, 1e30), (RATE_HZ, 3000, np.nan)],
)
def test_invalid_samples_do_not_suppress_dangers(period, count, value):
    samples = 4 * simulate_samples(["outer_race"], seconds=6, tach="tach")
    samples[2] += generate_velocity_tone(samples, 81, 30)
    samples[:3] = invalidate_samples(samples[:3], period, count, value)
    samples[3:] = invalidate_samples(samples[3:], RATE_HZ, 1)
    messages = run_pipeline(make_physics_machine(), make_events(samples))
    dangers = {alert["fault"] for alert in filter_messages(messages, "alert", severity="danger")}
    assert dangers == {OUTER_RACE, "velocity_rms_mm_s"}
    assert get_raised_faults(messages, witness="sensor") == ["x.nan", "y.nan", "z.nan"]


def test_scattered_gaps_are_held_to_limits_but_not_diagnosed():
    samples = simulate_samples(seconds=5, tach="tach")
    samples[2] += generate_velocity_tone(samples, 81, 30)
    samples[:3] = invalidate_samples(samples[:3], 256, 64)
    faults = get_raised_faults(run_pipeline(make_physics_machine(), make_events(samples)))
    assert set(faults) == {"velocity_rms_mm_s", "x.nan", "y.nan", "z.nan"}


@pytest.mark.parametrize(("tone_g", "expected"), [(0, []), (0.2, ["changed"])])
def test_channel_with_isolated_nan_is_compared_with_baseline(tone_g, expected):
    samples = simulate_samples(seconds=8, tach="tach")
    samples[0] += generate_tone(samples, 1333, tone_g)
    events = make_events(invalidate_samples(samples, 1024, 1))
    messages = run_pipeline(make_physics_machine(), events, fit_healthy_baseline())
    assert [fault for fault in get_raised_faults(messages) if ".nan" not in fault] == expected
    assert "healthy" not in get_states(messages)


@pytest.mark.parametrize("faults", [[], ["outer_race"]])
def test_model_evaluates_channel_with_isolated_nan(faults):
    samples = invalidate_samples(simulate_samples(faults, seconds=5), RATE_HZ, 1)
    messages = run_pipeline(make_demo_machine(), make_events(samples))
    assert get_raised_faults(messages, witness="model") == faults
    assert "healthy" not in get_states(messages)


@pytest.mark.parametrize("block_length", [16, 1000, 4096, RATE_HZ, 40_950, 65_536, 5 * RATE_HZ])
def test_frozen_buffer_raises_alert_until_samples_resume(block_length):
    samples = simulate_samples(seconds=17)[:2]
    frozen = make_time_slice(1.3, 11)
    signal = samples[1, frozen]
    samples[1, frozen] = np.resize(signal[:block_length], len(signal))
    alerts = filter_messages(run_pipeline(PLAIN_MACHINE, make_events(samples)), "alert")
    assert [(alert["event"], alert["fault"]) for alert in alerts] == [
        ("raised", "y.frozen"),
        ("cleared", "y.frozen"),
    ]


def test_repeated_recording_still_raises_its_fault():
    samples = np.tile(simulate_samples(["outer_race"], seconds=2), 5)
    messages = run_pipeline(make_physics_machine(speed={"rpm": 1500}), make_events(samples))
    assert set(get_raised_faults(messages)) == {OUTER_RACE, "x.frozen", "y.frozen", "z.frozen"}


@pytest.mark.parametrize(
    "signal",
    [
        np.sin(2 * np.pi * 24.5 * TIMES_S) / 10 + np.sin(2 * np.pi * 880 * TIMES_S),
        np.round(127 * np.sin(2 * np.pi * 159 * TIMES_S)) / 256,
        np.round(np.random.default_rng(0).normal(0, 0.25, len(TIMES_S))),
    ],
    ids=["two tones", "an 8-bit tone", "noise under one count"],
)
def test_noise_free_or_coarse_signal_is_not_frozen(signal):
    messages = run_pipeline(PLAIN_MACHINE, make_events(signal[None]))
    assert "x.frozen" not in get_raised_faults(messages)


def test_looped_replay_is_not_frozen(tmp_path):
    path = save_wav(tmp_path / "loop.wav", simulate_samples(seconds=1))
    machine = load_machine({"name": "m", "source": {"type": "replay", "files": path, "loop": True}})
    events = (event for _, event in SourceGroup((machine.config.binding,)).open())
    assert not any(result.findings for result in islice(Monitor(machine).analyze_events(events), 6))
