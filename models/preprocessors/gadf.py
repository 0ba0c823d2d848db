"""CS-LAMRNet's preprocessor: compressed sensing, then the polar encoding of a GADF image.

The Gramian angular difference field (GADF) itself is one matrix product. The network computes it,
which keeps the input a hundred times smaller.
"""

from functools import cache
from typing import ClassVar

import msgspec
import numpy as np
import scipy

from models.windows import split_into_batches

MEASURED_FRACTION = 0.5
ITERATIONS = 10
NOISE_FLOOR = 3.0  # times the mean absolute residual: 2.4 standard deviations of Gaussian noise


@cache
def create_measurement_mask(length: int) -> np.ndarray:
    """Return the measurement matrix as a float32 mask of shape (length,).

    It selects random rows of the identity matrix, which are incoherent with the DCT basis.
    """
    # RandomState's stream is frozen across NumPy releases, and stored bundles depend on it.
    is_measured = np.random.RandomState(0).permutation(length) < MEASURED_FRACTION * length
    return is_measured.astype(np.float32)


def reconstruct_signals(signals: np.ndarray, iterations: int = ITERATIONS) -> np.ndarray:
    """Reconstruct DCT-sparse `signals` (..., length) from their measured samples alone.

    Uses iterative hard thresholding. The threshold decays from the largest coefficient to the noise
    floor of the residual, so noise is rejected and a sparse signal is recovered completely.
    """
    step = create_measurement_mask(signals.shape[-1]) * np.float32(1.5)
    estimate = np.zeros_like(signals)
    coefficients = np.zeros_like(signals)
    for iteration in range(iterations):
        update = scipy.fft.dct((signals - estimate) * step, norm="ortho", overwrite_x=True)
        coefficients += update
        magnitudes = np.abs(coefficients)
        if iteration == 0:
            ceiling = magnitudes.max(axis=-1, keepdims=True)
        ceiling = ceiling * np.float32(0.6)
        floor = NOISE_FLOOR * np.abs(update).mean(axis=-1, keepdims=True)
        coefficients *= magnitudes > np.maximum(ceiling, floor)
        estimate = scipy.fft.idct(coefficients, norm="ortho")
    return estimate


def encode_polar(signals: np.ndarray, point_count: int) -> np.ndarray:
    """Encode `signals` (..., length) as the sine and cosine of an angle: (..., 2, point_count).

    Each signal is reduced to `point_count` block means and scaled to [-1, 1], which is the cosine.
    """
    edges = np.linspace(0, signals.shape[-1], point_count + 1).astype(int)
    series = np.add.reduceat(signals, edges[:-1], axis=-1) / np.diff(edges).astype(np.float32)
    low, high = series.min(axis=-1, keepdims=True), series.max(axis=-1, keepdims=True)
    cosine = ((2 * series - high - low) / np.maximum(high - low, np.float32(1e-20))).clip(-1, 1)
    return np.stack([np.sqrt(1 - cosine**2), cosine], axis=-2)


class GadfPreprocessor(msgspec.Struct, frozen=True, tag_field="type", tag="gadf"):
    """Encodes each window in polar form, optionally after compressed sensing."""

    averages_windows: ClassVar[bool] = False

    point_count: int = msgspec.field(name="points")
    compressed_sensing: bool = msgspec.field(name="compressed_sensing")

    def transform_windows(self, windows: np.ndarray) -> np.ndarray:
        """Return one input per window, shaped (count, channels, 2, point_count)."""
        return np.concatenate(
            [self._encode_batch(signals) for signals in split_into_batches(windows)]
        )

    def transform_aggregate(self, windows: np.ndarray) -> np.ndarray:
        """Return one input per window, because this encoding cannot be averaged."""
        return self.transform_windows(windows)

    def _encode_batch(self, signals: np.ndarray) -> np.ndarray:
        signals = signals - signals.mean(axis=-1, keepdims=True)
        return encode_polar(
            reconstruct_signals(signals) if self.compressed_sensing else signals, self.point_count
        )
