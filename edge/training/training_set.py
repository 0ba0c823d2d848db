"""Loads a manifest's recordings into a training set, through the daemon's pipeline."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from edge.acquisition.segments import split_into_segments
from edge.config import MachineConfig
from edge.detectors.machine import Machine
from edge.pipeline.model_input import RESAMPLER_PASSBAND_RATIO, ModelInputConverter
from edge.pipeline.monitor import Monitor
from edge.system.errors import UserError
from edge.system.files import compute_sha256
from edge.training.manifest import ManifestRow, create_row_config
from models.diagnosis.parameters import DEFAULT_THRESHOLDS
from models.training.data import Recording, TrainingSet

MEMORY_BUDGET_BYTES = 2_000_000_000
SEGMENTS_PER_BLOCK = 8


def disable_detectors(config: MachineConfig) -> MachineConfig:
    """Return a copy of `config` that selects no detector."""
    return config.model_copy(update={"witnesses": ()})


def load_training_set(
    config: MachineConfig,
    rows: Sequence[ManifestRow],
    channels: Sequence[str],
    rate_hz: float | None,
    on_progress: Callable[[float], None],
) -> TrainingSet:
    """Load the recordings of `rows`, resampled to `rate_hz`.

    Empty `channels` selects every accelerometer. If `rate_hz` is None, it is the lowest rate among
    the files and the live source.
    """
    stream_starts = [config.copy_with_files([row.path]).get_expected_start() for row in rows]
    present = stream_starts[0].accelerometers
    if unknown := [name for name in channels if name not in present]:
        raise UserError(
            f"--channels: there is no accelerometer {unknown[0]!r}. "
            f"Choose from {', '.join(present)}."
        )
    rates_hz = [stream_start.rate_hz for stream_start in stream_starts]
    if live_hz := config.source.live_rate_hz:
        rates_hz.append(live_hz)
    template = TrainingSet(
        [], channels or present, rate_hz or min(rates_hz), config.window.length, config.window.hop
    )
    recordings = []
    for row in rows:
        recordings.append(
            _load_recording(
                create_row_config(config, row), row, template, MEMORY_BUDGET_BYTES // len(rows)
            )
        )
        on_progress(len(recordings) / len(rows))
    return replace(template, recordings=recordings)


def _load_recording(
    config: MachineConfig, row: ManifestRow, template: TrainingSet, budget_bytes: int
) -> Recording:
    """Load one recording, keeping evenly spaced blocks if it exceeds `budget_bytes`."""
    kept: list[np.ndarray] = []
    stride = 1
    skip_reasons: list[str] = []
    speeds_rpm: list[float] = []
    loads: list[float] = []
    for index, block in enumerate(_read_blocks(config, template, skip_reasons, speeds_rpm, loads)):
        if index % stride == 0:
            kept.append(block)
        if len(kept) > 1 and len(kept) * block.nbytes > budget_bytes:
            kept, stride = kept[::2], 2 * stride
    if not kept:
        cause = (
            skip_reasons[0]
            if skip_reasons
            else "it is shorter than half a second, or than a window"
        )
        raise UserError(f"{row.location}: {row.path.name} has no signal to train on: {cause}.")
    return Recording(
        row.columns["file"], compute_sha256(row.path), row.faults, kept, speeds_rpm, loads
    )


def _read_blocks(
    config: MachineConfig,
    template: TrainingSet,
    skip_reasons: list[str],
    speeds_rpm: list[float],
    loads: list[float],
) -> Iterator[np.ndarray]:
    """Yield contiguous blocks (channels, n) of the segments that the daemon would evaluate.

    Appends the reason for each skipped segment to `skip_reasons`, and the speed and load of each
    kept segment to `speeds_rpm` and `loads`.
    """
    # A label implies that the machine runs, so only the sensor noise floor counts as stopped.
    overrides = {
        "ambient_rms_g": min(config.ambient_rms_g, DEFAULT_THRESHOLDS.run_state.sensor_noise_g)
    }
    machine = Machine(disable_detectors(config).model_copy(update=overrides))
    monitor, (recording,) = Monitor(machine), config.list_recordings()
    converter = ModelInputConverter(
        recording.read_stream_start(),
        template.channels,
        template.rate_hz,
        RESAMPLER_PASSBAND_RATIO * template.rate_hz,
    )
    pending: list[np.ndarray] = []

    def flush_block() -> list[np.ndarray]:
        long_enough = sum(part.shape[1] for part in pending) >= template.window_length
        blocks = [np.ascontiguousarray(np.concatenate(pending, axis=1))] if long_enough else []
        pending.clear()
        return blocks

    for segment in split_into_segments(recording.read_events()):
        monitor.analyze_segment(segment)
        context = monitor.context
        channel_reasons = (
            gap.reason for gap in context.channel_gaps if gap.channel in template.channels
        )
        skip_reason = (
            context.not_running_reason or context.speed_skip_reason or next(channel_reasons, None)
        )
        reason = skip_reason.message if skip_reason else ""
        if reason or not segment.is_contiguous:
            converter.clear()
            yield from flush_block()
        if reason or segment.samples is None:
            skip_reasons.append(reason)
            continue
        speeds_rpm += filter(None, [context.rpm])
        if context.operating.load is not None:
            loads.append(context.operating.load)
        pending.append(converter.convert_samples(segment.samples))
        if (
            len(pending) >= SEGMENTS_PER_BLOCK
            and len(pending) * template.rate_hz > 2 * template.window_length
        ):
            yield from flush_block()
    yield from flush_block()
