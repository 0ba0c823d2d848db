"""Diagnosis on public recordings of real rigs, with default settings and no model.

The bounds are the project's targets, or else scores that must not get worse.
"""

from collections import Counter
from pathlib import Path

import pytest

from edge.config import load_config
from tests.support import (
    DATA_DIRECTORY,
    filter_messages,
    parse_json_lines,
    requires_data,
    run_cli,
    scorecard,
)
from tests.support.pipeline import (
    evaluate_segments,
    fit_baseline,
    get_raised_faults,
    get_states,
    load_machine,
    measure_segments,
    run_pipeline,
)

pytestmark = requires_data


def load_rig_config(config, *files):
    """Return the machine config in the file `config`, set to replay `files`."""
    return load_config(DATA_DIRECTORY / config).machines[0].copy_with_files(files)


def test_ims_outer_race_fault_is_detected_early_on_bearing_1(tmp_path):
    config = tmp_path / "rig.yaml"
    config.write_text(
        (DATA_DIRECTORY / "ims2/rig.yaml").read_text() + "    baseline: ims.baseline\n"
    )
    run_cli(
        "baseline",
        config,
        DATA_DIRECTORY / "ims2/snapshots/[01]*.flac",
        "--out",
        tmp_path / "ims.baseline",
    )
    messages = parse_json_lines(
        run_cli("replay", config, DATA_DIRECTORY / "ims2/snapshots", "--json").stdout
    )
    alerts = [
        (int(Path(a["file"]).name[:3]), a["event"], a["fault"])
        for a in filter_messages(messages, "alert")
    ]
    assert 520 <= alerts[0][0] <= 548
    assert 650 <= alerts[1][0] <= 760
    assert [alert[1:] for alert in alerts] == [
        ("raised", "bearing1.outer_race"),
        ("escalated", "bearing1.outer_race"),
    ]
    assert (messages[-1]["state"], messages[-1]["reason"]) == ("unknown", "stopped")


@pytest.mark.parametrize(
    ("name", "expected_mode"),
    [
        ("IR007_105_0", "inner_race"),
        ("IR014_170_1", "inner_race"),
        ("OR007_130_0", "outer_race"),
        ("OR021_237_3", "outer_race"),
        ("B028_3005_0", "rolling_element"),
        # Known misses: these two faults are not detected without a baseline.
        ("B007_118_0", None),
        ("OR014_197_0", None),
        ("Normal_97_0", None),
    ],
)
def test_cwru_faults_without_baseline_match_expected_mode(name, expected_mode):
    is_healthy = name.startswith("Normal")
    messages = run_pipeline(
        load_rig_config(
            "cwru/normal.yaml" if is_healthy else "cwru/rig.yaml",
            DATA_DIRECTORY / f"cwru/{name}.mat",
        )
    )
    expected = [f"drive_end_bearing.{expected_mode}"] if expected_mode else []
    verdicts = filter_messages(messages, "verdict")
    assert get_raised_faults(messages) == expected
    assert {fault for verdict in verdicts for fault in verdict["faults"]} == set(expected)
    assert len(verdicts) == (5 if is_healthy else 10)
    assert get_states(messages)[-1] == ("faulty" if expected else "healthy")


def measure_phm_recordings(pattern):
    """Return the PHM 2009 config, and the detection contexts of each matching recording."""
    paths = sorted((DATA_DIRECTORY / "phm2009").glob(pattern))
    config = "phm2009/spur.yaml" if "spur" in pattern else "phm2009/helical.yaml"
    return load_rig_config(config), [
        measure_segments(load_machine(load_rig_config(config, path))) for path in paths
    ]


@pytest.mark.parametrize(
    ("pattern", "recording_count"), [("helical/helical1_*", 20), ("spur/spur1_*", 2)]
)
def test_phm_healthy_gearboxes_raise_no_alert_without_baseline(pattern, recording_count):
    config, recordings = measure_phm_recordings(pattern)
    assert len(recordings) == recording_count
    for contexts in [*recordings, [m for recording in recordings for m in recording]]:
        messages = evaluate_segments(load_machine(config), contexts)
        assert "healthy" in get_states(messages)
        assert not get_raised_faults(messages)


