"""Speed estimation, and angle tracking from synchronous lines and sparse tachometer pulses."""

from dataclasses import replace

import numpy as np
import pytest

from edge.config import load_config
from edge.training.manifest import create_row_config, read_manifest
from models.diagnosis.dsp.spectra import SegmentSpectra
from models.diagnosis.parameters import DEFAULT_SPEED_PARAMETERS
from models.diagnosis.speed.tracker import SpeedTracker
from models.kinematics import Gearbox
from tests.support import DATA_DIRECTORY, filter_messages, requires_data
from tests.support.pipeline import (
    fit_baseline,
    get_raised_faults,
    load_machine,
    make_events,
    measure_segments,
    run_pipeline,
)
from tests.support.scorecard import read_samples
from tests.support.turbine import SHAFT_ORDERS, Turbine

RATE_HZ, SPEED_HZ = 8000, 28.7
PLANETARY_SET = {"sun": 20, "planet": 40, "ring": 100, "planets": 3}
GEARBOX = Gearbox(stages=[{"driver": "input", "driven": "carrier", "planetary": PLANETARY_SET}])
BEARING_ORDERS = {"bpfo": 3.58, "bpfi": 5.42, "bsf": 2.36, "ftf": 0.398}
BEARING_ONLY = Gearbox(bearings=[{"name": "bearing", "orders": BEARING_ORDERS}])
SIDEBAND_ORDER = 100 / 6 + 1 / 6  # the first upper carrier sideband of the mesh
SHAFT_LINES = {1: 0.5, 2: 0.3, 3: 0.3}  # amplitude in g, by order
TURBINE_DURATION_S = 40
TURBINE_STARTUP_S = 12  # three pulses at one per revolution, and one revolution to verify the line


def track_lines(*segments, parameters=DEFAULT_SPEED_PARAMETERS):
    """Return the angle profile of each segment, given as a dict of amplitude by order."""
    tracker, rng = SpeedTracker(GEARBOX, 1740.0, None, parameters), np.random.default_rng(0)
    profiles = []
    for index, lines in enumerate(segments):
        revolutions = SPEED_HZ * (index + np.arange(RATE_HZ) / RATE_HZ)
        signal = rng.normal(0, 0.3, RATE_HZ)
        for order, amplitude_g in lines.items():
            signal += amplitude_g * np.sin(2 * np.pi * order * revolutions)
        spectra = SegmentSpectra(np.float32([signal]), RATE_HZ, 2000)
        profiles += tracker.estimate_speeds(spectra).angle_profiles
    return profiles


def compute_angle_errors(turbine):
    """Return the fast shaft's RMS angle error in each steady segment after the startup.

    It is in revolutions, and includes any step from the previous segment.
    """
    events = turbine.generate_events(TURBINE_DURATION_S)
    contexts = measure_segments(load_machine(turbine.settings), events)
    times_s, errors = np.linspace(0, 1, 21), []
    for index in range(TURBINE_STARTUP_S + 1, TURBINE_DURATION_S):
        previous, current = contexts[index - 1].angle_profile, contexts[index].angle_profile
        if current.is_steady:
            tracked = current.interpolate_revolutions(times_s) - previous.interpolate_revolutions(1)
            expected = turbine.compute_revolutions(index + times_s)
            errors.append(np.sqrt(np.mean(np.square(tracked - expected + expected[0]))))
    return SHAFT_ORDERS["fast"] * np.array(errors)


def test_sideband_gives_angle_without_mesh_tone():
    (profile,) = track_lines(SHAFT_LINES | {SIDEBAND_ORDER: 0.1})
    assert profile.is_angle_known
    assert profile.speed_hz == pytest.approx(SPEED_HZ, rel=2e-4)


def test_shaft_harmonic_continues_lock_for_limited_time():
    harmonics = SHAFT_LINES | {9: 0.3}
    profiles = track_lines(harmonics | {SIDEBAND_ORDER: 0.1}, *[harmonics] * 11)
    assert [profile.is_angle_known for profile in profiles] == [True] * 10 + [False] * 2


@pytest.mark.parametrize(
    "lines",
    [
        pytest.param(dict.fromkeys(range(1, 13), 0.5), id="harmonics_of_any_machine"),
        pytest.param(SHAFT_LINES | {SIDEBAND_ORDER + 0.018: 1, 9: 0.5}, id="asynchronous_tone"),
        pytest.param(SHAFT_LINES | {500 / SPEED_HZ: 1, 350 / SPEED_HZ: 1}, id="mains_harmonics"),
    ],
)
def test_unconfirmed_lines_give_speed_but_not_angle(lines):
    (profile,) = track_lines(lines)
    assert profile.speed_hz == pytest.approx(SPEED_HZ, rel=2e-3)
    assert not profile.is_angle_known


