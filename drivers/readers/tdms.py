"""NI TDMS files, scaled by their own properties and streamed chunk by chunk."""

import logging
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from nptdms import TdmsChannel, TdmsFile
from nptdms.log import log_manager
from nptdms.reader import TdmsReader
from nptdms.scaling import get_scaling

from drivers.readers.reader import (
    BLOCK_SAMPLES,
    SPECTRUM_MESSAGE,
    UNSCALED,
    Channel,
    Reader,
    convert_step_to_rate,
    get_common_length,
    translate_library_errors,
)
from drivers.readers.sample_rate import TIME_NAME, resolve_timing
from drivers.readers.time_column import find_restart_gaps, insert_gaps
from drivers.source import Gap, SourceError, is_same_rate
from drivers.units import SECONDS_PER_UNIT, normalize_unit

UNKNOWN_LENGTH = b"\xff" * 8  # segment length left by an interrupted writer
log_manager.set_level(logging.ERROR)  # its warnings become errors or notes in this module


class _SegmentMetadata(TdmsReader):
    """Metadata reader that records the sample index at which each timing property changes.

    npTDMS itself keeps only the last value of a property.
    """

    def __init__(self, handle: BinaryIO) -> None:
        super().__init__(handle)
        self.steps: dict[str, dict[int, float]] = defaultdict(dict)
        self.starts: dict[str, dict[int, float]] = defaultdict(dict)
        self._samples_before: dict[str, int] = {}
        self._units: dict[str, str | None] = {}
        self.read_metadata()

    def _update_object_metadata(self, segment: Any, *args: Any) -> None:
        self._samples_before = {
            path: item.num_values for path, item in self.object_metadata.items()
        }
        self.last_position = segment.position
        super()._update_object_metadata(segment, *args)

    def _update_object_properties(self, properties: Mapping[str, Any] | None, *args: Any) -> None:
        super()._update_object_properties(properties, *args)
        for path, changes in (properties or {}).items():
            first, names = self._samples_before.get(path, 0), {name for name, _ in changes}
            current = self.object_metadata[path].properties
            unit = current.get("unit_string")
            if (
                first
                and unit
                and normalize_unit(self._units.get(path) or unit) != normalize_unit(unit)
            ):
                raise SourceError(
                    f"changes the unit of {path} from {self._units[path]} to {unit} at sample "
                    f"{first:,}. Save the parts as separate files"
                )
            self._units[path] = unit
            if "wf_increment" in names:
                self.steps[path][first] = float(current["wf_increment"])
            if names & {"wf_start_time", "wf_start_offset"}:
                timestamp = current.get("wf_start_time")
                start_s = (
                    _to_epoch_seconds(timestamp.as_datetime64())
                    if hasattr(timestamp, "as_datetime64")
                    else 0
                )
                self.starts[path][first] = float(
                    max(start_s, 0) + current.get("wf_start_offset", 0)
                )


@contextmanager
def open_file(path: Path, configured_hz: float | None) -> Iterator[Reader]:
    """Open a TDMS file, with its waveforms as channels."""
    # Given a path, npTDMS would trust a sibling index file, which may be stale.
    with path.open("rb") as handle:
        with translate_library_errors("TDMS"):
            segments = _SegmentMetadata(handle)
            handle.seek(segments.last_position + 12)
            has_no_length = handle.read(8) == UNKNOWN_LENGTH
            handle.seek(0)
            file = TdmsFile.open(handle)
            if file.file_status.incomplete_final_segment and not has_no_length:
                raise SourceError("is cut off: its last segment is incomplete")
            notes = ["its last segment has no length, and is read to the end"] * has_no_length
            reader = _build_reader(file, segments, notes, configured_hz)
        yield reader


