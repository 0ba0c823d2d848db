"""Vibration features and speed estimates, against closed-form values."""

import numpy as np
import pytest

from models.diagnosis.dsp.angle_profile import AngleProfile
from models.diagnosis.dsp.spectra import SegmentSpectra
from models.diagnosis.features.extractor import FeatureExtractor
from models.diagnosis.features.gears import compute_kurtosis
from models.diagnosis.features.levels import compute_overall_levels
from models.diagnosis.features.plan import AnalysisPlan
from models.diagnosis.features.requirements import USABLE_BAND_FRACTION
from models.diagnosis.parameters import DEFAULT_FEATURE_PARAMETERS
from models.diagnosis.rules.levels import LevelSettings, check_level_limits
from models.diagnosis.speed.tachometer import Tachometer
from models.diagnosis.speed.tracker import SpeedTracker
from models.diagnosis.trends.plot_data import compute_plot_data
from models.kinematics import Gearbox

RATE_HZ = 25_600
SPEED_HZ = 24.7
GEAR_PAIR = Gearbox(stages=[{"driver": "input", "driven": "output", "teeth": [31, 73]}])


def generate_sine(frequency_hz, seconds=1, rate_hz=RATE_HZ):
    return np.sin(2 * np.pi * frequency_hz * np.arange(seconds * rate_hz) / rate_hz)


def compute_spectra(signal, rate_hz=RATE_HZ, overlap=None):
    return SegmentSpectra(np.float32(signal[None]), rate_hz, 2600, overlap)


def compute_levels(signal, rate_hz=RATE_HZ):
    return compute_overall_levels(compute_spectra(signal, rate_hz), 1000)


def extract_features(signal, gearbox):
    """Return the features of the last segment of `signal`, at the constant speed `SPEED_HZ`."""
    max_frequency_hz = USABLE_BAND_FRACTION * RATE_HZ
    plan = AnalysisPlan(gearbox, ["x"], max_frequency_hz, DEFAULT_FEATURE_PARAMETERS)
    extractor = FeatureExtractor(plan)
    spectra = None
    for segment_index, part in enumerate(signal.reshape(-1, RATE_HZ)):
        times_s = np.array([-1.0, 2.0])
        spectra = compute_spectra(part, overlap=spectra and spectra.tail)
        angle_profile = AngleProfile(times_s, SPEED_HZ * (segment_index + times_s), SPEED_HZ)
        features = extractor.extract_features(spectra, [angle_profile], ())
    return features


@pytest.mark.parametrize("rate_hz", [3000, 20_480, 66_667])
@pytest.mark.parametrize("frequency_hz", [15.3, 80, 907])
def test_sine_levels_match_closed_form(rate_hz, frequency_hz):
    (levels,) = compute_levels(3 + 2 * generate_sine(frequency_hz, rate_hz=rate_hz), rate_hz)
    velocity_mm_s = np.sqrt(2) * 9806.65 / (2 * np.pi * frequency_hz)
    assert list(vars(levels).values()) == pytest.approx(
        [np.sqrt(2), 2, np.sqrt(2), 1.5, velocity_mm_s], rel=0.02
    )


@pytest.mark.parametrize("frequency_hz", [4, 1500, 6000])
def test_velocity_excludes_out_of_band_tones(frequency_hz):
    (levels,) = compute_levels(generate_sine(frequency_hz))
    assert levels.velocity_rms_mm_s < 0.02 * 9806.65 / (2 * np.pi * frequency_hz)


@pytest.mark.parametrize(
    ("velocity_mm_s", "zone", "severity"),
    [(1, "A", None), (2, "B", None), (3, "C", "warning"), (5, "D", "danger")],
)
def test_velocity_maps_to_iso_zone_and_severity(velocity_mm_s, zone, severity):
    settings = LevelSettings(iso_class="group2-rigid")
    (levels,) = compute_levels(
        velocity_mm_s * np.sqrt(2) * 2 * np.pi * 80 / 9806.65 * generate_sine(80)
    )
    assert settings.get_iso_zone(levels.velocity_rms_mm_s) == zone
    findings = check_level_limits({"x": levels}, settings)
    assert [finding.severity for finding in findings] == ([severity] if severity else [])


def test_modulated_mesh_features_match_closed_form():
    depth = 0.4
    mesh = generate_sine(31 * SPEED_HZ, 3) * (
        1 + depth * np.cos(2 * np.pi * 3 * SPEED_HZ * np.arange(3 * RATE_HZ) / RATE_HZ)
    )
    features = extract_features(mesh, GEAR_PAIR)
    values = {
        f"{gear}.{name}": value.item()
        for gear, plan in features.plan.gears.items()
        for name, value in features.averages[gear].compute_condition_indicators(plan).items()
    }
    assert values["input_31t.fm0"] == pytest.approx(2 * (1 + depth), rel=0.03)
    assert values["input_31t.sideband_ratio"] == pytest.approx(depth, rel=0.03)
    # The residual is a product of two sines, whose kurtosis is 1.5 squared.
    assert (values["input_31t.fm4"], values["input_31t.na4"]) == pytest.approx(
        (2.25, 2.25), rel=0.03
    )
    assert values["output_73t.sideband_ratio"] < 0.02


