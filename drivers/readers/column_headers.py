"""Interpretation of column headers: name, unit and measured quantity."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise

from drivers.readers.reader import Channel
from drivers.source import MAX_CHANNELS, MIN_RATE_HZ, SourceError
from drivers.units import (
    COUNT_UNITS,
    G_PER_UNIT,
    SECONDS_PER_UNIT,
    is_other_quantity_unit,
    is_unit,
    normalize_unit,
)

_BRACKETED = re.compile(r"(?P<name>.{0,200}?)\s?[\[(](?P<unit>[^\[\]()]*)[\])]")
_SUFFIXED = re.compile(r"(?P<name>.{1,200}?)(?:_| in | / )(?P<unit>[^_ ]+)")
_RANGE = re.compile(r"(?:±|\+/?-)?\s*\d+(?:\.\d+)?\s*g")
_DIRECTIONS = set("HRTXYZ")  # V and A may be directions too, or volts and amperes
_ACCELERATION = re.compile(r"\b(acc|vib)|^(a|g f)[xyz]$")
_DERIVED = re.compile(
    r"\b(abs|absolute|magnitude|resultant|total|norm|rms|peak|crest|kurtosis|envelope)\b"
)
_OTHER_QUANTITY = re.compile(
    r"\b(speed|rpm|tach\w*|keyphasor|encoder|torque|load|force|temp|temperature|current|power|pressure"
    r"|flow|angle|angular|gyro?|gyroscope|mag|magnetic|position|disp|displacement|vel|velocity|label|class"
    r"|mic|microphone|sound|strain|batt|battery)\b"
    r"(?! (shaft|side|end|stage|bearing|zone))"
)
_SENSOR_LABEL = re.compile(
    r"(?i)(sensor|channel|axis|device|node|point|tag|signal)([ _]?(id|name|no))?"
)


def parse_headers(headers: Sequence[str]) -> list[tuple[str, str]]:
    """Split each header into (name, unit). An unknown unit in brackets stays in the name."""
    brackets = [match for header in headers if (match := _BRACKETED.fullmatch(header))]
    lettered = Counter(match["name"] for match in brackets if match["unit"] in ("V", "A"))
    has_directions = any(match["unit"].upper() in _DIRECTIONS for match in brackets)
    return [_parse_header(header, has_directions or 2 in lettered.values()) for header in headers]


def _parse_header(header: str, has_directions: bool) -> tuple[str, str]:
    if match := _BRACKETED.fullmatch(header):
        unit = match["unit"].strip()
        if _RANGE.fullmatch(unit):
            return match["name"], "g"
        is_known = (
            is_unit(unit)
            or is_other_quantity_unit(unit)
            or normalize_unit(unit) in ("", *COUNT_UNITS)
        )
        if is_known and not (has_directions and len(unit) == 1 and unit.upper() in "VA"):
            return match["name"], unit
    elif (match := _SUFFIXED.fullmatch(header)) and is_unit(match["unit"]):
        # `acc_v` may mean vertical rather than volts, and `acc_s` south rather than seconds.
        normalized_unit = normalize_unit(match["unit"])
        if normalized_unit != "v" and (
            normalized_unit not in SECONDS_PER_UNIT or header.lower().startswith("t")
        ):
            return header, match["unit"]
    return header, ""


def _tokenize_name(channel: Channel) -> str:
    """Return the last component of the channel's name as lowercase, space-separated words."""
    base_name = re.split(r"[./](?=\D)", channel.name or "")[-1]
    return re.sub(r"[\W_\d]+|(?<=[a-z])(?=[A-Z])", " ", base_name).lower()


def is_labeled_acceleration(channel: Channel) -> bool:
    """Return whether the channel's unit or name indicates acceleration."""
    return normalize_unit(channel.unit) in G_PER_UNIT or bool(
        _ACCELERATION.search(_tokenize_name(channel))
    )


def find_exclusion_reason(channel: Channel) -> str | None:
    """Return the reason why `channel` is not an accelerometer, or None if it may be one."""
    tokens = _tokenize_name(channel)
    if channel.rate_hz and channel.rate_hz < MIN_RATE_HZ:
        return f"it is a slow trend, at {channel.rate_hz:g} Hz"
    if is_other_quantity_unit(channel.unit):
        return f"it is in {channel.unit}"
    if _DERIVED.search(tokens):
        return "its name indicates that it is derived from other signals"
    if is_labeled_acceleration(channel):
        return None
    other = _OTHER_QUANTITY.search(tokens)
    return f"its name indicates {other[1]}" if other else None


def reject_long_format(header: str | None, cells: Sequence[object], is_text: bool) -> None:
    """Raise `SourceError` if this column labels each row with a sensor (long format)."""
    labels = list(dict.fromkeys(cells))
    alternates = sum(a != b for a, b in pairwise(cells)) > 0.3 * len(cells) > 2
    is_label = _SENSOR_LABEL.fullmatch(header or "")
    is_cycle = len(cells) > 4 * len(labels) and all(
        a == b for a, b in zip(cells, cells[len(labels) :], strict=False)
    )
    is_sensor = (alternates or is_label) if is_text else is_label and is_cycle
    if 1 < len(labels) <= MAX_CHANNELS and is_sensor:
        raise SourceError(
            f"has the rows of several sensors, which the column {header or 'of labels'} names as "
            f"{', '.join(str(label)[:40] for label in labels[:4])}. "
            "Give each sensor a column, or a file, of its own"
        )
