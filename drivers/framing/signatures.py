"""Finds the byte offset at which a stream's columns match their own recent statistics.

A change of vibration makes the columns differ from their history at every offset. Only lost bytes
make all of them differ at offset 0 and match at another.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

MIN_MISMATCH_RATIO = 3.0  # of the distance at offset 0 to the distance at the matching offset
MAX_SPECTRUM_DISTANCE = 4.0  # of a matching column, in units of its variance between windows
MAX_SPECTRUM_RESIDUAL = 0.15  # or this fraction of the distance at offset 0, as spectra drift
COST_TOLERANCE_BITS = 0.5  # per sample; offsets tie if the top byte of every sample is constant
MIN_DC_STEP = 4.0  # in standard deviations of the block means, which low frequencies raise
MAX_DC_RESIDUAL = 0.15  # at the matching offset, as a fraction of the step at offset 0
MAX_LOG_POWER_VARIANCE = 0.25  # 2 dB; a history that spans a start would match any spectrum
MAX_MAGNITUDE = 1e12  # keeps the squares of misaligned floats finite
LOG_POWER_VARIANCE = 1.64  # of the natural logarithm of one periodogram bin: pi**2 / 6


class Signature(NamedTuple):
    """The statistics of one window. Each array has the same leading axes, the last by column."""

    dc: np.ndarray
    dc_deviation: np.ndarray  # standard deviation of the block means
    log_power: np.ndarray  # has a further axis of frequency bins

    def select_offset(self, byte_offset: int) -> "Signature":
        return Signature(*(values[byte_offset] for values in self))


def compute_signature(samples: np.ndarray, resolution: float) -> Signature:
    """Return the signature of `samples`, shape (..., columns, blocks, frames), by Welch's method.

    `resolution` is the quantization step, which sets the floor of the spectrum.
    """
    samples = np.clip(np.nan_to_num(samples), -MAX_MAGNITUDE, MAX_MAGNITUDE).astype(np.float64)
    block_means = samples.mean(axis=-1)
    spectra = np.fft.rfft((samples - block_means[..., None]) * np.hanning(samples.shape[-1]))
    power = (spectra.real**2 + spectra.imag**2).mean(axis=-2) / samples.shape[-1]
    return Signature(
        block_means.mean(axis=-1), block_means.std(axis=-1), np.log(power + resolution**2 / 12)
    )


def find_frame_offset(
    current: Signature, history: Sequence[Signature], block_count: int, cost_gains_bits: np.ndarray
) -> int:
    """Return the number of bytes to skip so that `current` matches `history`, or 0 if none does.

    `current` has leading axes (byte offsets within a sample, columns). `cost_gains_bits` is how
    much cheaper to encode each byte offset is than offset 0.
    """
    size_bytes, column_count = current.dc.shape
    # Row k has the signature that the window would have after skipping k bytes.
    rotations, byte_offsets = np.divmod(np.arange(size_bytes * column_count), size_bytes)
    indices = byte_offsets[:, None], (rotations[:, None] + np.arange(column_count)) % column_count
    dc, dc_deviation, log_power = (values[indices] for values in current)
    past_dc, past_dc_deviation, past_log_power = map(np.array, zip(*history, strict=True))

    dc_errors = np.abs(dc - np.median(past_dc, axis=0))
    past_dc_noise = np.maximum(np.median(past_dc_deviation, axis=0), past_dc.std(axis=0))
    dc_noise = np.maximum(dc_deviation, past_dc_noise)
    dc_distances = dc_errors.max(axis=1)

    reference = np.median(past_log_power, axis=0)
    variance = np.maximum(
        np.minimum(past_log_power.var(axis=0).mean(axis=-1), MAX_LOG_POWER_VARIANCE),
        LOG_POWER_VARIANCE / block_count,
    ) * (1 + 1 / len(history))
    column_distances = ((log_power - reference) ** 2).mean(axis=-1) / variance
    distances = column_distances.mean(axis=1)

    # A byte shift mimics a 48 dB change of level, so it needs a lower cost or a close match.
    gains_bits = cost_gains_bits[byte_offsets]
    is_word_aligned = (byte_offsets == 0) | (gains_bits > COST_TOLERANCE_BITS)
    # DC offsets, such as gravity, identify the columns even while the vibration changes.
    matches_dc = (dc_distances < MAX_DC_RESIDUAL * dc_distances[0]) & (
        dc_distances[0] > MIN_DC_STEP * dc_noise.max(axis=1)
    )
    if (dc_errors[0] <= MIN_DC_STEP * dc_noise[0]).all():
        matches_dc[:] = False
    drift_tolerance = max(MAX_SPECTRUM_DISTANCE, MAX_SPECTRUM_RESIDUAL * distances[0])
    tolerances = np.where(is_word_aligned, drift_tolerance, MAX_SPECTRUM_DISTANCE)
    matches_spectrum = (
        (column_distances.max(axis=1) < tolerances)
        & (distances[0] > MIN_MISMATCH_RATIO * np.maximum(distances, 0.5))
        & (dc_errors <= dc_errors[0] + MIN_DC_STEP * dc_noise).all(axis=1)
    )
    matches = ((matches_dc & is_word_aligned) | matches_spectrum) & (
        gains_bits >= -COST_TOLERANCE_BITS
    )
    return int(np.where(matches, distances, np.inf).argmin())
