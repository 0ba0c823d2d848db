"""Universal files: each time response of data set 58 or 58b is a channel."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyuff

from drivers.readers.dates import parse_timestamp_s
from drivers.readers.reader import (
    SPECTRUM_MESSAGE,
    Channel,
    Reader,
    convert_step_to_rate,
    get_common_length,
    require_size,
    translate_library_errors,
)
from drivers.readers.time_column import GapFinder, estimate_rate_hz
from drivers.source import Gap, SourceError
from drivers.units import SECONDS_PER_UNIT, normalize_unit

LIMIT_MB = 1000
FUNCTION_DATA_SET = 58
GENERAL, TIME_RESPONSE = 0, 1
FREQUENCY_AXIS = 18
EXPORT_WINDOW_S = 120
# Default units of other quantities, by data type code, for a data set without a unit label.
OTHER_UNITS = {5: "°C", 8: "m", 9: "N", 11: "m/s", 13: "N", 15: "Pa", 19: "rpm"}


@contextmanager
def open_file(path: Path, configured_hz: float | None) -> Iterator[Reader]:
    """Load the time signals of a universal file into memory."""
    require_size(path, LIMIT_MB, "UFF")
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - 256))
        if not file.read().rstrip(b" \r\n\x1a").endswith(b"  -1"):
            raise SourceError("is cut off: its last data set has no end mark")
    with translate_library_errors("UFF"):
        universal = pyuff.UFF(str(path))
        functions = [
            universal.read_sets(n)
            for n, kind in enumerate(universal.get_set_types())
            if kind == FUNCTION_DATA_SET
        ]
    signals = [function for function in functions if _is_time_signal(function)]
    if functions and not signals:
        raise SourceError(SPECTRUM_MESSAGE)
    for signal in signals:
        if len(signal["data"]) < signal["num_pts"]:
            raise SourceError(
                "is cut off: "
                f"it declares {signal['num_pts']:,} points and holds {len(signal['data']):,}"
            )

    def read(selected: Sequence[Channel]) -> Iterator[np.ndarray | Gap]:
        selected_signals = [signals[channel.column - 1] for channel in selected]
        count = get_common_length([signal["num_pts"] for signal in selected_signals])
        samples = np.stack([signal["data"][:count] for signal in selected_signals])
        times_s = selected_signals[0]["x"][:count] * _get_seconds_per_unit(selected_signals[0])
        yield from GapFinder(selected[0].rate_hz).split_block(samples, times_s)

    channels = [_build_channel(number, signal) for number, signal in enumerate(signals, 1)]
    skipped_count = len(functions) - len(signals)
    notes = [f"{skipped_count} of its functions are spectra, or not time signals"] * bool(
        skipped_count
    )
    yield Reader(
        _assign_start_times(channels, signals),
        read,
        parse_timestamp_s(signals[0]["id3"]) if signals else None,
        notes=notes,
    )


def _assign_start_times(
    channels: Sequence[Channel], signals: Sequence[dict[str, Any]]
) -> list[Channel]:
    """Set the channels' start times, merging those within `EXPORT_WINDOW_S`.

    Each data set is timestamped when it is written, so those of one measurement differ slightly.
    """
    starts_s: list[float] = []
    dated = []
    for channel, signal in zip(channels, signals, strict=True):
        if start_s := parse_timestamp_s(signal["id3"]):
            starts_s.append(
                next((s for s in starts_s if abs(s - start_s) < EXPORT_WINDOW_S), start_s)
            )
        dated.append(replace(channel, start_s=starts_s[-1]) if start_s else channel)
    return dated


def _is_time_signal(function: dict[str, Any]) -> bool:
    return (
        function["func_type"] in (GENERAL, TIME_RESPONSE)
        and function["abscissa_spec_data_type"] != FREQUENCY_AXIS
        and not np.iscomplexobj(function["data"])
    )


def _get_seconds_per_unit(signal: dict[str, Any]) -> float:
    return SECONDS_PER_UNIT.get(normalize_unit(signal["abscissa_axis_units_lab"]), 1.0)


def _build_channel(number: int, signal: dict[str, Any]) -> Channel:
    def get_text_field(*keys: str) -> str | None:
        return next(
            (signal[key] for key in keys if signal[key].strip().upper() not in ("", "NONE")), None
        )

    if signal["abscissa_spacing"]:
        rate_hz = convert_step_to_rate(signal["abscissa_inc"] * _get_seconds_per_unit(signal))
    else:
        rate_hz = estimate_rate_hz(signal["x"] * _get_seconds_per_unit(signal))
    name = get_text_field("rsp_ent_name", "id1", "ordinate_axis_lab")
    # pyuff reads only UTF-8, and so loses the ² of Windows-1252.
    unit = (get_text_field("ordinate_axis_units_lab") or "").replace(
        "s\N{REPLACEMENT CHARACTER}", "s²"
    )
    return Channel(
        number,
        name,
        unit or OTHER_UNITS.get(signal["ordinate_spec_data_type"]),
        rate_hz,
        signal["num_pts"],
    )
