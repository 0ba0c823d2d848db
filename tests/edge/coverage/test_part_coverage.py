"""Tests that the state is `healthy` only if every configured part was evaluated."""

import numpy as np
import pytest

from edge.config import MachineConfig, load_config
from tests.support import (
    DATA_DIRECTORY,
    RATE_HZ,
    filter_messages,
    make_physics_machine,
    make_simulator_source,
    requires_data,
    run_cli,
    simulate_samples,
    write_config,
)
from tests.support.daemons import run_daemon
from tests.support.pipeline import get_raised_faults, get_states, make_events, run_pipeline
from tests.support.signals import (
    OUTER_RACE,
    add_transient,
    fit_healthy_baseline,
    get_alert_events,
    make_time_slice,
)

BEARING_ORDERS = {"bpfo": 3.58, "bpfi": 5.42, "bsf": 2.36, "ftf": 0.398}
SLOW_DRIVE = {
    "stages": [{"driver": "input", "driven": "drum", "teeth": [10, 790]}],
    "bearings": [
        {"name": "motor_bearing", "orders": BEARING_ORDERS},
        {"name": "drum_bearing", "shaft": "drum", "orders": BEARING_ORDERS},
    ],
}


def analyze_slow_drive(duration_s, **settings):
    """Return the messages for a drive whose 19 rpm drum bearing has 3 g outer race impacts."""
    samples = simulate_samples(seconds=duration_s, tach="tach", speed_wander=0)
    for at_s in np.arange(0, duration_s, 79 / 25 / BEARING_ORDERS["bpfo"])[:-1]:
        times_s = np.arange(200) / RATE_HZ
        ringing = 3 * np.exp(-times_s / 0.002) * np.sin(2 * np.pi * 3500 * times_s)
        samples[0, make_time_slice(at_s)][:200] += ringing
    return run_pipeline(
        make_physics_machine() | {"gearbox": SLOW_DRIVE, **settings}, make_events(samples)
    )


def test_slow_bearing_is_unevaluated_until_minimum_revolutions():
    messages = analyze_slow_drive(34)
    early_results = filter_messages(messages, "verdict")[:25]
    assert {(result["state"], result["unjudged"]["drum_bearing"]) for result in early_results} == {
        ("unknown", "needs 25 s")
    }
    assert "motor_bearing" not in early_results[-1]["unjudged"]
    assert get_raised_faults(messages) == ["drum_bearing.outer_race"]


def test_waiting_for_slow_shaft_raises_no_unevaluated_alert():
    messages = analyze_slow_drive(24, alerts={"unjudged_after_s": 5})
    assert get_states(messages) == ["unknown"] * 24
    assert get_raised_faults(messages) == []


def test_ignored_parts_do_not_block_healthy_state_or_raise_alerts():
    messages = analyze_slow_drive(34, ignore=["drum_bearing", "drum_790t"])
    assert set(get_states(messages)) == {"healthy"}


def test_ignore_rejects_unknown_part_name():
    with pytest.raises(ValueError, match="`ignore` names 'pump'; the parts are input, idler"):
        MachineConfig.model_validate(make_physics_machine() | {"ignore": ["pump"]})


@pytest.mark.parametrize(
    ("gearbox", "parts"),
    [
        (
            {"stages": [{"driver": "input", "driven": "out", "teeth": [120, 150]}]},
            {"input_120t", "out_150t"},
        ),
        ({"bearings": [{"name": "b", "orders": BEARING_ORDERS | {"bpfo": 40, "bpfi": 44}}]}, {"b"}),
    ],
)
def test_parts_above_frequency_band_stay_unevaluated_and_check_reports_them(
    tmp_path, gearbox, parts
):
    settings = make_physics_machine(sample_rate_hz=5000, seconds=12) | {"gearbox": gearbox}
    messages = run_pipeline(settings | {"alerts": {"unjudged_after_s": 10}})
    for result in filter_messages(messages, "verdict"):
        assert (result["state"], set(result["unjudged"])) == ("unknown", parts)
        assert "needs a sample rate of" in result["reason"]
    assert get_raised_faults(messages) == ["unjudged"]
    output = run_cli("check", write_config(tmp_path, settings)).stdout
    assert f"Never evaluated: {min(parts)} of m" in output
    assert "All checks passed" not in output


def test_check_prints_time_to_first_evaluation_per_part(tmp_path):
    settings = make_physics_machine(speed={"rpm": 1500}) | {"gearbox": SLOW_DRIVE}
    output = run_cli("check", write_config(tmp_path, settings | {"ignore": ["input_10t"]})).stdout
    rows = [line.split() for line in output.splitlines()]
    assert ["drum_bearing", "after", "25", "s"] in rows
    assert ["input_10t", "ignored"] in rows
    assert "All checks passed" in output


@requires_data
def test_real_planet_bearing_state_is_unknown_before_evaluation():
    config = load_config(DATA_DIRECTORY / "rigs/mfpt_field/rig_PlanetBearing.yaml").machines[0]
    results = filter_messages(run_pipeline(config), "verdict")[:12]
    assert {(result["state"], result["unjudged"]["bearing"]) for result in results} == {
        ("unknown", "needs 13 s")
    }


