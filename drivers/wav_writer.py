"""Writes recordings that `replay` and `train` read with no further settings."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import msgspec
import numpy as np
import soundfile

from drivers.readers.audio import WavMetadata
from drivers.source import StreamStart

FORMAT_VERSION = 1
MAX_WAV_BYTES = 4_000_000_000


@contextmanager
def write_wav(
    path: Path, stream_start: StreamStart, duration_s: float
) -> Iterator[Callable[[np.ndarray], None]]:
    """Create a float32 WAV file, and yield a function that appends samples (channels, n).

    `duration_s` is the approximate total, which selects RF64 for a file too large for WAV.
    """
    units = [channel.unit for channel in stream_start.channels]
    metadata = WavMetadata(
        FORMAT_VERSION, stream_start.rate_hz, stream_start.names, units, stream_start.time_s
    )
    size_bytes = 4 * len(units) * stream_start.rate_hz * duration_s
    container = "WAV" if size_bytes < MAX_WAV_BYTES else "RF64"
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with soundfile.SoundFile(
            path, "w", round(stream_start.rate_hz), len(units), "FLOAT", format=container
        ) as file:
            file.comment = msgspec.json.encode(metadata).decode()
            yield lambda samples: file.write(samples.T)
    except soundfile.LibsndfileError as error:
        raise OSError(None, f"cannot be written ({error.error_string})", str(path)) from error
