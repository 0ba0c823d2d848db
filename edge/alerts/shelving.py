"""Persistence of shelvings across a clear, so that a chattering warning stays shelved."""

from collections.abc import Callable
from contextlib import suppress

import msgspec

from edge.alerts.alert import AlertEvent
from edge.schema.messages import Shelving
from edge.storage.journal import Journal, JournalError
from models.diagnosis.faults import Fault

StoredShelvings = list[tuple[str, Fault, Shelving]]  # the machine name comes first


class ShelvingStore:
    """The shelvings of alerts that are currently clear. The journal keeps them across restarts."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._shelvings: dict[tuple[str, Fault], Shelving] = {}
        self._journal_id: str | None = None

    def sync_with_journal(self) -> None:
        """Load the shelvings when the journal opens, and rewrite them if it has been replaced."""
        if self._journal.position.id == self._journal_id:
            return
        with suppress(JournalError, msgspec.DecodeError):
            stored = msgspec.json.decode(
                self._journal.get_metadata("shelves") or "[]", type=StoredShelvings
            )
            self._shelvings = {
                (machine, fault): shelving for machine, fault, shelving in stored
            } | self._shelvings
            self._journal_id = self._journal.position.id
            self._save_shelvings()

    def apply_event(self, event: AlertEvent, now: str) -> None:
        """Save the shelving of an alert that clears, or reapply it to a warning that is raised.

        Call this before the event is recorded, so that both are written in one transaction. `now`
        is an ISO 8601 time.
        """
        alert = event.alert
        shelving = self._shelvings.pop((alert.machine, alert.fault), None)
        if event.event == "cleared" and alert.shelved and not event.reason:
            shelving = self._shelvings[alert.machine, alert.fault] = alert.shelved
        elif event.event == "raised" and shelving and alert.severity == "warning":
            alert.shelved = shelving if shelving.until > now else None
        if shelving:
            self._filter_shelvings(lambda _, other: other.until > now)

    def clear_machine(self, machine: str) -> None:
        """Discard the machine's shelvings, so that a fault that recurs after a repair notifies."""
        self._filter_shelvings(lambda name, _: name != machine)

    def _filter_shelvings(self, predicate: Callable[[str, Shelving], bool]) -> None:
        self._shelvings = {
            key: shelving
            for key, shelving in self._shelvings.items()
            if predicate(key[0], shelving)
        }
        self._save_shelvings()

    def _save_shelvings(self) -> None:
        if self._journal_id:  # writing earlier would overwrite shelvings that are not yet loaded
            stored = [(*key, shelving) for key, shelving in self._shelvings.items()]
            self._journal.set_metadata("shelves", msgspec.json.encode(stored).decode())
