"""Each diagnosis rule on feature arrays, without a signal."""

from dataclasses import replace

import numpy as np
import pytest

from models.diagnosis.faults import DetectorName, Fault, Finding
from models.diagnosis.features.bearings import Pattern
from models.diagnosis.parameters import DEFAULT_THRESHOLDS, Thresholds
from models.diagnosis.rules.accumulation import EvidenceAccumulator
from models.diagnosis.rules.candidates import Candidate, CandidateState, Evidence, weigh_criteria
from models.diagnosis.rules.change import detect_change
from models.diagnosis.rules.physics import evaluate_candidates
from models.kinematics import Gearbox
from tests.support.rule_inputs import (
    GEARBOX,
    HEALTHY,
    SPEED_HZ,
    add_increase,
    add_noise,
    add_series,
    add_tone,
    build_context,
    build_deviation,
    build_healthy_features,
    repeat_per_channel,
)

WEAR = "input_23t/idler_67t.wear"
MESH_HZ = 23 * SPEED_HZ
OUTER_RACE_HZ = 3.57 * SPEED_HZ
STRENGTH_DB = DEFAULT_THRESHOLDS.absolute_strength_db


def evaluate_features(features, reference=HEALTHY, **options):
    """Return all candidates by name. The arguments are those of `build_context`."""
    return {c.name: c for c in evaluate_candidates(build_context(features, reference, **options))}


def find_present(features, reference=HEALTHY, **options):
    """Return the finding of each present candidate, by the name of its fault."""
    candidates = evaluate_features(features, reference, **options).values()
    return {str(c.finding.fault): c.finding for c in candidates if c.is_present}


def assert_masked(candidate, cause):
    assert (candidate.state, candidate.reason) == (
        CandidateState.NOT_EVALUATED,
        f"masked by {cause}",
    )


def add_wear(features, *increases_db):
    """Return `features` with the harmonics of the input mesh increased."""
    fields = {f"mesh_{n}x_db": db for n, db in enumerate(increases_db, 1)}
    return add_increase(add_increase(features, "input_23t", **fields), "idler_67t", **fields)


def add_first_sidebands(features, gear, lower_db=20, upper_db=20):
    return add_increase(features, gear, lower_sideband_db=lower_db, upper_sideband_db=upper_db)


def add_tooth_sidebands(features, gear, increase_db=20):
    return add_increase(features, gear, sidebands_db=increase_db, inner_sidebands_db=increase_db)


def add_residual_impact(features, gear, peak_g):
    """Return `features` with one impact per revolution in the synchronous average of `gear`."""
    average = features.averages[gear]
    average = replace(average, orders=average.orders + peak_g / average.masks[3].sum())
    return replace(features, averages=features.averages | {gear: average})


def add_harmonics(features, increase_db=30):
    return add_increase(
        features, "input", harmonics_db=increase_db, harmonics_over_floor_db=increase_db
    )


class TestCandidates:
    def test_every_candidate_of_healthy_features_is_absent(self):
        candidates = evaluate_features(add_series(HEALTHY, "de.outer_race", -30, score=2))
        assert {c.state for c in candidates.values()} == {CandidateState.ABSENT}
        assert {c.fault.mode for c in candidates.values()} == {
            *("outer_race", "tooth_damage", "wear", "eccentricity", "lubrication"),
            *("imbalance", "misalignment", "looseness"),
        }

    @pytest.mark.parametrize(
        "name", [WEAR, "idler_67t.eccentricity", "input.imbalance", "x.lubrication"]
    )
    def test_relative_candidate_is_not_evaluated_without_baseline(self, name):
        candidate = evaluate_features(HEALTHY, None)[name]
        assert candidate.state is CandidateState.NOT_EVALUATED
        assert "needs a baseline" in candidate.reason

    def test_evidence_is_weakest_criterion_on_best_channel(self):
        criteria = {"a": np.array([9.0, 2, 7, np.nan]), "b": np.array([-1.0, 5, 6, 8]), "c": 7.0}
        assert weigh_criteria(criteria, [0, 1, 2, 3], [0] * 4)[:3] == (6, "b", 2)
        assert weigh_criteria(criteria, [0, 1], [0] * 4)[:3] == (2, "a", 1)
        assert weigh_criteria(criteria, [3], [0] * 4).margin_db == -np.inf

    def test_independent_faults_are_all_present(self):
        features = add_increase(add_wear(HEALTHY, 15, 15), "input", second_db=18)
        features = add_tooth_sidebands(add_series(features, "de.inner_race", 0, 20), "output_74t")
        assert set(find_present(features)) == {
            WEAR,
            "input.misalignment",
            "de.inner_race",
            "output_74t.tooth_damage",
        }


