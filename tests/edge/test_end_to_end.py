"""End-to-end tests: train on recordings, run the daemon and receive alerts over ZeroMQ."""

import json

import pytest
import yaml

from models.bundle import Bundle
from tests.support import (
    DATA_DIRECTORY,
    filter_messages,
    parse_json_lines,
    read_endpoint,
    requires_data,
    run_cli,
    save_wav,
    simulate_samples,
    write_config,
)
from tests.support.daemons import open_raw_subscriber

pytestmark = pytest.mark.slow


def collect_daemon_alerts(directory, machine, bundle, file):
    """Run the daemon on `file` and return its alerts, sorted.

    Each alert is (detector, event, fault, number of preceding analysis results).
    """
    directory.mkdir()
    machine = machine | {"model": str(bundle), "source": machine["source"] | {"files": str(file)}}
    config = write_config(directory, machine)
    with open_raw_subscriber(read_endpoint(config)) as received:
        run_cli("run", config)
        messages = received()
    assert [result["seq"] for result in filter_messages(messages, "verdict")] == [1, 2, 3, 4]
    return sorted(
        (
            alert["witness"],
            alert["event"],
            alert["fault"],
            len(filter_messages(messages[: messages.index(alert)], "verdict")),
        )
        for alert in filter_messages(messages, "alert")
    )


@pytest.fixture(scope="module")
def rig(tmp_path_factory):
    """Simulate two runs of three conditions and return the config and manifest paths."""
    directory = tmp_path_factory.mktemp("rig")
    states = [f"--faults={state}" for state in ("healthy", "outer_race", "worn_tooth")]
    run_cli("simulate", "--out", directory, "--runs", 2, "--seconds", 4, *states)
    return directory / "rig.yaml", directory / "manifest.csv"


@pytest.fixture(scope="module")
def bundle(rig):
    """Train the default model on `rig` and return the bundle's path."""
    path = rig[0].with_name("rig.bundle")
    completed = run_cli("train", *rig, "--out", path)
    assert "Training spectral: 50%" in completed.stderr
    assert "24 of 24 verdicts exactly right, on 6 recordings" in completed.stdout
    return path


def test_training_on_single_faults_detects_simulated_compound_fault(rig, bundle, tmp_path):
    machine = yaml.safe_load(rig[0].read_text())["machines"][0] | {"witnesses": ["model"]}
    compound_file = save_wav(
        tmp_path / "both.wav", simulate_samples(["outer_race", "worn_tooth"], tach="tach", seed=99)
    )
    assert collect_daemon_alerts(tmp_path / "a", machine, bundle, compound_file) == [
        ("model", "raised", "outer_race", 3),
        ("model", "raised", "worn_tooth", 3),
    ]
    healthy_file = save_wav(tmp_path / "well.wav", simulate_samples(tach="tach", seed=99))
    assert not collect_daemon_alerts(tmp_path / "b", machine, bundle, healthy_file)


@requires_data
@pytest.mark.long
def test_phm_2009_case_5_raises_two_faults_and_case_1_raises_none(tmp_path):
    rig, bundle = DATA_DIRECTORY / "phm2009" / "helical.yaml", tmp_path / "helical.bundle"
    run_cli(
        "train",
        rig,
        rig.with_suffix(".csv"),
        "--where",
        "run=1",
        "--out",
        bundle,
    )
    machine = yaml.safe_load(rig.read_text())["machines"][0]
    recordings = DATA_DIRECTORY / "phm2009" / "helical"
    faulty_file = recordings / "helical5_40hz_High_2.flac"
    alerts = collect_daemon_alerts(tmp_path / "a", machine, bundle, faulty_file)
    assert [alert for alert in alerts if alert[0] == "model"] == [
        ("model", "raised", "broken_24t", 3),
        ("model", "raised", "idler_inner_race", 3),
    ]
    assert not collect_daemon_alerts(
        tmp_path / "b", machine, bundle, recordings / "helical1_40hz_High_2.flac"
    )


