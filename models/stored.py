"""Versioned JSON documents that users keep: atomic writes and validated reads."""

import os
from pathlib import Path
from typing import TypeVar

import msgspec

from models.errors import ModelError

Document = TypeVar("Document")


class _Versioned(msgspec.Struct):
    """The version field of any document, decoded before the rest."""

    format_version: int = msgspec.field(name="format_version")


def decode_document(
    text: bytes, document_type: type[Document], max_version: int, path: Path
) -> Document:
    """Decode the JSON `text` as `document_type`. `path` is only for error messages.

    Raise `ModelError` if the text is invalid or its format version exceeds `max_version`.
    """
    try:
        version = msgspec.json.decode(text, type=_Versioned).format_version
        if version > max_version:
            raise ModelError(
                f"{path} has format version {version}, and this gearwatch reads up to "
                f"{max_version}. Upgrade gearwatch."
            )
        return msgspec.json.decode(text, type=document_type)
    except msgspec.DecodeError as error:
        raise ModelError(f"{path} is damaged, or is another kind of file: {error}") from error


def write_atomically(path: Path, content: bytes) -> None:
    """Write `content` so that after a power loss `path` holds either the old or the new content."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        with temporary_path.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)
