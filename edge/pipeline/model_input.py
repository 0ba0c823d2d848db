"""Converts a stream to a model's channels and sample rate, for both training and inference."""

import math
from collections.abc import Sequence

import numpy as np
import soxr

from drivers.source import StreamStart, is_same_rate
from edge.system.errors import UserError

RESAMPLER_PASSBAND_RATIO = 0.45  # the fraction of the sample rate that the passband covers


class ModelInputConverter:
    """Selects and resamples the channels of one stream."""

    def __init__(
        self, stream_start: StreamStart, channels: Sequence[str], rate_hz: float, band_hz: float
    ) -> None:
        source = stream_start.file or "The source"
        if missing := [name for name in channels if name not in stream_start.names]:
            raise UserError(
                f"{source} has the channels {', '.join(stream_start.names)}, but the model needs "
                f"{', '.join(channels)}. Name {missing[0]!r} in `source.channels`, "
                "or train on these."
            )
        self.rows = [stream_start.names.index(name) for name in channels]
        self._resampler = None
        self.max_block_size = math.ceil(stream_start.rate_hz) + 1  # max samples per segment
        if is_same_rate(stream_start.rate_hz, rate_hz):
            return
        if RESAMPLER_PASSBAND_RATIO * stream_start.rate_hz < band_hz:
            raise UserError(
                f"{source} is sampled at {stream_start.rate_hz:g} Hz, "
                f"too low for a model whose band extends to {band_hz:.0f} Hz. "
                f"Sample faster, or train with --rate {stream_start.rate_hz:g}."
            )
        self._resampler = soxr.ResampleStream(
            stream_start.rate_hz, rate_hz, len(channels), "float32"
        )
        # The resampler returns its output in blocks, some longer than a segment.
        self.max_block_size = 2 * round(rate_hz) + 8192

    def convert_samples(self, samples: np.ndarray) -> np.ndarray:
        """Return `samples`, shaped (channel, sample), at the model's channels and rate."""
        selected = select_rows(samples, self.rows)
        return self._resampler.resample_chunk(selected.T).T if self._resampler else selected

    def clear(self) -> None:
        """Reset the resampler. Call this at a gap."""
        if self._resampler:
            self._resampler.clear()


def select_rows(samples: np.ndarray, rows: Sequence[int]) -> np.ndarray:
    """Return the given rows of `samples`, as a view if they are consecutive."""
    if list(rows) == list(range(rows[0], rows[-1] + 1)):
        return samples[rows[0] : rows[-1] + 1]
    return samples[list(rows)]
