"""Files that a release stored load completely in every later release. Never regenerate a sample.

Commit 80d3c80 wrote the version 2 samples from simulated signals. The timers, the shelving and the
checkpoint of `route`, and the baseline's stale state and accepted fault, were assigned directly and
written by that commit's serializers, so that each field differs from its default.
"""

import json
import re
import shutil
import sqlite3
import zipfile
from contextlib import closing

import msgspec
import pytest

from drivers.source import Checkpoint
from edge.alerts.alert import Alert, AlertEvent
from edge.alerts.shelving import ShelvingStore
from edge.alerts.state_machine import AlertStateMachine
from edge.config.machine import AlertDelays
from edge.schema.annotations import ConfirmationUndoRecord, ExtensionUndoRecord
from edge.schema.messages import Shelving
from edge.schema.timers import CoverageTimer, DelayTimer, FaultTimers, RecordingCounter, TimerState
from edge.storage import annotations
from edge.storage.checkpoints import read_checkpoints
from edge.storage.journal import Journal
from edge.storage.state_directory import StateDirectory
from models.bundle import Bundle
from models.diagnosis.baseline.comparison import Baseline
from models.diagnosis.faults import DetectorName, Fault
from tests.support import (
    REPOSITORY_ROOT,
    filter_messages,
    make_physics_machine,
    parse_json_lines,
    run_cli,
    write_config,
)
from tests.support.daemons import run_daemon
from tests.support.pipeline import (
    fit_baseline,
    get_states,
    load_machine,
    measure_segments,
    run_pipeline,
)

SAMPLES = REPOSITORY_ROOT / "tests" / "stored"
ROUTE_FAULT = Fault(DetectorName.PHYSICS, "inner_race", ("idler_bearing",))


def copy_samples(version, directory, **settings):
    """Copy the samples of `version`, and return a config in which `m` replays their capture."""
    shutil.copytree(SAMPLES / f"version-{version}", directory, dirs_exist_ok=True)
    source = {"type": "replay", "files": "capture.wav", "loop": True}
    machine = {"name": "m", "source": source, "baseline": "baseline", "backend": "onnxruntime"}
    return write_config(directory, machine | settings, state_dir=".")


def read_events(directory):
    with closing(sqlite3.connect(directory / "journal.sqlite")) as database:
        return [json.loads(row[0]) for row in database.execute("SELECT message FROM events")]


@pytest.fixture
def journal_v2(tmp_path):
    shutil.copy(SAMPLES / "version-2" / "journal.sqlite", tmp_path)
    with closing(StateDirectory(tmp_path)) as directory, closing(Journal(directory)) as journal:
        yield journal


@pytest.mark.parametrize(
    ("version", "bundle", "expected_file"),
    [
        (1, "bundle", "verdicts.jsonl"),
        (1, "default.bundle", "default.jsonl"),
        (2, "default.bundle", "default.jsonl"),
    ],
)
def test_bundle_reproduces_stored_predictions(tmp_path, version, bundle, expected_file):
    config = copy_samples(version, tmp_path, model=bundle, witnesses=["model"])
    verdicts = filter_messages(
        parse_json_lines(run_cli("replay", config, "--json").stdout), "verdict"
    )
    expected = parse_json_lines((tmp_path / expected_file).read_text())
    assert [(v["time"], v["faults"]) for v in verdicts] == [
        (v["time"], v["faults"]) for v in expected
    ]
    for verdict, stored in zip(verdicts, expected, strict=True):
        assert verdict["model"]["probabilities"] == pytest.approx(
            stored["model"]["probabilities"], abs=1e-3
        )


def test_v1_band_baseline_detects_deviation(tmp_path):
    config = copy_samples(1, tmp_path, witnesses=["baseline"])
    assert re.search(r"dB above baseline (at|around) \d+ Hz", run_cli("replay", config).stdout)


def make_v1_machine(faults=()):
    """Return the settings of the machine that `physics.baseline` was fitted on."""
    machine = make_physics_machine(faults, speed={"rpm": 1500}, seconds=15, sample_rate_hz=10_240)
    gearbox = machine["gearbox"] | {"bearings": machine["gearbox"]["bearings"][1:2]}
    return machine | {"gearbox": gearbox, "baseline": str(SAMPLES / "version-1/physics.baseline")}


