"""Diagnosis scores on recordings of real rigs. Tests assert them, and a benchmark prints them."""

from collections import Counter
from dataclasses import replace
from functools import cache
from itertools import product
from typing import NamedTuple

import numpy as np

from drivers.source import Block
from edge.config import load_config
from edge.config.machine import SpeedSettings
from edge.pipeline.monitor import Monitor
from edge.training.manifest import ManifestRow, create_row_config, read_manifest
from edge.training.scorecard import classify_outcome, score_results
from models.diagnosis.labels import get_label_modes, is_label_match
from models.diagnosis.parameters import DEFAULT_THRESHOLDS
from models.kinematics import BEARING_MODES, Bearing
from tests.support import DATA_DIRECTORY, filter_messages
from tests.support.pipeline import (
    evaluate_segments,
    fit_baseline,
    load_machine,
    measure_segments,
    read_events,
)

BEARING_RIGS = ("adi", "cwru_fan", "hit_built", "mfs_compound")
PHM_RIGS = ("helical", "spur")
CWRU_LABELS = {"I": "inner_race", "O": "outer_race", "B": "rolling_element"}
LABELED_OUTCOMES = ("right", "vague")
SUMMED_RIGS = ("adi", "hit_built", "cwru_fan", "cwru", "jnu", "mfs_compound")
SYNTHETIC_DIRECTORY = DATA_DIRECTORY / "synthetic" / "gearbox"
# The faults that were put into each series. `neighbor` has only another machine's tone.
SYNTHETIC_FAULTS = {
    "healthy": set(),
    "second_bearing": {"idler_brg.inner_race", "input_brg.outer_race"},
    "three_faults": {"input_brg.outer_race", "idler_67t.tooth_damage", "motor_de.inner_race"},
    "misalignment_then_wear": {"input.misalignment", "input_23t/idler_67t.wear"},
    "eccentric_gear": {"idler_67t.eccentricity"},
    "broken_tooth": {"output_74t.tooth_damage"},
    "lubrication": {"x.lubrication"},
    "neighbor": set(),
}


class Score(NamedTuple):
    """The results of a set of recordings."""

    outcomes: Counter[str]  # recording count by outcome
    states: Counter[str]  # verdict count by state
    faults: Counter[tuple[str, bool]]  # recording count by reported fault and whether it is labeled

    def compute_percent(self, *states):
        """Return the percentage of verdicts that have one of `states`."""
        return 100 * sum(self.states[state] for state in states) / self.states.total()


def _list_recordings(rig):
    """Yield the manifest row and the config path of each recording of `rig`."""
    if rig == "cwru":
        for path in sorted((DATA_DIRECTORY / rig).glob("*.mat")):
            label = CWRU_LABELS.get(path.name[0])
            columns = {"load": path.stem[-1]}
            row = ManifestRow(path, frozenset([label] if label else []), columns, path.name)
            yield row, DATA_DIRECTORY / rig / ("rig.yaml" if label else "normal.yaml")
    elif rig in PHM_RIGS:
        for manifest in sorted((DATA_DIRECTORY / "phm2009").glob(f"{rig}*.csv")):
            for row in read_manifest(manifest):
                yield row, DATA_DIRECTORY / "phm2009" / f"{rig}.yaml"
    else:
        configs = {
            path.name.casefold(): path for path in (DATA_DIRECTORY / "rigs" / rig).glob("*.yaml")
        }
        for row in read_manifest(DATA_DIRECTORY / "rigs" / rig / "manifest.csv"):
            yield row, configs[row.columns["rig"]]


def _measure_without_samples(machine, events=None):
    """Return the result of `measure_segments` without the samples, to limit the caches' memory."""
    contexts = measure_segments(machine, events)
    for context in contexts:
        context.segment.samples = None
    return contexts


def _score_recording(machine, row, contexts):
    results = map(Monitor(machine).evaluate_context, contexts)
    return score_results(row, results, machine.config.gearbox)