def _build_reader(
    file: TdmsFile, segments: _SegmentMetadata, notes: list[str], configured_hz: float | None
) -> Reader:
    all_channels = [channel for group in file.groups() for channel in group.channels()]
    numeric = [c for c in all_channels if len(c) and c.dtype.kind in "iufM"]
    if numeric and all(map(_is_spectrum, numeric)):
        raise SourceError(SPECTRUM_MESSAGE)
    time_channels = {
        c.group_name: c for c in numeric if c.dtype.kind == "M" or TIME_NAME.fullmatch(c.name)
    }
    signals = [
        c
        for c in numeric
        if c.dtype.kind != "M" and c is not time_channels.get(c.group_name) and not _is_spectrum(c)
    ]
    for other in (c for c in all_channels if not any(c is signal for signal in signals)):
        description = (
            "the time"
            if other is time_channels.get(other.group_name)
            else "empty, or not a waveform"
        )
        notes.append(f"{other.group_name}/{other.name} is {description}")
    timings = {}
    for group, time_channel in time_channels.items():
        unit = (
            1.0
            if time_channel.dtype.kind == "M"
            else SECONDS_PER_UNIT.get(normalize_unit(_get_unit(time_channel)))
        )
        timings[group] = resolve_timing(
            _to_numeric(time_channel[:BLOCK_SAMPLES]).astype(float), unit, None, configured_hz
        )
    several_groups, channels = len({signal.group_name for signal in signals}) > 1, []
    for number, signal in enumerate(signals, 1):
        timing, starts = timings.get(signal.group_name), segments.starts[signal.path]
        name = f"{signal.group_name}/{signal.name}" if several_groups else signal.name
        unit_name = _get_unit(signal) if _is_scaled(signal, file) else UNSCALED
        notes += [f"{name} has a scale that npTDMS cannot apply"] * (unit_name == UNSCALED)
        rate_hz = (timing and timing.rate_hz) or _get_waveform_rate_hz(
            signal, segments.steps[signal.path]
        )
        start_s = timing.start_s if timing else next(iter(starts.values()), None)
        channels.append(Channel(number, name, unit_name, rate_hz, len(signal), start_s))

    def read(selected: Sequence[Channel]) -> Iterator[np.ndarray | Gap]:
        selected_signals = [signals[channel.column - 1] for channel in selected]
        time_channel, length = (
            time_channels.get(selected_signals[0].group_name),
            get_common_length(list(map(len, selected_signals))),
        )
        with translate_library_errors("TDMS"):
            if time_channel is None or len(time_channel) < length:
                starts = list(segments.starts[selected_signals[0].path].items())
                yield from insert_gaps(
                    _read_aligned_blocks(selected_signals),
                    find_restart_gaps(starts, selected[0].rate_hz or configured_hz),
                )
            else:
                blocks = _read_aligned_blocks([*selected_signals, time_channel])
                yield from timings[time_channel.group_name].split_at_gaps(
                    (block[:-1], block[-1]) for block in blocks
                )

    warnings = [timing.warning.message for timing in timings.values() if timing.warning]
    time_s = channels[0].start_s if channels else None
    return Reader(
        channels,
        read,
        time_s if time_s and time_s > 1e8 else None,
        None,
        [*warnings, *notes],
        "; ".join(warnings) or None,
    )


def _to_epoch_seconds(timestamps: Any) -> Any:
    return (timestamps - np.datetime64(0, "s")) / np.timedelta64(1, "s")


def _to_numeric(values: np.ndarray) -> np.ndarray:
    return _to_epoch_seconds(values) if values.dtype.kind == "M" else values


def _read_aligned_blocks(signals: Sequence[TdmsChannel]) -> Iterator[np.ndarray]:
    """Yield aligned blocks (channels, n) from channels whose chunk sizes differ."""
    chunks = [signal.data_chunks() for signal in signals]
    pending = [np.empty(0)] * len(signals)
    while True:
        for index, chunk_iterator in enumerate(chunks):
            while not len(pending[index]):
                if (chunk := next(chunk_iterator, None)) is None:
                    return
                pending[index] = _to_numeric(chunk[:])
        count = min(BLOCK_SAMPLES, *map(len, pending))
        yield np.stack([values[:count] for values in pending])
        pending = [values[count:] for values in pending]


def _get_unit(signal: TdmsChannel) -> str | None:
    properties = signal.properties
    return str(properties.get("unit_string") or properties.get("NI_UnitDescription") or "") or None


def _is_scaled(signal: TdmsChannel, file: TdmsFile) -> bool:
    """Return False if the signal has a scale that npTDMS lacks, so that it yields raw values."""
    owners = signal.properties, file[signal.group_name].properties, file.properties
    has_scale = any(
        properties.get("NI_Scaling_Status") != "scaled"
        and any(key.endswith("]_Scale_Type") for key in properties)
        for properties in owners
    )
    return not has_scale or get_scaling(*owners) is not None


def _is_spectrum(signal: TdmsChannel) -> bool:
    return normalize_unit(str(signal.properties.get("wf_xunit_string"))) == "hz"


def _get_waveform_rate_hz(signal: TdmsChannel, steps: Mapping[int, float]) -> float | None:
    """Return the rate given by `wf_increment`, or None. Raise if it changes within the file."""
    unit_s = SECONDS_PER_UNIT.get(
        normalize_unit(str(signal.properties.get("wf_xunit_string"))), 1.0
    )
    # LabVIEW writes 1 when it has no timing, also before the real step is known.
    rates_hz = {
        index: hz
        for index, step in steps.items()
        if step * unit_s != 1 and (hz := convert_step_to_rate(step * unit_s))
    }
    first_hz = next(iter(rates_hz.values()), None)
    for index, rate_hz in rates_hz.items():
        if first_hz and index < len(signal) and not is_same_rate(rate_hz, first_hz):
            raise SourceError(
                f"changes its rate from {first_hz:g} to {rate_hz:g} Hz at sample {index:,} of "
                f"{signal.name}. Save the parts as separate files"
            )
    return first_hz
