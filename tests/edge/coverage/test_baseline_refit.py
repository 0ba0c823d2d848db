"""Tests that a baseline refit loses no state, masks no fault and affects no other machine."""

import re
import shutil

import pytest

from edge.client import ClientError
from edge.pipeline.monitor import Monitor
from edge.system.errors import UserError
from edge.training.baselines import BaselineFitSession
from models.diagnosis.baseline.comparison import Baseline
from models.diagnosis.faults import CHANGED, DetectorName, Fault
from tests.support import (
    make_physics_machine,
    read_endpoint,
    run_cli,
    save_wav,
    simulate_samples,
    write_config,
)
from tests.support.daemons import run_daemon
from tests.support.pipeline import (
    fit_baseline,
    get_raised_faults,
    get_states,
    load_machine,
    measure_segments,
    run_pipeline,
)
from tests.support.signals import OUTER_RACE, fit_healthy_baseline, generate_tone

BASELINE_SETTINGS = {"baseline": "b"}
WEAR = "input_36t/idler_90t.wear"


def refit_baseline(host, **fields):
    """Refit the baseline of machine `m` and return the message count before the request."""
    start_index = len(host.messages)
    host.client.request("maintenance", by="me", machine="m", relearn_s=8, **fields)
    host.wait_for_message("heartbeat", start_index, machine="m", relearning_s=None, count=2)
    while host.client.request("snapshot")["machines"]["m"]["relearning_s"] is not None:
        host.wait_for_message("heartbeat", len(host.messages))
    return start_index


def test_unobserved_states_stay_in_use_as_stale_until_refitted(tmp_path):
    low_speed = make_physics_machine(seconds=12, rpm=1200)
    low_load = make_physics_machine(seconds=12, load=0)
    measurements = [
        measurement
        for settings in (low_speed, low_load)
        for measurement in measure_segments(load_machine(settings))
    ]
    fit_baseline(measurements, extending=fit_healthy_baseline()).save(tmp_path / "b")
    with run_daemon(write_config(tmp_path, make_physics_machine() | BASELINE_SETTINGS)) as host:
        refit_baseline(host)
        stale_states = host.client.request("snapshot")["machines"]["m"]["old_states"]
    baseline = Baseline.load(tmp_path / "b")
    assert len(stale_states) == 2
    assert stale_states == baseline.stale_states
    for settings in (low_speed, low_load):
        assert set(get_states(run_pipeline(settings, baseline=baseline))[5:]) == {"healthy"}
    config = write_config(tmp_path, low_speed | BASELINE_SETTINGS)
    assert f"stale:      {', '.join(stale_states)}" in run_cli("check", config).stdout
    run_cli("baseline", config, "--extend", "--out", tmp_path / "b")
    assert Baseline.load(tmp_path / "b").stale_states == stale_states[1:]


def test_refit_rejects_and_raises_fault_above_absolute_threshold(tmp_path):
    fit_healthy_baseline().save(tmp_path / "b")
    settings = (
        make_physics_machine(["outer_race"])
        | BASELINE_SETTINGS
        | {"alerts": {"unjudged_after_s": 2}}
    )
    with run_daemon(write_config(tmp_path, settings)) as host:
        start_index = refit_baseline(host)
        rejection_alert = host.wait_for_message("alert", fault="relearning")
        assert (
            f"{OUTER_RACE} exceeded the fault threshold" in rejection_alert["evidence"]["summary"]
        )
        assert get_raised_faults(host.messages[start_index:])[-2:] == [OUTER_RACE, "relearning"]
        assert Baseline.load(tmp_path / "b").digest == fit_healthy_baseline().digest
        start_index = refit_baseline(host, accept_faults=True)
        host.wait_for_message("verdict", start_index, state="healthy")
        assert "unjudged" not in get_raised_faults(host.messages)


@pytest.mark.parametrize("extend_flags", [[], ["--extend"]])
def test_baseline_command_rejects_fault_and_preserves_existing_baseline(tmp_path, extend_flags):
    fit_healthy_baseline().save(tmp_path / "b")
    timeline = [{"at_s": 20, "faults": ["outer_race"]}]
    config = write_config(tmp_path, make_physics_machine(seconds=30, timeline=timeline))
    command = ("baseline", config, "--out", tmp_path / "b", *extend_flags)
    assert f"{OUTER_RACE} exceeded the fault threshold" in run_cli(*command, status=2).stderr
    assert Baseline.load(tmp_path / "b").digest == fit_healthy_baseline().digest
    assert "counts as healthy until it grows" in run_cli(*command, "--accept-faults").stdout
    assert Baseline.load(tmp_path / "b").digest == Baseline.load(tmp_path / "b.refused").digest


def test_baseline_command_rejects_unlocalized_danger_level_increase(tmp_path):
    fit_healthy_baseline().save(tmp_path / "b")
    samples = simulate_samples(seconds=6, tach="tach")
    samples[2] += generate_tone(samples, 5555, 2)
    config = write_config(tmp_path, make_physics_machine())
    file = save_wav(tmp_path / "r.wav", samples)
    completed = run_cli("baseline", config, file, "--extend", "--out", tmp_path / "b", status=2)
    assert "a dangerous rise in level exceeded the fault threshold" in completed.stderr


