"""The vibration of an induction motor, its drive and the named frequencies of a machine."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import scipy

from drivers.simulator.tones import compute_cosine
from models.known_sources import MOTOR, Motor, NamedFrequency

MM_S2_PER_G = 9806.65
MAX_FREQUENCY_FRACTION = 0.45  # of the sample rate
SOURCE_SHAPE = (1.0, 0.6, 0.3)  # on x, y and z
# Each pair is the RMS level when healthy, and what a severity of 1 adds to it.
DRIVE_LINE_MM_S = (0.3, 7.7)
ROTOR_BAR_SIDEBAND_G = (0.004, 0.06)
NAMED_LINE_MM_S = (0.5, 7.5)
NAMED_BAND_G = (0.01, 0.3)
NEIGHBOR_MM_S = 3.0
ROTOR_BAR_PASS_G = 0.02
# Above this frequency, a named line has a constant acceleration instead of a constant velocity.
CORNER_HZ = 100.0
PWM_TONES_G = {-4: 0.02, -2: 0.04, 2: 0.04, 4: 0.02}  # by multiple of the drive frequency
PWM_NOISE_G = 0.06
PWM_BAND = (0.8, 1.2)  # of the carrier frequency
PWM_MODULATION_DEPTH = 0.7
NEIGHBOR_RAMP_S = 2.0


@dataclass(frozen=True)
class KnownSources:
    """The constant parameters of a simulated motor and of the named frequencies."""

    motor: Motor | None
    frequencies: tuple[NamedFrequency, ...]
    motor_slip: float  # at a load of 0.5
    pwm_carrier_hz: float  # 0 for a motor on mains
    neighbor_period_s: float


class KnownSourceGenerator:
    """Signal generator whose time, drive phase and filter states carry over between blocks."""

    def __init__(self, sources: KnownSources, rate_hz: float, seed: int) -> None:
        self._sources, self._rate_hz = sources, rate_hz
        self._max_frequency_hz = MAX_FREQUENCY_FRACTION * rate_hz
        # A separate generator, so that these sources change no other component.
        self._random = np.random.default_rng([seed, 3])
        self._drive_cycles = np.array([self._random.uniform()])
        self._times_s = np.array([-1 / rate_hz])
        self._filters: dict[str, tuple[np.ndarray, np.ndarray]] = {}  # sections and state, by part

    def render_block(
        self,
        shafts: Mapping[str, tuple[np.ndarray, np.ndarray]],
        load: float,
        severities: Mapping[str, float],
    ) -> np.ndarray:
        """Return the acceleration (3, n) in g.

        `shafts` has each shaft's angle in revolutions and speed in Hz at each sample, the input
        shaft first. `severities` is keyed by the name of the motor or of a frequency.
        """
        revolutions, speed_hz = next(iter(shafts.values()))
        self._times_s = self._times_s[-1] + np.arange(1, len(speed_hz) + 1) / self._rate_hz
        signal = np.zeros(len(speed_hz))
        if self._sources.motor:
            signal += self._render_motor(revolutions, speed_hz, load, severities.get(MOTOR, 0.0))
        for entry in self._sources.frequencies:
            if not _is_neighbor(entry):
                signal += self._render_entry(
                    entry, *shafts[entry.shaft], severities.get(entry.name, 0.0)
                )
        signal *= speed_hz.clip(0, 1)  # fades out below 60 rpm
        for entry in filter(_is_neighbor, self._sources.frequencies):
            signal += self._render_neighbor(entry.hz or 0, severities.get(entry.name, 0.0))
        return np.outer(SOURCE_SHAPE, signal)

    def _render_motor(
        self, revolutions: np.ndarray, speed_hz: np.ndarray, load: float, severity: float
    ) -> np.ndarray:
        """Return the line at twice the drive frequency, the rotor-bar lines and the PWM noise."""
        motor = self._sources.motor
        assert motor
        slip = self._sources.motor_slip * (0.5 + load)
        drive_hz = speed_hz * motor.poles / 2 / (1 - slip)
        self._drive_cycles = cycles = self._drive_cycles[-1] + np.cumsum(drive_hz / self._rate_hz)
        line_hz = 2 * float(drive_hz.mean())
        line_g = _convert_to_g(_compute_level(DRIVE_LINE_MM_S, severity), line_hz)
        signal = self._render_tone(2 * cycles, line_hz, line_g)
        if bars := motor.rotor_bars:
            sideband_g = _compute_level(ROTOR_BAR_SIDEBAND_G, severity)
            for index, rms_g in ((-1, sideband_g), (0, ROTOR_BAR_PASS_G), (1, sideband_g)):
                frequency_hz = bars * float(speed_hz.mean()) + index * line_hz
                signal += self._render_tone(
                    bars * revolutions + 2 * index * cycles, frequency_hz, rms_g
                )
        if carrier_hz := self._sources.pwm_carrier_hz:
            for multiple, rms_g in PWM_TONES_G.items():
                frequency_hz = carrier_hz + multiple * line_hz / 2
                signal += self._render_tone(
                    carrier_hz * self._times_s + multiple * cycles, frequency_hz, rms_g
                )
            noise = self._generate_band_noise(MOTOR, *np.multiply(PWM_BAND, carrier_hz))
            signal += PWM_NOISE_G * noise * (1 + PWM_MODULATION_DEPTH * compute_cosine(2 * cycles))
        return signal

    def _render_entry(
        self, entry: NamedFrequency, revolutions: np.ndarray, speed_hz: np.ndarray, severity: float
    ) -> np.ndarray:
        """Return a band's noise, or a line with a second harmonic of a quarter of its size."""
        if entry.band_hz:
            noise = self._generate_band_noise(entry.name, *entry.band_hz)
            return _compute_level(NAMED_BAND_G, severity) * noise
        if entry.order:
            cycles, line_hz = entry.order * revolutions, entry.order * float(speed_hz.mean())
        else:
            cycles, line_hz = (entry.hz or 0) * self._times_s, entry.hz or 0
        rms_g = _convert_to_g(_compute_level(NAMED_LINE_MM_S, severity), min(line_hz, CORNER_HZ))
        return self._render_tone(cycles, line_hz, rms_g) + self._render_tone(
            2 * cycles, 2 * line_hz, rms_g / 4
        )

    def _render_neighbor(self, line_hz: float, severity: float) -> np.ndarray:
        """Return the line of a machine that runs during the first half of each period."""
        velocity_mm_s = NEIGHBOR_MM_S + severity * NAMED_LINE_MM_S[1]
        rms_g = _convert_to_g(velocity_mm_s, min(line_hz, CORNER_HZ))
        tone = self._render_tone(line_hz * self._times_s, line_hz, rms_g)
        if not (period_s := self._sources.neighbor_period_s):
            return tone
        elapsed_s = self._times_s % period_s
        return tone * (np.minimum(elapsed_s, period_s / 2 - elapsed_s) / NEIGHBOR_RAMP_S).clip(0, 1)

    def _render_tone(self, cycles: np.ndarray, frequency_hz: float, rms_g: float) -> np.ndarray:
        """Return a tone with the phase `cycles`, or zeros if `frequency_hz` is out of band."""
        if abs(frequency_hz) >= self._max_frequency_hz:
            return np.zeros(len(cycles), np.float32)
        return 2**0.5 * rms_g * compute_cosine(cycles)

    def _generate_band_noise(self, part: str, low_hz: float, high_hz: float) -> np.ndarray:
        """Return Gaussian noise with an RMS of about 1, or zeros if `low_hz` is out of band."""
        low_hz, high_hz = max(low_hz, 1.0), min(high_hz, self._max_frequency_hz)
        if low_hz >= high_hz:
            return np.zeros(len(self._times_s))
        if part not in self._filters:
            sections = scipy.signal.butter(
                4, (low_hz, high_hz), "bandpass", output="sos", fs=self._rate_hz
            )
            self._filters[part] = sections, np.zeros((len(sections), 2))
        sections, state = self._filters[part]
        noise, state[:] = scipy.signal.sosfilt(
            sections, self._random.standard_normal(len(self._times_s)), zi=state
        )
        return noise * np.sqrt(self._rate_hz / 2 / (high_hz - low_hz))


def _is_neighbor(entry: NamedFrequency) -> bool:
    return bool(entry.hz and entry.ignore)


def _compute_level(levels: tuple[float, float], severity: float) -> float:
    return levels[0] + severity * levels[1]


def _convert_to_g(velocity_mm_s: float, frequency_hz: float) -> float:
    return velocity_mm_s * 2 * np.pi * frequency_hz / MM_S2_PER_G