@pytest.mark.parametrize(
    ("sample", "released_digest"),
    [
        ("version-1/baseline", "bbc2c2c3f83c"),
        ("version-1/physics.baseline", "a93ae5f55309"),
        ("version-2/baseline", "389dd5bdda13"),
    ],
)
def test_released_baseline_keeps_its_digest(sample, released_digest):
    assert Baseline.load(SAMPLES / sample).digest == released_digest


def test_v1_gearbox_baseline_leaves_nothing_more_unevaluated_than_a_new_one():
    settings = make_v1_machine()
    machine = load_machine(settings)
    refitted = fit_baseline(measure_segments(machine))
    released, current = (
        [v["unjudged"] for v in filter_messages(run_pipeline(settings, baseline=b), "verdict")]
        for b in (machine.baseline, refitted)
    )
    assert released == current
    assert not any(released[4:])


def test_v1_gearbox_baseline_can_be_extended_and_is_outdated_until_refitted(tmp_path):
    path = shutil.copy(SAMPLES / "version-1/physics.baseline", tmp_path / "b")
    released_states = Baseline.load(path).document.states
    config = write_config(tmp_path, make_v1_machine() | {"baseline": "b"})
    run_cli("baseline", config, "--extend", "--out", path)
    document = Baseline.load(path).document
    assert (document.format_version, document.feature_version) == (3, 2)
    assert document.states[: len(released_states)] == released_states
    output = run_cli("check", config).stdout
    assert f"{len(released_states)} of {len(document.states)} states are from an earlier" in output
    assert "All checks passed" in output
    assert set(get_states(run_pipeline(make_v1_machine() | {"baseline": path}))[4:]) == {"healthy"}
    assert "Increased" not in run_cli("baseline", config, "--out", path).stdout
    assert not any(state.lacks_mesh_features for state in Baseline.load(path).document.states)


def test_changed_geometry_is_reported_by_check_and_verdicts(tmp_path):
    settings = make_v1_machine()
    fit_baseline(measure_segments(load_machine(settings))).save(tmp_path / "b")
    bearing = settings["gearbox"]["bearings"][0] | {"elements": 11}
    gearbox = settings["gearbox"] | {"bearings": [bearing]}
    settings |= {"gearbox": gearbox, "baseline": str(tmp_path / "b")}
    output = run_cli("check", write_config(tmp_path, settings)).stdout
    assert "another geometry for idler_bearing of m." in output
    assert "All checks passed" not in output
    unevaluated = filter_messages(run_pipeline(settings), "verdict")[-1]["unjudged"]
    assert list(unevaluated) == ["idler_bearing"]
    assert "another geometry" in unevaluated["idler_bearing"]


@pytest.mark.parametrize("faults", [[], ["outer_race"]])
def test_v1_gearbox_baseline_evaluates_parts(tmp_path, faults):
    config = write_config(tmp_path, make_v1_machine(faults))
    messages = parse_json_lines(run_cli("replay", config, "--json").stdout)
    assert filter_messages(messages, "verdict")[-1]["state"] == ("faulty" if faults else "healthy")
    raised = [alert["fault"] for alert in filter_messages(messages, "alert")]
    assert raised == [f"idler_bearing.{fault}" for fault in faults]


@pytest.mark.parametrize(("version", "bundle"), [(1, "bundle"), (2, "default.bundle")])
def test_daemon_restores_events_active_alert_and_trends(tmp_path, version, bundle):
    config = copy_samples(version, tmp_path, model=bundle)
    events = read_events(tmp_path)
    with run_daemon(config, speed=1) as daemon:
        assert list(daemon.client.history())[: len(events)] == events
        active = {alert["id"]: alert for alert in daemon.client.request("snapshot")["active"]}
        trends = daemon.client.request("trends", machine="m", last_s=3e9, to_s=1.801e9)
        waterfall = daemon.client.request("waterfall", machine="m", last_s=3e9, to_s=1.801e9)
    alert = active[events[0]["id"]]
    assert (alert["mode"], alert["parts"]) == ("outer_race", [])
    assert alert["acknowledged"]["by"] == "day shift"
    assert "rms_g.x" in trends["series"]
    if version == 2:
        assert 1799571600 in trends["times_s"]
        assert 1799573380.8031816 in waterfall["times_s"]


