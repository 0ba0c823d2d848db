"""Tests of the default model: classification, out-of-distribution input and `train` output."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from msgspec import structs

from edge.acquisition.segments import split_into_segments
from edge.config import load_config
from edge.detectors.machine import Machine
from edge.pipeline.measurement import SheddingLevel
from edge.pipeline.monitor import Monitor
from models.backends.onnx_runtime import OnnxRuntimeBackend
from models.bundle import Bundle
from models.diagnosis.labels import get_candidate_defects
from models.preprocessors import PhaseLockingPreprocessor
from models.windows import get_sliding_windows
from tests.support import (
    DATA_DIRECTORY,
    DEMO_BUNDLE,
    RATE_HZ,
    filter_messages,
    make_demo_machine,
    make_physics_machine,
    make_simulator_source,
    parse_json_lines,
    requires_data,
    run_cli,
    save_wav,
    simulate_samples,
    write_config,
)
from tests.support.pipeline import (
    evaluate_segments,
    get_states,
    load_machine,
    make_events,
    measure_segments,
    run_pipeline,
)
from tests.support.signals import OUTER_RACE, fit_healthy_baseline, get_alert_events

FAULT_FLAGS = [f"--faults={state}" for state in ("healthy", "outer_race", "worn_tooth")]


def test_phase_locking_measures_sensor_delay_independently_of_gain():
    noise = np.random.default_rng(0).normal(size=(2, RATE_HZ)).astype(np.float32)
    samples = np.stack([noise[0], 50 * np.roll(noise[0], 3) + 7, noise[1]])
    (rows,) = PhaseLockingPreprocessor(800).transform_aggregate(
        get_sliding_windows(samples, 2048, 1024)
    )
    locking = rows[:3] + 1j * rows[3:6]
    assert np.abs(locking[0] - np.exp(2j * np.pi * 3 * np.arange(2, 800) / 2048)).max() < 0.1
    assert np.abs(locking[1:]).mean() < 0.3


@pytest.mark.parametrize(
    ("label", "expected"),
    [
        ("ball", {"input_bearing", "idler_bearing"}),
        ("idler_ball", {"idler_bearing"}),
        ("broken_24t", {"idler_24t"}),
        ("bent_shaft", set()),
    ],
)
def test_label_maps_to_candidate_parts(label, expected):
    parts = ["input_bearing", "idler_bearing", "idler_24t", "input_16t"]
    candidate_parts = {
        part
        for part, mode in get_candidate_defects(label, parts)
        if mode in ("rolling_element", "tooth_damage")
    }
    assert {
        part for part in candidate_parts if ("bearing" in part) == ("ball" in label)
    } == expected


def test_model_and_physics_findings_for_one_defect_merge_into_one_alert():
    settings = make_physics_machine(["outer_race"], seconds=8) | {"model": str(DEMO_BUNDLE)}
    (alert,) = filter_messages(run_pipeline(settings), "alert")
    assert (alert["fault"], alert["witness"]) == (OUTER_RACE, "physics")
    assert alert["evidence"]["summary"].startswith("outer-race line")
    assert alert["evidence"]["also"][0].startswith("the model gives outer_race")


def test_gear_keeps_single_alert_while_evidence_decays():
    timeline = [
        {"at_s": 0, "faults": ["chipped_tooth"]},
        {"at_s": 15, "faults": {"chipped_tooth": 0}},
    ]
    messages = run_pipeline(
        make_physics_machine(seconds=36, timeline=timeline), baseline=fit_healthy_baseline()
    )
    assert get_alert_events(messages) == [
        (event, "idler_90t.tooth_damage") for event in ("raised", "cleared")
    ]


@pytest.fixture(scope="module")
def train_model(tmp_path_factory):
    """Return a cached function that trains on simulated recordings.

    The function takes `simulate` options and returns the stdout of `train` and the bundle.
    """

    @cache
    def simulate_and_train(*options, channels="x,y,z"):
        directory = tmp_path_factory.mktemp("rig")
        run_cli("simulate", "--out", directory, "--seconds", 5, *FAULT_FLAGS, *options)
        files = (directory / "rig.yaml", directory / "manifest.csv")
        output = run_cli("train", *files, "--channels", channels, "--out", directory / "b").stdout
        return output, Bundle.load(directory / "b")

    return simulate_and_train


@pytest.mark.slow
@pytest.mark.parametrize(("hop", "stride"), [(500, 16), (16_384, 1)])
def test_load_shedding_and_long_hop_do_not_cause_anomalous_state(
    train_model, tmp_path, hop, stride
):
    train_model()[1].save(tmp_path / "b")
    settings = {"model": str(tmp_path / "b"), "witnesses": ["model"], "window": {"hop": hop}}
    machine = load_machine(make_physics_machine() | settings)
    monitor = Monitor(machine)
    segments = split_into_segments(make_events(simulate_samples(tach="tach", seed=9)))
    measurements = [monitor.measure_segment(segment, SheddingLevel(stride)) for segment in segments]
    assert get_states(evaluate_segments(machine, measurements)) == ["healthy"] * 4


def analyze_with_bundle(bundle, faults=(), **source):
    """Return the messages for a simulated recording, with `bundle` as the only detector."""
    config = load_machine(make_physics_machine() | {"witnesses": []}).config
    machine = Machine(
        config.model_copy(update={"model": DEMO_BUNDLE, "witnesses": ("model",)}),
        bundle,
        OnnxRuntimeBackend(bundle),
    )
    samples = simulate_samples(faults, tach="tach", seed=77, **source)
    return evaluate_segments(machine, measure_segments(machine, make_events(samples)))


@pytest.mark.slow
def test_three_short_files_are_not_validated_and_unseen_speed_raises_no_alert(train_model):
    output, bundle = train_model("--runs", 1)
    assert "Not validated: there is too little" in output
    assert "Training speeds: 1" in output
    assert set(get_states(analyze_with_bundle(bundle))) == {"healthy"}
    low_speed_messages = analyze_with_bundle(bundle, rpm=900)
    assert [message.get("state") for message in low_speed_messages] == ["unknown"] * 4
    for result in filter_messages(low_speed_messages, "verdict", state="unknown"):
        assert "rpm is outside the speeds that it was trained on" in result["unjudged"]["model"]


@pytest.mark.slow
def test_multi_speed_model_classifies_fault_at_unseen_speed_and_notes_it(train_model):
    output, bundle = train_model("--runs", 1, "--rpm", 1200, "--rpm", 1500, "--rpm", 1800)
    assert " of 45 verdicts exactly right, on 9 recordings each scored by a model" in output
    assert set(get_states(analyze_with_bundle(bundle, rpm=1350))) == {"healthy"}
    (alert,) = filter_messages(analyze_with_bundle(bundle, ["outer_race"], rpm=1350), "alert")
    assert alert["fault"] == "outer_race"
    assert "is outside the speeds that it was trained on" in alert["evidence"]["summary"]
    assert len(alert["evidence"]["speeds_heard_rpm"]) == 3


@pytest.mark.slow
def test_single_channel_model_classifies_compound_fault_and_flags_unknown_fault(train_model):
    _, bundle = train_model("--runs", 3, channels="x")
    results = filter_messages(analyze_with_bundle(bundle, ["outer_race", "worn_tooth"]), "verdict")
    assert {tuple(result["faults"]) for result in results} == {("outer_race", "worn_tooth")}
    messages = analyze_with_bundle(bundle, ["ball"])
    assert set(get_states(messages)) == {"anomalous"}
    (alert,) = filter_messages(messages, "alert")
    assert alert["evidence"]["nearest_state"].split("+")[0] in bundle.metadata.labels
    for result in filter_messages(messages, "verdict"):
        assert f"nearest trained state is {result['model']['nearest_state']}" in result["reason"]


@pytest.mark.slow
def test_other_load_cosine_of_released_bundle_is_ignored(train_model, tmp_path):
    _, bundle = train_model("--runs", 3, channels="x")
    thresholds = structs.replace(bundle.metadata.thresholds, other_load_cosine=0.15)
    released = replace(bundle, metadata=structs.replace(bundle.metadata, thresholds=thresholds))
    released.save(tmp_path / "b")
    loaded = Bundle.load(tmp_path / "b")
    assert loaded.digest == released.digest
    assert set(get_states(analyze_with_bundle(loaded, ["ball"]))) == {"anomalous"}


def test_model_alone_lists_other_faults_as_unevaluated_without_raising_alert():
    source = make_simulator_source(seconds=8) | {
        "timeline": [{"at_s": 0, "faults": {"input.imbalance": 0.2}}]
    }
    messages = run_pipeline(make_demo_machine(source=source, alerts={"unjudged_after_s": 2}))
    assert [message.get("state") for message in messages] == ["healthy"] * 8
    labels = ", ".join(Bundle.load(DEMO_BUNDLE).metadata.labels[1:])
    for result in messages:
        assert result["unjudged"]["other faults"].endswith(f"evaluates only {labels}")
        assert result["reason"] is None


def test_model_with_physics_has_no_other_faults_entry():
    messages = run_pipeline(make_physics_machine(seconds=3) | {"model": str(DEMO_BUNDLE)})
    assert (messages[-1]["state"], messages[-1]["unjudged"]) == ("healthy", {})


@pytest.mark.slow
def test_model_extrapolates_only_where_operating_load_is_untrained(tmp_path):
    def save_recording(name, faults, load, seed):
        samples = simulate_samples(faults, seconds=3, seed=seed)
        samples = np.vstack([samples, np.full_like(samples[:1], load)])
        return save_wav(tmp_path / name, samples, channels=("x", "y", "z", "amps"))

    def write_machine(file, **settings):
        source = {"type": "replay", "files": file}
        machine = {"name": "m", "source": source, "operating": {"load": {"channel": "amps"}}}
        return write_config(tmp_path, machine | settings)

    def analyze_recording(faults, load):
        save_recording("test.wav", faults, load, seed=77)
        config = load_config(write_machine("test.wav", model="b")).get_machine(None)
        return filter_messages(run_pipeline(config), "verdict")[-1]

    rows = ["file,faults"]
    for seed, label in enumerate(["healthy", "outer_race"] * 2):
        save_recording(f"{seed}.wav", [label] if seed % 2 else [], 40, seed)
        rows.append(f"{seed}.wav,{label}")
    (tmp_path / "manifest.csv").write_text("\n".join(rows))
    files = (write_machine("0.wav"), tmp_path / "manifest.csv")
    assert "Training loads: 40\n" in run_cli("train", *files, "--out", tmp_path / "b").stdout
    note = "a load of 80 is outside the loads that it was trained on"
    assert analyze_recording([], 80)["state"] == "healthy"
    result = analyze_recording(["outer_race"], 80)
    assert (result["faults"], note in result["reason"]) == (["outer_race"], True)
    assert analyze_recording(["ball"], 41)["state"] == "anomalous"
    result = analyze_recording(["ball"], 80)
    assert (result["state"] in ("unknown", "anomalous"), note in result["reason"]) == (True, True)


def write_noise_recording(path, seed, tone_hz=0):
    """Write two channels of independent noise, with harmonics of `tone_hz` on the first only."""
    samples = np.random.default_rng(seed).normal(0, 0.2, (2, 6 * RATE_HZ)).astype(np.float32)
    for harmonic in range(1, 9):
        samples[0] += 0.1 * np.sin(2 * np.pi * harmonic * tone_hz * np.arange(6, step=1 / RATE_HZ))
    return save_wav(path, samples)


def train_on_noise(directory, seeds, load=""):
    """Train on one healthy and one tonal recording per seed; return the stdout of `train`."""
    rows = ["file,faults,load"]
    for run, seed in enumerate(seeds):
        rows.append(f"{write_noise_recording(directory / f'h{run}.wav', seed).name},healthy,{load}")
        rows.append(
            f"{write_noise_recording(directory / f'w{run}.wav', seed + 100, 430).name},whine,{load}"
        )
    (directory / "manifest.csv").write_text("\n".join(rows))
    config = write_config(directory, {"name": "m", "source": {"type": "replay", "files": "h0.wav"}})
    return run_cli("train", config, directory / "manifest.csv", "--out", directory / "b").stdout


@pytest.mark.slow
def test_incoherent_sensors_are_classified_by_spectra(tmp_path):
    output = train_on_noise(tmp_path, seeds=(1, 2, 3), load="N/A")
    assert "36 of 36 verdicts exactly right" in output
    assert "Training loads" not in output


@pytest.mark.slow
def test_duplicate_recordings_do_not_count_as_validation(tmp_path):
    assert "Not validated" in train_on_noise(tmp_path, seeds=(1, 1, 1))


@requires_data
@pytest.mark.slow
@pytest.mark.parametrize(("row_filter", "segment_count"), [("run=1,2", 80), ("load=Low", 40)])
@pytest.mark.long
def test_phm_2009_held_out_case_is_anomalous_with_any_number_of_loads(row_filter, segment_count):
    rig = DATA_DIRECTORY / "phm2009" / "helical.yaml"
    options = ["--hold-out=case=4", "--json", f"--where={row_filter}"]
    (scores,) = parse_json_lines(run_cli("evaluate", rig, rig.with_suffix(".csv"), *options).stdout)
    (predicted_counts,) = scores["verdict"]["confusion"].values()
    assert predicted_counts == {"anomalous or unknown": segment_count}


@requires_data
@pytest.mark.slow
def test_fault_trained_on_different_assembly_does_not_label_unseen_fault(tmp_path):
    rig = DATA_DIRECTORY / "rigs" / "cwru_fan"
    labels = {"Normal": "healthy", "B007": "ball", "IR007": "inner_race", "OR007": "outer_race"}
    rows = [
        f"{path},{fault}" for name, fault in labels.items() for path in rig.glob(f"{name}_*_0.flac")
    ]
    (tmp_path / "manifest.csv").write_text("\n".join(["file,faults", *rows]))
    source = {
        "type": "replay",
        "files": str(rig / "B014_286_0.flac"),
        "channels": {"de": 1, "fe": 2},
        "g_per_unit": 16,
    }
    config = write_config(tmp_path, {"name": "m", "source": source})
    run_cli("train", config, tmp_path / "manifest.csv", "--out", tmp_path / "b")
    config = write_config(tmp_path, {"name": "m", "source": source, "model": "b"})
    assert set(get_states(parse_json_lines(run_cli("replay", config, "--json").stdout))) == {
        "anomalous"
    }
