"""WAV and FLAC. gearwatch's own files store names, units and exact rate in the comment tag."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import msgspec
import numpy as np
import soundfile

from drivers.readers.reader import BLOCK_SAMPLES, Channel, Reader, translate_library_errors
from drivers.readers.wav_size import open_corrected_wav
from drivers.source import SourceError, is_same_rate


class WavMetadata(msgspec.Struct):
    """The JSON in the comment tag. Field names are stored; `gearwatch` is the format version."""

    gearwatch: int
    rate_hz: float
    channels: list[str]
    units: list[str]
    time_s: float | None = None


@contextmanager
def open_file(path: Path, configured_hz: float | None) -> Iterator[Reader]:
    """Open a WAV or FLAC file, correcting a wrong size in its header."""
    with ExitStack() as stack:
        patched = open_corrected_wav(path)
        remarks = ["its header has the wrong size, so it is read to its end"] * bool(patched)
        with translate_library_errors("WAV or FLAC"):
            file = stack.enter_context(
                soundfile.SoundFile(stack.enter_context(patched) if patched else path)
            )

        def read_block(rows: Sequence[int], remaining: int) -> np.ndarray:
            # One-second blocks pass through the pipeline without being split again.
            with translate_library_errors("WAV or FLAC"):
                frames = file.read(
                    min(file.samplerate, 4 * BLOCK_SAMPLES), "float32", always_2d=True
                )
            if not len(frames):
                raise SourceError(f"is cut off: its last {remaining:,} samples are missing")
            return np.stack([frames[:, row] for row in rows])

        def read(selected: Sequence[Channel]) -> Iterator[np.ndarray]:
            file.seek(0)
            remaining = file.frames
            while remaining:
                yield (block := read_block([channel.column - 1 for channel in selected], remaining))
                remaining -= block.shape[1]

        if metadata := _read_metadata(file):
            described = enumerate(zip(metadata.channels, metadata.units, strict=True), 1)
            channels = [
                Channel(n, name, unit, metadata.rate_hz, file.frames)
                for n, (name, unit) in described
            ]
            yield Reader(channels, read, metadata.time_s, notes=remarks, is_native=True)
        else:
            yield Reader(
                [
                    Channel(n + 1, None, None, file.samplerate, file.frames)
                    for n in range(file.channels)
                ],
                read,
                notes=remarks,
            )


def _read_metadata(file: soundfile.SoundFile) -> WavMetadata | None:
    """Return gearwatch's metadata, or None if it is absent or no longer matches the audio.

    An editor may change the audio and keep the comment.
    """
    with suppress(msgspec.DecodeError):
        metadata = msgspec.json.decode(file.comment, type=WavMetadata)
        described = len(metadata.channels) == len(metadata.units) == file.channels
        if described and is_same_rate(metadata.rate_hz, file.samplerate):
            return metadata
    return None