class TestBearings:
    @pytest.mark.parametrize("threshold_db", [-12, -6])
    @pytest.mark.parametrize(
        ("margin_db", "is_present"), [(0.5, True), (-1.5, False), (-2.5, None)]
    )
    def test_absolute_threshold_has_hysteresis(self, threshold_db, margin_db, is_present):
        features = add_series(HEALTHY, "de.outer_race", threshold_db + margin_db)
        thresholds = {"absolute_strength_db": threshold_db, "min_score": 4, "hysteresis_db": 2}
        candidate = evaluate_features(features, None, **thresholds)["de.outer_race"]
        assert candidate.evidence.margin_db == pytest.approx(margin_db)
        assert (candidate.finding and candidate.finding.is_present) is is_present

    def test_deep_modulation_without_clear_lines_is_absent(self):
        candidate = evaluate_features(add_series(HEALTHY, "de.outer_race", 5, 3))["de.outer_race"]
        assert candidate.reason == "too low: clarity of the lines"

    def test_shallow_lines_need_increase_over_baseline(self):
        features = add_series(HEALTHY, "de.inner_race", -18)
        assert not find_present(features, None)
        assert not find_present(features, depth_increase_db=13)
        assert not find_present(features, std_db=7, depth_increase_stds=2)
        metrics = find_present(features, depth_increase_db=11)["de.inner_race"].metrics
        assert (metrics["above_baseline_db"], metrics["order"]) == (12, 5.43)

    def test_baseline_hides_defect_only_if_it_was_accepted(self):
        features = add_series(HEALTHY, "de.outer_race", 0)
        fault = find_present(features, features)["de.outer_race"].fault
        context = replace(build_context(features, features), accepted_faults=[fault])
        assert not any(candidate.finding for candidate in evaluate_candidates(context))

    def test_dilution_credit_applies_only_beside_another_defect(self):
        weak = add_series(HEALTHY, "de.inner_race", STRENGTH_DB - 4)
        both = add_series(weak, "de.outer_race", 5, 20)
        assert not find_present(weak, None, dilution_credit_db=6)
        assert set(find_present(both, None, dilution_credit_db=3)) == {"de.outer_race"}
        assert set(find_present(both, None, dilution_credit_db=6)) == {
            "de.outer_race",
            "de.inner_race",
        }

    def test_series_that_lost_its_lines_is_masked(self):
        features = add_series(HEALTHY, "de.outer_race", 0, 20)
        features = add_series(features, "nde.outer_race", -30, 0, masked_by="de.outer_race")
        assert_masked(evaluate_features(features)["nde.outer_race"], "de.outer_race")

    def test_unpredicted_series_counts_only_without_another_defect(self):
        features = add_series(HEALTHY, "de.defect", 0, 12)
        assert set(find_present(features)) == {"de.defect"}
        candidates = evaluate_features(add_series(features, "nde.inner_race", 0, 12))
        assert_masked(candidates["de.defect"], "nde.inner_race")

    def test_indistinguishable_elements_are_reported_as_defect(self):
        features = add_series(HEALTHY, "de.inner_race", 0, alternatives=(Pattern.ROLLING_ELEMENT,))
        metrics = find_present(features)["de.defect"].metrics
        assert metrics["candidates"] == ["inner_race", "rolling_element"]

    @pytest.mark.parametrize(
        ("channels", "expected"), [([("x",), ("y",)], "b"), ([(), ()], "a/b")], ids=str
    )
    def test_identical_bearings_are_distinguished_by_channel(self, channels, expected):
        bearings = [
            GEARBOX.bearings[0].model_copy(update={"name": name, "channels": names})
            for name, names in zip("ab", channels, strict=True)
        ]
        healthy = build_healthy_features(Gearbox(bearings=bearings))
        features = add_series(healthy, "a.outer_race", 0, band_power_g2=np.array([0.01, 0.1]))
        assert set(find_present(features, None)) == {f"{expected}.outer_race"}

    def test_lines_at_harmonics_of_damaged_tooth_are_not_bearing_defect(self):
        features = add_series(HEALTHY, "de.outer_race", 0, 20, order=repeat_per_channel(4.0))
        assert set(find_present(features)) == {"de.outer_race"}
        features = add_tooth_sidebands(features, "input_23t")
        assert set(find_present(features)) == {"input_23t.tooth_damage"}

    def test_peak_makes_only_largest_defect_dangerous(self):
        features = add_series(HEALTHY, "de.outer_race", 0, 20, band_power_g2=1)
        features = add_series(features, "nde.inner_race", 0, 20, band_power_g2=0.01)
        features = replace(features, peak_g=repeat_per_channel(6.0))
        for limit_g, severity in ((4, "danger"), (8, "warning")):
            findings = find_present(features, None, danger_impact_g=limit_g)
            assert findings["de.outer_race"].severity == severity
            assert findings["nde.inner_race"].severity == "warning"


