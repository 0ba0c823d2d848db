"""The interface of a format: `open_file(path, configured_hz)`, a context manager for a `Reader`.

`configured_hz` is the config's sample rate, if any. It resolves ambiguous timing in a file.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from drivers.source import Gap, SourceError, is_same_rate

BLOCK_SAMPLES = 65_536
MIN_LENGTH_RATIO = 0.9  # a shorter channel may have a different sample rate
MAX_START_SKEW_S = 0.05
UNSCALED = "unscaled"  # a unit: the file declares one, but its values are not scaled to it
SPECTRUM_MESSAGE = "is a spectrum, not a recording. Export the time signal instead"


@dataclass(frozen=True)
class Channel:
    """One signal in a file, as the file describes it."""

    column: int  # 1-based, as in the config
    name: str | None = None
    unit: str | None = None
    rate_hz: float | None = None
    sample_count: int = 0  # for text, an estimate
    start_s: float | None = None  # since the epoch, if channels have individual start times
    path: str | None = None  # location within the file, if the name does not give it


@dataclass(frozen=True)
class Reader:
    """An open recording: its channels, its metadata and a function that reads its samples."""

    channels: Sequence[Channel]
    # Yields blocks (channels, n) of the selected channels, in the file's own units.
    read: Callable[[Sequence[Channel]], Iterator[np.ndarray | Gap]]
    time_s: float | None = None
    rpm: float | None = None
    notes: Sequence[str] = ()  # content that is not a channel, or that had to be interpreted
    rate_warning: str | None = None  # display text: why the file's timing is unusable or inferred
    is_native: bool = False  # written by gearwatch, with a config's channel names


def get_common_rate_hz(channels: Sequence[Channel]) -> float | None:
    """Return the channels' sample rate, or None if unknown. Raise if their rates differ."""
    rates = sorted({channel.rate_hz for channel in channels if channel.rate_hz})
    if rates and not is_same_rate(rates[0], rates[-1]):
        raise SourceError(
            f"its channels run at {rates[0]:g} and {rates[-1]:g} Hz. "
            "Select channels of one rate in `source.channels`"
        )
    return rates[0] if rates else None


def convert_step_to_rate(step_s: float | None) -> float | None:
    """Return 1 / `step_s`, rounded if within 5 ppm of an integer, or None if it is invalid.

    Steps are often stored to six digits, which would turn 20,480 Hz into 20,480.01 Hz.
    """
    if not step_s or not step_s > 0:
        return None
    rate_hz = 1 / float(step_s)
    return float(round(rate_hz)) if abs(rate_hz - np.rint(rate_hz)) < 5e-6 * rate_hz else rate_hz


def get_common_length(lengths: Sequence[int]) -> int:
    """Return the shortest length. Raise if it is below `MIN_LENGTH_RATIO` of the longest."""
    if min(lengths) < MIN_LENGTH_RATIO * max(lengths):
        raise SourceError(
            f"its channels have {min(lengths):,} and {max(lengths):,} samples. "
            "Select channels of about one length in `source.channels`"
        )
    return min(lengths)


def get_common_start_s(channels: Sequence[Channel]) -> float | None:
    """Return the earliest start time, or None. Raise if the channels are not simultaneous."""
    starts_s = [channel.start_s for channel in channels if channel.start_s]
    if starts_s and (skew_s := max(starts_s) - min(starts_s)) > MAX_START_SKEW_S:
        raise SourceError(
            f"its channels start {skew_s:.3g} s apart. "
            "Select channels that were recorded together in `source.channels`"
        )
    return min(starts_s, default=None)


def require_size(path: Path, limit_mb: int, format_name: str) -> None:
    """Raise `SourceError` if the file exceeds `limit_mb`, for formats that are loaded whole."""
    if (size_mb := path.stat().st_size / 1e6) > limit_mb:
        raise SourceError(
            f"is {size_mb:,.0f} MB, and {format_name} files are read whole, up to {limit_mb:,} MB. "
            "Split it, or save it as WAV, TDMS or CSV"
        )


@contextmanager
def translate_library_errors(format_name: str) -> Iterator[None]:
    """Convert any exception from a format library to `SourceError`.

    These libraries raise arbitrary types on malformed input, including a bare `Exception`.
    """
    try:
        yield
    except SourceError:
        raise
    except Exception as error:
        raise SourceError(
            f"is damaged or cut off; it does not read as {format_name} ({error})"
        ) from error