def test_angle_is_unknown_above_max_mesh_phase_error():
    parameters = replace(DEFAULT_SPEED_PARAMETERS, max_mesh_phase_error=0.01)
    (profile,) = track_lines(SHAFT_LINES | {SIDEBAND_ORDER: 0.1}, parameters=parameters)
    assert not profile.is_angle_known


@requires_data
def test_first_stage_of_real_planetary_gearbox_is_evaluated():
    directory = DATA_DIRECTORY / "rigs" / "seu"
    config = load_config(directory / "rig.yaml").machines[0]
    for row in read_manifest(directory / "manifest.csv"):
        verdict = filter_messages(run_pipeline(create_row_config(config, row)), "verdict")[-1]
        assert not {"input_sun", "input_planet", "input_ring"} & set(verdict["unjudged"]), row


@pytest.mark.parametrize(
    "turbine",
    [
        Turbine("input", 1, 20),
        Turbine("input", 4, 60),
        Turbine("input", 4, 20, mesh_g=0),
        Turbine("input", 12, 20, mesh_g=0, mark_error=0.02),
        Turbine("input", 1, wander=0, mesh_g=0),
        Turbine("fast", 1, 20),
    ],
    ids=["one_pulse", "slow_wander", "no_mesh_tone", "uneven_marks", "constant", "fast_shaft"],
)
def test_fast_shaft_angle_is_accurate_at_wandering_speed(turbine):
    errors = compute_angle_errors(replace(turbine, impact_g=1.5))
    assert len(errors) == TURBINE_DURATION_S - TURBINE_STARTUP_S - 1
    assert errors.max() < (0.02 if turbine.mesh_g else 0.06)


def test_rapid_wander_is_either_tracked_or_unsteady():
    errors = compute_angle_errors(Turbine("input", 1, 5))
    assert len(errors) >= 8
    assert errors.max() < 0.05


def test_bearing_harmonics_do_not_replace_tachometer():
    # Bearing harmonics 3, 6 and 9 fit the fast mesh at a speed that is 4.5% too low.
    assert not len(compute_angle_errors(Turbine("input", 1, 20, impact_g=1.5, mesh_g=0)))


@pytest.mark.parametrize(("tach_shaft", "has_baseline"), [("input", False), ("fast", True)])
def test_constant_defect_at_wandering_speed_gives_one_alert(tach_shaft, has_baseline):
    turbine, baseline = Turbine(tach_shaft, impact_g=4), None
    if has_baseline:
        events = replace(turbine, impact_g=0, seed=1).generate_events(TURBINE_DURATION_S)
        baseline = fit_baseline(measure_segments(load_machine(turbine.settings), events))
    messages = run_pipeline(turbine.settings, turbine.generate_events(TURBINE_DURATION_S), baseline)
    fault = "fast_bearing.outer_race"
    alerts = [(alert["fault"], alert["event"]) for alert in filter_messages(messages, "alert")]
    assert alerts == [(fault, "raised")]
    verdicts = filter_messages(messages, "verdict")[TURBINE_STARTUP_S:]
    assert [verdict["faults"] for verdict in verdicts] == [[fault]] * len(verdicts)


def estimate_rpm(lines, rpm=None, plc_rpm=None, gearbox=BEARING_ONLY):
    """Return the speed found in one segment of `lines`, a dict of amplitude in g by Hz."""
    signal = np.random.default_rng(0).normal(0, 0.05, RATE_HZ)
    for hz, amplitude_g in lines.items():
        signal += amplitude_g * np.sin(2 * np.pi * hz * np.arange(RATE_HZ) / RATE_HZ)
    spectra = SegmentSpectra(np.float32([signal]), RATE_HZ, 2000)
    speeds = SpeedTracker(gearbox, rpm).estimate_speeds(spectra, plc_rpm=plc_rpm)
    return speeds.out_of_range_rpm or speeds.angle_profiles[0].rpm


