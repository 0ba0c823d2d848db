"""Sample rate estimation and gap detection from time columns."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise

import numpy as np

from drivers.source import Gap

DAY_S = 86_400
MAX_JUMP_COUNT = 50  # in the rows from which the rate is estimated
MIN_JUMP_TICKS = 4
RESTART_TOLERANCE_S = 0.05  # tolerance for the host's timestamp on each block


def unwrap_midnight(steps_s: np.ndarray) -> np.ndarray:
    """Correct the time steps at which a clock without a date wraps at midnight."""
    return np.where((steps_s > -DAY_S) & (steps_s < -DAY_S / 2), steps_s + DAY_S, steps_s)


def estimate_tick_s(steps_s: np.ndarray, step_s: float) -> float:
    """Estimate the tick of a coarse clock in seconds, or return 0.

    The tick is the step at which the sorted `steps_s` add up to half of the duration expected from
    the sample period `step_s`.
    """
    ordered_s = np.sort(steps_s[steps_s > -1])  # a clock that is set back is not a tick
    reached = np.cumsum(ordered_s) >= 0.5 * step_s * len(ordered_s)
    return float(ordered_s[reached.argmax()]) if reached.any() else 0.0


def estimate_rate_hz(times_s: np.ndarray) -> float | None:
    """Estimate the sample rate in Hz from `times_s` (n,), or None if they are irregular.

    Single steps may be rounded, so the estimate averages all steps except jumps. It is rounded to
    the fewest decimals that its uncertainty allows.
    """
    steps_s = unwrap_midnight(np.diff(times_s[np.isfinite(times_s)]))
    if (
        np.count_nonzero(steps_s == 0) > 0.02 * len(steps_s)
        and (ticks := np.flatnonzero(steps_s)).size
    ):
        steps_s = steps_s[ticks[0] + 1 : ticks[-1] + 1]  # only whole ticks of a coarse clock count
    if not len(steps_s):
        return None
    rising = steps_s[steps_s > 0]
    if len(rising) < 0.005 * len(steps_s) or np.mean(steps_s < 0) > 0.3:
        return None
    regular = steps_s[(steps_s >= 0) & (steps_s < 2.5 * np.median(rising))]
    # Rounding to a resolution close to the step doubles a step periodically.
    doubled = np.flatnonzero(regular > 1.5 * np.median(regular))
    if len(doubled) < 10 or np.ptp(np.diff(doubled)) > 2:
        rare = 0 < len(doubled) < 0.05 * len(regular)
        regular = regular[~_detect_jumps(regular, float((np.median if rare else np.mean)(regular)))]
    if (
        not regular.any()
        or np.count_nonzero(_detect_jumps(steps_s, float(regular.mean()))) > MAX_JUMP_COUNT
    ):
        return None
    rate_hz = 1 / regular.mean()
    uncertainty_hz = rate_hz * max(np.ptp(regular) / regular.sum(), 1e-7)
    rounded_hz = (round(float(rate_hz), digits) for digits in range(16))
    return next(
        (hz for hz in rounded_hz if hz and abs(hz - rate_hz) <= uncertainty_hz), float(rate_hz)
    )


def _detect_jumps(steps_s: np.ndarray, step_s: float) -> np.ndarray:
    """Return a mask of the steps that are negative, or longer than rounding explains."""
    limit_s = 1.5 * step_s
    long_s = steps_s[steps_s > limit_s]
    if len(long_s):
        shortest_s = steps_s.min()
        # The longest step may be the nominal one that opens a file.
        short_s = np.sort(steps_s[steps_s <= limit_s])[:-1]
        if np.mean(steps_s == 0) > 0.02:  # the column has fewer digits than the step needs
            limit_s = 1.5 * float(np.median(long_s))
        elif shortest_s > 0 and (
            np.mean(steps_s < 0.95 * step_s) > 0.02  # jitter, or coarse rounding
            or (short_s < 0.999 * step_s).all()  # doubled steps are expected
        ):
            limit_s = max(limit_s, 2.01 * shortest_s)
    return (steps_s > limit_s) | (steps_s < 0)


class GapFinder:
    """Splitter of a table's consecutive blocks at invalid rows and at jumps in time."""

    def __init__(self, rate_hz: float | None, tick_s: float = 0.0) -> None:
        """Set the expected rate. For a clock with tick `tick_s`, a jump must span several ticks."""
        self._tick_s = tick_s
        self._step_s = 1 / rate_hz if rate_hz else None
        self._row_count = 0
        self._last_time_s = np.nan

    def _compute_jump_mask(self, steps_s: np.ndarray, step_s: float) -> np.ndarray:
        if not self._tick_s:
            return _detect_jumps(steps_s, step_s)
        return np.abs(steps_s) > MIN_JUMP_TICKS * self._tick_s

    def split_block(
        self, samples: np.ndarray, times_s: np.ndarray | None
    ) -> Iterator[np.ndarray | Gap]:
        """Yield the valid runs of `samples` (channels, n) and the gaps between them."""
        count = samples.shape[1]
        is_valid = np.isfinite(samples).all(axis=0)
        jumps: dict[int, float] = {}
        if times_s is not None and self._step_s and count:
            is_valid &= np.isfinite(times_s)
            steps_s = unwrap_midnight(np.diff(times_s, prepend=self._last_time_s))
            steps_s[np.isnan(steps_s)] = self._step_s
            self._last_time_s = times_s[-1]
            jump_indices = np.flatnonzero(self._compute_jump_mask(steps_s, self._step_s))
            jumps = dict(
                zip(
                    jump_indices.tolist(),
                    (steps_s[jump_indices] - self._step_s).tolist(),
                    strict=True,
                )
            )
        boundaries = {
            0,
            count,
            *jumps,
            *(np.flatnonzero(is_valid[1:] != is_valid[:-1]) + 1).tolist(),
        }
        for first, end in pairwise(sorted(boundaries)):
            row = self._row_count + first + 1
            if first in jumps:
                yield Gap(
                    f"time jumps by {jumps[first]:.6g} s at data row {row:,}",
                    max(jumps[first], 0.0),
                )
            if is_valid[first]:
                yield samples[:, first:end]
            else:
                yield Gap(f"an empty or bad cell in data row {row:,}", lost_samples=end - first)
        self._row_count += count


