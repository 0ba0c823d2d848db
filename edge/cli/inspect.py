"""The `inspect` command."""

import json
import math
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from typer import Argument

from drivers.readers.column_headers import find_exclusion_reason, is_labeled_acceleration
from drivers.readers.dispatch import open_recording
from drivers.readers.reader import MAX_START_SKEW_S, MIN_LENGTH_RATIO, Channel, Reader
from drivers.replay import get_channel_name
from drivers.source import MAX_CHANNELS, Gap, is_same_rate
from drivers.units import G_PER_UNIT, VOLTS_PER_UNIT, normalize_unit
from edge.cli.options import AsJson
from edge.formatting.console import ProgressCallback, print_json, print_table, track_progress
from edge.formatting.text import to_printable
from edge.formatting.times import format_iso_time

# A waveform decreases at about half of its samples; a counter, clock or pulse train rarely does.
MIN_DECREASE_FRACTION = 0.05


@dataclass
class _ChannelStatistics:
    """Running statistics of one channel, in the file's own unit."""

    sample_count: int = 0
    total: float = 0.0
    sum_of_squares: float = 0.0
    peak: float = 0.0
    decrease_count: int = 0
    is_magnitude: bool = False  # equals the Euclidean norm of the three preceding channels

    def add_block(self, values: np.ndarray, preceding: np.ndarray) -> None:
        """Accumulate `values`, shape (n,). `preceding` has up to 3 earlier channels, (k, n)."""
        if not self.sample_count and len(preceding) == 3 and values.any():
            self.is_magnitude = np.allclose(
                values, np.linalg.norm(preceding, axis=0), rtol=0.01, atol=0.002 * values.max()
            )
        self.sample_count += len(values)
        self.total += float(values.sum())
        self.sum_of_squares += float(values @ values)
        self.peak = max(self.peak, float(np.abs(values).max(initial=0)))
        self.decrease_count += int(np.count_nonzero(values[1:] < values[:-1]))


def inspect_recording(
    path: Annotated[Path, Argument(metavar="FILE", help="A recording.")], as_json: AsJson = False
) -> None:
    """Print each channel's statistics, and a `source` block that reads the accelerometers."""
    with open_recording(path) as reader, track_progress("Reading", delay_s=3) as on_progress:
        statistics, gap_reasons = _compute_statistics(reader, on_progress)
    exclusions = _find_exclusions(statistics)
    selected = [channel for channel in statistics if channel not in exclusions]
    notes = [
        *reader.notes,
        *(
            f"{_format_column(channel)} is excluded: {reason}"
            for channel, reason in exclusions.items()
        ),
    ]
    if len(lengths := {statistics[channel].sample_count for channel in selected}) > 1:
        notes.append(
            "the channels differ in length, so the last "
            f"{max(lengths) - min(lengths):,} samples of the longest are not analyzed"
        )
    rate_hz = (selected or reader.channels)[0].rate_hz
    summaries = [_summarize_channel(channel, statistics[channel]) for channel in statistics]
    time = reader.time_s and format_iso_time(reader.time_s)
    if as_json:
        fields = {"file": str(path), "sample_rate_hz": rate_hz, "time": time, "channels": summaries}
        print_json(fields | {"gaps": len(gap_reasons), "notes": notes})
        return
    max_length = max(lengths or {summary["samples"] for summary in summaries})
    duration = f"{max_length / rate_hz:.6g} s at {rate_hz:g} Hz" if rate_hz else "no sample rate"
    print(to_printable(f"{path}: {duration}" + (f", from {time}" if time else "")))
    if gap_reasons:
        print(f"{len(gap_reasons)} gaps; the first: {gap_reasons[0]}")
    keys = ("column", "name", "unit", "samples", "mean", "rms", "peak")
    print_table(
        keys,
        (
            [f"{row[key]:.6g}" if isinstance(row[key], float) else row[key] for key in keys]
            for row in summaries
        ),
    )
    print()
    for line in [*_format_source_block(path, selected), *(f"  # Note: {note}." for note in notes)]:
        print(f"    {to_printable(line)}")  # indented for pasting into a machine's config


def _compute_statistics(
    reader: Reader, on_progress: ProgressCallback
) -> tuple[dict[Channel, _ChannelStatistics], list[str]]:
    """Read the whole file, and return each channel's statistics and one string per gap.

    The gaps are those of the channel group that has the most. Only the first has its reason.
    """
    statistics = {channel: _ChannelStatistics() for channel in reader.channels}
    groups, gap_reasons = defaultdict(list), list[str]()
    for channel in reader.channels:
        groups[channel.rate_hz, channel.sample_count, channel.start_s].append(channel)
    for group in groups.values():
        group_reasons: list[str] = []
        for block in reader.read(group):
            if isinstance(block, Gap):
                group_reasons.append("" if group_reasons else block.reason)
                continue
            samples = block.astype(float, copy=False)
            with np.errstate(all="ignore"):
                for row, channel in enumerate(group):
                    statistics[channel].add_block(samples[row], samples[max(0, row - 3) : row])
            on_progress(min(1.0, statistics[group[0]].sample_count / max(1, group[0].sample_count)))
        gap_reasons = max(gap_reasons, group_reasons, key=len)
    return statistics, gap_reasons


