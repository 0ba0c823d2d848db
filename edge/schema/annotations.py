"""Annotations and their undo records, as stored in the journal's `marks` table."""

import uuid

from msgspec import Struct, field


class Annotation(Struct, frozen=True):
    """An event other than an alert: an outage, a repair or operator feedback.

    The fields before `can_undo` are in the order of the table's columns.
    """

    time_s: float = field(name="time_s")
    until_s: float | None = field(name="until_s")
    machine: str | None = field(name="machine")  # None for the host
    kind: str = field(name="kind")
    note: str = field(name="note")
    id: str | None = field(name="id", default_factory=lambda: uuid.uuid4().hex[:12])
    can_undo: bool = field(name="can_undo", default=False)


class ExtensionUndoRecord(Struct, tag_field="type", tag="Extension"):
    """The undo record of a baseline extension. Both fields are None until the fit finishes."""

    old_file: str | None = field(name="old_file", default=None)
    new_sha256: str | None = field(name="new_sha256", default=None)


class ConfirmationUndoRecord(Struct, tag_field="type", tag="Confirmation"):
    """The undo record of a capture that was added to a training manifest."""

    capture: str = field(name="capture")


UndoRecord = ExtensionUndoRecord | ConfirmationUndoRecord