def test_refit_rejects_wear_and_records_it_in_history_once_accepted(tmp_path):
    fit_healthy_baseline().save(tmp_path / "b")
    config = write_config(tmp_path, make_physics_machine([WEAR]) | BASELINE_SETTINGS)
    with run_daemon(config) as host:
        refit_baseline(host)
        summary = host.wait_for_message("alert", fault="relearning")["evidence"]["summary"]
        assert f"{WEAR} exceeded the fault threshold" in summary
        assert Baseline.load(tmp_path / "b").digest == fit_healthy_baseline().digest
        refit_baseline(host, accept_faults=True)
        history = run_cli("history", read_endpoint(config), "--csv").stdout
    assert re.search(rf"increased,.*since the old baseline: .*{WEAR}: harmonics", history)


@pytest.mark.parametrize("extend_flags", [[], ["--extend"]])
def test_baseline_command_rejects_fault_that_only_old_baseline_reveals(tmp_path, extend_flags):
    fit_healthy_baseline().save(tmp_path / "b")
    settings = make_physics_machine([WEAR], seconds=10) | BASELINE_SETTINGS
    command = ("baseline", write_config(tmp_path, settings), "--out", tmp_path / "b", *extend_flags)
    assert f"{WEAR} exceeded the fault threshold" in run_cli(*command, status=2).stderr
    assert Baseline.load(tmp_path / "b").digest == fit_healthy_baseline().digest
    assert f"baseline:\n  {WEAR}: harmonics" in run_cli(*command, "--accept-faults").stdout


def test_baseline_command_reports_unlocalized_increase(tmp_path):
    fit_healthy_baseline().save(tmp_path / "b")
    samples = simulate_samples(seconds=6, tach="tach")
    samples[2] += generate_tone(samples, 198, 0.1)
    config = write_config(tmp_path, make_physics_machine() | BASELINE_SETTINGS)
    file = save_wav(tmp_path / "r.wav", samples)
    output = run_cli("baseline", config, file, "--out", tmp_path / "b").stdout
    assert re.search(r"changed: \d+ dB above baseline at 198 Hz \(order 7.9\d\) on z", output)
    assert Baseline.load(tmp_path / "b").digest != fit_healthy_baseline().digest


def test_accepting_one_fault_does_not_accept_a_later_one(tmp_path):
    misalignment = Fault(DetectorName.PHYSICS, "misalignment", ("input",))
    timeline = [
        {"at_s": 0, "faults": [str(misalignment)]},
        {"at_s": 8, "faults": [str(misalignment), WEAR]},
    ]
    settings = make_physics_machine(seconds=13, timeline=timeline)
    machine = load_machine(settings, fit_healthy_baseline())
    monitor = Monitor(machine)
    session = BaselineFitSession(machine, False, (misalignment, CHANGED))
    for index, context in enumerate(measure_segments(machine)):
        monitor.evaluate_context(context)
        session.add_segment(context)
        if index == 7:
            (increase,) = session.save_baseline(tmp_path / "b", 0).increases
            assert increase.startswith("input.misalignment: ")
    with pytest.raises(UserError, match=f"^{WEAR} exceeded"):
        session.save_baseline(tmp_path / "b", 0)


def test_baseline_fitted_on_unaccepted_fault_does_not_mask_it():
    settings = make_physics_machine(["outer_race"], seconds=10)
    baseline = fit_baseline(measure_segments(load_machine(settings)))
    assert get_raised_faults(run_pipeline(settings, baseline=baseline)) == [OUTER_RACE]


def test_refit_does_not_affect_other_machines(tmp_path):
    fit_healthy_baseline().save(tmp_path / "b")
    other_machine = make_physics_machine(["worn_tooth"]) | {"name": "other"}
    config = write_config(
        tmp_path, make_physics_machine() | BASELINE_SETTINGS, other_machine | BASELINE_SETTINGS
    )
    with run_daemon(config) as host, pytest.raises(ClientError, match=r"other uses .* too"):
        refit_baseline(host)
    shutil.copy(tmp_path / "b", tmp_path / "c")
    write_config(
        tmp_path, make_physics_machine() | BASELINE_SETTINGS, other_machine | {"baseline": "c"}
    )
    with run_daemon(config) as host:
        host.wait_for_message("verdict", machine="other", unjudged={})
        host.wait_for_message("alert", machine="other", event="raised", witness="physics")
        start_index = refit_baseline(host)
        host.wait_for_message("verdict", len(host.messages), machine="other", count=5)
    assert not host.get_messages(
        "alert", start_index, machine="other", event="cleared", witness="physics"
    )
    assert not any(
        result["unjudged"] for result in host.get_messages("verdict", start_index, machine="other")
    )
    assert Baseline.load(tmp_path / "b").digest != fit_healthy_baseline().digest
