"""NumPy .npy files, which are streamed, and .npz files. Pickled objects are rejected."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from drivers.readers.arrays import Array, Contents, build_array_reader
from drivers.readers.reader import Reader, translate_library_errors
from drivers.source import SourceError

LIMIT_MB = 2000


class _MappedArray:
    """Array that remaps its file for each slice, so that pages already read leave memory."""

    def __init__(self, path: Path, field: str | None) -> None:
        self._path, self._field = path, field
        self.shape, self.dtype = self._map_file().shape, self._map_file().dtype

    def _map_file(self) -> np.ndarray:
        array = np.load(self._path, mmap_mode="r", allow_pickle=False)
        return array[self._field] if self._field else array

    def __getitem__(self, index: Any) -> np.ndarray:
        return np.array(self._map_file()[index])


@contextmanager
def open_file(path: Path, configured_hz: float | None) -> Iterator[Reader]:
    """Open a .npy or .npz file, with its numeric arrays as channels."""
    arrays: dict[str, Array]
    with translate_library_errors("NumPy arrays of numbers, and pickled objects are never loaded"):
        content = np.load(path, mmap_mode="r", allow_pickle=False)
        if isinstance(content, np.ndarray):
            arrays = {
                field or "": _MappedArray(path, field) for field in content.dtype.names or [None]
            }
        else:
            with content:
                if sum(member.file_size for member in content.zip.infolist()) > LIMIT_MB * 1e6:
                    raise SourceError(
                        f"unpacks to over {LIMIT_MB:,} MB. Save it as .npy, which streams"
                    )
                arrays = dict(content)
    yield build_array_reader(Contents(arrays), "NumPy", configured_hz)
