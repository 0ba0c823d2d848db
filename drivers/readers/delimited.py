"""Delimited text from loggers and spreadsheets, streamed in chunks."""

import codecs
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np

from drivers.readers.column_headers import reject_long_format
from drivers.readers.dates import find_start_time_s, parse_timestamp_s
from drivers.readers.reader import SPECTRUM_MESSAGE, Channel, Reader
from drivers.readers.sample_rate import (
    FREQUENCY_NAME,
    TIME_NAME,
    TimedBlock,
    Timing,
    resolve_timing,
)
from drivers.readers.text_layout import (
    UNKNOWN_FORMAT_MESSAGE,
    Column,
    Layout,
    find_layout,
    split_cells,
)
from drivers.readers.text_parser import parse_chunk
from drivers.source import MIN_RATE_HZ, Gap, SourceError, is_same_rate
from drivers.text import decode_text
from drivers.units import SECONDS_PER_UNIT, normalize_unit

HEAD_BYTES = 1 << 18
CHUNK_BYTES = 1 << 20
MAX_LINE_BYTES = 1 << 16
LABEL_CHECK_ROWS = 400
COUNTER_NAME = re.compile(
    r"(?i)(sample|scan|row|record|count|counter|sequence|index|idx|n|no|nr|#)s?"
    r"([ _]?(no|number|index))?\.?"
)


@contextmanager
def open_file(path: Path, configured_hz: float | None) -> Iterator[Reader]:
    """Open a delimited text file, inferring its layout and timing from the first `HEAD_BYTES`."""
    with path.open("rb") as file:
        head = file.read(HEAD_BYTES)
    is_utf16 = head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    if not is_utf16 and re.search(rb"[\x00-\x08\x0e-\x19]", head[:4096]):
        raise SourceError(UNKNOWN_FORMAT_MESSAGE)
    lines = _split_head(head)
    if not lines or max(map(len, lines)) > MAX_LINE_BYTES:
        raise SourceError(
            "has lines of over 64 kB. Put each sample on a line, and each channel in a column"
        )
    layout = find_layout(lines)
    first = layout.columns[0]
    in_hz = normalize_unit(first.unit) == "hz" or FREQUENCY_NAME.fullmatch(first.name or "")
    if in_hz and _is_increasing(_parse_head_column(lines, layout, 0)):
        raise SourceError(SPECTRUM_MESSAGE)
    rows = [
        split_cells(line, layout.delimiter)
        for line in lines[layout.first_line :][:LABEL_CHECK_ROWS]
    ]
    rows = [cells for cells in rows if len(cells) == len(layout.columns)]
    for column, cells in zip(layout.columns, zip(*rows, strict=True), strict=False):
        reject_long_format(column.name, cells, column.kind == "text")
    timings = {
        index: _resolve_column_timing(lines, layout, index, rows, configured_hz)
        for index in _find_time_columns(lines, layout)
    }
    counters = [n for n in range(len(layout.columns)) if _is_counter(lines, layout, n)]
    counters = [index for index in counters if index not in timings]
    untimed = resolve_timing(None, None, layout.declared_rate_hz)

    def read(selected: Sequence[Channel]) -> Iterator[np.ndarray | Gap]:
        time_column, rate_hz = (
            _select_time_column(selected[0].column - 1, timings),
            selected[0].rate_hz or configured_hz,
        )
        timing = untimed if time_column is None else timings[time_column]
        extra = [] if time_column is None or not timing.seconds_per_unit else [time_column]
        is_counted = bool(not extra and counters and rate_hz)
        columns = [channel.column - 1 for channel in selected] + (
            counters[:1] if is_counted else extra
        )
        tables = (
            parse_chunk(chunk, layout, columns) for chunk in _read_chunks(path, is_utf16, layout)
        )
        blocks = ((t[: len(selected)], t[-1] if len(t) > len(selected) else None) for t in tables)
        if is_counted and rate_hz:
            return Timing(rate_hz, 1 / rate_hz).split_at_gaps(_unwrap_counter(blocks))
        return timing.split_at_gaps(blocks)

    main_time_column = _select_time_column(len(layout.columns), timings)
    main = untimed if main_time_column is None else timings[main_time_column]
    warning = main.warning.message if main.warning else None
    channels, notes = [], [warning] if warning else []
    sample_count = len(lines) * path.stat().st_size // len(head)
    for index, column in enumerate(layout.columns):
        if index in timings:
            description = "the time" if index == main_time_column else "another clock"
        elif column.kind == "text" or index in counters:
            description = "a row counter" if index in counters else "text"
        else:
            time_column = _select_time_column(index, timings)
            rate_hz = (untimed if time_column is None else timings[time_column]).rate_hz
            channels.append(Channel(index + 1, column.name, column.unit, rate_hz, sample_count))
            continue
        notes.append(
            f"column {index + 1}{f' ({column.name})' if column.name else ''} is {description}"
        )
    starts_s = [timing.start_s for timing in (main, *timings.values())]
    start_s = next(filter(None, starts_s), None) or find_start_time_s(lines[: layout.first_line])
    yield Reader(channels, read, start_s, notes=notes, rate_warning=warning)


def _split_head(head: bytes) -> list[str]:
    """Decode the first bytes of a file and return its complete lines."""
    if len(head) < HEAD_BYTES:
        return re.split(r"\r\n|\r|\n", decode_text(head))
    # The head may end inside a character. An even offset after two ASCII bytes is a character
    # boundary in UTF-8, UTF-16 and Windows-1252 alike.
    end = next((n for n in range(HEAD_BYTES, 0, -2) if head[n - 2 : n].isascii()), 0)
    return re.split(r"\r\n|\r|\n", decode_text(head[:end]))[:-1]