@cache
def measure_rig(rig, with_geometry, /):
    """Return (machine, manifest row, detection contexts) for each recording of `rig`."""
    recordings = []
    for row, path in _list_recordings(rig):
        config = create_row_config(load_config(path).machines[0], row)
        if not with_geometry:
            bearings = [
                Bearing(name=bearing.name, shaft=bearing.shaft, channels=bearing.channels)
                for bearing in config.gearbox.bearings
            ]
            gearbox = config.gearbox.model_validate(
                {"stages": config.gearbox.stages, "bearings": bearings}
            )
            config = config.model_copy(update={"gearbox": gearbox})
        machine = load_machine(config)
        recordings.append((machine, row, _measure_without_samples(machine)))
    return recordings


def count_outcomes(rig, with_geometry=True, thresholds=DEFAULT_THRESHOLDS):
    """Count the recordings of `rig` by outcome, without a baseline.

    On `BEARING_RIGS`, a recording whose labels name no bearing fault counts as healthy.
    """
    outcomes = Counter()
    for machine, row, contexts in measure_rig(rig, with_geometry):
        labels = row.faults
        if rig in BEARING_RIGS:
            labels = [label for label in labels if get_label_modes(label) & set(BEARING_MODES)]
        scored_row = replace(row, faults=frozenset(labels))
        result = _score_recording(replace(machine, thresholds=thresholds), scored_row, contexts)
        outcomes[result.outcome] += 1
    return outcomes


class PairResult(NamedTuple):
    """The diagnosis of the sum of two recordings, each of whose defects is named alone."""

    name: str
    reported: list[str]
    has_both: bool
    has_wrong_name: bool


def list_race_pairs(rig):
    """Return the pairs of an inner-race and an outer-race entry of `measure_rig` at one speed."""
    inner, outer = (
        [recording for recording in measure_rig(rig, True) if recording[1].faults == {mode}]
        for mode in ("inner_race", "outer_race")
    )
    return [
        (first, second)
        for first, second in product(inner, outer)
        if all(first[1].columns.get(k) == second[1].columns.get(k) for k in ("speed", "load"))
    ]


def read_samples(machine):
    """Return the `StreamStart` of the machine's recording, and its samples (channels, samples)."""
    stream_start, *events = read_events(machine)
    return stream_start, np.hstack([e.samples for e in events if isinstance(e, Block)])


@cache
def _measure_sum(rig, pair_index):
    """Return the machine and the detection contexts of a sum from `list_race_pairs`."""
    (machine, _, _), (other, _, _) = list_race_pairs(rig)[pair_index]
    (stream_start, first), (_, second) = read_samples(machine), read_samples(other)
    gearbox, other_bearings = machine.config.gearbox, other.config.gearbox.bearings
    if gearbox.bearings != other_bearings:  # jnu has each defect in another type of bearing
        renamed = [b.model_copy(update={"name": f"other_{b.name}"}) for b in other_bearings]
        gearbox = gearbox.model_validate({"bearings": [*gearbox.bearings, *renamed]})
        machine = load_machine(machine.config.model_copy(update={"gearbox": gearbox}))
    length = min(first.shape[1], second.shape[1])
    events = [stream_start, Block(first[:, :length] + second[:, :length])]
    return machine, _measure_without_samples(machine, events)


def score_race_sums(rig, thresholds=DEFAULT_THRESHOLDS):
    """Return a `PairResult` for each of `list_race_pairs` whose defects are both named alone.

    The recordings are added without scaling, and evaluated without a baseline.
    """

    def list_faults(machine, row, contexts):
        return _score_recording(replace(machine, thresholds=thresholds), row, contexts).reported

    results, faults_by_path = [], {}
    for index, pair in enumerate(list_race_pairs(rig)):
        rows = [row for _, row, _ in pair]
        for item, row in zip(pair, rows, strict=True):
            if row.path not in faults_by_path:
                faults_by_path[row.path] = [f for f in list_faults(*item) if f.mode in row.faults]
        alone = [faults_by_path[row.path] for row in rows]
        if not all(alone):
            continue
        machine, contexts = _measure_sum(rig, index)
        labels = [str(faults[0]) for faults in alone]
        if machine is not pair[0][0]:
            labels[1] = f"other_{labels[1]}"
        reported = list_faults(machine, rows[0], contexts)
        results.append(
            PairResult(
                " + ".join(row.path.stem for row in rows),
                sorted(map(str, reported)),
                all(any(is_label_match(label, fault) for fault in reported) for label in labels),
                classify_outcome(labels, reported) == "wrong",
            )
        )
    return results


