"""The simulator's spectral lines, timeline and seeding."""

import numpy as np
import pytest
from scipy.signal import hilbert, periodogram
from scipy.stats import kurtosis

from drivers.simulator.damage import list_damages
from drivers.simulator.source import Simulator, SimulatorConfig
from drivers.source import Block, SourceBinding
from models.kinematics import Gearbox
from tests.support import RATE_HZ, make_simulator_source, simulate_samples

PLANETARY_SET = {"sun": 20, "planet": 30, "ring": 80, "planets": 4}


def make_gearbox(**stage):
    return Gearbox(stages=[{"driver": "input", "driven": "output", **stage}])


def simulate_x_axis(gearbox, faults):
    """Return 4 s of channel x at a constant 1500 rpm. `faults` maps names to severities."""
    settings = make_simulator_source(seconds=4, speed_wander=0, load_wander=0)
    config = SimulatorConfig(**settings | {"timeline": [{"at_s": 0, "faults": faults}]})
    events = Simulator(SourceBinding("m", config, None, gearbox=gearbox)).generate_events()
    return np.hstack([event.samples[0] for event in events if isinstance(event, Block)])


def measure_amplitude_g(signal, frequency_hz):
    """Return the peak amplitude of the line at exactly `frequency_hz`."""
    window = np.hanning(len(signal))
    phasor = np.exp(-2j * np.pi * frequency_hz * np.arange(len(signal)) / RATE_HZ)
    return 2 * abs((signal * window) @ phasor) / window.sum()


def find_peak_frequency_hz(signal, low_hz, high_hz):
    """Return the frequency of the periodogram's maximum between `low_hz` and `high_hz`."""
    frequencies, power = periodogram(signal, RATE_HZ, "hann")
    band = (frequencies > low_hz) & (frequencies < high_hz)
    return frequencies[band][power[band].argmax()]


def test_mesh_and_tachometer_frequencies_scale_with_speed():
    x, _, _, tach = simulate_samples(tach="tach", rpm=1200, speed_wander=0, pulses_per_rev=3)
    assert find_peak_frequency_hz(x, 500, 2000) == pytest.approx(20 * 36, abs=0.3)
    assert find_peak_frequency_hz(x, 100, 400) == pytest.approx(20 * 36 / 90 * 28, abs=0.3)
    assert find_peak_frequency_hz(tach, 1, 1000) == pytest.approx(60, abs=0.3)


@pytest.mark.parametrize(
    ("fault", "expected_hz"), [("outer_race", 35.72), ("inner_race", 54.28), ("ball", 46.43)]
)
def test_bearing_impact_rates_match_defect_frequencies(fault, expected_hz):
    spectrum = np.fft.rfft(simulate_samples([fault], speed_wander=0)[1])
    spectrum[: 4 * 3000] = 0
    assert find_peak_frequency_hz(np.abs(hilbert(np.fft.irfft(spectrum))), 20, 65) == pytest.approx(
        expected_hz, rel=0.01
    )


def test_timeline_ramps_fault_severity():
    z = simulate_samples(seconds=6, timeline=[{"at_s": 2, "ramp_s": 4, "faults": {"ball": 1}}])[2]
    segment_kurtosis = kurtosis(z.reshape(6, -1), axis=1)
    assert abs(segment_kurtosis[:2]).max() < 0.3
    assert 1 < segment_kurtosis[3] < segment_kurtosis[4] < segment_kurtosis[5]


def test_signal_is_deterministic_per_seed():
    assert np.array_equal(simulate_samples(seed=3), simulate_samples(seed=3))
    assert not np.array_equal(simulate_samples(seed=3), simulate_samples(seed=4))


@pytest.mark.parametrize(
    ("stage", "fault", "mesh_hz"),
    [
        ({"teeth": [23, 67]}, "input_23t/output_67t.wear", 575),
        ({"teeth": [2, 40]}, "input_2t/output_40t.wear", 50),
        ({"planetary": PLANETARY_SET}, "input_sun/input_planet/input_ring.wear", 400),
    ],
)
def test_wear_raises_higher_mesh_harmonics_more(stage, fault, mesh_hz):
    healthy, worn = (simulate_x_axis(make_gearbox(**stage), {fault: size}) for size in (0, 1))
    gains = [
        measure_amplitude_g(worn, harmonic * mesh_hz)
        / measure_amplitude_g(healthy, harmonic * mesh_hz)
        for harmonic in (1, 2, 3)
    ]
    assert gains == pytest.approx([10, 13, 16], rel=0.05)


def test_wear_leaves_other_mesh_unchanged():
    healthy, worn = (
        simulate_samples(faults, speed_wander=0)[0] for faults in ([], ["input_36t/idler_90t.wear"])
    )
    assert measure_amplitude_g(worn, 280) == pytest.approx(measure_amplitude_g(healthy, 280), 0.01)


@pytest.mark.parametrize(("teeth", "gear_index"), [((23, 67), 0), ((23, 67), 1), ((2, 40), 1)])
def test_eccentricity_modulates_mesh_at_own_shaft_rate(teeth, gear_index):
    gearbox = make_gearbox(teeth=teeth)
    gear, mate = gearbox.gears[gear_index], gearbox.gears[1 - gear_index]
    signal = simulate_x_axis(gearbox, {f"{gear.name}.eccentricity": 1})
    carrier, lower, upper, mate_sideband = (
        measure_amplitude_g(signal, 25 * (gear.mesh_order + offset))
        for offset in (0, -gear.rotation_order, gear.rotation_order, mate.rotation_order)
    )
    assert carrier == pytest.approx(0.16, rel=0.06)
    assert (lower + upper) / carrier == pytest.approx(0.63, abs=0.04)  # includes healthy runout
    assert (upper - lower) / carrier == pytest.approx(0.05, abs=0.02)  # the phase modulation
    assert mate_sideband < 0.06 * carrier


def test_two_start_worm_meshes_at_twice_shaft_speed():
    gearbox = make_gearbox(teeth=[2, 40])
    assert find_peak_frequency_hz(simulate_x_axis(gearbox, {}), 1, 1000) == pytest.approx(50)
    assert np.isfinite(simulate_x_axis(gearbox, dict.fromkeys(list_damages(gearbox), 4))).all()


def test_planetary_gears_and_belts_have_no_eccentricity_fault():
    for gearbox in (make_gearbox(planetary=PLANETARY_SET), make_gearbox(belt=[100, 200])):
        assert not [name for name in list_damages(gearbox) if name.endswith(".eccentricity")]


@pytest.mark.parametrize("rate_hz", [5000, RATE_HZ, 51200])
def test_lubrication_adds_stationary_high_frequency_noise_to_one_channel(rate_hz):
    healthy, faulty = (
        simulate_samples(faults, sample_rate_hz=rate_hz) for faults in ([], ["y.lubrication"])
    )
    assert np.array_equal(healthy[[0, 2]], faulty[[0, 2]])
    noise = faulty[1] - healthy[1]
    assert noise.std() == pytest.approx(0.25, rel=0.05)
    assert abs(kurtosis(noise)) < 0.15
    frequencies, power = periodogram(noise, rate_hz)
    assert power[frequencies < min(2000, rate_hz / 8)].sum() < 0.001 * power.sum()
    frequencies, power = periodogram(np.abs(hilbert(noise)), rate_hz)
    envelope_power = power[(frequencies > 1) & (frequencies < 300)]
    assert envelope_power.max() < 15 * envelope_power.mean()
