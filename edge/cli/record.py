"""The `record` command."""

import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from dataclasses import replace
from itertools import chain, count, groupby
from pathlib import Path
from typing import Annotated

from typer import Option

from drivers.wav_writer import write_wav
from edge.acquisition.live import acquire_segments
from edge.acquisition.segments import Segment
from edge.cli.options import ConfigPath, MachineName
from edge.config import load_config
from edge.formatting.console import track_progress
from edge.formatting.text import escape_file_name, to_printable
from edge.formatting.times import format_file_timestamp, format_iso_time
from edge.system.files import require_writable
from edge.training.manifest import append_recording, check_appendable, parse_faults
from models.metrics import format_state

MIN_DURATION_S = 1.0


def record_signal(
    config_path: ConfigPath,
    duration_s: Annotated[
        float, Option("--seconds", min=1, max=86_400, help="The duration of signal to save.")
    ],
    faults: Annotated[str, Option(metavar="LABEL", help="`healthy`, or faults joined by +.")],
    output_directory: Annotated[
        Path | None,
        Option("--out", metavar="DIRECTORY", help="Default: recordings/ beside the config."),
    ] = None,
    manifest_path: Annotated[
        Path | None, Option("--manifest", help="Default: manifest.csv in the output directory.")
    ] = None,
    machine_name: MachineName = None,
) -> None:
    """Save the live signal as WAV files, and append them to a manifest.

    Each gap starts a new file, so that every file is contiguous. Ctrl+C keeps what is saved.
    """
    directory = output_directory or (
        manifest_path.parent if manifest_path else config_path.parent / "recordings"
    )
    manifest_path = manifest_path or directory / "manifest.csv"
    config = load_config(config_path)
    machine, label = config.get_machine(machine_name), format_state(parse_faults(faults))
    require_writable(manifest_path)
    check_appendable(manifest_path)
    saved_s = 0.0
    with (
        track_progress("Recording") as on_progress,
        closing(acquire_segments(machine, config.mqtt)) as segments,
        suppress(KeyboardInterrupt),
    ):
        for _, indexed_segments in groupby(_index_streams(segments), lambda pair: pair[0]):
            stream = (segment for _, segment in indexed_segments)
            first_segment = next(stream)
            start_s = time.time() - first_segment.duration_s
            stream_start = replace(first_segment.recording_start, time_s=start_s)
            path = _find_unused_path(directory, machine.name, label, start_s)
            rate_hz = stream_start.rate_hz
            required_count = round(max(duration_s - saved_s, MIN_DURATION_S) * rate_hz)
            written_count = 0
            try:
                with write_wav(path, stream_start, duration_s) as append_samples:
                    for segment in chain([first_segment], stream):
                        rows = segment.append_reading_rows(stream_start)
                        samples = rows[:, : required_count - written_count]
                        append_samples(samples)
                        written_count += samples.shape[1]
                        on_progress(min(1.0, (saved_s + written_count / rate_hz) / duration_s))
                        if written_count == required_count:
                            return
            finally:
                if written_count >= MIN_DURATION_S * round(rate_hz - 0.5):
                    saved_s += (written_s := written_count / rate_hz)
                    cells = {
                        "faults": label,
                        "machine": machine.name,
                        "time": format_iso_time(start_s),
                    }
                    append_recording(manifest_path, path, cells)
                    print(f"Saved {written_s:.1f} s as {path}, listed in {manifest_path}")
                elif path.exists():
                    path.unlink()


def _find_unused_path(directory: Path, machine_name: str, label: str, time_s: float) -> Path:
    """Return a path for a new recording, with a numeric suffix if the name is taken."""
    stem = "_".join([*map(escape_file_name, (machine_name, label)), format_file_timestamp(time_s)])
    paths = (directory / f"{stem}{f'-{index}' if index else ''}.wav" for index in count())
    return next(path for path in paths if not path.exists())


def _index_streams(segments: Iterable[Segment]) -> Iterator[tuple[int, Segment]]:
    """Yield each segment with the index of its contiguous stream.

    Gaps and unavailable operating signals are reported on stderr.
    """
    stream_index, previous_error = 0, ""
    for segment in segments:
        if segment.gap:
            print(to_printable(f"A gap: {segment.gap.reason}"), file=sys.stderr)
            continue
        failures = (reading.failure for reading in segment.readings.values())
        error = "; ".join(failure.message for failure in failures if failure)
        if error and error != previous_error:
            print(to_printable(f"Recorded as unknown: {error}"), file=sys.stderr)
        stream_index, previous_error = stream_index + (not segment.is_contiguous), error
        yield stream_index, segment
