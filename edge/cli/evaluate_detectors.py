"""The `--witnesses` mode of `evaluate`, which scores each recording through the full pipeline."""

import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from edge.config import MachineConfig
from edge.config.detectors import SELECTABLE_DETECTORS
from edge.detectors.machine import Machine
from edge.formatting.console import print_json, print_table, track_progress
from edge.formatting.text import to_printable
from edge.pipeline.monitor import Monitor
from edge.system.errors import UserError
from edge.training.manifest import ManifestRow, create_row_config
from edge.training.scorecard import OUTCOMES, RecordingResult, score_results, summarize_results
from models.diagnosis.labels import find_unmatchable_labels


def score_detectors(
    config: MachineConfig,
    rows: Sequence[ManifestRow],
    detector_list: str,
    bundle_path: Path | None,
    as_json: bool,
) -> None:
    """Run the comma-separated detectors on each manifest row, and print the outcomes."""
    names = tuple(name.strip().casefold() for name in detector_list.split(","))
    config = config.model_copy(update={"witnesses": names, "model": bundle_path or config.model})
    for name in names:
        if not (spec := SELECTABLE_DETECTORS.get(name)):
            choices = ", ".join(SELECTABLE_DETECTORS)
            raise UserError(f"--witnesses names {name!r}. Choose from {choices}.")
        if not config.supports_detector(spec):
            raise UserError(f"--witnesses: {name} needs {spec.requirement} in the config.")
    labels = {label for row in rows for label in row.faults}
    if not config.uses_model and (
        unsupported := find_unmatchable_labels(labels, config.monitored_parts, config.channel_names)
    ):
        note = f"Note: no selected detector can report {', '.join(unsupported)}."
        print(to_printable(note), file=sys.stderr)
    summary = summarize_results(list(_score_rows(Machine.load(config), rows)))
    if as_json:
        print_json({"witnesses": names, **summary})
    else:
        _print_summary(summary)


def _score_rows(machine: Machine, rows: Sequence[ManifestRow]) -> Iterator[RecordingResult]:
    with track_progress("Scoring", delay_s=3) as on_progress:
        for row_count, row in enumerate(rows, 1):
            row_machine = replace(machine, config=create_row_config(machine.config, row))
            (recording,) = row_machine.config.list_recordings()
            results = Monitor(row_machine).analyze_events(recording.read_events())
            yield score_results(row, results, machine.config.gearbox)
            on_progress(row_count / len(rows))


def _print_summary(summary: dict[str, Any]) -> None:
    """Print the outcome counts per label, the verdict counts and the misclassified recordings."""
    recordings = summary["recordings"]
    counts = Counter((recording["label"], recording["outcome"]) for recording in recordings)
    rows = [
        [label, *(counts[label, outcome] or None for outcome in OUTCOMES)]
        for label in dict.fromkeys(recording["label"] for recording in recordings)
    ]
    total_row = ["all", *(summary[outcome] for outcome in OUTCOMES)]
    print_table(["Recordings of", *OUTCOMES], [*rows, total_row])
    for kind, states in summary["verdicts"].items():
        if states:
            counts_text = ", ".join(f"{count} {state}" for state, count in sorted(states.items()))
            print(f"Verdicts on {kind} recordings: {counts_text}")
    if misclassified := [
        [recording["file"], recording["label"], ", ".join(recording["named"])]
        for recording in recordings
        if recording["outcome"] in ("wrong", "false")
    ]:
        print()
        print_table(["Misclassified", "Label", "Reported"], misclassified)