def _find_exclusions(statistics: Mapping[Channel, _ChannelStatistics]) -> dict[Channel, str]:
    """Return the channels to exclude from the `source` block, each with its reason.

    The remaining ones are the accelerometers with the highest rate that were sampled together.
    """
    reasons = {
        channel: reason
        for channel in statistics
        if (reason := _find_non_waveform_reason(channel, statistics[channel]))
    }
    candidates = [channel for channel in statistics if channel not in reasons]
    if not candidates:
        return reasons
    if confirmed := list(filter(is_labeled_acceleration, candidates)):
        confirmed_units = {channel.unit for channel in confirmed} - {None}
        reasons |= {
            channel: "unlike other channels, neither its name nor its unit indicates acceleration"
            for channel in candidates
            if channel not in confirmed and channel.unit not in confirmed_units
        }
        candidates = [channel for channel in candidates if channel not in reasons]
    reference = max(
        candidates, key=lambda channel: (channel.rate_hz or 0, statistics[channel].sample_count)
    )
    min_sample_count = MIN_LENGTH_RATIO * statistics[reference].sample_count
    for channel in candidates:
        offset_s = abs((channel.start_s or 0) - (reference.start_s or 0))
        if not is_same_rate(channel.rate_hz or 0, reference.rate_hz or 0):
            reasons[channel] = (
                f"it is sampled at {channel.rate_hz:g} Hz" if channel.rate_hz else "it has no rate"
            )
        elif statistics[channel].sample_count < min_sample_count:
            reasons[channel] = f"it is far shorter than {get_channel_name(reference)}"
        elif channel.start_s and reference.start_s and offset_s > MAX_START_SKEW_S:
            reasons[channel] = (
                f"it starts {offset_s:.3g} s apart from {get_channel_name(reference)}"
            )
    surplus = [channel for channel in candidates if channel not in reasons][MAX_CHANNELS:]
    return reasons | dict.fromkeys(surplus, f"a machine has {MAX_CHANNELS} channels at most")


def _find_non_waveform_reason(channel: Channel, statistics: _ChannelStatistics) -> str | None:
    """Return why `channel` is not an acceleration waveform, or None if it may be one."""
    if reason := find_exclusion_reason(channel):
        return reason
    if statistics.is_magnitude:
        return "it is the magnitude of the three channels before it"
    has_acceleration_unit = normalize_unit(channel.unit) in G_PER_UNIT
    rarely_decreases = statistics.decrease_count <= MIN_DECREASE_FRACTION * statistics.sample_count
    if rarely_decreases and not has_acceleration_unit:
        return "it looks like a constant, a counter, a clock or a tachometer"
    return None


def _format_column(channel: Channel) -> str:
    return f"column {channel.column}" + (f" ({channel.name})" if channel.name else "")


def _summarize_channel(channel: Channel, statistics: _ChannelStatistics) -> dict[str, Any]:
    """Return the entry of `channels` in the `--json` output."""
    sample_count = statistics.sample_count
    return {
        "column": channel.column,
        "name": get_channel_name(channel),
        "unit": channel.unit,
        "sample_rate_hz": channel.rate_hz,
        "samples": sample_count,
        "mean": statistics.total / sample_count if sample_count else None,
        "rms": math.sqrt(statistics.sum_of_squares / sample_count) if sample_count else None,
        "peak": statistics.peak,
    }


def _format_source_block(path: Path, channels: Sequence[Channel]) -> list[str]:
    """Return the YAML lines that read `channels` from `path`.

    A setting that the file does not provide is never guessed: it is a comment to fill in.
    """
    columns: dict[str, int] = {}
    for channel in channels:
        name = re.sub(r"[^\w-]+", "_", get_channel_name(channel)).strip("_")[:28] or "channel"
        columns[f"{name}_{channel.column}" if name in columns else name] = channel.column
    lines = ["source:", "  type: replay", f"  files: {json.dumps(str(path.absolute()))}"]
    if not channels:
        return [*lines, "  # channels: {x: ?}          # needed: none looks like an accelerometer"]
    lines.append(f"  channels: {json.dumps(columns, ensure_ascii=False)}")
    units = {normalize_unit(channel.unit) for channel in channels}
    if not channels[0].rate_hz:
        lines.append("  # sample_rate_hz: ?         # needed: the file does not give its rate")
    if units & set(VOLTS_PER_UNIT):
        lines.append("  # sensitivity_mv_per_g: ?   # needed: the file is in volts")
    if units - {*G_PER_UNIT, *VOLTS_PER_UNIT}:
        lines.append("  # g_per_unit: ?             # needed: how many g is a value of 1.0?")
    return lines
