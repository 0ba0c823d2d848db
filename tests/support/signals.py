"""A healthy baseline of the simulated gearbox, and disturbances to add to its signals."""

from functools import cache

import numpy as np

from tests.support import RATE_HZ, filter_messages, make_physics_machine
from tests.support.pipeline import fit_baseline, load_machine, measure_segments

NOMINAL_SPEED = {"rpm": 1500}
TACH_SPEED = {"tach": "tach"}
OUTER_RACE = "idler_bearing.outer_race"


@cache
def fit_healthy_baseline(**source):
    """Return a cached baseline, fitted on 90 s of the healthy simulated gearbox."""
    return fit_baseline(
        measure_segments(load_machine(make_physics_machine(seconds=90, seed=1, **source)))
    )


def make_time_slice(from_s, to_s=None):
    """Return the sample slice between two times in seconds."""
    return slice(round(from_s * RATE_HZ), to_s and round(to_s * RATE_HZ))


def generate_tone(samples, frequency_hz, rms_g):
    """Return a sine with an RMS acceleration of `rms_g`, as long as `samples`."""
    return (
        np.sqrt(2)
        * rms_g
        * np.sin(2 * np.pi * frequency_hz * np.arange(samples.shape[-1]) / RATE_HZ)
    )


def generate_velocity_tone(samples, frequency_hz, velocity_mm_s):
    """Return an acceleration sine in g with an RMS velocity of `velocity_mm_s`."""
    return generate_tone(samples, frequency_hz, velocity_mm_s * 2 * np.pi * frequency_hz / 9806.65)


def add_transient(signal, at_s, peak_g):
    """Add a decaying 900 Hz transient to `signal` in place."""
    times_s = np.arange(RATE_HZ // 10) / RATE_HZ
    signal[make_time_slice(at_s)][: len(times_s)] += (
        peak_g * np.exp(-times_s / 0.02) * np.cos(2 * np.pi * 900 * times_s)
    )


def get_alert_events(messages, **fields):
    """Return the (event, fault) pair of each alert message that matches `fields`."""
    return [(a["event"], a["fault"]) for a in filter_messages(messages, "alert", **fields)]
