"""Print the real-rig results in docs/diagnosis.md: python -m benchmarks.scorecard [NAME...]."""

from collections import Counter
from dataclasses import replace
from itertools import product
from pathlib import Path

from benchmarks.suite import Metric, Metrics, run_suite
from edge.config import load_config
from models.diagnosis.parameters import DEFAULT_THRESHOLDS
from tests.support import DATA_DIRECTORY, filter_messages
from tests.support.pipeline import evaluate_segments, fit_baseline, load_machine, measure_segments
from tests.support.scorecard import (
    BEARING_RIGS,
    PHM_RIGS,
    SUMMED_RIGS,
    SYNTHETIC_FAULTS,
    compute_speed_errors,
    count_outcomes,
    list_synthetic_alerts,
    score_adi,
    score_faulty_recordings,
    score_race_sums,
    score_second_healthy_run,
    score_unseen_load,
)

OTHER_RIGS = ("mfpt_field", "zamanian", "cwru", *PHM_RIGS)
CANDIDATE_THRESHOLDS_DB = (-6.0, -8.0, -10.0, -12.0)
CANDIDATE_CREDITS_DB = (0.0, 7.0, 14.0, 21.0)
ERROR_WEIGHT = 3  # cost of a wrong or false diagnosis, relative to the gain of a correct one


def _summarize_outcomes(title, outcomes):
    counts = ", ".join(f"{outcomes[key]} {key}" for key in ("vague", "wrong", "silent", "unjudged"))
    healthy_count = outcomes["false"] + outcomes["quiet"]
    return Metric(
        title, outcomes["right"], f"right, {counts}; {outcomes['false']} false of {healthy_count}"
    )


def measure_without_baseline() -> Metrics:
    """Score the physics detector alone, with the default thresholds."""
    for rig in (*BEARING_RIGS, *OTHER_RIGS):
        yield _summarize_outcomes(rig, count_outcomes(rig))
    for title, with_geometry in (("The first four", True), ("The same, with no geometry", False)):
        total = sum((count_outcomes(rig, with_geometry) for rig in BEARING_RIGS), Counter())
        yield _summarize_outcomes(title, total)


def _count_pairs(results):
    return Counter(
        pairs=len(results),
        both=sum(result.has_both for result in results),
        third=sum(result.has_wrong_name for result in results),
    )


def _summarize_pairs(title, counts):
    unit = f"of {counts['pairs']} name both; {counts['third']} with a wrong name"
    return Metric(title, counts["both"], unit)


def measure_race_sums() -> Metrics:
    """Score sums of an inner-race and an outer-race recording whose defects are named alone."""
    total = Counter()
    for rig in SUMMED_RIGS:
        results = score_race_sums(rig)
        total += (counts := _count_pairs(results))
        yield _summarize_pairs(rig, counts)
        for result in results:
            if result.has_wrong_name or not result.has_both:
                unit = f"named: {', '.join(result.reported)}"
                yield Metric(f"  {result.name}", len(result.reported), unit)
    yield _summarize_pairs("All rigs", total)
    yield Metric("Both named", 100 * total["both"] / total["pairs"], "%", at_least=90)


def _count_rig_results(rig, thresholds):
    """Count the outcomes of the recordings of `rig`, and the results of their sums."""
    results = score_race_sums(rig, thresholds) if rig in SUMMED_RIGS else []
    return count_outcomes(rig, thresholds=thresholds) + _count_pairs(results)


def cross_validate_thresholds() -> Metrics:
    """Score each rig at the bearing threshold and dilution credit that suit all other rigs best."""
    rigs = dict.fromkeys((*BEARING_RIGS, "mfpt_field", *SUMMED_RIGS))
    candidates = [
        replace(DEFAULT_THRESHOLDS, absolute_strength_db=strength_db, dilution_credit_db=credit_db)
        for strength_db, credit_db in product(CANDIDATE_THRESHOLDS_DB, CANDIDATE_CREDITS_DB)
    ]
    scores = {t: {rig: _count_rig_results(rig, t) for rig in rigs} for t in candidates}
    total, pair_total = Counter(), Counter()
    for rig in rigs:

        def score_other_rigs(thresholds, rig=rig):
            others = sum((s for name, s in scores[thresholds].items() if name != rig), Counter())
            error_count = others["wrong"] + others["false"] + others["third"]
            return others["right"] + others["both"] - ERROR_WEIGHT * error_count

        best = max(candidates, key=score_other_rigs)
        counts = scores[best][rig]
        title = f"{rig}, at {best.absolute_strength_db:g} dB, credit {best.dilution_credit_db:g} dB"
        yield _summarize_outcomes(title, counts)
        if rig in SUMMED_RIGS:
            yield _summarize_pairs("  sums", counts)
        total += counts if rig in BEARING_RIGS else Counter()
        pair_total += counts
    yield _summarize_outcomes("The first four", total)
    yield _summarize_pairs("All sums", pair_total)


