"""Decoding of text files in the encodings that editors and spreadsheets write."""

from charset_normalizer import from_bytes

from drivers.source import SourceError


def decode_text(content: bytes) -> str:
    """Decode `content` by its byte order mark, else as UTF-8 if valid, else as Windows-1252.

    The byte order mark is removed. Raise `SourceError` if none of these encodings applies.
    """
    match = from_bytes(
        content,
        cp_isolation=["utf_8", "utf_16", "cp1252"],
        # One empty sample disables statistical scoring, so the first encoding that decodes wins.
        # Scoring often prefers Windows-1252 for short UTF-8 text, such as a password.
        steps=1,
        chunk_size=0,
        preemptive_behaviour=False,  # ignore declarations such as `coding: cp1252` in the text
    ).best()
    if match is None:
        raise SourceError("is not text in UTF-8, UTF-16 or Windows-1252")
    return str(match)
