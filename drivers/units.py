"""Unit spellings found in files, and their conversion factors to g, volts and seconds."""

import re

STANDARD_GRAVITY_M_S2 = 9.80665
_METERS_PER_UNIT = {"m": 1.0, "cm": 0.01, "mm": 0.001, "in": 0.0254, "ft": 0.3048}
G_PER_UNIT = {"g": 1.0, "gs": 1.0, "gn": 1.0, "mg": 0.001} | {
    f"{length}{per_second_squared}": meters / STANDARD_GRAVITY_M_S2
    for length, meters in _METERS_PER_UNIT.items()
    for per_second_squared in ("/s2", "/sec2", "/s/s", "s-2")
}
VOLTS_PER_UNIT = {"v": 1.0, "volt": 1.0, "volts": 1.0, "mv": 0.001}
SECONDS_PER_UNIT = {
    "s": 1.0,
    "sec": 1.0,
    "second": 1.0,
    "seconds": 1.0,
    "milliseconds": 1e-3,
    "microseconds": 1e-6,
    "nanoseconds": 1e-9,
    "ms": 1e-3,
    "msec": 1e-3,
    "us": 1e-6,
    "usec": 1e-6,
    "ns": 1e-9,
}
COUNT_UNITS = {"count", "counts", "lsb", "raw", "adc", "unscaled"}  # possibly from an accelerometer
_OTHER_QUANTITY_UNIT = re.compile(
    r"k?hz|rpm|1/min|r/min|(°|deg|rad)(/s(ec)?)?|dps|°[cf]|℃|deg[cf]|k|k?n|newtons?|k?n\.?m|lbf?|kg"
    r"|[hkm]?pa|m?bar|psi|m?a|amps?|k?w|%|db|[umn]t|[umc]?m|in|mils?|([umc]?m|in)/s(ec)?|ips"
)


def normalize_unit(unit: str | None) -> str:
    """Return the spelling that this module's tables use: `[m/s²]` and `m/s^2` give `m/s2`."""
    text = (unit or "").lower().translate(str.maketrans("²⁻µ\u03bc", "2-uu"))
    return re.sub(r"[\s^*·'()\[\]]", "", text)


def is_unit(text: str) -> bool:
    """Return whether `text` is a unit of acceleration, voltage or time, or is Hz."""
    return normalize_unit(text) in {*G_PER_UNIT, *VOLTS_PER_UNIT, *SECONDS_PER_UNIT, "hz"}


def is_other_quantity_unit(unit: str | None) -> bool:
    """Return whether `unit` rules out an accelerometer, as rpm, °C or mm/s do."""
    return bool(_OTHER_QUANTITY_UNIT.fullmatch(normalize_unit(unit)))
