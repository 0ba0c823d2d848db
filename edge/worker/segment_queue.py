"""The queue of segments that await analysis."""

import threading
from collections import defaultdict, deque
from dataclasses import dataclass, replace

from drivers.source import Checkpoint, Gap
from edge.acquisition.segments import Segment
from edge.pipeline.measurement import OVERLOADED
from edge.system.clock import Clock

MAX_SEGMENTS_PER_MACHINE = 3  # counting only segments with samples
MAX_QUEUE_LENGTH = 2000


@dataclass
class QueuedSegment:
    """A queued segment, or an end-of-source or end-of-file marker."""

    machine: str
    segment: Segment | None  # None at the end of its source, or of a watched file
    monotonic_s: float
    cancelled: threading.Event  # set once a reload has replaced its source
    final_checkpoint: Checkpoint | None = None  # the checkpoint of the finished file
    is_dropped: bool = False


class SegmentQueue:
    """A queue that never blocks a reader: on overflow, the oldest samples become a gap."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._entries: deque[QueuedSegment] = deque()
        self._entries_with_samples: dict[str, deque[QueuedSegment]] = defaultdict(deque)
        self._condition = threading.Condition()
        self._is_woken = False

    def put(
        self,
        machine: str,
        segment: Segment | None,
        cancelled: threading.Event,
        final_checkpoint: Checkpoint | None = None,
    ) -> None:
        """Queue `segment`, or an end marker if it is None, and drop any excess samples."""
        entry = QueuedSegment(
            machine, segment, self._clock.get_monotonic_s(), cancelled, final_checkpoint
        )
        with self._condition:
            if segment and len(self._entries) >= MAX_QUEUE_LENGTH:
                return  # analysis is hung, and the daemon will restart this worker
            self._entries.append(entry)
            if segment and segment.samples is not None:
                machine_entries = self._entries_with_samples[machine]
                machine_entries.append(entry)
                if len(machine_entries) > MAX_SEGMENTS_PER_MACHINE:
                    oldest = machine_entries.popleft()
                    assert oldest.segment
                    oldest.segment = replace(oldest.segment, samples=None, gap=Gap(OVERLOADED))
                    oldest.is_dropped = True
            self._condition.notify()

    def has_samples(self, machine: str) -> bool:
        return bool(self._entries_with_samples.get(machine))

    def get(self, timeout_s: float) -> QueuedSegment | None:
        """Remove and return the oldest entry, or None on timeout or after `wake_consumer`."""
        with self._condition:
            self._condition.wait_for(lambda: self._entries or self._is_woken, timeout_s)
            self._is_woken = False
            entry = self._entries.popleft() if self._entries else None
            if entry and entry.segment and entry.segment.samples is not None:
                self._entries_with_samples[entry.machine].popleft()
            return entry

    def wake_consumer(self) -> None:
        """Make the current or next `get` call return immediately."""
        with self._condition:
            self._is_woken = True
            self._condition.notify()
