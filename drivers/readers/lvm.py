"""LabVIEW measurement files."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any

import lvm_read
import numpy as np

from drivers.readers.dates import parse_timestamp_s
from drivers.readers.reader import (
    SPECTRUM_MESSAGE,
    Channel,
    Reader,
    convert_step_to_rate,
    require_size,
    translate_library_errors,
)
from drivers.readers.text_layout import Column, Layout
from drivers.readers.text_parser import parse_chunk
from drivers.readers.time_column import GapFinder, estimate_rate_hz, find_restart_gaps
from drivers.source import Gap, SourceError, is_same_rate
from drivers.text import decode_text

LIMIT_MB = 500
TIME_COLUMN_NAME = "X_Value"
STEP_RESOLUTION_S = 1e-6  # resolution of a header's usual six decimals
STANDARD_RATES_HZ = {44_100, 48_000, 96_000, 12_000, 24_000}.union(
    (102_400 / divisor for divisor in range(1, 63)), (2**power for power in range(10, 18))
)


@contextmanager
def open_file(path: Path, configured_hz: float | None) -> Iterator[Reader]:
    """Load a LabVIEW measurement file into memory."""
    require_size(path, LIMIT_MB, "LVM")
    with translate_library_errors("LVM"):
        reader = _build_reader(_parse_segments(path), configured_hz)
    yield reader


def _parse_segments(path: Path) -> list[dict[str, Any]]:
    """Return each segment's header fields, with its rows under "data".

    `lvm_read` parses only the headers, since it is over ten times slower on the rows.
    """
    content = path.read_bytes().replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    headers, tables = [], []
    for part in re.split(rb"\n[\t,]?\n", content):
        header_match = re.search(rb"(?m)^X_Value(.).*", part)
        headers.append(part[: header_match.end()] if header_match else part)
        if header_match:
            tables.append((header_match[1].decode(), part[header_match.end() + 1 :]))
    # `lvm_read.read` would unpickle a sibling file, regardless of its arguments.
    file = lvm_read.read_str(decode_text(b"\n\n".join(headers).rstrip() + b"\n"))
    segments = [file[number] for number in range(file["Segments"])]
    unused = int(file.get("X_Columns") == "No")  # the time column is present but empty
    for segment, (separator, rows) in zip(segments, tables, strict=True):
        width = unused + 1 + max(_find_signal_columns(segment["Channel names"]))
        columns = [Column(None, None, "number")] * width
        layout = Layout(separator, file["Decimal_Separator"], 0, columns, None, has_comments=True)
        segment["data"] = parse_chunk(rows, layout, range(unused, width)).T
    return segments


def _find_signal_columns(names: Sequence[str]) -> list[int]:
    return [
        index for index, name in enumerate(names) if name not in (TIME_COLUMN_NAME, "Comment", "")
    ]


def _build_reader(segments: Sequence[dict[str, Any]], configured_hz: float | None) -> Reader:
    first = segments[0]
    if any("freq" in dimension.lower() for dimension in first.get("X_Dimension", ())):
        raise SourceError(SPECTRUM_MESSAGE)
    names = first["Channel names"]
    if any(segment["Channel names"] != names for segment in segments):
        raise SourceError("has segments with different channels. Save them as separate files")
    declared, present = np.nanmax(segments[-1].get("Samples", 0)), len(segments[-1]["data"])
    if present < declared:
        raise SourceError(f"is cut off: it declares {declared:,.0f} samples and holds {present:,}")
    column_indices, has_time_column = _find_signal_columns(names), names[0] == TIME_COLUMN_NAME
    # The header's step has only six decimals, so a time column is more accurate.
    measured_hz = estimate_rate_hz(first["data"][:, 0]) if has_time_column else None

    def get_channel_field(key: str, column_index: int) -> Any:
        return next(iter(first.get(key, ())[column_index - has_time_column :]), None)

    rates = {
        p: _resolve_rate_hz(get_channel_field("Delta_X", p), configured_hz) for p in column_indices
    }
    warning = None if measured_hz else rates[column_indices[0]][1]
    sample_count = sum(len(segment["data"]) for segment in segments)
    channels = [
        Channel(
            n,
            names[p],
            get_channel_field("Y_Unit_Label", p) or None,
            measured_hz or rates[p][0],
            sample_count,
        )
        for n, p in enumerate(column_indices, 1)
    ]

    def read(selected: Sequence[Channel]) -> Iterator[np.ndarray | Gap]:
        columns = [column_indices[channel.column - 1] for channel in selected]
        gap_finder, jumps = (
            GapFinder(selected[0].rate_hz),
            find_restart_gaps(starts, selected[0].rate_hz),
        )
        for index, segment in zip(first_indices, segments, strict=False):
            if index in restart_indices and not (has_time_column and _has_continuous_time(segment)):
                yield from [jumps[index]] if index in jumps else []
                gap_finder = GapFinder(selected[0].rate_hz)
            if len(table := segment["data"].T):
                yield from gap_finder.split_block(
                    table[columns], table[0] if has_time_column else None
                )

    first_indices = [0, *accumulate(len(segment["data"]) for segment in segments)]
    dated = zip(first_indices, map(_parse_start_time_s, segments), strict=False)
    starts = [(index, time_s) for index, time_s in dated if time_s]
    restart_indices = {
        index for (_, before_s), (index, time_s) in pairwise(starts) if time_s != before_s
    }
    return Reader(
        channels,
        read,
        _parse_start_time_s(first),
        notes=[*filter(None, [warning])],
        rate_warning=warning,
    )


def _has_continuous_time(segment: dict[str, Any]) -> bool:
    """Return whether the time column continues instead of restarting at 0, so it shows gaps."""
    return bool(len(segment["data"]) and segment["data"][0, 0])


def _parse_start_time_s(segment: dict[str, Any]) -> float | None:
    date, time = (next(iter(segment.get(key, ())), "") for key in ("Date", "Time"))
    return parse_timestamp_s(f"{date} {time}")


def _resolve_rate_hz(
    step_s: float | None, configured_hz: float | None
) -> tuple[float | None, str | None]:
    """Return the rate for `step_s`, and a warning if rounding makes the step ambiguous."""
    if not (step_s and step_s != 1 and (rate_hz := convert_step_to_rate(step_s))):
        return None, None  # LabVIEW writes 1 when it has no timing
    if abs(step_s / STEP_RESOLUTION_S - round(step_s / STEP_RESOLUTION_S)) > 1e-6:
        return rate_hz, None
    if configured_hz and abs(1 / configured_hz - step_s) <= STEP_RESOLUTION_S / 2:
        return configured_hz, None
    standard_hz = [hz for hz in STANDARD_RATES_HZ if abs(1 / hz - step_s) <= STEP_RESOLUTION_S / 2]
    if configured_hz or all(is_same_rate(hz, rate_hz) for hz in standard_hz):
        return rate_hz, None
    matching_hz = sorted({*standard_hz, *[rate_hz] * (rate_hz == round(rate_hz))})
    listed = " or ".join(f"{hz:g}" for hz in matching_hz)
    warning = f"its step is rounded to {step_s:.6f} s, which fits {listed} Hz"
    return matching_hz[0] if len(matching_hz) == 1 else None, warning