class TestTeeth:
    @pytest.mark.parametrize("gear", HEALTHY.gears)
    def test_sidebands_localize_damage_to_their_gear(self, gear):
        features = add_tooth_sidebands(HEALTHY, gear)
        assert set(find_present(features, increase_db=19)) == {f"{gear}.tooth_damage"}
        assert not find_present(features, increase_db=21)

    def test_coaxial_gear_is_masked(self):
        candidates = evaluate_features(add_tooth_sidebands(HEALTHY, "idler_19t"))
        assert_masked(candidates["idler_67t.tooth_damage"], "idler_19t.tooth_damage")

    def test_sidebands_that_rise_with_floor_are_absent(self):
        features = add_increase(add_tooth_sidebands(HEALTHY, "input_23t"), "input_23t", floor_db=20)
        assert not find_present(features)

    @pytest.mark.parametrize(("prominence", "is_present"), [(3, True), (0.5, False)])
    def test_increased_impacts_must_be_clear(self, prominence, is_present):
        features = add_increase(
            HEALTHY, "output_74t", "impacts", depth_db=15, prominence=prominence
        )
        expected = ["output_74t.tooth_damage"] * is_present
        assert list(find_present(features, impacts_prominence=1.5)) == expected

    def test_residual_impact_needs_no_baseline(self):
        features = add_tooth_sidebands(HEALTHY, "input_23t")
        assert not find_present(features, None)
        features = add_residual_impact(features, "input_23t", 1)
        assert set(find_present(features, None)) == {"input_23t.tooth_damage"}

    @pytest.mark.parametrize(("peak_g", "severity"), [(0.3, "warning"), (10, "danger")])
    @pytest.mark.parametrize("reference", [HEALTHY, None], ids=["baseline", "no_baseline"])
    def test_severity_depends_on_impact_peak(self, reference, peak_g, severity):
        features = add_tooth_sidebands(HEALTHY, "input_23t")
        features = add_residual_impact(features, "input_23t", peak_g)
        finding = find_present(features, reference)["input_23t.tooth_damage"]
        assert finding.severity == severity
        assert finding.metrics["impact_g"] == pytest.approx(peak_g, rel=0.1)