def _select_time_column(column: int, timings: Mapping[int, Timing]) -> int | None:
    """Return the index of the most regular time column, or None if there is none.

    If regular time columns have different rates, each applies to the columns after it.
    """
    regular_rates_hz = {
        n: timing.rate_hz for n, timing in timings.items() if timing.rate_hz and not timing.warning
    }
    if regular_rates_hz and not is_same_rate(
        min(regular_rates_hz.values()), max(regular_rates_hz.values())
    ):
        return max(
            (index for index in regular_rates_hz if index < column), default=min(regular_rates_hz)
        )

    def rank_irregularity(index: int) -> tuple[bool, float, bool]:
        return (
            not timings[index].seconds_per_unit,
            timings[index].tick_s,
            bool(timings[index].warning),
        )

    return min(timings, key=rank_irregularity, default=None)


def _unwrap_counter(blocks: Iterable[TimedBlock]) -> Iterator[TimedBlock]:
    """Make a row counter monotonic: a skip indicates lost rows, but a restart does not."""
    last, total = np.nan, 0.0
    for samples, counts in blocks:
        if counts is not None and len(counts):
            steps = np.diff(counts, prepend=last)
            last, counts = counts[-1], total + np.cumsum(np.where(steps > 0, steps, 1))
            total = counts[-1]
        yield samples, counts


def _resolve_column_timing(
    lines: Sequence[str],
    layout: Layout,
    index: int,
    rows: list[list[str]],
    configured_hz: float | None,
) -> Timing:
    column = layout.columns[index]
    unit = (
        1.0
        if column.kind in ("stamp", "clock")
        else SECONDS_PER_UNIT.get(normalize_unit(column.unit))
    )
    timing = resolve_timing(
        _parse_head_column(lines, layout, index), unit, layout.declared_rate_hz, configured_hz
    )
    if column.kind != "clock" or not rows:
        return timing
    # The date may be in a separate column.
    cells = [rows[0][index], *(f"{cell} {rows[0][index]}" for cell in rows[0])]
    return replace(timing, start_s=next(filter(None, map(parse_timestamp_s, cells)), None))


def _is_counter(lines: Sequence[str], layout: Layout, index: int) -> bool:
    column = layout.columns[index]
    if not any(COUNTER_NAME.fullmatch(header or "") for header in (column.name, column.unit)):
        return False
    steps = np.diff(_parse_head_column(lines, layout, index))
    return len(steps) > 0 and np.mean(steps == 1) > 0.9


def _parse_head_column(lines: Sequence[str], layout: Layout, column: int) -> np.ndarray:
    """Parse one column of the data rows in `lines`."""
    return parse_chunk("\n".join(lines[layout.first_line :]).encode(), layout, [column])[0]


def _is_increasing(values: np.ndarray) -> bool:
    steps = np.diff(values[np.isfinite(values)])
    return len(steps) > 0 and bool(np.mean(steps > 0) > 0.99)


def _is_time_column(column: Column) -> bool:
    is_named = (
        column.kind == "number" and not column.unit and TIME_NAME.fullmatch(column.name or "")
    )
    has_unit = column.kind != "text" and normalize_unit(column.unit) in SECONDS_PER_UNIT
    return column.kind in ("stamp", "clock") or has_unit or bool(is_named)


def _find_time_columns(lines: Sequence[str], layout: Layout) -> list[int]:
    """Return the indices of the time columns, recognized by header or else by their values."""
    if named := [index for index, column in enumerate(layout.columns) if _is_time_column(column)]:
        return named
    first = layout.columns[0]
    if len(layout.columns) > 1 and first.kind == "number" and not first.unit:
        # No accelerometer signal increases by a small step on every row.
        values = _parse_head_column(lines, layout, 0)
        if (
            len(values) > 16
            and _is_increasing(values)
            and np.nanmedian(np.diff(values)) <= 1 / MIN_RATE_HZ
        ):
            return [0]
    return []


def _read_chunks(path: Path, is_utf16: bool, layout: Layout) -> Iterator[bytes]:
    """Yield chunks of whole data lines, transcoding UTF-16 to UTF-8.

    Numbers have the same bytes in the other supported encodings.
    """
    with path.open("rb") as file:
        blocks: Iterator[bytes] = iter(lambda: file.read(CHUNK_BYTES), b"")
        if is_utf16:
            blocks = (text.encode() for text in codecs.iterdecode(blocks, "utf-16", "replace"))
        remainder = None
        for block in blocks:
            if remainder is None:
                block = block.removeprefix(codecs.BOM_UTF8)
                if layout.first_line:
                    block = re.split(rb"\r\n|\r|\n", block, maxsplit=layout.first_line)[-1]
            end = max(block.rfind(b"\n"), block.rfind(b"\r", -MAX_LINE_BYTES)) + 1
            if end:
                yield b"".join([remainder or b"", memoryview(block)[:end]])
            remainder = block[end:] if end else (remainder or b"") + block
            if len(remainder) > MAX_LINE_BYTES:
                raise SourceError("is damaged: it has a line of over 64 kB")
    cells = split_cells(
        (remainder or b"").decode(errors="replace").rstrip("\x1a"), layout.delimiter
    )
    if remainder and cells and len(cells) < len(layout.columns) and re.match(r"[-+.\d]", cells[0]):
        raise SourceError(
            f"is cut off: its last row has {len(cells)} of {len(layout.columns)} cells"
        )
    if remainder and cells:
        yield remainder
