"""Encoding of a spectrum in at most 400 bytes, so that years of waterfall data can be stored."""

import numpy as np

from models.diagnosis.dsp.spectra import WideSpectrum
from models.diagnosis.dsp.transforms import to_decibels
from models.diagnosis.features.requirements import USABLE_BAND_FRACTION

# Stored journals depend on these.
EDGES_HZ = 5 * 2 ** (np.arange(401) / 32)
FLOOR_DB, STEP_DB = -110.0, 0.5  # dB re 1 g RMS


def encode_spectrum(spectrum: WideSpectrum, rate_hz: float) -> list[bytes]:
    """Encode each channel's maximum amplitude between adjacent `EDGES_HZ`, one byte per band."""
    edges_hz = EDGES_HZ[USABLE_BAND_FRACTION * rate_hz >= EDGES_HZ]
    bins = np.rint(edges_hz / spectrum.step_hz).astype(int)
    highest_g = np.maximum.reduceat(np.abs(spectrum.values[:, : bins[-1] + 1]), bins[:-1], axis=1)
    steps = np.rint((to_decibels(np.square(highest_g)) - FLOOR_DB) / STEP_DB)
    return [row.tobytes() for row in steps.clip(0, 255).astype(np.uint8)]


def decode_levels_db(encoded: bytes) -> list[float]:
    """Decode one channel's bytes to levels in dB re 1 g RMS."""
    return (FLOOR_DB + STEP_DB * np.frombuffer(encoded, np.uint8)).tolist()
