"""Escaping of user-supplied text for terminals, spreadsheets and file names."""

import hashlib
from urllib.parse import quote

SPREADSHEET_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
SAFE_NAME_LENGTH = 100


def to_printable(value: object) -> str:
    """Return `value` as text, with each control character replaced by a space."""
    return "".join(character if character.isprintable() else " " for character in str(value))


def escape_spreadsheet_cell(text: str) -> str:
    """Return `text`, quoted if a spreadsheet would run it as a formula."""
    return f"'{text}" if text.lstrip(" ").startswith(SPREADSHEET_FORMULA_STARTS) else text


def escape_file_name(text: str) -> str:
    """Return `text` as one component of a file name. A truncated one ends in a hash."""
    name = quote(text, safe="+").replace(".", "%2E")
    if len(name) <= SAFE_NAME_LENGTH:
        return name
    return f"{name[:SAFE_NAME_LENGTH]}~{hashlib.sha256(name.encode()).hexdigest()[:8]}"


def format_percent(fraction: float | None) -> str:
    """Format `fraction` as a percentage, or None as a dash."""
    return "-" if fraction is None else f"{100 * fraction:.2f}%"
