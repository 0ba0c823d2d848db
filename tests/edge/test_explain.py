"""Tests of `replay --explain`."""

import re
from dataclasses import replace

from edge.detectors.machine import Machine
from edge.pipeline import replay
from edge.pipeline.explanation import explain_candidates
from edge.pipeline.monitor import Monitor
from models.diagnosis.parameters import DEFAULT_THRESHOLDS
from models.diagnosis.rules.candidates import CandidateState
from tests.support import (
    filter_messages,
    make_physics_machine,
    parse_json_lines,
    run_cli,
    save_wav,
    simulate_samples,
    write_config,
)
from tests.support.pipeline import (
    load_machine,
    make_alert_state_machine,
    make_events,
    measure_segments,
)
from tests.support.signals import OUTER_RACE, fit_healthy_baseline


def explain_segments(machine: Machine, events=None):
    """Return each segment's explanations, by candidate name."""
    monitor, alerts, segments = Monitor(machine), make_alert_state_machine(machine), []
    for context in measure_segments(machine, events):
        result = monitor.evaluate_context(context)
        explanations = explain_candidates(machine, context, alerts.review_result(result))
        segments.append({explanation.name: explanation for explanation in explanations})
        alerts.process_result(result)
    return segments


def test_every_segment_lists_every_candidate():
    samples = simulate_samples(["outer_race"], seconds=8, tach="tach")
    samples[:, -samples.shape[1] // 8 :] = 0
    settings = make_physics_machine() | {"ignore": ["input_bearing"]}
    segments = explain_segments(
        load_machine(settings, fit_healthy_baseline()), make_events(samples)
    )
    first, measured, skipped = segments[0], segments[5], segments[-1]
    assert all(segment.keys() == first.keys() for segment in segments)
    assert re.fullmatch(r"needs \d s", first["output_bearing.cage"].reason)
    assert measured[OUTER_RACE].state is CandidateState.PRESENT
    assert measured[OUTER_RACE].margin_db > 0 > measured["output.imbalance"].margin_db
    assert measured["output.imbalance"].state is CandidateState.ABSENT
    assert measured["input_bearing.cage"].reason == "ignored by the config"
    assert OUTER_RACE in measured["changed"].reason
    assert {c.state for c in skipped.values()} == {CandidateState.NOT_EVALUATED}
    assert "is flat" in skipped[OUTER_RACE].reason


def test_machine_without_gearbox_lists_motor_and_named_frequencies():
    settings = make_physics_machine(seconds=3) | {
        "gearbox": None,
        "motor": {"poles": 4},
        "frequencies": [{"name": "vane_pass", "order": 5}],
    }
    for segment in explain_segments(load_machine(settings)):
        assert {"motor.electrical", "vane_pass.increase"} <= segment.keys()


def test_absent_change_has_negative_margin():
    machine = load_machine(make_physics_machine(seconds=2), fit_healthy_baseline())
    change = explain_segments(machine)[-1]["changed"]
    assert change.state is CandidateState.ABSENT
    assert change.margin_db < 0


def test_masked_alert_is_not_evaluated():
    machine = load_machine(make_physics_machine(["outer_race"], seconds=7))
    *earlier, last = measure_segments(machine)
    monitor, alerts = Monitor(machine), make_alert_state_machine(machine)
    for context in earlier:
        alerts.process_result(monitor.evaluate_context(context))
    # The fault is no longer named, although its lines are unchanged.
    machine = replace(machine, thresholds=replace(DEFAULT_THRESHOLDS, min_score=1e6))
    result = alerts.review_result(Monitor(machine).evaluate_context(last))
    (masked,) = (c for c in explain_candidates(machine, last, result) if c.name == OUTER_RACE)
    assert masked.state is CandidateState.NOT_EVALUATED
    assert masked.reason.startswith("its alert stays open, masked by")


def test_replay_prints_table_per_file_and_json_record_per_verdict(tmp_path):
    files = [
        save_wav(tmp_path / f"{index}.wav", simulate_samples(faults, seconds=7, tach="tach"))
        for index, faults in enumerate([[], ["outer_race"]])
    ]
    assert sum(file.stat().st_size for file in files) >= replay.MIN_PARALLEL_BYTES
    command = ("replay", write_config(tmp_path, make_physics_machine()), *files)
    output = run_cli(*command, "--explain").stdout
    assert re.findall(r"(\S+) at 6 s, the last segment:", output) == ["0.wav", "1.wav"]
    assert re.findall(rf"^{OUTER_RACE} +(\w+) +([+-])", output, re.MULTILINE) == [
        ("absent", "-"),
        ("present", "+"),
    ]
    assert re.search(rf"1.wav at \d s: {OUTER_RACE} present \(\+", output)
    plain, explained = (
        parse_json_lines(run_cli(*command, "--json", *flags).stdout)
        for flags in ([], ["--explain"])
    )
    assert not filter_messages(plain, "explanation")
    verdicts = filter_messages(plain, "verdict")
    for verdict, record in zip(verdicts, filter_messages(explained, "explanation"), strict=True):
        assert (record["time"], record["file"]) == (verdict["time"], verdict["file"])
        present = {c["name"].split(":")[0] for c in record["candidates"] if c["state"] == "present"}
        assert present == set(verdict["faults"])


def test_explain_is_rejected_with_publish(tmp_path):
    config = write_config(tmp_path, make_physics_machine(seconds=1))
    assert "--explain needs" in run_cli("replay", config, "--explain", "--publish", status=2).stderr
