"""Conversion of what release 0.1.0 stored and published."""

from collections.abc import Collection, Mapping
from typing import Any

from msgspec import UNSET
from msgspec.structs import replace

from edge.schema.messages import AlertMessage
from models.diagnosis.faults import DetectorName

TRUNCATED_NAME_LENGTH = 100


def upgrade_alert_message(message: AlertMessage, known_parts: Collection[str]) -> AlertMessage:
    """Return `message` with `mode` and `parts`, which release 0.1.0 did not store.

    They are parsed from the fault's name. `known_parts` distinguishes a part whose name contains
    a slash from several parts.
    """
    if message.mode is not UNSET:
        return message
    subject, _, mode = message.fault.rpartition(".")
    if message.detector not in (DetectorName.PHYSICS, DetectorName.SENSOR) or not subject:
        return replace(message, mode=message.fault, parts=[])
    is_single_part = message.detector == DetectorName.SENSOR or subject in known_parts
    return replace(message, mode=mode, parts=[subject] if is_single_part else subject.split("/"))


def get_mode_and_parts(alert: Mapping[str, Any]) -> tuple[str, list[str]]:
    """Return `mode` and `parts` of a decoded alert, which a daemon of release 0.1.0 omits."""
    subject, _, mode = alert["fault"].rpartition(".")
    return alert.get("mode", mode), alert.get("parts", [subject])


def get_capture_name_spellings(escaped_machine: str) -> tuple[str, str]:
    """Return a machine's name as capture files spell it now, and as release 0.1.0 truncated it."""
    return escaped_machine, escaped_machine[:TRUNCATED_NAME_LENGTH]
