"""MATLAB files: v4 to v7 through SciPy. Version 7.3 is HDF5, and is streamed."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from scipy.io import loadmat
from scipy.io.matlab import MatlabOpaque, mat_struct, matfile_version

from drivers.readers.arrays import (
    MATLAB_OBJECT_MESSAGE,
    MAX_COLUMNS,
    MAX_DEPTH,
    Contents,
    build_array_reader,
)
from drivers.readers.reader import Reader, require_size, translate_library_errors

LIMIT_MB = 2000


@contextmanager
def open_file(path: Path, configured_hz: float | None) -> Iterator[Reader]:
    """Open a MATLAB file, with its numeric arrays as channels."""
    with translate_library_errors("MATLAB"):
        major, _ = matfile_version(path, appendmat=False)
    if major == 2:
        from drivers.readers import hdf5  # h5py is slow to import, and only v7.3 needs it

        with hdf5.open_file(path, configured_hz) as reader:
            yield reader
        return
    require_size(path, LIMIT_MB, "MATLAB v5")
    with translate_library_errors("MATLAB"):
        contents = Contents()
        for name, value in loadmat(path, appendmat=False, simplify_cells=True).items():
            if not name.startswith("__"):
                _collect_value(name, value, contents)
        reader = build_array_reader(contents, "MATLAB", configured_hz)
    yield reader


def _collect_value(path: str, value: Any, contents: Contents) -> None:
    """Add `value` to `contents`, recursively. Cell and struct array items are numbered from 1."""
    if isinstance(value, MatlabOpaque):
        contents.notes.append(f"a variable {MATLAB_OBJECT_MESSAGE}")
        return
    if isinstance(value, mat_struct):
        value = {name: getattr(value, name) for name in value._fieldnames}
    if isinstance(value, list) or (isinstance(value, np.ndarray) and value.dtype == object):
        items = value if isinstance(value, list) else value.ravel()
        value = {str(number): item for number, item in enumerate(items, 1)}
    if isinstance(value, Mapping) and (path.count(".") >= MAX_DEPTH or len(value) > MAX_COLUMNS):
        contents.notes.append(f"{path} is nested too deeply, or has too many items")
    elif isinstance(value, Mapping):
        for name, item in value.items():
            _collect_value(f"{path}.{name}", item, contents)
    elif isinstance(value, str):
        contents.texts[path] = value
    else:
        contents.arrays[path] = np.asarray(value)
