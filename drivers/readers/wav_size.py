"""Correction of the data size in a WAV header, which a killed or piped recorder leaves wrong."""

import io
import re
from pathlib import Path
from typing import Any, Literal

from drivers.source import SourceError

PLACEHOLDERS = (range(0x7FFF_0000, 0x8000_0100), range(0xFFFF_0000, 2**32))
MAX_CHUNK_COUNT = 1000
PADDING_BYTES = 8


class PatchedFile(io.FileIO):
    """A file whose reads return `patches` in place of the bytes at their offsets."""

    def __init__(self, path: Path, patches: dict[int, bytes]) -> None:
        super().__init__(path)
        self._patches = {
            offset + n: byte for offset, patch in patches.items() for n, byte in enumerate(patch)
        }

    def readinto(self, buffer: Any) -> int:
        first, count = self.tell(), super().readinto(buffer) or 0
        for offset, byte in self._patches.items():
            if first <= offset < first + count:
                buffer[offset - first : offset - first + 1] = bytes([byte])
        return count


def open_corrected_wav(path: Path) -> PatchedFile | None:
    """Open a WAV file with corrected header sizes, or return None if it needs no correction.

    Raise `SourceError` if the file is shorter than its header declares.
    """
    size_bytes = path.stat().st_size
    with path.open("rb") as file:
        header = file.read(36)
        byte_order: Literal["big", "little"] = "big" if header.startswith(b"RIFX") else "little"
        if header[8:12] != b"WAVE" or (first := _find_data_offset(file, byte_order)) is None:
            return None
        # RF64 stores its sizes in a separate chunk.
        riff_size_offset, data_size_offset, width = (
            (20, 28, 8) if header.startswith(b"RF64") else (4, first - 4, 4)
        )
        file.seek(data_size_offset)
        declared, present = int.from_bytes(file.read(width), byte_order), size_bytes - first
        if declared > present and not any(declared in sizes for sizes in PLACEHOLDERS):
            raise SourceError(f"is cut off: it declares {declared:,} bytes and holds {present:,}")
        if declared <= present and _is_data_end(file, first + declared, size_bytes, byte_order):
            return None
    sizes = {riff_size_offset: size_bytes - 8, data_size_offset: present}
    return PatchedFile(
        path,
        {
            offset: min(size, 256**width - 1).to_bytes(width, byte_order)
            for offset, size in sizes.items()
        },
    )


def _find_data_offset(file: io.BufferedReader, byte_order: Literal["big", "little"]) -> int | None:
    file.seek(12)
    for _ in range(MAX_CHUNK_COUNT):
        chunk = file.read(8)
        if chunk.startswith(b"data") or len(chunk) < 8:
            return file.tell() if len(chunk) == 8 else None
        length = int.from_bytes(chunk[4:], byte_order)
        file.seek(length + length % 2, io.SEEK_CUR)
    return None


def _is_data_end(
    file: io.BufferedReader, end: int, size_bytes: int, byte_order: Literal["big", "little"]
) -> bool:
    """Return whether the bytes after `end` are padding, a chunk or a tag, and not samples."""
    file.seek(end)
    trailer = file.read(9)[end % 2 :]
    is_chunk = (
        re.match(rb"[\w ]{4}", trailer)
        and end + int.from_bytes(trailer[4:8], byte_order) <= size_bytes
    )
    return (
        size_bytes - end < PADDING_BYTES or bool(is_chunk) or trailer.startswith((b"ID3", b"TAG"))
    )
