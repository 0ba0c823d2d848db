"""Manifests: CSV files that list recordings and the faults in each."""

import csv
import io
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from drivers.file_discovery import is_existing_path
from drivers.source import resolve_path
from edge.config import MachineConfig
from edge.formatting.text import escape_spreadsheet_cell
from edge.system.errors import UserError
from edge.system.files import read_text
from models.bundle import HEALTHY
from models.diagnosis.labels import normalize_label
from models.prediction import FaultSet
from models.stored import write_atomically

MAX_BYTES = 50_000_000
REQUIRED_COLUMNS = ("file", "faults")
MAX_HEADER_LINE = 30
HEALTHY_SYNONYMS = ("normal", "ok", "good", "none", "no_fault")


@dataclass(frozen=True)
class ManifestRow:
    """One recording in a manifest."""

    path: Path
    faults: FaultSet
    columns: Mapping[str, str]  # every cell, normalized like a label
    location: str  # the manifest's path and line number, for error messages


def parse_faults(text: str) -> FaultSet:
    """Parse a `faults` cell of labels joined by "+". A healthy label gives the empty set."""
    names = (normalize_label(part) for part in text.split("+"))
    faults = frozenset(HEALTHY if name in HEALTHY_SYNONYMS else name for name in names)
    if "" in faults:
        raise UserError(f"the label {text!r} is incomplete. Write `healthy`, or faults joined by +")
    if HEALTHY in faults and len(faults) > 1:
        raise UserError(f"the label {text!r} is both healthy and faulty. Remove one of them")
    if not all(fault.isprintable() for fault in faults):
        raise UserError(f"the label {text!r} has invisible characters. Type it again")
    if re.search("[,;]", text):
        raise UserError(f"the label {text!r} looks like a list. Join faults with +")
    return faults - {HEALTHY}


@dataclass(frozen=True)
class _Table:
    """A parsed manifest, with a normalized header and no blank rows."""

    delimiter: str
    header: list[str]
    rows: list[tuple[int, list[str]]]  # each with its line number


def _read_table(path: Path, text: str) -> _Table:
    """Parse `text`, taking as the header the first line with the required columns."""
    lines = io.StringIO(text, newline=None).readlines()
    for number, line in enumerate(lines[:MAX_HEADER_LINE], 1):
        for delimiter in ",;\t|":
            reader = csv.reader([line, *lines[number:]], delimiter=delimiter, skipinitialspace=True)
            try:
                header = [normalize_label(cell) for cell in next(reader)]
                if set(REQUIRED_COLUMNS) <= set(header):
                    rows = [(number + reader.line_num - 1, cells) for cells in reader]
                    return _Table(
                        delimiter, header, [row for row in rows if "".join(row[1]).strip()]
                    )
            except csv.Error as error:
                raise UserError(f"{path} is not valid CSV: {error}") from error
    raise UserError(f"{path} has no header row with the columns `file` and `faults`.")


def read_manifest(path: Path) -> list[ManifestRow]:
    """Return one row per distinct file of the manifest. Raise `UserError` if it is invalid."""
    table = _read_table(path, read_text(path, MAX_BYTES))
    column_names = [name for name in table.header if name]
    if duplicates := [name for name in column_names if column_names.count(name) > 1]:
        raise UserError(f"{path} has two columns named {duplicates[0]!r}. Rename or remove one.")
    rows: dict[Path, ManifestRow] = {}
    for line, cells in table.rows:
        location = f"{path}, line {line}"
        if [normalize_label(cell) for cell in cells] == table.header:
            continue  # a repeated header, from concatenated manifests
        if "".join(cells[len(table.header) :]).strip():
            raise UserError(
                f"{location} has more cells than the header's {len(table.header)}. "
                "Join faults with +."
            )
        cells = [re.sub(r"^'(?=[-=+@])", "", cell.strip()) for cell in cells]
        values = dict.fromkeys(column_names, "") | dict(zip(table.header, cells, strict=False))
        try:
            faults = parse_faults(values["faults"])
            file = _resolve_case(resolve_path(values["file"], path.parent))
        except (UserError, OSError, ValueError) as error:  # a path may hold a null byte
            raise UserError(f"{location}: {error}.") from error
        row = ManifestRow(
            file, faults, {name: normalize_label(values[name]) for name in column_names}, location
        )
        if (first := rows.setdefault(file, row)).columns != row.columns:
            raise UserError(
                f"{location} describes {file.name} differently from {first.location}. Keep one."
            )
    if not rows:
        raise UserError(f"{path} lists no recordings.")
    return list(rows.values())


