"""The waveform preprocessor. The fixed input scale is folded into the network's weights."""

from typing import ClassVar

import msgspec
import numpy as np


class RawPreprocessor(msgspec.Struct, frozen=True, tag_field="type", tag="raw"):
    """Removes the DC offset of each window and channel."""

    averages_windows: ClassVar[bool] = False

    def transform_windows(self, windows: np.ndarray) -> np.ndarray:
        """Return `windows` (count, channels, length) with zero mean along the last axis."""
        means = np.einsum("wcl->wc", windows) / np.float32(windows.shape[-1])
        return np.subtract(windows, means[..., None], order="C")

    def transform_aggregate(self, windows: np.ndarray) -> np.ndarray:
        """Return one input per window, because waveforms cannot be averaged."""
        return self.transform_windows(windows)
