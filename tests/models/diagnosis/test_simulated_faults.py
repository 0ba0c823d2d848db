"""The physics and baseline detectors on the simulator, with default settings and no model."""

from itertools import product

import numpy as np
import pytest

from models.diagnosis.baseline.comparison import Baseline
from models.errors import ModelError
from tests.support import RATE_HZ, filter_messages, make_physics_machine, simulate_samples
from tests.support.pipeline import (
    fit_baseline,
    get_raised_faults,
    get_states,
    load_machine,
    make_events,
    measure_segments,
    run_pipeline,
)
from tests.support.signals import fit_healthy_baseline

BEARINGS = {
    "ball": "idler_bearing.rolling_element",
    "inner_race": "idler_bearing.inner_race",
    "outer_race": "idler_bearing.outer_race",
}
GEARS = {
    "chipped_tooth": "idler_90t",
    "missing_tooth": "input_36t",
    "worn_tooth": "idler_28t",
    "cracked_tooth": "output_100t",
}
COMPONENTS = BEARINGS | {fault: f"{gear}.tooth_damage" for fault, gear in GEARS.items()}


@pytest.mark.parametrize(
    "faults", [*([fault] for fault in COMPONENTS), *product(BEARINGS, GEARS)], ids="+".join
)
def test_each_fault_is_attributed_to_its_component(faults):
    messages = run_pipeline(
        make_physics_machine(faults, seconds=25, seed=11), baseline=fit_healthy_baseline()
    )
    assert set(get_raised_faults(messages, witness="physics")) == {
        COMPONENTS[fault] for fault in faults
    }
    cleared = {alert["id"] for alert in filter_messages(messages, "alert", event="cleared")}
    assert all(
        alert["witness"] == "physics"
        for alert in filter_messages(messages, "alert")
        if alert["id"] not in cleared
    )


@pytest.mark.parametrize("speed", [{"tach": "tach"}, {"rpm": 1460}])
def test_healthy_speed_and_load_variation_raises_no_alert(speed):
    variation = {"speed_wander": 0.03, "load_wander": 0.3, "speed": speed}
    baseline = fit_baseline(
        measure_segments(load_machine(make_physics_machine(seconds=620, seed=2, **variation)))
    )
    messages = run_pipeline(
        make_physics_machine(seconds=200, seed=3, **variation), baseline=baseline
    )
    assert not get_raised_faults(messages)
    assert get_states(messages).count("healthy") >= 197


def test_growing_fault_escalates_single_alert():
    timeline = [{"at_s": 5, "ramp_s": 50, "faults": {"outer_race": 1.5}}]
    alerts = filter_messages(
        run_pipeline(
            make_physics_machine(seconds=60, timeline=timeline), baseline=fit_healthy_baseline()
        ),
        "alert",
    )
    assert [(a["event"], a["severity"], a["fault"]) for a in alerts] == [
        ("raised", "warning", "idler_bearing.outer_race"),
        ("escalated", "danger", "idler_bearing.outer_race"),
    ]
    evidence = alerts[1]["evidence"]
    assert evidence["frequency_hz"] == pytest.approx(35.7, rel=0.015)
    assert evidence["summary"].startswith("outer-race line at 35.")
    assert "dB above baseline, on" in evidence["summary"]


def test_imbalance_is_attributed_to_its_shaft():
    samples = simulate_samples(seconds=8, tach="tach", speed_wander=0)
    samples[0] += 0.1 * np.sin(2 * np.pi * 25 * np.arange(samples.shape[1]) / RATE_HZ)
    assert get_raised_faults(
        run_pipeline(make_physics_machine(), make_events(samples), fit_healthy_baseline())
    ) == ["input.imbalance"]


def test_unattributed_deviation_is_anomalous():
    samples = simulate_samples(seconds=6, tach="tach")
    samples[2] += 0.2 * np.sin(2 * np.pi * 5555 * np.arange(samples.shape[1]) / RATE_HZ)
    messages = run_pipeline(make_physics_machine(), make_events(samples), fit_healthy_baseline())
    (alert,) = filter_messages(messages, "alert")
    assert set(get_states(messages)) == {"anomalous"}
    assert (alert["witness"], alert["evidence"]["channel"]) == ("baseline", "z")
    assert alert["evidence"]["frequency_hz"] == pytest.approx(5555, rel=0.1)


def test_unseen_speed_is_unknown_until_baseline_is_extended():
    low_speed_settings = make_physics_machine(seconds=10, rpm=1200)
    verdicts = filter_messages(
        run_pipeline(low_speed_settings, baseline=fit_healthy_baseline()), "verdict"
    )
    assert {(v["state"], "outside the baseline's speeds" in v["reason"]) for v in verdicts} == {
        ("unknown", True)
    }
    extended = fit_baseline(
        measure_segments(load_machine(make_physics_machine(seconds=20, rpm=1200, seed=9))),
        extending=fit_healthy_baseline(),
    )
    assert extended.document.states[0] == fit_healthy_baseline().document.states[0]
    for settings in (low_speed_settings, make_physics_machine(seconds=10)):
        assert set(get_states(run_pipeline(settings, baseline=extended))[3:]) == {"healthy"}


def test_two_loads_at_one_speed_yield_two_operating_states():
    loads = [{"at_s": 20, "load": 1}]
    machine = load_machine(make_physics_machine(seconds=40, load=0, timeline=loads))
    assert len(fit_baseline(measure_segments(machine)).document.states) == 2


def test_baseline_round_trips_and_detects_truncation(tmp_path):
    fit_healthy_baseline().save(tmp_path / "b")
    assert Baseline.load(tmp_path / "b").document == fit_healthy_baseline().document
    (tmp_path / "b").write_bytes((tmp_path / "b").read_bytes()[:-20])
    with pytest.raises(ModelError, match="is damaged"):
        Baseline.load(tmp_path / "b")


def test_bearing_alert_clears_when_defect_lines_disappear():
    timeline = [{"at_s": 0, "faults": ["outer_race"]}, {"at_s": 5, "faults": {"outer_race": 0}}]
    alerts = filter_messages(
        run_pipeline(make_physics_machine(seconds=20, timeline=timeline)), "alert"
    )
    assert [alert["event"] for alert in alerts if alert["event"] != "escalated"] == [
        "raised",
        "cleared",
    ]


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        (
            make_physics_machine(["outer_race"], speed={"rpm": 1500}, rpm=1350, seconds=5),
            "over 5% from `speed.rpm`",
        ),
        (
            make_physics_machine(
                ["outer_race"], speed={"tach": "tach", "pulses_per_rev": 60}, seconds=5
            ),
            "idler_bearing: needs 48 s",
        ),
    ],
)
def test_implausible_speed_yields_unknown_state(settings, reason):
    assert {(m.get("state"), reason in m["reason"]) for m in run_pipeline(settings)} == {
        ("unknown", True)
    }