class TestWear:
    @pytest.mark.parametrize("increases_db", [(15, 15, 15), (0, 15, 15), (15, 0, 15)], ids=str)
    def test_two_increased_harmonics_are_wear(self, increases_db):
        features = add_wear(HEALTHY, *increases_db)
        (finding,) = find_present(features, increase_db=14).values()
        assert (str(finding.fault), finding.severity) == (WEAR, "warning")
        assert finding.metrics["harmonics_db"] == list(increases_db)
        assert not find_present(features, increase_db=16)

    def test_single_increased_harmonic_is_not_wear(self):
        assert not find_present(add_wear(HEALTHY, 30))

    def test_increase_within_healthy_variation_is_not_wear(self):
        assert not find_present(add_wear(HEALTHY, 15, 15), std_db=6, increase_stds=3)

    def test_increase_beside_decreased_bands_is_not_wear(self):
        assert not find_present(add_noise(add_wear(HEALTHY, 15, 15), -8, high_hz=300))

    def test_increase_beside_decreased_tones_is_not_wear(self):
        features = add_increase(add_wear(HEALTHY, 15, 15), "output", first_db=-10, second_db=-10)
        assert not find_present(features)

    def test_mesh_that_dominates_healthy_power_is_danger(self):
        features = add_wear(HEALTHY, 30, 30)
        assert find_present(features, danger_increase_db=12)[WEAR].severity == "danger"
        assert find_present(features, danger_increase_db=24)[WEAR].severity == "warning"


class TestEccentricity:
    @pytest.mark.parametrize("gear", HEALTHY.gears)
    def test_first_sidebands_localize_eccentricity_to_their_gear(self, gear):
        features = add_first_sidebands(HEALTHY, gear)
        assert set(find_present(features)) == {f"{gear}.eccentricity"}
        assert not find_present(features, increase_db=21)

    def test_single_sideband_is_not_eccentricity(self):
        features = add_first_sidebands(HEALTHY, "idler_67t", upper_db=0)
        candidate = evaluate_features(features)["idler_67t.eccentricity"]
        assert candidate.state is CandidateState.ABSENT
        assert candidate.reason == "too low: increase of the weaker sideband"

    def test_sidebands_of_both_mating_gears_are_not_eccentricity(self):
        features = add_first_sidebands(add_first_sidebands(HEALTHY, "idler_67t"), "input_23t")
        assert not find_present(features)

    def test_weaker_coaxial_gear_is_masked(self):
        features = add_first_sidebands(HEALTHY, "idler_67t", 30, 30)
        candidates = evaluate_features(add_first_sidebands(features, "idler_19t"))
        assert_masked(candidates["idler_19t.eccentricity"], "idler_67t.eccentricity")

    def test_damaged_tooth_masks_eccentricity_of_its_shaft(self):
        features = add_first_sidebands(
            add_tooth_sidebands(HEALTHY, "idler_67t"), "idler_67t", 30, 30
        )
        candidate = evaluate_features(features)["idler_67t.eccentricity"]
        assert_masked(candidate, "idler_67t.tooth_damage")