@cache
def _measure_synthetic_series(name):
    """Return the config and the detection contexts of one series of the synthetic gearbox."""
    config = load_config(SYNTHETIC_DIRECTORY / "rig.yaml").machines[0]
    config = config.copy_with_files(sorted((SYNTHETIC_DIRECTORY / name).glob("*.flac")))
    return config, _measure_without_samples(load_machine(config))


@cache
def _fit_synthetic_baseline():
    return fit_baseline(_measure_synthetic_series("healthy")[1])


def list_synthetic_alerts(name):
    """Return the alert messages of one synthetic series, with a baseline of `healthy`."""
    config, contexts = _measure_synthetic_series(name)
    machine = load_machine(config, _fit_synthetic_baseline())
    return filter_messages(evaluate_segments(machine, contexts), "alert")


def _score_with_baselines(rig, *splits):
    """Return the total `Score` of `splits`.

    A split is a pair of row predicates. The first selects the healthy recordings that the baseline
    is fitted on, and the second selects the recordings to score.
    """
    recordings, score = measure_rig(rig, True), Score(Counter(), Counter(), Counter())
    for is_reference, is_scored in splits:
        baseline = fit_baseline(
            context
            for _, row, contexts in recordings
            if not row.faults and is_reference(row)
            for context in contexts
        )
        for machine, row, contexts in recordings:
            if is_scored(row):
                result = _score_recording(load_machine(machine.config, baseline), row, contexts)
                reported = [f for f in result.reported if not _is_unlabeled_defect(row, f)]
                score.outcomes[replace(result, reported=reported).outcome] += 1
                score.states.update(result.states)
                score.faults.update(
                    (str(f), classify_outcome(row.faults, [f], result.gearbox) in LABELED_OUTCOMES)
                    for f in reported
                )
    return score


def _is_unlabeled_defect(row, fault):
    """Return whether `fault` is on the input bearing of helical 5, whose defect lines are real."""
    return row.path.name.startswith("helical5_") and fault.parts == ("input_bearing",)


def _match_healthy(column, value):
    return lambda row: not row.faults and row.columns[column] == value


def score_unseen_load(rig):
    """Score the healthy PHM 2009 recordings of each load against a baseline of the other load."""
    high, low = _match_healthy("load", "high"), _match_healthy("load", "low")
    return _score_with_baselines(rig, (high, low), (low, high))


def score_faulty_recordings(rig):
    """Score the faulty PHM 2009 recordings against a baseline of healthy run 1."""
    return _score_with_baselines(rig, (_match_healthy("run", "1"), lambda row: row.faults))


def score_second_healthy_run():
    """Score healthy run 2 of the PHM 2009 helical gearbox against a baseline of run 1."""
    return _score_with_baselines(
        "helical", (_match_healthy("run", "1"), _match_healthy("run", "2"))
    )


def score_adi(faults=None):
    """Score the Analog Devices recordings labeled `faults` (default: all faulty ones).

    The baseline is fitted on all healthy recordings of that rig.
    """
    return _score_with_baselines(
        "adi", (lambda _: True, lambda row: row.faults == faults if faults else row.faults)
    )


def compute_speed_errors():
    """Return the relative speed error of each PHM 2009 segment with `rpm: [1200, 3600]`.

    The reference is the tachometer. The error is None if the segment has no speed estimate.
    """
    errors = []
    for rig in PHM_RIGS:
        for machine, _, references in measure_rig(rig, True):
            channels = {"input": 1, "output": 2}
            source = machine.config.source.model_copy(update={"channels": channels})
            config = machine.config.model_copy(
                update={"source": source, "speed": SpeedSettings(rpm=(1200, 3600))}
            )
            estimates = measure_segments(replace(machine, config=config))
            errors += [
                abs(estimate.angle_profile.rpm / reference.angle_profile.rpm - 1)
                if estimate.angle_profile
                else None
                for estimate, reference in zip(estimates, references, strict=True)
            ]
    return errors
