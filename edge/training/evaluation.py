"""The evaluation protocols: a finished bundle, held-out folds, and the paper's random split."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Any

import numpy as np

from edge.config import MachineConfig
from edge.system.errors import UserError
from edge.system.files import compute_sha256
from edge.training.manifest import ManifestRow, get_column_values
from edge.training.scoring import Scores, pool_scores, score_recording
from models.backends.onnx_runtime import OnnxRuntimeBackend
from models.bundle import Bundle
from models.diagnosis.labels import normalize_label
from models.training.data import Recording, TrainingSet, add_noise
from models.windows import get_sliding_windows, split_into_batches

PAPER_WINDOWS_PER_RECORDING = 300
NOISE_SWEEP_DB = (None, 14.0, 12.0, 10.0, 8.0, 6.0, 4.0)
Snr = float | None
# Takes the training set, the validation recordings (or None) and the fold's name.
TrainFunction = Callable[[TrainingSet, Sequence[Recording] | None, str], Bundle]


@dataclass(frozen=True)
class Fold:
    """A bundle and its scores at each signal-to-noise ratio, where None means no added noise."""

    name: str
    bundle: Bundle
    scores: dict[Snr, Scores]
    leaked_files: Sequence[str] = ()  # files in both the training set and the test set


def score_bundle(
    name: str,
    config: MachineConfig,
    rows: Sequence[ManifestRow],
    bundle: Bundle,
    snrs_db: Sequence[Snr],
    on_progress: Callable[[float], None],
) -> Fold:
    """Score `bundle` on the recordings of `rows` at each of `snrs_db`, as a fold called `name`."""
    backend = OnnxRuntimeBackend(bundle)
    scores: dict[Snr, list[Scores]] = {snr_db: [] for snr_db in snrs_db}
    for completed_count, row in enumerate(rows, 1):
        for snr_db, snr_scores in scores.items():
            snr_scores.append(score_recording(config, row, bundle, backend, snr_db))
        on_progress(completed_count / len(rows))
    training_digests = {recording.sha256 for recording in bundle.metadata.training_files}
    overlap = [row.path.name for row in rows if compute_sha256(row.path) in training_digests]
    return Fold(
        name,
        bundle,
        {snr_db: pool_scores(snr_scores) for snr_db, snr_scores in scores.items()},
        overlap,
    )


def split_by_column(
    rows: Sequence[ManifestRow], data: TrainingSet, hold_out: str
) -> Iterator[tuple[str, TrainingSet, list[ManifestRow]]]:
    """Yield (fold name, training set, test rows), holding out one column value at a time.

    `hold_out` is `COLUMN`, or `COLUMN=A,B` to hold out only those values.
    """
    column, _, listed = hold_out.partition("=")
    values = get_column_values(rows, column)
    if len(values) < 2:
        raise UserError(
            f"--hold-out {column}: every row has {values[0]!r}, so nothing is left to train on. "
            "Choose a column with at least two values."
        )
    requested = [normalize_label(value) for value in listed.split(",")] if listed else values
    if absent := set(requested) - set(values):
        raise UserError(
            f"--hold-out {hold_out}: no row has {min(absent)!r}. "
            f"Its values include {', '.join(values[:12])}."
        )
    for value in requested:
        is_held_out = [row.columns[normalize_label(column)] == value for row in rows]
        training = [
            recording
            for recording, is_test in zip(data.recordings, is_held_out, strict=True)
            if not is_test
        ]
        tested = [row for row, is_test in zip(rows, is_held_out, strict=True) if is_test]
        yield f"{column}={value}", replace(data, recordings=training), tested


def run_paper_protocol(
    data: TrainingSet, train: TrainFunction, snrs_db: Sequence[Snr], seed: int
) -> Fold:
    """Train and score on a random 8:1:1 split of each recording's first windows.

    As in the paper, overlapping windows can fall in both the training set and the test set.
    """
    examples = []
    for recording in data.recordings:
        windows = (
            window
            for block in recording.blocks
            for window in get_sliding_windows(block, data.window_length, data.hop)
        )
        first_windows = zip(range(PAPER_WINDOWS_PER_RECORDING), windows, strict=False)
        examples += [replace(recording, blocks=[window]) for _, window in first_windows]
    rng = np.random.default_rng(seed)
    shuffled = [examples[index] for index in rng.permutation(len(examples))]
    tenth = max(1, len(shuffled) // 10)
    tested, validation, training = (
        shuffled[:tenth],
        shuffled[tenth : 2 * tenth],
        shuffled[2 * tenth :],
    )
    bundle = train(replace(data, recordings=training), validation, "random split")
    backend = OnnxRuntimeBackend(bundle)
    scores = {snr_db: Scores() for snr_db in snrs_db}
    for state in dict.fromkeys(example.faults for example in tested):
        clean = np.stack([example.blocks[0] for example in tested if example.faults == state])
        for snr_db, snr_scores in scores.items():
            for batch in split_into_batches(
                clean if snr_db is None else add_noise(clean, snr_db, rng), 256
            ):
                snr_scores.features += [
                    (state, f) for f in snr_scores.add_windows(state, batch, bundle, backend)
                ]
    return Fold("random split", bundle, scores)


def summarize_folds(folds: Sequence[Fold]) -> dict[str, Any]:
    """Return the `evaluate --json` summary of `folds`.

    Exact match is the mean over the folds, and the other scores are pooled. All but `noise` are for
    the first signal-to-noise ratio.
    """

    def compute_mean_exact_match(snr_db: Snr, unit: str) -> float | None:
        values = [fold.scores[snr_db].build_summary()[unit]["exact_match"] for fold in folds]
        known = [value for value in values if value is not None]
        return fmean(known) if known else None

    snrs_db = list(folds[0].scores)
    first_snr_db = snrs_db[0]
    summary = pool_scores([fold.scores[first_snr_db] for fold in folds]).build_summary()
    for unit in ("window", "verdict"):
        summary[unit]["exact_match"] = compute_mean_exact_match(first_snr_db, unit)
    return {
        "model": folds[0].bundle.metadata.model,
        "snr_db": first_snr_db,
        **summary,
        "noise": [
            {"snr_db": snr_db}
            | {unit: compute_mean_exact_match(snr_db, unit) for unit in ("window", "verdict")}
            for snr_db in snrs_db
        ],
        "folds": [
            {"name": fold.name, **fold.scores[first_snr_db].build_summary()} for fold in folds
        ],
        "trained_on_scored_files": [file for fold in folds for file in fold.leaked_files],
    }
