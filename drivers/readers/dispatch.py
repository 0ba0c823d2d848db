"""Selects a reader by the file's signature, and imports only that reader's module."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path

from drivers.readers.reader import Reader
from drivers.source import SourceError

SIGNATURES = {
    "audio": rb"RIF[FX]|RF64|fLaC",
    "tdms": rb"TDSm",
    # Version 4 has no magic number, but begins with a type, a shape, and the length of a name.
    "matlab": rb"MATLAB \d\.\d MAT-file|[\0-4]\0{3}.{8}[\0\1]\0{3}[\2-@]\0{3}[A-Za-z]"
    rb"|\0\0[\3\4].{9}\0{3}[\0\1]\0{3}[\2-@][A-Za-z]",
    "hdf5": rb"\x89HDF\r\n",
    "parquet": rb"PAR1",
    "npy": rb"\x93NUMPY|PK\x03\x04.{26}[^\0]{1,200}?\.npy",
    "lvm": rb"(\xef\xbb\xbf)?LabVIEW Measurement",
    "uff": rb"\s* {4}-1 *\r?\n +\d+b?\s",
    "delimited": rb"",
}
SPREADSHEET = rb"PK\x03\x04.{26}(\[Content_Types]|_rels/|xl/|docProps/|mimetype)|\xd0\xcf\x11\xe0"


@contextmanager
def open_recording(path: Path, configured_hz: float | None = None) -> Iterator[Reader]:
    """Open a recording in any supported format.

    Errors from opening it, or from reading it in the context, become a `SourceError` naming `path`.
    """
    try:
        with path.open("rb") as file:
            head = file.read(512)
        if not head:
            raise SourceError("is empty")
        if re.match(SPREADSHEET, head, re.DOTALL):
            raise SourceError(
                "seems to be a spreadsheet. Save its sheet as CSV, with all the digits"
            )
        module = next(
            name for name, magic in SIGNATURES.items() if re.match(magic, head, re.DOTALL)
        )
        with import_module(f"drivers.readers.{module}").open_file(path, configured_hz) as reader:
            if not reader.channels:
                raise SourceError("; ".join(["contains no signal", *reader.notes[:5]]))
            yield reader
    except SourceError as error:
        raise SourceError(f"{path}: {error}") from error
    except OSError as error:
        raise SourceError(f"{path}: {error.strerror or error}") from error
