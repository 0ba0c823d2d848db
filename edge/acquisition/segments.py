"""Splits a source's blocks into one-second segments, so that block size affects no result."""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from drivers.source import (
    MIN_SIGNAL_S,
    Block,
    Checkpoint,
    Event,
    Gap,
    Pause,
    Quantity,
    StreamStart,
    build_channels,
    get_operating_channel_name,
)
from edge.config.delivery import CONTINUOUS, WATCHED_DIRECTORY, DeliveryPolicy
from edge.schema.readings import Reading


@dataclass
class Segment:
    """One second of signal, a final part of at least half a second, or a gap."""

    stream_start: StreamStart
    offset_s: float  # from the start of the stream
    duration_s: float
    samples: np.ndarray | None  # None in a gap
    is_contiguous: bool = False  # contiguous with the previous segment
    gap: Gap | None = None
    gap_count: int = 0  # how many began since the previous segment
    flags: Mapping[str, str] = field(default_factory=dict)
    readings: Mapping[Quantity, Reading] = field(default_factory=dict)  # from a PLC, at its end

    @property
    def delivery(self) -> DeliveryPolicy:
        """The policy for this segment. An outage is reported as it happens, for any source."""
        return WATCHED_DIRECTORY if self.stream_start.checkpoint else CONTINUOUS

    @property
    def checkpoint(self) -> Checkpoint | None:
        """The checkpoint of a watched file after this segment, or None for other sources."""
        before = self.stream_start.checkpoint
        return before and before._replace(done_s=before.done_s + self.offset_s + self.duration_s)

    @property
    def recording_start(self) -> StreamStart:
        """The header for a recording that also stores each PLC reading as a channel."""
        names = [
            name
            for name in map(get_operating_channel_name, self.readings)
            if name not in self.stream_start.names
        ]
        return replace(
            self.stream_start, channels=self.stream_start.channels + build_channels(names)
        )

    def append_reading_rows(self, recording: StreamStart) -> np.ndarray:
        """Return the samples, with a row for each reading in `recording` (NaN if unknown)."""
        assert self.samples is not None
        values = {
            get_operating_channel_name(quantity): reading.value
            for quantity, reading in self.readings.items()
        }
        column = np.array(
            [values.get(name) for name in recording.names[len(self.samples) :]], np.float32
        )
        return np.vstack([self.samples, np.repeat(column[:, None], self.samples.shape[1], axis=1)])


NO_STREAM = StreamStart(rate_hz=1.0, channels=())


def create_outage_segment(reason: str) -> Segment:
    """Return a one-second gap that reports an outage."""
    return Segment(NO_STREAM, 0.0, 1.0, None, gap=Gap(reason, 1.0, outage=True))


class Segmenter:
    """Accumulates one machine's source events into segments."""

    def __init__(self) -> None:
        self._gap_count = 0
        self._open_stream(NO_STREAM)

    def _open_stream(self, stream_start: StreamStart) -> None:
        self._stream_start = stream_start
        self._reported_s = -math.inf  # offset of the last gap segment, unless samples followed
        self._in_gap = False
        self._reset_buffer(0.0)

    def _reset_buffer(self, offset_s: float) -> None:
        self._origin_s = offset_s
        self._segment_count = 0
        self._parts: list[np.ndarray] = []
        self._buffered_count = 0
        self._flags: dict[str, str] = {}

    def _count_samples_before(self, segment_index: int) -> int:
        return round(segment_index * self._stream_start.rate_hz)

    def push_event(self, event: Event) -> Iterator[Segment]:
        """Consume `event`, and yield the segments that it completes."""
        if isinstance(event, Block):
            yield from self._append_block(event)
            return
        end_s = (
            self._origin_s
            + (self._count_samples_before(self._segment_count) + self._buffered_count)
            / self._stream_start.rate_hz
        )
        yield from self.flush()
        if isinstance(event, StreamStart | Pause):
            self._open_stream(event if isinstance(event, StreamStart) else NO_STREAM)
            return
        # Settling time before the first stream loses no samples, so it is not counted.
        if event.outage or self._stream_start is not NO_STREAM:
            self._gap_count += not self._in_gap
            self._in_gap = True
        # A file with many short gaps gets one verdict per second, not one per gap.
        if event.outage or end_s - self._reported_s >= 1:
            self._reported_s = end_s
            gap_count, self._gap_count = self._gap_count, 0
            yield Segment(
                self._stream_start, end_s, event.duration_s, None, gap=event, gap_count=gap_count
            )
        self._reset_buffer(end_s + event.duration_s)

    def flush(self) -> Iterator[Segment]:
        """Yield the buffered samples as a final segment, if they are long enough."""
        if self._buffered_count >= MIN_SIGNAL_S * self._stream_start.rate_hz:
            yield self._emit_segment()

    def _append_block(self, block: Block) -> Iterator[Segment]:
        self._in_gap = False
        samples = block.samples
        while samples.shape[1]:
            end = self._count_samples_before(self._segment_count + 1)
            segment_length = end - self._count_samples_before(self._segment_count)
            part, samples = (
                samples[:, : segment_length - self._buffered_count],
                samples[:, segment_length - self._buffered_count :],
            )
            self._parts.append(part)
            self._buffered_count += part.shape[1]
            self._flags.update(block.flags)
            if self._buffered_count == segment_length:
                yield self._emit_segment()

    def _emit_segment(self) -> Segment:
        rate_hz = self._stream_start.rate_hz
        segment = Segment(
            self._stream_start,
            self._origin_s + self._count_samples_before(self._segment_count) / rate_hz,
            self._buffered_count / rate_hz,
            self._parts[0] if len(self._parts) == 1 else np.concatenate(self._parts, axis=1),
            is_contiguous=self._segment_count > 0,
            gap_count=self._gap_count,
            flags=self._flags,
        )
        self._segment_count += 1
        self._parts, self._buffered_count, self._flags, self._gap_count = [], 0, {}, 0
        self._reported_s = -math.inf
        return segment


def split_into_segments(events: Iterable[Event]) -> Iterator[Segment]:
    """Yield the segments of a source's events."""
    segmenter = Segmenter()
    for event in events:
        yield from segmenter.push_event(event)
    yield from segmenter.flush()
