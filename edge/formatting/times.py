"""Times and durations as they are written in messages and on the command line."""

import re
from datetime import datetime, timezone

HOUR_S, DAY_S = 3600, 86_400
SECONDS_PER_UNIT = {"s": 1, "m": 60, "h": HOUR_S, "d": DAY_S, "w": 7 * DAY_S}


def format_iso_time(time_s: float) -> str:
    """Format a Unix time as ISO 8601 in UTC, with milliseconds."""
    timestamp = datetime.fromtimestamp(time_s, timezone.utc)
    return timestamp.isoformat(timespec="milliseconds").replace("+00:00", "Z")


def format_file_timestamp(time_s: float) -> str:
    """Format a Unix time in UTC for use in a file name."""
    return datetime.fromtimestamp(time_s, timezone.utc).strftime("%Y%m%dT%H%M%SZ")


def parse_duration_s(text: str) -> float:
    """Parse a duration such as `30m` or `7d`, and return it in seconds."""
    if not (parts := re.fullmatch(r"(\d{1,9}(?:\.\d+)?) ?([smhdw])", text.strip().lower())):
        raise ValueError(f"{text!r} is not a duration like 90s, 30m, 12h or 7d")
    return float(parts[1]) * SECONDS_PER_UNIT[parts[2]]
