"""Matching of manifest labels against faults."""

import pytest

from models.diagnosis.faults import DetectorName, Fault
from models.diagnosis.labels import (
    find_unmatchable_labels,
    get_candidate_defects,
    get_label_modes,
    is_label_match,
    is_unlocalized_match,
)
from models.kinematics import Gearbox

GEARBOX = Gearbox(
    stages=[
        {"driver": "input", "driven": "idler", "teeth": [32, 96]},
        {"driver": "idler", "driven": "output", "teeth": [48, 80]},
        {"driver": "input", "driven": "inner", "belt": [100, 200]},
        {
            "driver": "output",
            "driven": "drum",
            "planetary": {"sun": 19, "planet": 31, "ring": 83, "planets": 3},
        },
    ],
    bearings=[{"name": "input_bearing"}, {"name": "b2", "shaft": "idler"}],
)


def parse_fault(name):
    subject, _, mode = name.rpartition(".")
    return Fault(DetectorName.PHYSICS, mode, tuple(subject.split("/")))


@pytest.mark.parametrize(
    ("label", "fault", "expected"),
    [
        ("eccentric_48t", "idler_48t.eccentricity", True),
        ("eccentric_48t", "idler_48t.tooth_damage", False),
        ("eccentric_48t", "idler_96t.eccentricity", False),
        ("eccentric_gear", "idler_96t.eccentricity", True),
        ("chipped_32t", "input_32t.tooth_damage", True),
        ("chipped_2t", "input_32t.tooth_damage", False),
        ("chipped_19t", "output_sun.tooth_damage", True),
        ("worn_teeth", "input_32t/idler_96t.wear", True),
        ("worn_tooth", "input_32t.tooth_damage", True),
        ("worn_48t", "input_32t/idler_96t.wear", False),
        ("chipped_tooth", "input_32t/idler_96t.wear", False),
        ("wear", "input_32t/idler_96t.wear", True),
        ("idler_96t.wear", "input_32t/idler_96t.wear", True),
        ("input_32t/idler_96t.wear", "input_32t/idler_96t.wear", True),
        ("input_32t/idler_96t.wear", "idler_48t/output_80t.wear", False),
        ("lubrication", "x.lubrication", True),
        ("x.lubrication", "x.lubrication", True),
        ("x.lubrication", "y.lubrication", False),
        ("idler_inner_race", "b2.inner_race", True),
        ("idler_inner_race", "input_bearing.inner_race", False),
        ("idler_inner_race", "input_bearing/b2.inner_race", True),
        ("inner_race", "input_bearing.inner_race", True),
        ("output_ring_tooth", "output_ring.tooth_damage", True),
        ("idler_imbalance", "input.imbalance", False),
    ],
)
def test_label_matches_mode_shaft_and_tooth_count(label, fault, expected):
    assert is_label_match(label, parse_fault(fault), GEARBOX) == expected


def test_tooth_count_is_read_from_gear_name_without_gearbox():
    assert is_label_match("eccentric_48t", parse_fault("idler_48t.eccentricity"))
    assert not is_label_match("eccentric_8t", parse_fault("idler_48t.eccentricity"))


def test_unlocalized_match_is_restricted_to_label_shaft():
    assert is_unlocalized_match("idler_ball", parse_fault("b2.defect"), GEARBOX)
    assert not is_unlocalized_match("idler_ball", parse_fault("input_bearing.defect"), GEARBOX)


@pytest.mark.parametrize("label", ["worn_belt", "eccentric_rotor"])
def test_label_of_other_component_has_no_gear_mode(label):
    assert not get_label_modes(label)


def test_mesh_and_channel_labels_are_matchable():
    labels = ["x.lubrication", "q.lubrication", "input_32t/idler_96t.wear", "input_32t/q.wear"]
    assert find_unmatchable_labels(labels, GEARBOX.parts) == ["input_32t/q.wear"]
    assert "q.lubrication" in find_unmatchable_labels(labels, GEARBOX.parts, ["x"])
    assert "x.lubrication" not in find_unmatchable_labels(labels, GEARBOX.parts, ["x"])


def test_mesh_and_channel_labels_map_to_candidate_defects():
    assert get_candidate_defects("x.lubrication", GEARBOX.parts) == {("x", "lubrication")}
    assert get_candidate_defects("input_32t/idler_96t.wear", GEARBOX.parts) == {
        ("input_32t", "wear"),
        ("idler_96t", "wear"),
    }
