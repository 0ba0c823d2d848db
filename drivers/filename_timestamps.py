"""Timestamps in the names of recordings. A timestamp without a time zone is local time."""

import re
from contextlib import suppress
from datetime import datetime, timezone
from itertools import combinations
from pathlib import Path

from drivers.readers.dates import parse_utc_offset_s

_ISO_LIKE = re.compile(
    r"(?<!\d)((?:19|20)\d\d)([-_.]?)(\d\d)\2(\d\d)"
    r"(?:[-_. T]?(\d\d)([-_.:h]?)(\d\d)(?:(?:\6|m)(\d\d))?"
    r"(Z|(?<=\d\d\D\d\d)\+[01]\d:?[034][05]|(?<=:\d\d)-[01]\d:?[034][05])?)?(?!\d)"
)
_TOKEN_BOUNDARY = re.compile(r"^|$|(?<=\d)(?=\D)|(?<=\D)(?=\d)|\b|(?<=_)|(?=_)")


def parse_filename_timestamp(path: Path, time_format: str | None = None) -> float | None:
    """Return the timestamp in the name of `path` in seconds since the epoch, or None.

    `time_format` is a `strptime` format that may match any part of the name. The default accepts
    variants of ISO 8601. The parent directory's name is tried next, for routes with one directory
    per day.
    """
    for name in (path.name, path.parent.name):
        time_s = _parse_with_format(name, time_format) if time_format else _parse_iso_like(name)
        if time_s is not None:
            return time_s
    return None


def _parse_iso_like(name: str) -> float | None:
    for match in _ISO_LIKE.finditer(name):
        date = [int(match[group]) for group in (1, 3, 4)]
        # The digits after a date may be a speed, as in `_1500rpm`, or an invalid time of day.
        is_speed = name[match.end() :].lstrip("_ ").lower().startswith(("rpm", "hz"))
        time_fields = [] if is_speed else [int(match[group] or 0) for group in (5, 7, 8)]
        for fields in (date + time_fields, date):
            with suppress(ValueError):
                parsed = datetime(*fields)  # type: ignore[arg-type]
                if not match[9]:
                    return parsed.timestamp()
                return parsed.replace(tzinfo=timezone.utc).timestamp() - parse_utc_offset_s(
                    match[9]
                )
    return None


def _parse_with_format(name: str, time_format: str) -> float | None:
    """Parse the longest substring between token boundaries that matches `time_format`."""
    boundaries = sorted({boundary.start() for boundary in _TOKEN_BOUNDARY.finditer(name)})
    for first, last in sorted(combinations(boundaries, 2), key=lambda pair: pair[0] - pair[1]):
        with suppress(ValueError, OverflowError):
            return datetime.strptime(name[first:last], time_format).timestamp()
    return None


def validate_time_format(time_format: str) -> str:
    """Return `time_format`, or raise `ValueError` if it does not determine a date."""
    probe = datetime(2021, 11, 23, tzinfo=timezone.utc)
    with suppress(ValueError, re.error):
        if datetime.strptime(probe.strftime(time_format), time_format).date() == probe.date():
            return time_format
    raise ValueError(
        f"{time_format!r} must include the year, the month and the day, as in %d.%m.%Y"
    )
