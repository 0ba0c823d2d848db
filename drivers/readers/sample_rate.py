"""Resolves a file's sample rate from its time column, its declared rate and the config."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from drivers.readers.time_column import (
    DAY_S,
    MIN_JUMP_TICKS,
    GapFinder,
    estimate_rate_hz,
    estimate_tick_s,
    unwrap_midnight,
)
from drivers.source import MAX_RATE_HZ, MIN_RATE_HZ, Gap, is_same_rate

TIME_NAME = re.compile(
    r"(?i)((elapsed|rel|relative|sample|date|chip|host|device|unix|epoch)[ _./]?)?"
    r"(t|times?|time[ _]?stamps?|zeit|temps|tiempo|seconds|sec|millis|micros|x_value)"
    r"([ _](s|ms|us|ns|sec|elapsed))?"
)
FREQUENCY_NAME = re.compile(r"(?i)f|freq\w*([ _](bin|hz))?")
TIME_UNIT_NAMES = {1.0: "seconds", 1e-3: "milliseconds", 1e-6: "microseconds", 1e-9: "nanoseconds"}
EPOCH_RANGE_S = (1e9, 4e9)  # 2001 to 2096
SPREADSHEET_EPOCH_DAY = 25_569
MAX_PLAUSIBLE_RATE_HZ = 110_000  # for an accelerometer
COARSE_CLOCK_TOLERANCE = 0.03
TimedBlock = tuple[np.ndarray, np.ndarray | None]  # (samples, timestamps if there are any)


class TimingCode(Enum):
    """The reason why a file's timing is missing or was inferred."""

    IMPLAUSIBLE_RATE = auto()
    CONFLICTING_RATES = auto()
    IRREGULAR_TIMESTAMPS = auto()
    MISSING_TIME_UNIT = auto()


class TimingWarning(NamedTuple):
    """A timing code, with the message that is shown to the user."""

    code: TimingCode
    message: str


@dataclass(frozen=True)
class Timing:
    """The sample rate and start time of a signal, and the scale of its time column."""

    rate_hz: float | None = None
    seconds_per_unit: float | None = None  # of the time column; None if it cannot reveal gaps
    tick_s: float = 0.0  # the tick of a clock that is coarser than the sample period
    start_s: float | None = None
    warning: TimingWarning | None = None

    def split_at_gaps(self, blocks: Iterable[TimedBlock]) -> Iterator[np.ndarray | Gap]:
        """Split blocks at gaps. Their timestamps are in the time column's own unit."""
        gap_finder = GapFinder(self.rate_hz, self.tick_s)
        for samples, times in blocks:
            unit = self.seconds_per_unit
            yield from gap_finder.split_block(
                samples, times * unit if times is not None and unit else None
            )


def is_sample_rate(rate_hz: float) -> bool:
    """Return whether `rate_hz` is within the supported range of sample rates."""
    return MIN_RATE_HZ <= rate_hz <= MAX_RATE_HZ


def resolve_timing(
    times: np.ndarray | None,
    seconds_per_unit: float | None = None,
    declared_hz: float | None = None,
    configured_hz: float | None = None,
) -> Timing:
    """Return the timing given by a time column, a rate in the file and a rate in the config.

    `times` has shape (n,) and holds the first values of the time column, whose unit is inferred
    if `seconds_per_unit` is None. The configured rate, then the declared one, is used if the
    column agrees with it.
    """
    warning = None
    if declared_hz and not is_sample_rate(declared_hz):
        message = f"it states a rate of {declared_hz:g}, which may be a shaft's speed"
        warning, declared_hz = TimingWarning(TimingCode.IMPLAUSIBLE_RATE, message), None
    times = np.empty(0) if times is None else times[np.isfinite(times)]
    if len(times) < 2:
        return Timing(declared_hz, warning=warning)
    if not seconds_per_unit and _is_spreadsheet_date(times):
        in_days = resolve_timing(times, DAY_S, declared_hz, configured_hz)
        return replace(in_days, start_s=float(times[0] - SPREADSHEET_EPOCH_DAY) * DAY_S)
    epoch_units = [
        unit for unit in TIME_UNIT_NAMES if EPOCH_RANGE_S[0] < times[0] * unit < EPOCH_RANGE_S[1]
    ]
    units = [seconds_per_unit] if seconds_per_unit else epoch_units or list(TIME_UNIT_NAMES)
    start_s = float(times[0] * units[0]) if units[0] in epoch_units else None
    candidates_hz = [hz for hz in (configured_hz, declared_hz) if hz]
    timing = next(
        filter(None, (_match_rate(times, unit, hz) for hz in candidates_hz for unit in units)), None
    )
    if not timing:
        timing = _infer_timing(times, units)
        if declared_hz and timing.rate_hz:
            warning = TimingWarning(
                TimingCode.CONFLICTING_RATES,
                f"it states a rate of {declared_hz:g} Hz, "
                f"but its time column gives {timing.rate_hz:g} Hz",
            )
            timing = Timing(declared_hz if configured_hz else None)
        elif declared_hz:
            timing = replace(timing, rate_hz=declared_hz)
    return replace(timing, start_s=start_s, warning=timing.warning or warning)