def test_untrained_fault_and_swapped_channels_are_anomalous(rig, bundle, tmp_path):
    machine = yaml.safe_load(rig[0].read_text())["machines"][0]
    config = write_config(tmp_path, machine | {"model": str(bundle), "witnesses": ["model"]})

    def replay_states(samples):
        output = run_cli("replay", config, save_wav(tmp_path / "r.wav", samples), "--json").stdout
        return {result["state"] for result in filter_messages(parse_json_lines(output), "verdict")}

    assert replay_states(simulate_samples(["inner_race"], tach="tach", seed=5)) == {"anomalous"}
    assert replay_states(simulate_samples(tach="tach", seed=5)[[2, 0, 1, 3]]) == {"anomalous"}


def test_evaluating_on_training_recordings_warns_and_writes_report(rig, bundle, tmp_path):
    completed = run_cli(
        "evaluate",
        *rig,
        "--bundle",
        bundle,
        "--where",
        "run=2",
        "--json",
        "--report",
        tmp_path / "r.html",
    )
    scores = json.loads(completed.stdout)
    assert "was trained on 3 of these recordings" in completed.stderr
    assert scores["verdict"]["per_fault"]["worn_tooth"]["recall"] == 1
    assert (scores["alerts"]["false_per_hour"], scores["alerts"]["median_time_to_alert_s"]) == (
        0,
        3,
    )
    html = (tmp_path / "r.html").read_text()
    assert all(title in html for title in ("Confusion", "t-SNE", "noise"))


def test_default_model_rejects_steps_option(rig, tmp_path):
    completed = run_cli("train", *rig, "--option", "steps=10", "--out", tmp_path / "b", status=2)
    assert "--option steps" in completed.stderr
    assert not (tmp_path / "b").exists()


@pytest.mark.long
def test_hold_out_scores_each_fold_and_noise_reduces_accuracy(rig):
    def evaluate_hold_out(*extra_arguments):
        return json.loads(
            run_cli(
                "evaluate",
                *rig,
                "--hold-out",
                "run",
                "--model",
                "ridge",
                "--json",
                *extra_arguments,
            ).stdout
        )

    clean_scores = evaluate_hold_out()
    assert [fold["name"] for fold in clean_scores["folds"]] == ["run=1", "run=2"]
    assert clean_scores["verdict"]["exact_match"] == 1
    assert not clean_scores["trained_on_scored_files"]
    assert (
        evaluate_hold_out("--snr", -20)["window"]["exact_match"]
        < 0.7
        < clean_scores["window"]["exact_match"]
    )


@pytest.mark.long
def test_paper_protocol_scores_windows_only(rig):
    options = (
        "--protocol",
        "paper",
        "--model",
        "csam-mscnn",
        "--channels",
        "x",
        "--option",
        "steps=150",
        "--json",
    )
    scores = json.loads(run_cli("evaluate", *rig, *options).stdout)
    assert scores["window"]["exact_match"] > 0.6
    assert scores["verdict"]["exact_match"] is None


@pytest.mark.long
def test_cs_lamrnet_trains_exports_and_streams(rig, tmp_path):
    options = ("--model", "cs-lamrnet", "--option", "preset=narrow", "--option", "steps=10")
    run_cli("train", *rig, "--where", "run=1", "--channels", "y", "--out", tmp_path / "b", *options)
    assert Bundle.load(tmp_path / "b").metadata.channels == ["y"]
    machine = yaml.safe_load(rig[0].read_text())["machines"][0] | {"model": str(tmp_path / "b")}
    config = write_config(tmp_path, machine)
    file = min(rig[0].parent.glob("recordings/*_1.wav"))
    results = filter_messages(
        parse_json_lines(run_cli("replay", config, file, "--json").stdout), "verdict"
    )
    assert [result["model"]["windows"] for result in results] == [37, 41, 41, 41]