def find_restart_gaps(starts: Sequence[tuple[int, float]], rate_hz: float | None) -> dict[int, Gap]:
    """Return the gaps between file segments, keyed by the index of the next sample.

    `starts` contains each segment's first sample index and start time in seconds.
    """
    # Some writers repeat the time of the first segment in all that follow.
    starts = [
        current
        for previous, current in pairwise([(0, np.nan), *starts])
        if current[1] != previous[1]
    ]
    gaps = {}
    for (first, start_s), (index, time_s) in pairwise(starts if rate_hz else ()):
        duration_s = (index - first) / (rate_hz or 1)
        if abs(jump_s := time_s - start_s - duration_s) > RESTART_TOLERANCE_S + 0.001 * duration_s:
            gaps[index] = Gap(f"time jumps by {jump_s:.6g} s at sample {index:,}", max(jump_s, 0.0))
    return gaps


def insert_gaps(blocks: Iterable[np.ndarray], gaps: dict[int, Gap]) -> Iterator[np.ndarray | Gap]:
    """Yield `blocks` (channels, n), inserting each gap before the sample index that is its key."""
    gap_indices, first = np.array(sorted(gaps), int), 0
    for block in blocks:
        end, offset = first + block.shape[1], 0
        for index in gap_indices[slice(*np.searchsorted(gap_indices, [first, end]))].tolist():
            if index > first + offset:
                yield block[:, offset : index - first]
            yield gaps[index]
            offset = index - first
        yield block[:, offset:]
        first = end