def test_fault_above_absolute_threshold_raises_and_clears_outside_baseline_speeds():
    timeline = [{"at_s": 0, "faults": ["outer_race"]}, {"at_s": 8, "faults": {"outer_race": 0}}]
    settings = make_physics_machine(rpm=900, seconds=30, timeline=timeline)
    messages = run_pipeline(settings, baseline=fit_healthy_baseline())
    assert get_alert_events(messages) == get_alert_events(run_pipeline(settings))
    assert get_alert_events(messages)[0] == ("raised", OUTER_RACE)
    assert get_alert_events(messages)[-1] == ("cleared", OUTER_RACE)
    assert "healthy" not in get_states(messages)
    assert "outside the baseline's speeds" in messages[-1]["unjudged"]["baseline"]


def test_baseline_dependent_alert_does_not_clear_outside_baseline_speeds():
    timeline = [{"at_s": 0, "faults": ["worn_tooth"]}, {"at_s": 10, "rpm": 900}]
    settings = make_physics_machine(seconds=40, timeline=timeline)
    messages = run_pipeline(settings, baseline=fit_healthy_baseline())
    assert ("raised", "idler_28t.tooth_damage") in get_alert_events(messages)
    assert not get_alert_events(messages, event="cleared", witness="physics")


def test_intermittent_nan_channel_does_not_block_slow_shaft_evaluation():
    samples = simulate_samples(["outer_race"], seconds=12, tach="tach")
    samples[1, :: 2 * RATE_HZ] = np.nan
    messages = run_pipeline(make_physics_machine(), make_events(samples))
    assert get_raised_faults(messages, witness="physics") == [OUTER_RACE]
    assert filter_messages(messages, "verdict")[-1]["unjudged"] == {}


def test_slow_tachometer_raises_no_sensor_alert_during_first_pulses():
    samples = simulate_samples(seconds=20, tach="tach")
    samples[3] = (np.arange(samples.shape[1]) / RATE_HZ / 3.2 - 0.4) % 1 < 0.05
    messages = run_pipeline(make_physics_machine(), make_events(samples))
    assert not get_raised_faults(messages, witness="sensor")
    assert messages[-1]["rpm"] == pytest.approx(60 / 3.2, rel=0.01)


def test_end_of_one_source_raises_system_alert(tmp_path):
    short_machine = make_physics_machine() | {
        "name": "short",
        "source": make_simulator_source(seconds=2),
    }
    with run_daemon(write_config(tmp_path, make_physics_machine(), short_machine)) as host:
        alert = host.wait_for_message("alert")
        status = host.client.request("snapshot")["machines"]["short"]
    assert (alert["machine"], alert["witness"], alert["fault"]) == ("short", "system", "source")
    assert (status["state"], status["reason"]) == ("unknown", alert["evidence"]["summary"])


def test_transients_in_first_segment_do_not_invalidate_channel():
    timeline = [{"at_s": 6, "faults": ["outer_race"]}]
    samples = simulate_samples(seconds=14, tach="tach", timeline=timeline)
    for at_s in np.arange(0, 0.9, 0.1):
        add_transient(samples[0], at_s, 40)
    settings = make_physics_machine()
    bearings = [bearing | {"channels": ["x"]} for bearing in settings["gearbox"]["bearings"]]
    settings["gearbox"] = settings["gearbox"] | {"bearings": bearings}
    assert get_raised_faults(run_pipeline(settings, make_events(samples))) == [OUTER_RACE]


def test_unresponsive_only_sensor_does_not_clear_alert_while_tachometer_pulses():
    samples = simulate_samples(["outer_race"], seconds=16, tach="tach")[[0, 3]]
    samples[0, make_time_slice(6)] = np.random.default_rng(0).normal(0, 0.008, 10 * RATE_HZ)
    messages = run_pipeline(make_physics_machine(), make_events(samples, channels=("x", "tach")))
    assert get_alert_events(messages) == [("raised", OUTER_RACE), ("raised", "x.quiet")]
    assert "healthy" not in get_states(messages)


def test_part_missing_from_baseline_raises_and_clears_alerts():
    timeline = [{"at_s": 0, "faults": ["outer_race"]}, {"at_s": 8, "faults": {"outer_race": 0}}]
    settings = make_physics_machine(seconds=30, timeline=timeline)
    renamed_bearings = [
        bearing | {"name": f"new_{bearing['name']}"} for bearing in settings["gearbox"]["bearings"]
    ]
    settings["gearbox"] = settings["gearbox"] | {"bearings": renamed_bearings}
    physics_events = get_alert_events(
        run_pipeline(settings, baseline=fit_healthy_baseline()), witness="physics"
    )
    assert (physics_events[0], physics_events[-1]) == (
        ("raised", f"new_{OUTER_RACE}"),
        ("cleared", f"new_{OUTER_RACE}"),
    )
