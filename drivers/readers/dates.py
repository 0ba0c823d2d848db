"""Parsers for the dates that instruments write. A time without a zone is taken as UTC."""

import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime, timezone

DATE = r"\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.](?:\d\d?|[A-Za-z]{3})[-/.]\d\d(?:\d\d)?"
TIME_OF_DAY = (
    r"(?P<hour>\d\d?):(?P<minute>\d\d):(?P<second>\d\d(?:[.,]\d+)?)(?: ?(?P<half>[AaPp])[Mm])?"
)
DATE_AND_TIME = re.compile(rf"(?:(?P<date>{DATE})[T ]+)?{TIME_OF_DAY}")
_START_TIME_LINE = re.compile(
    r"(?i)\W*(?:(?:start|trigger|record\w*|acquisition)[ _]?)?(?:date)?[ _/]?(?:time)?\W+"
    r"(?P<moment>\d.+?)(?P<zone>Z|[+-]\d\d:?\d\d)?[\s,;\"]*"
)
_DATE_FORMATS = ("%Y-%m-%d", "%d-%b-%y", "%d-%b-%Y", "%d-%m-%Y", "%m-%d-%Y", "%d-%m-%y", "%m-%d-%y")


def parse_time_of_day_s(text: str) -> float | None:
    """Return the seconds since midnight in `text`, or None if it is not a time."""
    if not (match := DATE_AND_TIME.fullmatch(text.strip())):
        return None
    hour = int(match["hour"])
    hour = hour % 12 + 12 * (match["half"] in "Pp") if match["half"] else hour
    return 3600 * hour + 60 * int(match["minute"]) + float(match["second"].replace(",", "."))


def parse_timestamp_s(text: str) -> float | None:
    """Return seconds since the epoch, or None if the date is missing or ambiguous.

    A date is ambiguous if its day and month could be swapped.
    """
    match, days = DATE_AND_TIME.fullmatch(text.strip()), set()
    if not (match and (date := match["date"])):
        return None
    for date_format in _DATE_FORMATS:
        is_ruled_out = (
            date_format.startswith("%m")
            if "." in date
            else match["half"] and date_format.startswith("%d-%m")
        )
        with suppress(ValueError):
            day = datetime.strptime(re.sub(r"[/.]", "-", date), date_format).replace(
                tzinfo=timezone.utc
            )
            days |= set() if is_ruled_out else {day.timestamp()}
    return (
        days.pop() + (parse_time_of_day_s(text) or 0) if len(days) == 1 and min(days) > 0 else None
    )


def find_start_time_s(lines: Iterable[str]) -> float | None:
    """Return seconds since the epoch from a line like `Start time: 2026-03-17 14:30:00`."""
    for match in filter(None, (_START_TIME_LINE.fullmatch(line[:200]) for line in lines)):
        if time_s := parse_timestamp_s(match["moment"]):
            return time_s - parse_utc_offset_s(match["zone"] or "")
    return None


def parse_utc_offset_s(zone: str) -> int:
    """Return the UTC offset in seconds of a zone such as `Z`, `+0200` or `-05:30`."""
    return int(zone[:3]) * 3600 + int(zone[0] + zone[-2:]) * 60 if len(zone) > 1 else 0
