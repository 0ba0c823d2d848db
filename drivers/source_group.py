"""Source groups: each source is opened once for all of the machines that use it."""

from collections.abc import Generator, Hashable, Iterable
from contextlib import closing
from dataclasses import dataclass

from drivers.source import Event, Gap, MachineEvents, SourceBinding, SourceError, SourceSettings


@dataclass(frozen=True)
class SourceGroup:
    """One source and the machines bound to it. Equal groups acquire the same signal."""

    bindings: tuple[SourceBinding, ...]

    @property
    def source(self) -> SourceSettings:
        return self.bindings[0].source

    @property
    def machines(self) -> list[str]:
        return [binding.machine for binding in self.bindings]

    def open(self) -> MachineEvents:
        """Open the source and return the events of all of its machines."""
        return self.source.open(self.bindings)


def group_bindings(bindings: Iterable[SourceBinding]) -> list[SourceGroup]:
    """Group bindings by shared device. A machine that shares none gets its own group."""
    groups: dict[Hashable, list[SourceBinding]] = {}
    for binding in bindings:
        device = binding.source.shared_device
        key = binding.machine if device is None else (binding.source.type, device)
        groups.setdefault(key, []).append(binding)
    return [SourceGroup(tuple(group)) for group in groups.values()]


def acquire_events(binding: SourceBinding, timeout_s: float = 30.0) -> Generator[Event, None, None]:
    """Yield the events of one machine, for a CLI command.

    Raise `SourceError` if the first event is an outage, or if an outage lasts `timeout_s`.
    """
    outage_s = timeout_s
    with closing(SourceGroup((binding,)).open()) as events:
        for _, event in events:
            if isinstance(event, Gap) and event.outage:
                outage_s += event.duration_s
                if outage_s >= timeout_s:
                    raise SourceError(f"Machine {binding.machine!r}: {event.reason}.")
            else:
                outage_s = 0.0
            yield event
