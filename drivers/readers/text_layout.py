"""Infers the layout of a delimited text file from its first lines."""

import csv
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from drivers.readers.column_headers import parse_headers
from drivers.readers.dates import DATE_AND_TIME
from drivers.readers.reader import convert_step_to_rate
from drivers.source import SourceError
from drivers.units import SECONDS_PER_UNIT, is_other_quantity_unit, is_unit

WHITESPACE = " "  # as a delimiter: any run of spaces and tabs
DELIMITERS = ("\t", ";", WHITESPACE, ",", "|")
NUMBER = re.compile(r"[+-]?(\d+([.,]\d+|\.)?|\.\d+)([eE][+-]?\d+)?")
ISO_TIMESTAMP = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d([.,]\d+)?(Z|[+-]\d\d:?\d\d)?")
QUANTITY = re.compile(rf"(?:{NUMBER.pattern}) ?(?P<unit>[^\d\s.,+-]\S{{0,11}})")
ACCOUNTING_NEGATIVE = re.compile(r"\(\d+[.,]\d+\)|\d+[.,]\d+-")
MISSING = re.compile(r"(?i)|[+-]?(nan|inf\w*)|#?n/?a|null|none|-+|#\S+")
DECLARED_RATE = re.compile(
    r"(?i)\W*(?:(?:sampl\w*|scan)[ _]*(?:rate|freq\w*)|fs)[\W_]*(?P<before>k?hz|k?s/s)?\W*"
    r"(?P<value>\d+(?:[.,]\d+)?)"
    r'[ \t,;"]*(?P<after>k?hz|k?s/s|samples/s)?[\s,;"]*'
)
DECLARED_STEP = re.compile(
    r"(?i)\W*(?:(?:x|time|sampl\w*)[ _]*)?(?:increment|interval|period|dt|delta[ _]?[xt])[\W_]*?"
    r"(?P<before>[mun]?s)?\W*?(?P<value>\d*\.?\d+(?:e[+-]?\d+)?)"
    r"[ \t,;\"]*(?P<after>[mun]?s)?[\s,;\"]*"
)
SAMPLED_LINES = 60
PREAMBLE_LINES = 500
UNKNOWN_FORMAT_MESSAGE = (
    "is not in a known format: it is not WAV, FLAC, TDMS, LVM, UFF, MATLAB, NumPy, HDF5, Parquet "
    "or a table of numbers"
)


@dataclass(frozen=True)
class Column:
    """The header and cell type of one column."""

    name: str | None
    unit: str | None
    kind: str  # "number"; "quantity", with its unit in each cell; "stamp" or "clock"; or "text"


@dataclass(frozen=True)
class Layout:
    """The syntax and columns of a delimited text file."""

    delimiter: str
    decimal: str
    first_line: int  # 0-based index of the first data line
    columns: list[Column]
    declared_rate_hz: float | None
    has_comments: bool = False  # a row may have free text after its last column


def split_cells(line: str, delimiter: str) -> list[str]:
    """Split `line` into stripped cells, dropping trailing empty ones."""
    if delimiter == WHITESPACE:
        # A unit in brackets belongs to the name before it.
        cells = re.findall(r'"[^"]*"|\S+(?: [\[(][^\])]*[\])])?', line)
        cells = [cell.strip('"') for cell in cells]
    elif '"' in line:
        cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
    else:
        cells = line.split(delimiter)
    cells = [cell.strip().replace("\N{MINUS SIGN}", "-") for cell in cells]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _classify_cell(cell: str) -> str:
    for kind, pattern in (("number", NUMBER), ("stamp", ISO_TIMESTAMP), ("clock", DATE_AND_TIME)):
        if pattern.fullmatch(cell):
            return kind
    return "quantity" if _parse_cell_unit(cell) else "text"


def _parse_cell_unit(cell: str) -> str | None:
    match = QUANTITY.fullmatch(cell)
    is_known = match and (is_unit(match["unit"]) or is_other_quantity_unit(match["unit"]))
    return match["unit"] if match and is_known else None