class TestShafts:
    @pytest.mark.parametrize(
        ("field", "fault"), [("first_db", "input.imbalance"), ("second_db", "input.misalignment")]
    )
    def test_increased_line_is_subject_to_thresholds(self, field, fault):
        features = add_increase(HEALTHY, "input", **{field: 18})
        assert set(find_present(features)) == {fault}
        assert not find_present(features, increase_db=19)
        assert not find_present(features, min_line_mm_s=3)
        assert find_present(features, danger_mm_s=3)[fault].severity == "warning"
        assert find_present(features, danger_mm_s=0.9)[fault].severity == "danger"

    def test_velocity_matches_closed_form(self):
        finding = find_present(add_increase(HEALTHY, "input", first_db=30))["input.imbalance"]
        expected_mm_s = 0.1 * 9806.65 / (2 * np.pi * SPEED_HZ)
        assert finding.metrics["velocity_mm_s"] == pytest.approx(expected_mm_s, rel=0.01)

    def test_common_gain_is_not_attributed_to_any_part(self):
        features = add_noise(HEALTHY, 18)
        for shaft in HEALTHY.shafts:
            features = add_increase(features, shaft, **dict.fromkeys(["first_db", "second_db"], 18))
        for gear, values in HEALTHY.gears.items():
            features = add_increase(features, gear, **dict.fromkeys(values._fields, 18))
        assert not find_present(features)

    def test_mesh_of_two_start_worm_masks_misalignment(self):
        worm = Gearbox(stages=[{"driver": "input", "driven": "output", "teeth": [2, 41]}])
        healthy = build_healthy_features(worm)
        candidates = evaluate_features(add_increase(healthy, "input", second_db=18), healthy)
        assert_masked(candidates["input.misalignment"], "the mesh of input_2t")

    @pytest.mark.parametrize("field", [{"second_asymmetry_db": 15}, {"second_drift_rad": 3}])
    def test_tone_that_is_not_locked_to_shaft_masks_misalignment(self, field):
        candidates = evaluate_features(add_increase(HEALTHY, "input", second_db=18, **field))
        assert_masked(candidates["input.misalignment"], "a tone that is not locked to the shaft")

    def test_line_at_twice_mains_frequency_is_electrical(self):
        healthy = build_healthy_features(speed_hz=50.0)
        candidates = evaluate_features(add_increase(healthy, "input", second_db=25), healthy)
        assert_masked(candidates["input.misalignment"], "an electrical line at 100 Hz")

    def test_half_orders_are_looseness_without_baseline(self):
        features = add_harmonics(HEALTHY)
        assert not find_present(features, None)
        features = add_increase(features, "input", half_orders_db=42, half_orders_over_floor_db=42)
        assert set(find_present(features, None)) == {"input.looseness"}

    def test_looseness_masks_imbalance(self):
        features = add_increase(add_harmonics(HEALTHY, 46), "input", first_db=12)
        assert_masked(evaluate_features(features)["input.imbalance"], "input.looseness")

    def test_impacts_mask_looseness_without_half_orders(self):
        features = add_series(add_harmonics(HEALTHY, 46), "de.inner_race", 0, 20)
        assert_masked(evaluate_features(features)["input.looseness"], "de.inner_race")


class TestLubrication:
    def test_increased_high_frequency_floor_is_reported_per_channel(self):
        features = add_noise(HEALTHY, np.array([[0], [10]]), low_hz=3000)
        assert set(find_present(features, floor_increase_db=9)) == {"y.lubrication"}
        assert not find_present(features, floor_increase_db=11)

    def test_tones_are_not_floor(self):
        features = HEALTHY
        for frequency_hz in HEALTHY.plan.band_centers_hz[-6:]:
            features = add_tone(features, frequency_hz, 15)
        assert not find_present(features)

    def test_low_frequency_noise_is_not_lubrication(self):
        assert not find_present(add_noise(HEALTHY, 15, high_hz=1500))

    def test_periodic_impacts_mask_lubrication(self):
        features = add_series(add_noise(HEALTHY, 10, low_hz=3000), "de.outer_race", 0, 20)
        assert_masked(evaluate_features(features)["x.lubrication"], "de.outer_race")


def detect_unexplained_change(features):
    """Return the result of `detect_change` with the candidates of `features`."""
    context = build_context(features)
    return detect_change(context.deviation, context.thresholds, evaluate_candidates(context))