def _is_spreadsheet_date(times: np.ndarray) -> bool:
    """Return whether `times` are spreadsheet serial dates, in days.

    Read as seconds, their steps would be too short for any supported sample rate.
    """
    is_date = EPOCH_RANGE_S[0] < (times[0] - SPREADSHEET_EPOCH_DAY) * DAY_S < EPOCH_RANGE_S[1]
    return bool(is_date and 0 < np.median(np.diff(times)) < 0.5 / MAX_RATE_HZ)


def _match_rate(times: np.ndarray, unit: float, candidate_hz: float) -> Timing | None:
    """Return a timing at `candidate_hz` if the time column is consistent with it, else None."""
    times_s = times * unit
    measured_hz = estimate_rate_hz(times_s)
    if measured_hz and is_same_rate(measured_hz, candidate_hz):
        return Timing(candidate_hz, unit)
    # A coarse clock, or one that timestamps samples on arrival, is accurate only on average.
    steps_s = unwrap_midnight(np.diff(times_s))
    tick_s = estimate_tick_s(steps_s, 1 / candidate_hz)
    is_regular = np.abs(steps_s) <= MIN_JUMP_TICKS * tick_s
    is_uneven = not measured_hz or np.mean(np.abs(steps_s * measured_hz - 1) > 0.25) > 0.02
    span_s, expected_s = steps_s[is_regular].sum(), is_regular.sum() / candidate_hz
    if (
        tick_s
        and is_uneven
        and abs(span_s - expected_s) <= COARSE_CLOCK_TOLERANCE * expected_s + tick_s
    ):
        min_gap_s = MIN_JUMP_TICKS * tick_s
        message = f"its time column is uneven, so it shows only gaps of over {min_gap_s:.2g} s"
        warning = TimingWarning(TimingCode.IRREGULAR_TIMESTAMPS, message)
        return Timing(candidate_hz, unit, tick_s, warning=warning)
    return None


def _infer_timing(times: np.ndarray, units: list[float]) -> Timing:
    """Infer the rate from the time column alone. `units` are its candidate scales in seconds."""
    rates_hz = {unit: estimate_rate_hz(times * unit) or 0.0 for unit in units}
    if not (first_hz := rates_hz[units[0]]):
        message = "its time column is too coarse or uneven to give a rate"
        return Timing(warning=TimingWarning(TimingCode.IRREGULAR_TIMESTAMPS, message))
    if len(units) == 1 or first_hz >= MIN_RATE_HZ:
        return Timing(first_hz, units[0])
    plausible_units = [
        unit for unit, hz in rates_hz.items() if MIN_RATE_HZ <= hz <= MAX_PLAUSIBLE_RATE_HZ
    ]
    # An integer rate in seconds may be real: a slow log, or a row counter.
    if len(plausible_units) != 1 or first_hz == round(first_hz):
        message = f"its time column has no unit, and in seconds it gives only {first_hz:g} Hz"
        return Timing(warning=TimingWarning(TimingCode.MISSING_TIME_UNIT, message))
    message = f"its time column has no unit, and is read as {TIME_UNIT_NAMES[plausible_units[0]]}"
    warning = TimingWarning(TimingCode.MISSING_TIME_UNIT, message)
    return Timing(rates_hz[plausible_units[0]], plausible_units[0], warning=warning)
