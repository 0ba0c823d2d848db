"""The shaft angle between tachometer pulses that are too sparse for linear interpolation."""

import numpy as np

POLYNOMIAL_DEGREES = (1, 2, 3)
TESTED_PULSE_COUNT = 4
REQUIRED_PULSE_COUNT = POLYNOMIAL_DEGREES[-1] + 1 + TESTED_PULSE_COUNT  # for every degree and test
MAX_AVERAGED_REVOLUTIONS = 50


class MarkSpacings:
    """Estimates the spacing of a tachometer's marks, which is never exactly even."""

    def __init__(self, mark_count: int) -> None:
        self._fractions = np.full(mark_count, 1 / mark_count)  # of a revolution, after each mark
        self._counts = np.zeros(mark_count)

    def add_pulses(self, edges_s: np.ndarray, first_index: int, new_count: int) -> None:
        """Update the averages with the last `new_count` of `edges_s`.

        `first_index` is the pulse number of `edges_s[0]`. Each interval is compared with the
        revolution that is centered on it, which cancels a constant acceleration.
        """
        mark_count = len(self._fractions)
        for end in range(max(mark_count, len(edges_s) - new_count), len(edges_s)):
            middle = end - mark_count + (mark_count - 1) // 2
            interval_s = edges_s[middle + 1] - edges_s[middle]
            fraction = interval_s / (edges_s[end] - edges_s[end - mark_count])
            mark = (first_index + middle) % mark_count
            self._counts[mark] = min(self._counts[mark] + 1, MAX_AVERAGED_REVOLUTIONS)
            self._fractions[mark] += (fraction - self._fractions[mark]) / self._counts[mark]

    def compute_offsets(self, pulse_indices: np.ndarray) -> np.ndarray:
        """Return each pulse's zero-mean deviation from an even spacing, in mark spacings."""
        deviations = self._fractions / self._fractions.mean() - 1
        offsets = np.cumsum(deviations) - deviations
        return (offsets - offsets.mean())[pulse_indices % len(offsets)]


def extrapolate_angle(
    edges_s: np.ndarray, revolutions: np.ndarray, new_count: int, times_s: np.ndarray
) -> tuple[np.ndarray, float]:
    """Fit a polynomial to the latest pulses, of which `new_count` are in this segment.

    `revolutions` holds alternative angles of the pulses at `edges_s`, shaped (pulses,
    alternatives). The alternative and the degree are those that best predict each of the latest
    pulses from the pulses before it.

    Return the revolutions at `times_s`, and the largest error of those predictions.
    """
    count = len(edges_s)
    best_revolutions, min_error = np.empty(0), np.inf
    for degree in POLYNOMIAL_DEGREES:
        # One fit ends before each tested pulse, and the final one includes all pulses.
        ends = np.arange(max(degree + 1, count - TESTED_PULSE_COUNT), count + 1)
        if degree > 1 and len(ends) < 3:
            break  # a single test may succeed by chance
        indices = ends[:, None] + np.arange(-degree - max(1, new_count), 0)
        origins_s, origins = edges_s[ends - 1, None], revolutions[ends - 1, None]
        powers = np.arange(degree + 1)
        design = (edges_s[indices.clip(0)] - origins_s)[..., None] ** powers
        design *= (indices >= 0)[..., None]
        coefficients = np.linalg.solve(
            design.swapaxes(1, 2) @ design,
            design.swapaxes(1, 2) @ (revolutions[indices.clip(0)] - origins),
        )
        coefficients[:, :1] += origins
        tested = (edges_s[ends[:-1], None] - origins_s[:-1])[..., None] ** powers
        errors = np.abs((tested @ coefficients[:-1])[:, 0] - revolutions[ends[:-1]]).max(axis=0)
        fitted = (times_s[:, None] - edges_s[-1]) ** powers @ coefficients[-1, :, errors.argmin()]
        # A stopping shaft must not be extrapolated into reverse.
        if errors.min() < min_error and np.diff(fitted).min() > 0:
            best_revolutions, min_error = fitted, float(errors.min())
    return best_revolutions, min_error
