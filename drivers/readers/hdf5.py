"""HDF5 files, including MATLAB v7.3. Datasets are streamed."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from drivers.readers.arrays import (
    MATLAB_OBJECT_MESSAGE,
    MAX_COLUMNS,
    MAX_DEPTH,
    Contents,
    build_array_reader,
)
from drivers.readers.reader import Reader, translate_library_errors


@contextmanager
def open_file(path: Path, configured_hz: float | None) -> Iterator[Reader]:
    """Open an HDF5 file, with its numeric datasets as channels."""
    with translate_library_errors("HDF5"):
        file = h5py.File(path, "r", locking=False)
    with file:
        with translate_library_errors("HDF5"):
            contents = Contents()
            _collect_node("", file, contents, set())
            reader = build_array_reader(contents, "HDF5", configured_hz)
        yield reader


class _Field:
    """Lazy view of one field of a compound dataset."""

    def __init__(self, dataset: h5py.Dataset, name: str) -> None:
        self._values, self.shape, self.dtype = (
            dataset.fields(name),
            dataset.shape,
            dataset.dtype[name],
        )

    def __getitem__(self, index: Any) -> np.ndarray:
        return self._values[index]


def _collect_node(path: str, node: Any, contents: Contents, seen: set[Any]) -> None:
    """Add the datasets and attributes under `node` to `contents`, recursively."""

    def join_path(name: object) -> str:
        return f"{path}.{name}" if path else str(name)

    if node in seen or path.count(".") > MAX_DEPTH:
        return
    seen.add(node)
    if "MATLAB_object_decode" in node.attrs or node.attrs.get("MATLAB_class") in (
        b"table",
        b"timetable",
    ):
        contents.notes.append(f"{path} {MATLAB_OBJECT_MESSAGE}")
        return
    for name, value in node.attrs.items():
        if isinstance(value, str | bytes):
            contents.texts[join_path(name)] = (
                value if isinstance(value, str) else value.decode(errors="replace")
            )
        elif np.size(value) == 1:
            contents.arrays[join_path(name)] = np.asarray(value)
    if isinstance(node, h5py.Group):
        for name in (name for name in node if not name.startswith("#")):
            if isinstance(node.get(name, getlink=True), h5py.HardLink):
                _collect_node(join_path(name), node[name], contents, seen)
            else:
                contents.notes.append(f"{join_path(name)} is a link, and is not followed")
    elif not isinstance(node, h5py.Dataset) or not node.size or node.attrs.get("MATLAB_empty"):
        return
    elif node.external or node.is_virtual:
        contents.notes.append(f"{path} stores its values in another file, which is not read")
    elif h5py.check_ref_dtype(node.dtype) and node.size <= MAX_COLUMNS:  # a cell array
        for number, reference in enumerate(node[...].ravel(), 1):
            _collect_node(join_path(number), node.file[reference], contents, seen)
    elif node.attrs.get("MATLAB_class") == b"char":
        contents.texts[path] = "".join(map(chr, node[...].ravel()[:100].tolist()))
    elif path.endswith("_items") and node.dtype.kind == "S":  # pandas' names for a block's columns
        names = (name.decode(errors="replace") for name in node[:MAX_COLUMNS])
        block = path.removesuffix("_items") + "_values"
        contents.texts |= {f"{block}:{number}": name for number, name in enumerate(names, 1)}
    elif node.dtype.names and node.dtype.names != ("real", "imag"):
        contents.arrays |= {join_path(name): _Field(node, name) for name in node.dtype.names}
    else:
        contents.arrays[path] = node
