"""Interpolation of invalid samples, so that the valid ones around them can be analyzed."""

import numpy as np
import scipy

from models.diagnosis.dsp.transforms import get_hann_window

AUTOREGRESSIVE_ORDER = 48
ITERATION_COUNT = 3  # the first model is fitted with zeros in the gaps, which raise its noise floor


def interpolate_linearly(signal: np.ndarray, is_valid: np.ndarray) -> np.ndarray:
    """Return `signal` with each sample outside `is_valid` on the line between its neighbors."""
    return np.interp(np.arange(len(signal)), np.flatnonzero(is_valid), signal[is_valid])


def interpolate_autoregressively(signal: np.ndarray, is_valid: np.ndarray) -> np.ndarray:
    """Return `signal` with each sample outside `is_valid` replaced by its least-squares estimate.

    This is the method of Janssen, Veldhuis and Vries (1986). It minimizes the prediction error of
    an autoregressive model, so a gap adds no impact to a low-level band, and a long gap decays to
    the mean instead of adding velocity.
    """
    order, missing = AUTOREGRESSIVE_ORDER, np.flatnonzero(~is_valid)
    mean = signal[is_valid].mean(dtype=float)
    known = np.where(is_valid, signal, mean).astype(float) - mean
    restored = known.copy()
    if not known.any() or len(signal) <= 2 * order:
        return restored + mean
    # The lags between the missing samples, in the lower banded form of the normal equations.
    padded = np.pad(missing, (0, order), constant_values=len(signal) + order)
    lags = np.array([padded[shift:][: len(missing)] - missing for shift in range(order + 1)])
    lags = lags[: len(missing)].clip(max=order + 1)
    for _ in range(ITERATION_COUNT):
        error_filter = _fit_prediction_error_filter(restored, order)
        kernel = np.correlate(error_filter, error_filter, "full")
        restored[missing] = scipy.linalg.solveh_banded(
            np.append(kernel[order:], 0)[lags],
            -np.convolve(known, kernel, "same")[missing],
            lower=True,
        )
    return restored + mean


def _fit_prediction_error_filter(signal: np.ndarray, order: int) -> np.ndarray:
    """Return the `order` + 1 taps that whiten `signal`, from the Yule-Walker equations."""
    windowed = signal * get_hann_window(len(signal))
    correlation = np.array([windowed[lag:] @ windowed[: -lag or None] for lag in range(order + 1)])
    # A floor at -80 dB keeps the equations of a noise-free signal well conditioned.
    correlation[0] = correlation[0] * (1 + 1e-8) + 1e-30
    return np.append(1, -scipy.linalg.solve_toeplitz(correlation[:-1], correlation[1:]))