@pytest.mark.slow
def test_phm_baseline_of_run_1_separates_healthy_from_faulty():
    config, recordings = measure_phm_recordings("helical/helical1_*_1.flac")
    machine = load_machine(config, fit_baseline(m for recording in recordings for m in recording))
    healthy = [
        m
        for recording in measure_phm_recordings("helical/helical1_*_2.flac")[1]
        for m in evaluate_segments(machine, recording)
    ]
    assert not get_raised_faults(healthy)
    # At low speeds the output shaft needs more than the first segment of a file.
    assert all(v["state"] == "healthy" or "needs 2 s" in v["reason"] for v in healthy)
    assert get_states(healthy).count("healthy") >= 32
    faulty = [
        state
        for recording in measure_phm_recordings("helical/helical[2-6]_*")[1]
        for state in get_states(evaluate_segments(machine, recording))
    ]
    assert len(faulty) == 400
    assert sum(state in ("faulty", "anomalous") for state in faulty) >= 396


@pytest.mark.slow
@pytest.mark.parametrize(
    ("rig_name", "min_right_count"),
    [("adi", 17), ("cwru_fan", 13), ("hit_built", 18), ("mfs_compound", 5)],
)
def test_bearing_rig_outcomes_meet_bounds(rig_name, min_right_count):
    outcomes = scorecard.count_outcomes(rig_name)
    assert outcomes["right"] >= min_right_count
    assert outcomes.keys() <= {"right", "vague", "silent", "quiet"}


@pytest.mark.slow
def test_bearing_faults_without_geometry_are_unlocalized():
    outcomes = sum((scorecard.count_outcomes(n, False) for n in scorecard.BEARING_RIGS), Counter())
    assert outcomes.keys() <= {"vague", "silent", "quiet"}
    assert outcomes["vague"] >= 48


@pytest.mark.slow
def test_race_sums_name_both_defects():
    results = [r for rig in scorecard.SUMMED_RIGS for r in scorecard.score_race_sums(rig)]
    assert len(results) >= 50
    assert not [result for result in results if result.has_wrong_name]
    assert sum(result.has_both for result in results) >= 41


@pytest.mark.slow
@pytest.mark.parametrize(("rig_name", "recording_count"), [("helical", 20), ("spur", 4)])
def test_phm_unseen_load_is_anomalous_but_not_faulty(rig_name, recording_count):
    score = scorecard.score_unseen_load(rig_name)
    assert score.outcomes == {"quiet": recording_count}
    assert score.compute_percent("faulty") <= 2
    assert score.compute_percent("faulty", "anomalous") == 100


@pytest.mark.slow
def test_phm_faulty_outcomes_with_baseline_meet_bounds():
    helical, spur = map(scorecard.score_faulty_recordings, scorecard.PHM_RIGS)
    assert min(score.compute_percent("faulty", "anomalous") for score in (helical, spur)) >= 99
    assert spur.faults["idler_48t.eccentricity", True] >= 10
    outcomes = helical.outcomes + spur.outcomes
    assert outcomes.total() == 128
    assert outcomes["wrong"] <= 15
    assert outcomes["right"] >= 39


@pytest.mark.slow
def test_adi_outcomes_with_baseline_meet_bounds():
    outcomes = scorecard.score_adi().outcomes
    assert outcomes["wrong"] <= 2
    assert outcomes["right"] >= 34
    assert scorecard.score_adi({"imbalance"}).outcomes["right"] >= 17


@pytest.mark.slow
@pytest.mark.long
def test_phm_speed_estimates_are_within_half_a_percent_of_tachometer():
    errors = scorecard.compute_speed_errors()
    assert (len(errors), errors.count(None)) == (608, 0)
    assert max(errors) < 0.005


def test_evaluate_uses_speed_of_each_manifest_row():
    directory = DATA_DIRECTORY / "rigs/hit_built"
    command = ("evaluate", directory / "rig_1200.yaml", directory / "manifest.csv", "--json")
    (scores,) = parse_json_lines(run_cli(*command, "--witnesses", "physics").stdout)
    assert (scores["right"], scores["quiet"]) == (18, 3)


@pytest.mark.parametrize(
    ("bearing", "last_index", "mode"),
    [
        ("bearing1_1", 123, "outer_race"),
        ("bearing1_3", 158, "outer_race"),
        ("bearing1_5", 52, "defect"),
    ],
)
def test_xjtu_bearing_is_quiet_at_first_and_named_at_end_of_life(bearing, last_index, mode):
    directory = DATA_DIRECTORY / "rigs/xjtu_sy"
    config = load_config(directory / "rig_2100.yaml").machines[0]

    def list_faults(index):
        file = directory / bearing / f"{index:03}.flac"
        verdicts = filter_messages(run_pipeline(config.copy_with_files([file])), "verdict")
        return {fault for verdict in verdicts for fault in verdict["faults"]}

    assert list_faults(2) == set()
    assert list_faults(last_index) == {f"bearing.{mode}"}
