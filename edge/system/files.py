"""Reading and checking the small files that users name."""

import hashlib
import os
import re
from pathlib import Path
from typing import Literal

from drivers.source import SourceError
from drivers.text import decode_text
from edge.system.errors import UserError

DATA_DIRECTORY = Path(__file__).parents[1] / "data"  # the package's data files
FILE_SIGNATURES = {"bundle": rb"PK.{28}bundle\.json.*", "report": rb"<!doctype html>.*"}


def read_bytes(path: Path, max_bytes: int) -> bytes:
    """Return the content of `path`, or raise `UserError` if unreadable or over `max_bytes`."""
    try:
        with path.open("rb") as file:
            content = file.read(max_bytes + 1)
    except OSError as error:
        raise UserError(f"{path}: {error.strerror}") from error
    if len(content) > max_bytes:
        raise UserError(f"{path} is over the limit of {max_bytes:,} bytes. Is it the right file?")
    return content


def read_text(path: Path, max_bytes: int) -> str:
    """Return the decoded text of `path`, or raise `UserError`."""
    try:
        return decode_text(read_bytes(path, max_bytes))
    except SourceError as error:
        raise UserError(f"{path} {error}. Is it the right file?") from error


def read_secret(path: Path) -> str:
    """Return the password or token in `path`, without its line ending."""
    return read_text(path, 8192).rstrip("\r\n")


def compute_sha256(path: Path) -> str:
    """Return the SHA-256 digest of a file, in hexadecimal."""
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while chunk := file.read(1 << 20):
            digest.update(chunk)
    return digest.hexdigest()


def require_replaceable(path: Path, kind: Literal["bundle", "report"]) -> None:
    """Raise `UserError` unless `path` is new, empty or a file of this `kind`.

    This keeps a mistyped argument from overwriting a recording or a config.
    """
    require_writable(path)
    if path.exists():
        with path.open("rb") as file:
            if not re.fullmatch(b"|" + FILE_SIGNATURES[kind], file.read(64), re.DOTALL):
                raise UserError(f"{path} exists and is not a {kind}. Name another file.")


def require_writable(path: Path) -> None:
    """Raise `UserError` unless `path` can be written. Call it before a long computation."""
    if path.is_dir():
        raise UserError(f"{path} is a directory. Name a file.")
    directory = next(parent for parent in path.absolute().parents if parent.exists())
    if not directory.is_dir() or not os.access(directory, os.W_OK):
        raise UserError(f"Cannot write {path}: {directory} is not a writable directory.")
