"""Decodes raw frames, and withholds each until the frames after it confirm its alignment."""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from drivers.framing.encoding_checks import (
    estimate_offset_costs,
    find_saturated_offsets,
    infer_wrapped_format,
    is_byte_shifted,
    is_uniform_noise,
    measure_resolution,
)
from drivers.framing.signatures import Signature, compute_signature, find_frame_offset
from drivers.sample_format import SampleFormat

RANDOM_BYTES = "the samples look like random bytes"
WINDOW_S = 0.2  # the decoder delays samples by two windows
MIN_BLOCK_COUNT = 4  # per window
HISTORY_LENGTH = 8  # windows
TAIL_FRAME_COUNT = 4  # the last frames of a stream, which no later window confirms
MAX_TAIL_DEVIATION = 2.0  # relative to the peak deviation of the confirmed samples


@dataclass(frozen=True)
class FramingError:
    """A report that frames were discarded."""

    reason: str
    duration_s: float
    requires_restart: bool = False


class FrameDecoder:
    """Turns a stream's bytes into samples of shape (n, columns), and misframed bytes into errors.

    A window that contains a loss may pass the checks, but the next one is wholly misframed. A
    failed check therefore also discards the previous window.
    """

    def __init__(
        self,
        sample_format: SampleFormat,
        column_count: int,
        rate_hz: float,
        accelerometer_indices: Sequence[int],
        can_restart: bool,
    ) -> None:
        """Create a decoder. With `can_restart`, it prefers a restart to resynchronization."""
        self._format, self._column_count, self._rate_hz = sample_format, column_count, rate_hz
        self._accelerometer_indices, self._can_restart = accelerometer_indices, can_restart
        self.frame_bytes = sample_format.size_bytes * column_count
        self._block_length = 64 if rate_hz >= 1000 else 16
        self._block_count = max(MIN_BLOCK_COUNT, round(WINDOW_S * rate_hz / self._block_length))
        self._window_length = self._block_count * self._block_length
        self._history: deque[Signature] = deque(maxlen=HISTORY_LENGTH)
        self._resolution = 0  # the quantization step of the history, in counts
        self._unchecked = b""
        self._unconfirmed: tuple[np.ndarray, Signature] | None = None
        self._confirmed = np.empty((0, column_count), np.float32)
        self._restart_offset: int | None = None  # set until a window is confirmed after a restart

    def push_bytes(self, data: bytes) -> Iterator[np.ndarray | FramingError]:
        """Consume `data`. After an error that `requires_restart`, pass only a new stream."""
        self._unchecked += data
        window_bytes = self._window_length * self.frame_bytes
        # One further frame, to decode the window at each byte offset.
        while len(self._unchecked) >= window_bytes + self.frame_bytes:
            words = self._unpack_window(self._unchecked)
            self._unchecked = self._unchecked[window_bytes:]
            if error := self._check_window(words):
                yield from self._release_frames(len(self._confirmed))
                self._unconfirmed = None
                if error.requires_restart:
                    self._unchecked = b""
                yield error
        # A constant delay preserves the arrival times, which whole windows would quantize.
        retained_count = self._window_length - len(self._unchecked) // self.frame_bytes
        yield from self._release_frames(len(self._confirmed) - retained_count)

    def flush_frames(self) -> Iterator[np.ndarray]:
        """Yield the withheld frames at a stall or at the end, unless they may be misframed."""
        byte_count = len(self._unchecked) // self.frame_bytes * self.frame_bytes
        words = self._format.unpack_words(self._unchecked[:byte_count])
        tail = self._format.decode_words(words).reshape(-1, self._column_count)
        if self._unconfirmed:
            previous = self._unconfirmed[0]
            tail = np.vstack([previous, tail])
            if _ends_out_of_range(tail, previous[: len(previous) // 2]):
                tail = tail[:0]
        elif self._history:  # the last window failed a check
            tail = tail[:0]
        self._confirmed = np.vstack([self._confirmed, tail])
        self._unchecked, self._unconfirmed = self._unchecked[byte_count:], None
        yield from self._release_frames(len(self._confirmed))

    def start_stream(self) -> None:
        """Prepare for a new stream. The history persists only if misframing ended the last one."""
        self._unchecked, self._unconfirmed = b"", None
        if self._restart_offset is None:
            self._history.clear()

    def _release_frames(self, frame_count: int) -> Iterator[np.ndarray]:
        if frame_count > 0:
            released, self._confirmed = np.split(self._confirmed, [frame_count])
            yield released

    def _unpack_window(self, data: bytes) -> np.ndarray:
        """Return the first window's words, shape (byte offsets, columns, blocks, frames)."""
        window_bytes = self._window_length * self.frame_bytes
        return np.array(
            [
                self._format.unpack_words(data[offset : offset + window_bytes])
                .reshape(self._block_count, self._block_length, self._column_count)
                .transpose(2, 0, 1)
                for offset in range(self._format.size_bytes)
            ]
        )

    def _check_window(self, words: np.ndarray) -> FramingError | None:
        """Check one window. If it passes, confirm the previous one."""
        samples = self._format.decode_words(words)
        step = 2.0 ** (1 - (32 if self._format.kind == "f" else self._format.value_bits))
        signature = compute_signature(samples, step)
        costs = estimate_offset_costs(words, self._format)
        resolutions = measure_resolution(words, self._format)
        # At a wrong offset, a stopped machine resembles a running one. It then costs more to
        # encode or, if the top byte of its samples is constant, has a coarser resolution.
        gains_bits = np.where(
            resolutions <= self._resolution, costs[0].mean() - costs.mean(axis=1), -np.inf
        )
        gains_bits[find_saturated_offsets(words, self._format)] = -np.inf
        gains_bits[0] = 0
        if error := self._check_offset(signature, gains_bits) or self._check_encoding(words, costs):
            return error
        if self._unconfirmed:
            self._confirmed = np.vstack([self._confirmed, self._unconfirmed[0]])
            self._history.append(self._unconfirmed[1])
            self._restart_offset = None
        if not (self._history and self._resolution):
            self._resolution = resolutions[0]
        frames = samples[0].reshape(self._column_count, -1).T
        self._unconfirmed = frames, signature.select_offset(0)
        return None

    @property
    def _discarded_s(self) -> float:
        return (2 if self._unconfirmed else 1) * self._window_length / self._rate_hz

    def _check_offset(self, signature: Signature, gains_bits: np.ndarray) -> FramingError | None:
        """Compare the window with the history, and skip bytes if that restores the alignment."""
        if not self._history:
            return None
        offset = find_frame_offset(signature, self._history, self._block_count, gains_bits)
        if not offset:
            return None
        is_rotation = offset % self._format.size_bytes == 0
        if self._can_restart and is_rotation and offset == self._restart_offset:
            self._history.clear()  # a restart reproduced it, so the signals did change columns
            return None
        symptom = "the channels have changed columns" if is_rotation else RANDOM_BYTES
        reason = f"{symptom}: a frame lost {self.frame_bytes - offset} of {self.frame_bytes} bytes"
        if self._can_restart and self._restart_offset is None:
            self._restart_offset = offset
            return FramingError(reason, self._discarded_s, requires_restart=True)
        self._unchecked = self._unchecked[offset:]
        return FramingError(reason, self._discarded_s)

    def _check_encoding(self, words: np.ndarray, costs: np.ndarray) -> FramingError | None:
        """Check that the window's words are plausible in the configured format."""
        columns = {index + 1: words[0, index].ravel() for index in self._accelerometer_indices}
        for number, column in columns.items():
            if true_format := infer_wrapped_format(column, self._format):
                reason = (
                    f"the samples of column {number} wrap around at zero, since their sign is not "
                    f"extended or is misread: `format` is {self._format}, expected {true_format}"
                )
                break
        else:
            if not is_byte_shifted(words, costs, self._format) and not any(
                is_uniform_noise(column, self._format) for column in columns.values()
            ):
                return None
            reason = f"{RANDOM_BYTES}: a byte was lost, or `format` ({self._format}) is wrong"
        # The next window is wholly misframed, so the history can determine its offset.
        if self._history and self._unconfirmed and not self._can_restart:
            return FramingError(reason, self._discarded_s)
        self._restart_offset = 0
        return FramingError(reason, self._discarded_s, requires_restart=True)


def _ends_out_of_range(frames: np.ndarray, reference: np.ndarray) -> bool:
    """Return whether any column ends far outside its range in `reference`."""
    with np.errstate(all="ignore"):
        center = reference.mean(axis=0)
        limit = MAX_TAIL_DEVIATION * np.abs(reference - center).max(axis=0)
        return bool((np.abs(frames[-TAIL_FRAME_COUNT:] - center).mean(axis=0) > limit).any())
