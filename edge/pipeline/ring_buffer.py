"""The ring buffer that cuts blocks of any size into overlapping windows."""

import numpy as np

from models.windows import get_sliding_windows


class RingBuffer:
    """A preallocated buffer whose windows are contiguous views.

    It wraps by moving the unread tail, which is always shorter than a window, to the front.
    """

    def __init__(self, channel_count: int, length: int, hop: int, max_block_size: int) -> None:
        self._length, self._hop = length, hop
        self._samples = np.empty((channel_count, length + max_block_size), np.float32)
        self._next_window = 0  # beyond `_end` when the hop is longer than a window
        self._end = 0

    def push_block(self, block: np.ndarray) -> np.ndarray:
        """Append `block`, shaped (channel, sample), and return the windows that it completes.

        The result is a view shaped (window, channel, sample), valid until the next push.
        """
        count = block.shape[1]
        if self._end + count > self._samples.shape[1]:
            self._wrap_around()
        self._samples[:, self._end : self._end + count] = block
        self._end += count
        unread = self._samples[:, self._next_window : self._end]
        windows = get_sliding_windows(unread, self._length, self._hop)
        self._next_window += len(windows) * self._hop
        return windows

    def clear(self) -> None:
        """Discard the buffered samples. Call this at a gap, so that no window spans it."""
        self._next_window = self._end = 0

    def _wrap_around(self) -> None:
        consumed_count = min(self._next_window, self._end)
        self._samples[:, : self._end - consumed_count] = self._samples[
            :, consumed_count : self._end
        ]
        self._next_window -= consumed_count
        self._end -= consumed_count