def test_na4_uses_reference_variance():
    assert compute_kurtosis(2 * generate_sine(50), variance=np.array(0.5)) == pytest.approx(
        1.5 * 2**4
    )


def test_shaft_harmonic_and_band_levels_match_amplitudes():
    features = extract_features(
        0.2 * generate_sine(SPEED_HZ, 2) + 0.02 * generate_sine(2 * SPEED_HZ, 2), GEAR_PAIR
    )
    lines_db = [features.shafts["input"].first_db.item(), features.shafts["input"].second_db.item()]
    assert lines_db == pytest.approx(10 * np.log10([0.02, 0.0002]), abs=0.1)
    assert (10 ** (features.bands.level_db / 10)).sum() == pytest.approx(0.0202, rel=0.02)


def test_envelope_yields_order_and_depth_of_slipping_line():
    gearbox = Gearbox(
        bearings=[{"name": "b", "orders": {"bpfo": 3.6, "bpfi": 5.4, "bsf": 2.35, "ftf": 0.4}}]
    )
    noise = np.random.default_rng(0).normal(size=4 * RATE_HZ)
    signal = noise * np.sqrt(1 + 0.6 * generate_sine(0.99 * 3.6 * SPEED_HZ, 4))
    lines = next(
        series for series in extract_features(signal, gearbox).series if series.defect.order == 3.6
    )
    assert lines.order.item() / 3.6 - 1 == pytest.approx(-0.01, abs=0.003)
    assert lines.depth_db.item() == pytest.approx(10 * np.log10(0.6**2 / 2), abs=1.5)
    envelope = compute_plot_data(np.float32(signal), RATE_HZ, {})["envelope"]
    assert envelope["x"][np.argmax(envelope["y"])] == pytest.approx(0.99 * 3.6 * SPEED_HZ, abs=0.3)


def track_pulses(pulses, pulses_per_rev=1):
    """Return the tachometer's `AngleProfile`, or None, for each second of `pulses`."""
    tachometer = Tachometer(pulses_per_rev, RATE_HZ)
    return [tachometer.track_pulses(np.float32(part)) for part in pulses.reshape(-1, RATE_HZ)]


@pytest.mark.parametrize(
    ("frequency_hz", "pulses_per_rev", "duty"),
    [(24.7, 1, 0.02), (24.7, 10, 0.5), (0.7, 1, 0.1), (0.7, 12, 0.9)],
)
def test_noisy_tachometer_yields_speed_and_angle(frequency_hz, pulses_per_rev, duty):
    revolutions = frequency_hz * np.arange(10 * RATE_HZ) / RATE_HZ
    noise = np.random.default_rng(0).normal(0, 0.15, len(revolutions))
    pulses = 5.0 * ((revolutions * pulses_per_rev + 0.3) % 1 < duty) + noise
    angle_profiles = track_pulses(pulses, pulses_per_rev)[6:]
    assert [angle_profile.speed_hz for angle_profile in angle_profiles] == pytest.approx(
        [frequency_hz] * 4, rel=1e-3
    )
    assert all(angle_profile.is_steady for angle_profile in angle_profiles)
    angles = [
        np.interp(0, angle_profile.times_s, angle_profile.revolutions)
        for angle_profile in angle_profiles
    ]
    assert np.diff(angles) == pytest.approx([frequency_hz] * 3, abs=0.01)


def test_tachometer_rejects_mains_hum_and_accepts_square_wave():
    assert track_pulses(0.3 * generate_sine(50, 2)) == [None] * 2
    assert track_pulses(np.sign(generate_sine(50, 2)))[1].speed_hz == pytest.approx(50, rel=1e-3)


def test_tachometer_without_pulses_yields_no_speed():
    assert track_pulses(np.zeros(3 * RATE_HZ)) == [None] * 3
    assert track_pulses(np.random.default_rng(0).normal(size=3 * RATE_HZ)) == [None] * 3


@pytest.mark.parametrize("nominal_rpm", [1420, 1482, 1550])
def test_nominal_speed_is_refined_from_mesh_frequency(nominal_rpm):
    signal = (
        generate_sine(31 * SPEED_HZ)
        + 0.3 * generate_sine(62 * SPEED_HZ)
        + np.random.default_rng(0).normal(size=RATE_HZ)
    )
    (angle_profile,) = (
        SpeedTracker(GEAR_PAIR, nominal_rpm).estimate_speeds(compute_spectra(signal)).angle_profiles
    )
    assert angle_profile.speed_hz == pytest.approx(SPEED_HZ, rel=1e-4)
