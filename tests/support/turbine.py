"""A wind turbine's gearbox at a wandering speed, generated independently of the simulator."""

from dataclasses import dataclass

import numpy as np
import scipy

from tests.support.pipeline import make_events

RATE_HZ = 12_800
ROTOR_HZ = 0.25
PLANETARY_MESH_ORDER = 99  # of the rotor, like the orders below
SHAFT_ORDERS = {"input": 1.0, "sun": 1 + 99 / 21}
SHAFT_ORDERS["middle"] = SHAFT_ORDERS["sun"] * 82 / 23
SHAFT_ORDERS["fast"] = SHAFT_ORDERS["middle"] * 103 / 21
MESH_ORDERS = (PLANETARY_MESH_ORDER, 82 * SHAFT_ORDERS["sun"], 21 * SHAFT_ORDERS["fast"])
BEARING_ORDERS = {"bpfo": 6.72, "bpfi": 9.28, "bsf": 3.05, "ftf": 0.42}
GEARBOX = {
    "stages": [
        {
            "driver": "input",
            "driven": "sun",
            "planetary": {"sun": 21, "planet": 39, "ring": 99, "planets": 3, "driver": "carrier"},
        },
        {"driver": "sun", "driven": "middle", "teeth": [82, 23]},
        {"driver": "middle", "driven": "fast", "teeth": [103, 21]},
    ],
    "bearings": [{"name": "fast_bearing", "shaft": "fast", "orders": BEARING_ORDERS}],
}


@dataclass(frozen=True)
class Turbine:
    """One run with a constant outer-race defect on the fast shaft, or none if `impact_g` is 0."""

    tach_shaft: str = "input"
    pulses_per_rev: int = 1
    wander_period_s: float = 20.0
    wander: float = 0.05  # the maximum relative deviation of the speed
    impact_g: float = 0.0
    mesh_g: float = 0.3
    mark_error: float = 0.0  # the standard deviation of the mark positions, in mark spacings
    seed: int = 0

    @property
    def settings(self):
        """Return the machine settings. The source is a placeholder for `generate_events`."""
        speed = {"tach": "tach", "shaft": self.tach_shaft, "pulses_per_rev": self.pulses_per_rev}
        source = {"type": "replay", "files": "turbine.wav", "channels": {"x": 1, "tach": 2}}
        return {"name": "turbine", "source": source, "speed": speed, "gearbox": GEARBOX}

    def compute_revolutions(self, times_s):
        """Return the rotor's true angle. Its speed is the sum of two incommensurate sinusoids."""
        revolutions = times_s + 0.1
        for fraction, period_s in ((0.8, self.wander_period_s), (0.2, 0.61 * self.wander_period_s)):
            rate = 2 * np.pi / period_s
            revolutions += fraction * self.wander / rate * np.sin(rate * times_s + self.seed)
        return ROTOR_HZ * revolutions

    def generate_events(self, duration_s):
        """Return the source events of the accelerometer `x` and the tachometer `tach`."""
        rng = np.random.default_rng(self.seed)
        revolutions = self.compute_revolutions(np.arange(duration_s * RATE_HZ) / RATE_HZ)
        signal = rng.normal(0, 0.1, len(revolutions))
        tones = [(SHAFT_ORDERS["fast"], 0.01)] + [
            (harmonic * order, gain * self.mesh_g / harmonic**2)
            for order, gain in zip(MESH_ORDERS, (0.1, 0.5, 1), strict=True)
            for harmonic in (1, 2)
        ]
        for order, amplitude_g in tones:
            signal += amplitude_g * np.sin(np.float32(2 * np.pi * (order * revolutions % 1)))
        # The rolling elements slip by 0.5% on average, with a random walk of their spacing.
        passes = 0.995 * BEARING_ORDERS["bpfo"] * SHAFT_ORDERS["fast"] * revolutions
        impacts = passes[0] + np.cumsum(rng.normal(1, 0.005, int(passes[-1] - passes[0])))
        impulses = np.zeros(len(signal) + 1)
        impulses[np.searchsorted(passes, impacts)] = rng.normal(1, 0.1, len(impacts))
        pole = np.exp((-900 + 2j * np.pi * 3700) / RATE_HZ)
        signal += self.impact_g * scipy.signal.lfilter([1], [1, -pole], impulses[:-1]).real
        marks = self.pulses_per_rev * SHAFT_ORDERS[self.tach_shaft] * revolutions
        offsets = 0.25 + rng.normal(0, self.mark_error, self.pulses_per_rev)
        position = marks % 1 - offsets[marks.astype(int) % self.pulses_per_rev]
        pulses = 5.0 * ((position > 0) & (position < 0.3)) + rng.normal(0, 0.05, len(signal))
        return make_events(np.stack([signal, pulses]), RATE_HZ, ("x", "tach"))
