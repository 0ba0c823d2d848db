"""The waveform of a simulated spectral line."""

import numpy as np


def compute_cosine(revolutions: np.ndarray) -> np.ndarray:
    """Return the float32 cosine of an angle in revolutions."""
    # Remove whole revolutions in float64, so that the fast float32 cosine stays accurate.
    return np.cos((revolutions - np.floor(revolutions)).astype(np.float32) * np.float32(2 * np.pi))