def test_v2_bundle_round_trips_every_key(tmp_path):
    sample = SAMPLES / "version-2" / "default.bundle"
    Bundle.load(sample).save(tmp_path / "copy")
    with zipfile.ZipFile(sample) as original, zipfile.ZipFile(tmp_path / "copy") as copy:
        assert json.loads(copy.read("bundle.json")) == json.loads(original.read("bundle.json"))


def test_v2_baseline_round_trips_every_key(tmp_path):
    sample = SAMPLES / "version-2" / "baseline"
    baseline = Baseline.load(sample)
    assert baseline.stale_states == ["1200 to 1200 rpm"]
    assert baseline.document.accepted_faults == [
        Fault(DetectorName.PHYSICS, "imbalance", ("input",))
    ]
    assert baseline.document.states[0].loads == (40, 60)
    baseline.save(tmp_path / "copy")
    assert json.loads((tmp_path / "copy").read_bytes()) == json.loads(sample.read_bytes())


def test_v2_journal_restores_active_alerts(journal_v2):
    pump, machine = journal_v2.restored_alerts
    assert (pump.detector, pump.mode, pump.parts) == ("physics", "outer_race", ["idler_bearing"])
    assert (pump.severity, pump.acknowledged, pump.shelved) == ("danger", None, None)
    assert machine.acknowledged.note == "spare ordered"
    assert machine.shelved.until == "2028-01-11T09:30:05.445Z"


def test_v2_journal_restores_every_timer(journal_v2):
    stored = journal_v2.get_metadata("delays route")
    assert msgspec.json.decode(stored, type=TimerState) == TimerState(
        RecordingCounter(index=7, last_end_s=1772323204),
        CoverageTimer(unevaluated=DelayTimer(500, 2, 7), silent_s=90, is_covered=True),
        [
            (
                ROUTE_FAULT,
                FaultTimers(
                    channels={"x"},
                    uses_baseline=True,
                    present=DelayTimer(elapsed_s=11, recording_count=2, last_recording_index=7),
                    absent=DelayTimer(12, 1, 6),
                    in_danger=DelayTimer(13, 2, 5),
                    below_danger=DelayTimer(14, 1, 4),
                    has_left_danger=True,
                    seen_until_s=1772323203,
                ),
            )
        ],
    )
    alerts = AlertStateMachine("route", AlertDelays())
    alerts.restore_timers(stored)
    assert alerts.serialize_timers() == stored


def test_v2_journal_reapplies_shelving_of_cleared_alert(journal_v2):
    shelvings = ShelvingStore(journal_v2)
    shelvings.sync_with_journal()
    alert = Alert(id="1", machine="route", fault=ROUTE_FAULT, severity="warning", evidence={})
    shelvings.apply_event(AlertEvent("raised", alert), "2026-03-08T00:00:00.000Z")
    assert alert.shelved == Shelving(
        "night shift", "chatters", "2100-01-01T00:00:00.000Z", "2026-03-01T00:00:00.000Z"
    )


def test_v2_journal_restores_annotations_and_undo_records(journal_v2):
    stored = journal_v2.run_transaction(
        lambda db: annotations.read_annotations(db, None, 0, 2e9, 10)
    )
    assert [(a.machine, a.kind, a.can_undo) for a in stored] == [
        ("fan", "normal", True),
        ("m", "confirmed", True),
    ]
    records = journal_v2.run_transaction(
        lambda db: [annotations.get_undo_record(db, a.id)[2] for a in stored]
    )
    extension, confirmation = msgspec.convert(
        records, list[ExtensionUndoRecord | ConfirmationUndoRecord]
    )
    assert extension.old_file.endswith("fan.baseline.until-20270110T093005Z")
    assert extension.new_sha256.startswith("c4d0271bc263")
    assert confirmation == ConfirmationUndoRecord("20270110T092942Z_m_d4c880.wav")


@pytest.mark.usefixtures("journal_v2")
def test_v2_journal_restores_checkpoints(tmp_path):
    assert read_checkpoints(tmp_path, "route") == [
        Checkpoint(
            file="/data/route/2026-03-01.wav",
            size_bytes=163920,
            modified_ns=1772323204000000000,
            changed_ns=1772323205000000000,
            fingerprint="0123456789abcdef",
            done_s=4.0,
            is_finished=True,
        )
    ]