def measure_with_baseline() -> Metrics:
    """Score the physics and baseline detectors on PHM 2009 and the Analog Devices rig."""
    outcomes, faults = Counter(), Counter()
    for rig in PHM_RIGS:
        score = score_unseen_load(rig)
        yield Metric(
            f"Healthy {rig}, unseen load: faulty", score.compute_percent("faulty"), "%", at_most=2
        )
        yield Metric("  anomalous", score.compute_percent("anomalous"), "%")
        score = score_faulty_recordings(rig)
        flagged = score.compute_percent("faulty", "anomalous")
        yield Metric(f"Faulty {rig}, baseline of run 1: flagged", flagged, "%", at_least=99)
        yield _summarize_outcomes("  recordings", score.outcomes)
        for (fault, is_labeled), count in score.faults.most_common():
            if not is_labeled:
                yield Metric(f"    wrongly named {fault}", count, "")
        outcomes += score.outcomes
        faults += score.faults
    right, wrong = (100 * outcomes[key] / outcomes.total() for key in ("right", "wrong"))
    yield Metric(f"PHM 2009, {outcomes.total()} faulty recordings: right", right, "%", at_least=40)
    yield Metric("  wrong", wrong, "%", at_most=10)
    eccentric_count = faults["idler_48t.eccentricity", True]
    yield Metric("  idler_48t.eccentricity named, of 16", eccentric_count, "", at_least=10)
    flagged = score_second_healthy_run().compute_percent("faulty", "anomalous")
    yield Metric("Healthy helical, run 2: flagged", flagged, "%")
    correct_count = score_adi({"imbalance"}).outcomes["right"]
    yield Metric("adi: imbalance diagnosed alone, of 20", correct_count, "", at_least=17)
    yield _summarize_outcomes("adi: all faulty recordings", score_adi().outcomes)


def measure_synthetic_series() -> Metrics:
    """Compare the alerts of each series of the synthetic gearbox with the faults put into it."""
    for name, expected in SYNTHETIC_FAULTS.items():
        alerts = list_synthetic_alerts(name)
        raised = {alert["fault"] for alert in alerts} - (
            {"changed"} if name == "neighbor" else set()
        )
        cleared_count = sum(alert["event"] == "cleared" for alert in alerts)
        error_count = len(raised ^ expected) + cleared_count
        yield Metric(f"{name}: missing, extra or cleared alerts", error_count, "", at_most=0)
        for alert in alerts:
            event = f"  {alert['fault']} {alert['event']}, {alert['severity']}, on day"
            yield Metric(event, int(Path(alert["file"]).stem[-2:]), "")


def measure_run_to_failure() -> Metrics:
    """List the alerts on IMS test 2, with a baseline of the snapshots below number 200."""
    config = load_config(DATA_DIRECTORY / "ims2/rig.yaml").machines[0]
    contexts = measure_segments(load_machine(config))

    def parse_snapshot_number(file):
        return int(Path(file).name[:3])

    baseline = fit_baseline(
        c for c in contexts if parse_snapshot_number(c.segment.stream_start.file) < 200
    )
    for title, machine in (
        ("", load_machine(config, baseline)),
        ("No baseline: ", load_machine(config)),
    ):
        for alert in filter_messages(evaluate_segments(machine, contexts), "alert"):
            event = f"{title}{alert['fault']} {alert['event']}, {alert['severity']}, at snapshot"
            yield Metric(event, parse_snapshot_number(alert["file"]), "")


def measure_speed_error() -> Metrics:
    """Compare speed estimates on PHM 2009 with `rpm: [1200, 3600]` against its tachometer."""
    errors = compute_speed_errors()
    known_errors = [error for error in errors if error is not None]
    percent = 100 * sum(error < 0.005 for error in known_errors) / len(errors)
    yield Metric(f"Within 0.5%, of {len(errors)} segments", percent, "%", at_least=98)
    yield Metric("Maximum error", 100 * max(known_errors), "%", at_most=3)


if __name__ == "__main__":
    run_suite(
        {
            "no_baseline": measure_without_baseline,
            "sums": measure_race_sums,
            "left_out": cross_validate_thresholds,
            "baselines": measure_with_baseline,
            "synthetic": measure_synthetic_series,
            "run_to_failure": measure_run_to_failure,
            "speed_in_a_range": measure_speed_error,
        }
    )