def replay_rig(config_path, file, plc_rpm=None, teeth=None, **speed):
    """Return the verdicts and alerts of a shared recording, at another speed or with a stage."""
    path = DATA_DIRECTORY / config_path
    config = load_config(path).machines[0].copy_with_files([path.parent / file])
    stream_start, samples = read_samples(load_machine(config))
    stages = [{"driver": "input", "driven": "output", "teeth": teeth}] if teeth else []
    settings = {
        "name": config.name,
        "source": config.source,
        "speed": speed or None,
        "gearbox": {"stages": stages, "bearings": config.gearbox.bearings},
    }
    names = list(stream_start.names)
    if plc_rpm:
        settings["operating"] = {"rpm": {"modbus": "127.0.0.1", "holding_register": 0}}
        samples = np.tile(samples, 3)[:, : int(13 * stream_start.rate_hz)]  # over the alert's delay
        samples = np.vstack([samples, np.full(samples.shape[1], plc_rpm)])
        names.append("operating.rpm")
    messages = run_pipeline(settings, make_events(samples, stream_start.rate_hz, names))
    return filter_messages(messages, "verdict"), get_raised_faults(messages)


@requires_data
@pytest.mark.parametrize("file", ["ob1000_1.flac", "n1000_1.flac"])
def test_speed_does_not_alternate_with_half_the_speed_of_another_shaft(file):
    verdicts, faults = replay_rig("rigs/jnu/rig_n205_1000.yaml", file, rpm=1000)
    assert [verdict["rpm"] for verdict in verdicts] == pytest.approx([997] * len(verdicts), abs=6)
    assert faults == (["bearing.outer_race"] if file.startswith("ob") else [])


@requires_data
@pytest.mark.parametrize(
    ("config_path", "file", "rpm", "expected_rpm"),
    [
        ("rigs/jnu/rig_n205_1000.yaml", "ob1000_1.flac", [600, 1100], 997),
        ("cwru/rig.yaml", "OR021_237_3.mat", [600, 1780], 1720),
        ("rigs/xjtu_sy/rig_2100.yaml", "bearing1_3/157.flac", 2100, 2075),
    ],
)
def test_real_defect_harmonics_are_not_a_mesh(config_path, file, rpm, expected_rpm):
    verdicts, _ = replay_rig(config_path, file, teeth=[23, 67], rpm=rpm)
    speeds_rpm = [verdict["rpm"] for verdict in verdicts if verdict["rpm"]]
    assert speeds_rpm == pytest.approx([expected_rpm] * len(speeds_rpm), rel=0.025)
    assert sum(verdict["state"] != "unknown" for verdict in verdicts) >= 0.7 * len(verdicts)


def test_defect_harmonics_are_not_a_mesh_near_the_nominal_speed():
    stages = [{"driver": "input", "driven": "output", "teeth": [11, 40]}]
    gearbox = Gearbox(stages=stages, bearings=BEARING_ONLY.bearings)
    # Harmonics 3, 6 and 9 fit the mesh at a speed that is 2.4% too low.
    lines = {25: 0.05} | {25 * 3.58 * harmonic: 0.3 for harmonic in range(1, 11)}
    assert estimate_rpm(lines, 1500.0, gearbox=gearbox) == pytest.approx(1500, abs=3)


@requires_data
@pytest.mark.parametrize("divisor", [1, 2, 3])
def test_plc_speed_that_is_a_fraction_of_the_true_speed_is_contradicted(divisor):
    _, faults = replay_rig("cwru/rig.yaml", "OR007_130_0.mat", plc_rpm=1796 / divisor)
    expected = "outer_race" if divisor == 1 else "contradicted"
    assert [fault.partition(".")[2] for fault in faults] == [expected]


@requires_data
@pytest.mark.parametrize("file", ["OR8_600.flac", "IR8_600.flac"])
def test_plc_speed_of_a_shaft_with_only_even_harmonics_is_not_contradicted(file):
    verdicts, faults = replay_rig("rigs/hit_built/rig_600.yaml", file, plc_rpm=600)
    assert ("bearing.outer_race" if file.startswith("OR") else "bearing.inner_race") in faults
    assert "rpm.contradicted" not in faults
    assert sum(verdict["state"] == "unknown" for verdict in verdicts) <= 3


@pytest.mark.parametrize("speed", [{"rpm": 1500.0}, {"rpm": (900, 1500)}, {"plc_rpm": 1480}])
@pytest.mark.parametrize(
    "other_lines",
    [
        pytest.param({49.5: 1}, id="neighbor"),
        pytest.param({49.5: 1, 99: 0.3}, id="neighbor_with_harmonic"),
        pytest.param({99.4: 1, 198.8: 0.3}, id="twice_drive_frequency"),
    ],
)
def test_tone_beside_an_even_harmonic_does_not_shift_the_speed(other_lines, speed):
    lines = {1480 / 60: 0.1, 2 * 1480 / 60: 0.03, 3 * 1480 / 60: 0.03}
    assert estimate_rpm(lines | other_lines, **speed) == pytest.approx(1480, abs=1.5)