class TestChange:
    MISALIGNED = add_tone(add_increase(HEALTHY, "input", second_db=18), 2 * SPEED_HZ, 15)
    SPALLED = add_noise(add_series(HEALTHY, "de.outer_race", 0, 20), 10, 3000, 5000)

    def test_decrease_is_not_change(self):
        assert detect_unexplained_change(add_noise(HEALTHY, -20)) is None

    def test_tone_is_reported_at_its_peak_and_order(self):
        deviation = build_deviation(add_tone(HEALTHY, 198, 8))
        finding = detect_change(deviation, Thresholds(band_increase_db=7))
        assert finding.is_present
        assert "at 198 Hz (order 9.90)" in finding.summary
        assert (finding.metrics["frequency_hz"], finding.metrics["order"]) == (198, 9.9)
        assert not detect_change(deviation, Thresholds(band_increase_db=9)).is_present
        assert detect_change(deviation, Thresholds(band_increase_db=12)) is None

    @pytest.mark.parametrize(
        ("increase_db", "severity"), [(3, "warning"), (11, "warning"), (13, "danger")]
    )
    def test_severity_depends_on_total_power(self, increase_db, severity):
        deviation = build_deviation(add_noise(HEALTHY, increase_db))
        finding = detect_change(deviation, Thresholds(danger_increase_db=12))
        assert (finding.is_present, finding.severity) == (True, severity)

    @pytest.mark.parametrize(
        ("features", "fault"),
        [
            (MISALIGNED, "input.misalignment"),
            (SPALLED, "de.outer_race"),
            (add_tone(SPALLED, 3 * OUTER_RACE_HZ, 12), "de.outer_race"),
            (add_tone(add_wear(HEALTHY, 15, 15), 2 * MESH_HZ, 15), WEAR),
        ],
    )
    def test_fault_explains_its_own_lines(self, features, fault):
        assert set(map(str, detect_unexplained_change(features).explained_by)) == {fault}

    @pytest.mark.parametrize("frequency_hz", [182.0, MESH_HZ])
    @pytest.mark.parametrize("features", [MISALIGNED, SPALLED], ids=["shaft", "bearing"])
    def test_fault_does_not_explain_other_tone(self, features, frequency_hz):
        finding = detect_unexplained_change(add_tone(features, frequency_hz, 10))
        assert (finding.is_present, finding.explained_by) == (True, frozenset())
        assert finding.metrics["frequency_hz"] == frequency_hz

    def test_misalignment_does_not_explain_noise(self):
        assert not detect_unexplained_change(add_noise(self.MISALIGNED, 10, 600, 900)).explained_by


def accumulate_margins(accumulator, *margins_db):
    """Return whether a candidate is present after each of `margins_db`."""
    fault, presence = Fault(DetectorName.PHYSICS, "cage", ("de",)), []
    for margin_db in margins_db:
        finding = Finding(fault, "", is_present=margin_db >= 0) if margin_db >= -2 else None
        candidate = Candidate(fault, Evidence(margin_db), np.zeros((1, 1)), finding)
        presence.append(accumulator.accumulate_evidence([candidate])[0].is_present)
    return presence


class TestAccumulation:
    @pytest.mark.parametrize(
        ("margins_db", "expected"),
        [
            pytest.param([1.5, -1, 1.5, -0.3, 1], [1, 1, 1, 1, 1], id="marginal_dips"),
            pytest.param([-1.5, 1, -1.5, 0.3, -1], [0, 0, 0, 0, 0], id="marginal_peaks"),
            pytest.param([-30, -30, 20], [0, 0, 1], id="clear_onset"),
            pytest.param([40, 40, -30], [1, 1, 0], id="clear_end"),
            pytest.param([40, -1, -1, -1], [1, 1, 1, 0], id="finite_history"),
        ],
    )
    def test_presence_follows_mean_margin(self, margins_db, expected):
        accumulator = EvidenceAccumulator(Thresholds(hysteresis_db=2))
        assert accumulate_margins(accumulator, *margins_db) == expected

    def test_reset_discards_margins(self):
        accumulator = EvidenceAccumulator(Thresholds(hysteresis_db=2))
        accumulate_margins(accumulator, 20)
        accumulator.reset_history()
        assert accumulate_margins(accumulator, -1) == [False]