def find_layout(lines: Sequence[str]) -> Layout:
    """Infer the delimiter, decimal separator, header and column types from `lines`.

    Raise `SourceError` if they are not a numeric table, or if the number format is ambiguous.
    """
    sample = [line for line in lines if line.strip(" \t;,")][-SAMPLED_LINES:]

    def score_delimiter(delimiter: str) -> float:
        rows = (
            [_classify_cell(cell) != "text" for cell in split_cells(line, delimiter) if cell]
            for line in sample
        )
        return sum(sum(row) / len(row) for row in rows if row)

    scores = {candidate: score_delimiter(candidate) for candidate in DELIMITERS}
    delimiter = next(d for d, score in scores.items() if score >= 0.85 * max(scores.values()))
    if delimiter == "\t" and not any("\t" in line.strip() for line in sample):
        delimiter = _disambiguate_comma(lines, sample)
    rows = [split_cells(line, delimiter) for line in sample]
    if accounting_cells := [
        cell for row in rows for cell in row if ACCOUNTING_NEGATIVE.fullmatch(cell)
    ]:
        raise SourceError(
            f"writes a negative number as {accounting_cells[0]}. Save it with a leading minus"
        )
    shapes = Counter(
        tuple(map(_classify_cell, row))
        for row in rows
        if {"number", "quantity"} & set(map(_classify_cell, row))
    )
    if not shapes:
        raise SourceError(UNKNOWN_FORMAT_MESSAGE)
    kinds = shapes.most_common(1)[0][0]
    rows = [row for row in rows if tuple(map(_classify_cell, row)) == kinds]
    head = [
        (n, cells)
        for n, line in enumerate(lines[:PREAMBLE_LINES])
        if (cells := split_cells(line, delimiter))
    ]
    first = _find_first_data_row([cells for _, cells in head], kinds, rows)
    preamble = [cells for _, cells in head[:first]]
    cell_count = lines[head[first][0]].count(delimiter) + 1
    settings = list(lines[: head[first][0]])
    if len(preamble) > 1 and len(kinds) < len(preamble[-2]) == len(preamble[-1]):
        # Extra columns next to the header contain settings, each with its name above its value.
        settings += map(
            ": ".join, zip(*(cells[len(kinds) :] for cells in preamble[-2:]), strict=True)
        )
        preamble = [cells[: len(kinds)] for cells in preamble]
    if delimiter != WHITESPACE:  # trailing columns may have names but no values
        preamble = [c[: len(kinds)] if len(c) == cell_count and c[0] else c for c in preamble]
    names, units = _parse_header(preamble, len(kinds))
    if delimiter == "," and _has_split_decimals(rows):
        raise SourceError(
            "seems to use commas both between columns and in numbers. "
            "Save it with semicolons or tabs"
        )
    return Layout(
        delimiter,
        _detect_decimal_separator(rows, kinds),
        head[first][0],
        [
            Column(name or None, _parse_cell_unit(cell) or unit or header_unit or None, kind)
            for (name, header_unit), unit, kind, cell in zip(
                parse_headers(names), units, kinds, rows[0], strict=True
            )
        ],
        _parse_declared_rate_hz(settings),
    )


def _disambiguate_comma(lines: Sequence[str], sample: Sequence[str]) -> str:
    """Return "," if a row like `0,123` is two columns, or ";" if it is one decimal number."""
    rows = [split_cells(line, ",") for line in sample if NUMBER.fullmatch(line.strip())]
    if not any(len(row) == 2 for row in rows) or _has_split_decimals(rows):
        return ";"
    headers = [
        line
        for line in lines[:PREAMBLE_LINES]
        if re.search("[a-zA-Z]", line) and not NUMBER.fullmatch(line.strip())
    ]
    if headers and len(split_cells(headers[-1], ",")) == 2:
        return ","
    if headers and all(len(row) == 2 for row in rows) and len({len(row[1]) for row in rows}) == 1:
        return ";"
    raise SourceError(
        f"has rows such as {sample[-1].strip()!r}, which is one number or two. "
        "Add a header row, or save it with decimal points"
    )


def _has_split_decimals(rows: Sequence[Sequence[str]]) -> bool:
    """Return whether cells like `-0` or `05` show that decimals were split at their commas."""
    cells = [cell for row in rows for cell in row]
    return not any("." in cell for cell in cells) and any(
        re.fullmatch(r"-0|0\d+([eE].*)?", c) for c in cells
    )


