"""The stream source: raw samples from a command, a FIFO or standard input."""

import os
import time
from collections import deque
from collections.abc import Hashable, Iterator, Sequence
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
from pydantic import Field, field_validator, model_validator

from drivers.framing.decoder import FrameDecoder, FramingError
from drivers.pipe import FrameReader, find_program
from drivers.raw import (
    RESTART_DELAY_S,
    Column,
    RawSource,
    demultiplex_samples,
    read_command,
    read_frames,
    require_equal_settings,
)
from drivers.sample_format import SampleFormat
from drivers.source import (
    ConfigPath,
    Gap,
    MachineEvents,
    Privileges,
    SourceBinding,
    SourceError,
    StreamStart,
)

RATE_TOLERANCE = 0.01
ARRIVAL_JITTER_S = 0.3  # allowed jitter in arrival times
RATE_WINDOW_S = 30
CommandArgument = Annotated[str, Field(coerce_numbers_to_str=True, pattern=r"^[^\x00]*$")]


class StreamConfig(RawSource):
    """Settings of a source that reads raw frames from a command, a FIFO or standard input."""

    type: Literal["stream"]
    command: Annotated[tuple[CommandArgument, ...], Field(min_length=1)] | None = None
    folder: ConfigPath = Field(Path(), validate_default=True)  # the command's working directory
    fifo: ConfigPath | None = None
    stdin: bool = False
    format: str  # a name such as `s16le`, or an IIO type such as `be:s20/32>>4`
    channel_count: Column | None = None  # per frame; default: the highest in `channels`

    @field_validator("format")
    @classmethod
    def _validate_format(cls, text: str) -> str:
        SampleFormat.from_text(text)
        return text

    @model_validator(mode="after")
    def _validate_input(self) -> "StreamConfig":
        if sum(map(bool, (self.command, self.fifo, self.stdin))) != 1:
            raise ValueError("give exactly one of `command`, `fifo` and `stdin: true`")
        if self.column_count < max(self.channels.values()):
            raise ValueError(
                f"`channels` names column {max(self.channels.values())}, "
                f"beyond `channel_count` ({self.channel_count})"
            )
        return self

    @property
    def column_count(self) -> int:
        return self.channel_count or max(self.channels.values())

    @property
    def shared_device(self) -> Hashable:
        return self.command, self.command and self.folder, self.fifo

    @classmethod
    def validate_bindings(cls, bindings: Sequence[SourceBinding["StreamConfig"]]) -> None:
        require_equal_settings(bindings, "format", "sample_rate_hz")
        if len({binding.source.column_count for binding in bindings}) > 1:
            raise ValueError("machines that share a stream need the same `channel_count`")
        try:
            bindings[0].source.compute_gains(bindings[0])
        except SourceError as error:
            raise ValueError(str(error)) from error

    def get_expected_start(self, binding: SourceBinding) -> StreamStart:
        if self.command:
            find_program(self.command[0], self.folder)
        return super().get_expected_start(binding)

    def describe_source(self, binding: SourceBinding) -> Iterator[tuple[str, str]]:
        if self.fifo:
            _require_fifo(self.fifo)
        yield "stream", f"{self._name}, {self.column_count} × {self.format} in a frame"

    def get_privileges(self) -> Privileges:
        if self.stdin:
            raise SourceError("A service has no standard input. Use `command` or `fifo`.")
        if not self.command:
            return Privileges()
        program = find_program(self.command[0], self.folder)
        # An IIO buffer is enabled through sysfs.
        return Privileges(("audio", "dialout", "iio", "plugdev"), program, writes_to_sysfs=True)

    @property
    def _name(self) -> str:
        """Return a display name without the command's arguments, which may contain a secret."""
        return Path(self.command[0]).name if self.command else str(self.fifo or "standard input")

    @classmethod
    def open(cls, bindings: Sequence[SourceBinding["StreamConfig"]]) -> MachineEvents:
        source = bindings[0].source
        accelerometer_indices = {
            binding.source.channels[name] - 1
            for binding in bindings
            for name in binding.filter_accelerometers(binding.source.channels)
        }
        decoder = FrameDecoder(
            SampleFormat.from_text(source.format),
            source.column_count,
            source.sample_rate_hz,
            sorted(accelerometer_indices),
            can_restart=bool(source.command),
        )
        while True:
            yield from demultiplex_samples(bindings, source.read_samples(decoder))
            time.sleep(RESTART_DELAY_S)

    def read_samples(self, decoder: FrameDecoder) -> Iterator[np.ndarray | Gap]:
        """Yield frames of shape (n, columns) and gaps until the writer closes the stream.

        Samples that arrive at the wrong rate are replaced by outages, since they would shift every
        frequency. Misframed bytes are an outage too, and end the stream unless `decoder`
        resynchronizes.
        """
        meter = RateMeter(self.sample_rate_hz)
        decoder.start_stream()
        for part in self._read_frames(decoder.frame_bytes):
            if isinstance(part, Gap):
                withheld = list(decoder.flush_frames())
                yield from () if meter.mismatched_rate_hz else withheld
                meter = RateMeter(self.sample_rate_hz)
                yield part
                continue
            is_report_due = meter.record_frames(len(part) // decoder.frame_bytes)
            for decoded in decoder.push_bytes(part):
                if not isinstance(decoded, FramingError):
                    yield from () if meter.mismatched_rate_hz else (decoded,)
                elif decoded.requires_restart:
                    yield Gap(decoded.reason, decoded.duration_s + RESTART_DELAY_S, outage=True)
                    return
                else:
                    yield Gap(decoded.reason, decoded.duration_s, outage=True)
            if meter.mismatched_rate_hz and is_report_due:
                reason = (
                    f"samples arrive at about {meter.mismatched_rate_hz:.0f} Hz, "
                    f"not {self.sample_rate_hz:g}. "
                    "Check `sample_rate_hz`, `format` and `channel_count`"
                )
                yield Gap(reason, 1.0, outage=True)

    def _read_frames(self, frame_bytes: int) -> Iterator[bytes | Gap]:
        if self.command:
            yield from read_command(self.command, self.folder, frame_bytes, self._name)
            return
        descriptor = _open_fifo(self.fifo) if self.fifo else os.dup(0)
        try:
            yield from read_frames(FrameReader(descriptor, frame_bytes), self._name)
        finally:
            os.close(descriptor)
        yield Gap(f"the writer has closed {self._name}", RESTART_DELAY_S, outage=True)


def _require_fifo(path: Path) -> None:
    if not path.is_fifo():
        raise SourceError(f"{path} is not a FIFO. Create one with `mkfifo`")


def _open_fifo(path: Path) -> int:
    try:
        _require_fifo(path)
        return os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    except OSError as error:
        raise SourceError(f"{path}: {error.strerror}") from error


class RateMeter:
    """Estimator of the frame arrival rate. The Theil-Sen slope makes it robust to bursts."""

    def __init__(self, nominal_hz: float) -> None:
        # SciPy's statistics are slow to import, and other sources do not need them.
        from scipy.stats import theilslopes

        self._fit_line = theilslopes
        self._nominal_hz, self._frame_count = nominal_hz, 0
        self._points: deque[tuple[float, int]] = deque(maxlen=RATE_WINDOW_S)
        self._last_report_s = 0.0
        self.mismatched_rate_hz: float | None = None  # the measured rate, if out of tolerance

    def record_frames(self, frame_count: int) -> bool:
        """Record the arrival of `frame_count` frames. Return True about once per second."""
        self._frame_count += frame_count
        now_s = time.monotonic()
        last_s, last_frames = self._points[-1] if self._points else (0.0, 0)
        if now_s - last_s >= 1 or self._frame_count - last_frames >= 10 * self._nominal_hz:
            self._points.append((now_s, self._frame_count))
            self._update_estimate()
        is_report_due = now_s - self._last_report_s >= 1
        self._last_report_s = now_s if is_report_due else self._last_report_s
        return is_report_due

    def _update_estimate(self) -> None:
        if len(self._points) < 5:  # the minimum for which one outlier cannot move the median
            return
        times_s, frame_counts = zip(*self._points, strict=True)
        rate_hz = float(self._fit_line(frame_counts, times_s).slope)
        span_s = times_s[-1] - times_s[0]
        tolerance = RATE_TOLERANCE + ARRIVAL_JITTER_S / span_s
        # Hysteresis, so that a rate near the limit does not toggle the outage.
        tolerance *= 0.75 if self.mismatched_rate_hz else 1
        self.mismatched_rate_hz = (
            rate_hz if abs(rate_hz / self._nominal_hz - 1) > tolerance else None
        )
