"""Parses whole lines of delimited text into numbers. Invalid cells become NaN."""

import re
from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import pyarrow
import pyarrow.csv

from drivers.readers.dates import TIME_OF_DAY, parse_time_of_day_s, parse_utc_offset_s
from drivers.readers.text_layout import ISO_TIMESTAMP, WHITESPACE, Column, Layout, split_cells
from drivers.readers.time_column import DAY_S

SPACE, TAB = b" \t"
ARROW_TYPES = {"number": pyarrow.float64(), "stamp": pyarrow.timestamp("ns")}


def parse_chunk(chunk: bytes, layout: Layout, columns: Sequence[int]) -> np.ndarray:
    """Return `columns` of a UTF-8 `chunk` as an array (columns, rows), timestamps in seconds."""
    with suppress(pyarrow.ArrowInvalid, pyarrow.ArrowKeyError):
        return _parse_with_arrow(chunk, layout, columns)
    if len(chunk) > 16_384 and (middle := chunk.find(b"\n", len(chunk) // 2, -1) + 1):
        # Bisect, so that one invalid row does not send the whole chunk to the slow parser.
        return np.hstack(
            [parse_chunk(half, layout, columns) for half in (chunk[:middle], chunk[middle:])]
        )
    return _parse_lines(chunk, layout, columns)


def _parse_with_arrow(chunk: bytes, layout: Layout, columns: Sequence[int]) -> np.ndarray:
    """Parse `chunk` with Arrow's CSV reader, which raises on any invalid or empty cell."""
    data = _collapse_whitespace(chunk) if layout.delimiter == WHITESPACE else chunk
    first_line = re.match(rb"[^\r\n]*", bytes(data[:65_536]))
    line = first_line.group() if first_line else b""
    trailing = len(line) - len(line.rstrip(layout.delimiter.encode()))
    names = [str(column) for column in range(len(layout.columns) + trailing)]
    # Cells after a trailing separator must be empty, or the row has shifted.
    types = dict.fromkeys(names[len(layout.columns) :], pyarrow.null())
    for column in columns:
        types[str(column)] = ARROW_TYPES.get(layout.columns[column].kind, pyarrow.string())
    table = pyarrow.csv.read_csv(
        pyarrow.BufferReader(pyarrow.py_buffer(data)),
        pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=len(data) + 1),
        pyarrow.csv.ParseOptions(delimiter=layout.delimiter),
        pyarrow.csv.ConvertOptions(
            column_types=types,
            include_columns=list(types),
            decimal_point=layout.decimal,
            null_values=[""],
        ),
    )
    numbers = np.empty((len(columns), table.num_rows))
    for row, column in zip(numbers, columns, strict=True):
        values = table[str(column)].combine_chunks()
        if values.null_count:
            raise pyarrow.ArrowInvalid("an empty cell, or an empty row")
        if values.type == pyarrow.string():
            row[:] = _parse_strings(values, layout.columns[column], layout.decimal)
        elif values.type == pyarrow.float64():
            row[:] = np.frombuffer(values.buffers()[1], np.float64, len(row))
        else:
            row[:] = np.frombuffer(values.buffers()[1], np.int64, len(row)) / 1e9
    return numbers


def _parse_strings(cells: pyarrow.Array, column: Column, decimal: str) -> np.ndarray:
    """Parse times of day to seconds, or numbers that are followed by the column's unit."""
    import pyarrow.compute as compute

    quantity = rf"^\s*(?P<value>\S+?) ?\Q{column.unit}\E\s*$"
    parts = compute.extract_regex(cells, TIME_OF_DAY if column.kind == "clock" else quantity)
    if parts.null_count:
        raise pyarrow.ArrowInvalid("a bad cell")

    def parse_field(field: str, point: str = ",") -> np.ndarray:
        values = compute.replace_substring(parts.field(field), point, ".").cast(pyarrow.float64())
        return np.frombuffer(values.buffers()[1], np.float64, len(values))

    if column.kind != "clock":
        return parse_field("value", decimal)
    halves = compute.index_in(
        compute.ascii_upper(parts.field("half")), pyarrow.array(["", "A", "P"])
    )
    half = np.frombuffer(halves.buffers()[1], np.int32, len(halves))
    hours = np.where(half, parse_field("hour") % 12 + 12 * (half - 1), parse_field("hour"))
    return 3600 * hours + 60 * parse_field("minute") + parse_field("second")


def _collapse_whitespace(chunk: bytes) -> memoryview:
    """Remove padding, leaving one space between cells."""
    text = np.frombuffer(chunk.replace(b"\t", b" ") if TAB in chunk else chunk, np.uint8)
    keep = text != SPACE
    keep[1:] |= text[:-1] > SPACE
    return text[keep].data


def _parse_lines(chunk: bytes, layout: Layout, columns: Sequence[int]) -> np.ndarray:
    """Parse `chunk` line by line, with NaN for invalid cells and misaligned rows."""
    rows = []
    width = len(layout.columns)
    for line in chunk.decode(errors="replace").splitlines():
        cells = split_cells(line, layout.delimiter)
        if not cells or cells[0].startswith("# "):
            continue
        # With too few separators, the missing cell cannot be identified.
        separators = (
            len(cells) - 1 if layout.delimiter == WHITESPACE else line.count(layout.delimiter)
        )
        aligned = width <= separators + 1 and (len(cells) <= width or layout.has_comments)
        cells += [""] * width
        rows.append(
            [
                _parse_cell(cells[column], layout.columns[column], layout.decimal)
                if aligned
                else np.nan
                for column in columns
            ]
        )
    return np.array(rows, float).reshape(-1, len(columns)).T


def _parse_cell(cell: str, column: Column, decimal: str) -> float:
    if column.kind == "clock":
        return np.nan if (time_s := parse_time_of_day_s(cell)) is None else time_s
    if column.kind == "quantity":
        cell = cell.removesuffix(column.unit or "")
    with suppress(ValueError):
        if not ISO_TIMESTAMP.fullmatch(cell):
            return float(cell.replace(decimal, ".")) if "_" not in cell else np.nan
        date, clock, zone = re.split(r"(\d\d?:\d\d:\d\d[.,]?\d*)", cell, maxsplit=1)
        hours, minutes, seconds = map(float, clock.replace(",", ".").split(":"))
        days = np.datetime64(date[:10], "D").astype(int)
        return days * DAY_S + hours * 3600 + minutes * 60 + seconds - parse_utc_offset_s(zone)
    return np.nan
