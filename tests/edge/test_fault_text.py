"""Text for faults whose parts are a mesh or a channel."""

import struct

import pytest

from edge.alerts.catalog import get_recommended_action
from edge.outputs.register_map import TEXT_BYTES, TEXT_OFFSETS, encode_block
from edge.outputs.tags import Tags


@pytest.mark.parametrize(
    ("mode", "parts", "expected"),
    [
        ("wear", ["a", "b"], "mesh of a and b"),
        ("wear", ["a", "b", "c"], "mesh of a, b and c"),
        ("eccentricity", ["a"], "gear a"),
        ("lubrication", ["x"], "channel x"),
        ("outer_race", ["a", "b"], "a or b"),
    ],
)
def test_description_joins_parts_by_mode(mode, parts, expected):
    assert get_recommended_action("physics", mode, parts, "warning").description.endswith(expected)


@pytest.mark.parametrize(
    ("label", "mode"), [("worn_tooth", "wear"), ("eccentric_48t", "eccentricity")]
)
def test_model_label_gets_action_of_gear_fault(label, mode):
    expected = get_recommended_action("physics", mode, [], "warning")
    assert get_recommended_action("model", label, [], "warning").check == expected.check


def test_modbus_fault_text_keeps_mode_of_long_mesh_name():
    sun, planet, ring = (f"intermediate_shaft_{member}" for member in ("sun", "planet", "ring"))
    registers = encode_block("m", Tags(fault=f"{sun}/{planet}/{ring}.wear"))
    text = struct.pack(f">{len(registers)}H", *registers)[2 * TEXT_OFFSETS["fault"] :][:TEXT_BYTES]
    assert text.rstrip(b"\0").decode() == f"{sun}/{planet}.wear"