def _detect_decimal_separator(rows: Sequence[Sequence[str]], kinds: Sequence[str]) -> str:
    numbers = [
        cell
        for row in rows
        for cell, kind in zip(row, kinds, strict=True)
        if kind in ("number", "quantity")
    ]
    examples = [next((cell for cell in numbers if separator in cell), None) for separator in ".,"]
    if all(examples):
        raise SourceError(
            f"writes numbers both as {examples[0]} and as {examples[1]}. "
            "Save it with one decimal separator"
        )
    grouped = all(re.fullmatch(r"-?(0|[1-9]\d{0,2}(,\d{3})?)", cell) for cell in numbers)
    if examples[1] and grouped and any(len(n.lstrip("-")) == 3 for n in numbers):
        raise SourceError(
            f"has numbers such as {examples[1]}. Save it without thousands separators"
        )
    return "," if examples[1] else "."


def _find_first_data_row(
    head: Sequence[list[str]], kinds: Sequence[str], sample: Sequence[list[str]]
) -> int:
    """Return the index in `head` of the first data row."""

    def is_data(cells: list[str]) -> bool:
        """Accept a damaged row too, so that it becomes a gap and not part of the preamble."""
        fits = [
            _classify_cell(c) == k or bool(MISSING.fullmatch(c))
            for c, k in zip(cells, kinds, strict=False)
        ]
        has_number = any(_classify_cell(cell) != "text" for cell in cells)
        is_complete = len(cells) == len(kinds)
        return has_number and (
            fits[0] or sum(fits) > len(fits) / 2 if is_complete else all(fits) and len(cells) > 1
        )

    def is_header(cells: list[str]) -> bool:
        return all(_classify_cell(cell) == "text" for cell in cells) and not all(
            map(MISSING.fullmatch, cells)
        )

    for index, cells in enumerate(head):
        following = head[index + 1 : index + 4]
        if (
            is_data(cells)
            and not any(map(is_header, following))
            and all(map(is_data, following[:1]))
        ):
            numbered = cells in ([str(n + base) for n in range(len(kinds))] for base in (0, 1))
            has_only_integers = all(cell.lstrip("-").isdigit() for row in sample for cell in row)
            return (
                index + 1
                if numbered and len(kinds) > 1 and following and not has_only_integers
                else index
            )
    raise SourceError(f"has no row of numbers in its first {PREAMBLE_LINES} lines")


def _parse_header(preamble: Sequence[list[str]], width: int) -> tuple[Sequence[str], Sequence[str]]:
    """Return the column names and units from the last rows of the preamble."""
    if len(preamble) > 2 and not any(map(is_unit, preamble[-1])):
        names, units_row = preamble[-3:-1]
        if len(names) == len(units_row) == width and any(map(is_unit, units_row)):
            # Drop a third header row, which gives each column's sampling method.
            preamble = preamble[:-1]
    rows = [[cells[0].lstrip("#% "), *cells[1:]] for cells in preamble[-2:]]
    rows = [cells[1:] if len(cells) > width and not cells[0] else cells for cells in rows]
    blank = [""] * width
    units: Sequence[str] = blank
    if rows and len(rows[-1]) <= width:
        known = [is_unit(cell) for cell in rows[-1] if cell]
        under_names = len(rows) == 2 and len(rows[0]) == width
        if known and (all(known) or (under_names and any(known))):
            units = [cell.strip("[]()") for cell in (rows.pop() + blank)[:width]]
            if "H" in units:  # a row of directions, in which V is vertical
                units = blank
    return (rows[-1] if rows and len(rows[-1]) == width else blank), units


def _parse_declared_rate_hz(preamble: Sequence[str]) -> float | None:
    """Return the sample rate that the preamble declares as a rate or a step, or None."""
    for line in (line for line in preamble if len(line) < 200):
        if match := DECLARED_RATE.fullmatch(line):
            unit = (match["before"] or match["after"] or "").lower()
            value = float(match["value"].replace(",", "."))
            # 25.600 Hz has a thousands separator, since 25.6 Hz is no sample rate.
            is_grouped = bool(unit and re.fullmatch(r"\d\d?[.,]\d{3}", match["value"]))
            if unit or value >= 1000:
                return round(value * (1000 if unit.startswith("k") or is_grouped else 1), 6)
        elif match := DECLARED_STEP.fullmatch(line):
            unit = (match["before"] or match["after"] or "s").lower()
            return convert_step_to_rate(float(match["value"]) * SECONDS_PER_UNIT[unit])
    return None