def _resolve_case(path: Path) -> Path:
    """Return `path` in its on-disk letter case, which a manifest from Windows may not match."""
    if is_existing_path(path) or path == path.parent:
        return path
    directory = _resolve_case(path.parent)
    entries = directory.iterdir() if directory.is_dir() else ()
    matches = [entry for entry in entries if entry.name.casefold() == path.name.casefold()]
    return matches[0] if len(matches) == 1 else path


def get_column_values(rows: Sequence[ManifestRow], column: str) -> list[str]:
    """Return the distinct values of `column`, in order of first appearance."""
    if normalize_label(column) not in rows[0].columns:
        raise UserError(
            f"The manifest has no column {column!r}. Choose from {', '.join(rows[0].columns)}."
        )
    return list(dict.fromkeys(row.columns[normalize_label(column)] for row in rows))


def select_rows(rows: Sequence[ManifestRow], conditions: Iterable[str]) -> list[ManifestRow]:
    """Return the rows that match every `COLUMN=A,B` condition, and check that their files exist."""
    selected = list(rows)
    for condition in conditions:
        column, equals, listed = condition.partition("=")
        if not equals:
            raise UserError(f"--where {condition}: write it as COLUMN=VALUE, or COLUMN=A,B.")
        values, requested = (
            get_column_values(rows, column),
            {normalize_label(value) for value in listed.split(",")},
        )
        if absent := requested - set(values):
            raise UserError(
                f"--where {condition}: no row has {min(absent)!r}. "
                f"Its values include {', '.join(values[:12])}."
            )
        selected = [row for row in selected if row.columns[normalize_label(column)] in requested]
    if not selected:
        raise UserError("No row of the manifest matches every --where condition. Remove one.")
    for row in selected:
        if not row.path.is_file():
            raise UserError(
                f"{row.location}: there is no file {row.path}. Paths are relative to the manifest."
            )
    return selected


def create_row_config(config: MachineConfig, row: ManifestRow) -> MachineConfig:
    """Return a config that replays the row's recording.

    The row's `rpm` or `speed` cell, if any, replaces a fixed `speed.rpm`.
    """
    config = config.copy_with_files([row.path])
    column = next((name for name in ("rpm", "speed") if row.columns.get(name)), None)
    if not (column and config.speed and isinstance(config.speed.rpm, float)):
        return config
    text = row.columns[column]
    # A comma is a decimal separator, unless three digits follow it.
    number = re.fullmatch(
        r"(\d+(?:\.\d*|,\d{1,2})?)(?:_?rpm)?", re.sub(r"[,_](?=\d{3}\b)", "", text)
    )
    rpm = float(number[1].replace(",", ".")) if number else 0.0
    if column == "speed" and not number:
        return config  # a speed category, such as `high`
    # A value far below `speed.rpm` is probably in Hz, or has "." as a thousands separator.
    if not max(1, config.speed.rpm / (20 if column == "speed" else 200)) <= rpm <= 200_000:
        raise UserError(
            f"{row.location}: `{column}` is {text!r}, expected the input shaft's speed in rpm."
        )
    return config.model_copy(update={"speed": config.speed.model_copy(update={"rpm": rpm})})


def check_appendable(path: Path) -> None:
    """Raise `UserError` if `path` exists and is not a readable manifest."""
    if path.exists():
        _read_table(path, read_text(path, MAX_BYTES))


def append_recording(path: Path, recording: Path, columns: Mapping[str, str]) -> None:
    """Append a row in the manifest's column order and dialect, preserving the existing text."""
    values = {"file": os.path.relpath(recording, path.parent), **columns}
    text = read_text(path, MAX_BYTES) if path.exists() else ",".join(values) + "\n"
    table = _read_table(path, text)
    line = io.StringIO()
    writer = csv.writer(
        line, delimiter=table.delimiter, lineterminator="\r\n" if "\r\n" in text else "\n"
    )
    writer.writerow(
        escape_spreadsheet_cell(" ".join(values.get(name, "").splitlines()))
        for name in table.header
    )
    text += ("" if text.endswith(("\n", "\r")) else "\n") + line.getvalue()
    _write_manifest(path, text)


def remove_recording(path: Path, file: str) -> None:
    """Remove the rows whose `file` cell equals `file`, preserving the other lines."""
    if not path.exists():
        return
    text = read_text(path, MAX_BYTES)
    table, lines = _read_table(path, text), io.StringIO(text, newline="").readlines()
    column = table.header.index("file")
    removed_lines = {line for line, cells in table.rows if cells[column : column + 1] == [file]}
    _write_manifest(
        path, "".join(line for number, line in enumerate(lines, 1) if number not in removed_lines)
    )


def _write_manifest(path: Path, text: str) -> None:
    # Excel detects UTF-8 only by a byte-order mark.
    write_atomically(path, text.encode("utf-8" if text.isascii() else "utf-8-sig"))
