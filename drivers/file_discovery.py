"""Expansion of a config's files, directories and globs into lists of recordings."""

import glob
import re
from collections.abc import Iterator, Sequence
from fnmatch import translate
from pathlib import Path

from drivers.filename_timestamps import parse_filename_timestamp
from drivers.source import SourceError

SIDECAR_PATTERNS = ("*.tdms_index", "*.yaml", "*.yml", "manifest.csv", "thumbs.db", "desktop.ini")
TEMPORARY_PATTERNS = (".*", "*.tmp", "*.part", "*.partial", "*.filepart", "*.crdownload")
_IGNORED_NAME = re.compile("|".join(map(translate, SIDECAR_PATTERNS + TEMPORARY_PATTERNS)), re.I)


def is_existing_path(path: Path) -> bool:
    """Return whether `path` exists, and raise `OSError` if that cannot be determined.

    `Path.exists` can report a permission error or an I/O error as absence.
    """
    try:
        path.stat()
    except (FileNotFoundError, NotADirectoryError):
        return False
    return True


def find_files(patterns: Sequence[Path]) -> list[Path]:
    """Return the recordings that match `patterns`, each pattern's in natural sort order.

    Raise `SourceError` if `patterns` is empty or any pattern matches no recording.
    """
    if not patterns:
        raise SourceError(
            "No recordings are specified. Set `source.files`, or list them after the config."
        )
    files = []
    for pattern in patterns:
        if not (found := _expand_pattern(pattern)):
            cause = "contains no recordings" if pattern.is_dir() else "No such file"
            raise SourceError(f"{pattern}: {cause}")
        files += found
    return files


def list_existing_files(patterns: Sequence[Path]) -> list[Path]:
    """Return the recordings that match `patterns`. Directories must exist but may be empty."""
    for pattern in patterns:
        directory = next(p for p in (pattern, *pattern.parents) if not glob.has_magic(str(p)))
        if not (is_existing_path(pattern) or directory.is_dir()):
            raise SourceError(f"{directory}: No such directory")
    return [path for pattern in patterns for path in _expand_pattern(pattern)]


def sort_by_timestamp(files: list[Path], time_format: str | None) -> list[Path]:
    """Sort `files` by the timestamps in their names.

    Without `time_format`, the order is unchanged unless every name has a timestamp.
    """
    times_s = {path: parse_filename_timestamp(path, time_format) for path in files}
    if not time_format and None in times_s.values():
        return files
    return sorted(files, key=lambda path: times_s[path] or 0)


def _expand_pattern(pattern: Path) -> list[Path]:
    if is_existing_path(pattern) and pattern.is_file():
        return [pattern]
    matches = pattern.iterdir() if pattern.is_dir() else _expand_glob(pattern)
    found = (path for path in matches if not _IGNORED_NAME.match(path.name) and path.is_file())
    return sorted(found, key=_compute_natural_sort_key)


def _expand_glob(pattern: Path) -> Iterator[Path]:
    # Match existing parent directories literally, even if their names contain brackets.
    root = next(directory for directory in pattern.parents if directory.is_dir())
    names = glob.iglob(str(pattern.relative_to(root)), root_dir=root, recursive=True)  # noqa: PTH207
    return (root / name for name in names)


def _compute_natural_sort_key(path: Path) -> list[str | int]:
    """Return a case-insensitive sort key that compares digit runs as numbers."""
    parts = re.split(r"([0-9]+)", str(path).casefold())
    return [int(part) if index % 2 else part for index, part in enumerate(parts)]
