"""The thread that reads one source group."""

import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace

import structlog

from drivers.source import Block, Event, Gap, Pause, Quantity, StreamStart
from drivers.source_group import SourceGroup
from edge.acquisition.segments import Segment, Segmenter, create_outage_segment
from edge.config.delivery import get_delivery_policy
from edge.schema.readings import Reading
from edge.system.clock import Clock
from edge.system.errors import USER_ERRORS
from edge.worker.progress import SourceProgress
from edge.worker.segment_queue import SegmentQueue

RETRY_DELAY_S = 5
IDLE_TIMEOUT_S = 5
log = structlog.get_logger()


class SourceReader(threading.Thread):
    """Splits a source group into segments at real-time rate, and retries after any failure."""

    def __init__(
        self,
        source_group: SourceGroup,
        queue: SegmentQueue,
        clock: Clock,
        delays_s: Sequence[float],
        predecessors: list["SourceReader"],
        get_readings: Callable[[str], Mapping[Quantity, Reading]],
        start_positions: Sequence[SourceProgress],
    ) -> None:
        """Create a reader that starts reading once `predecessors` have released their devices.

        Each machine's segments are offset by its entry in `delays_s`, so that they do not all end
        at once. Segments before `start_positions` are skipped.
        """
        super().__init__(name=f"reader {source_group.machines[0]}", daemon=True)
        self.source_group, self._predecessors = source_group, predecessors
        self._queue, self._clock = queue, clock
        self._get_readings, self._delivery = get_readings, get_delivery_policy(source_group.source)
        self._segmenters = {name: Segmenter() for name in source_group.machines}
        self._delays_s = dict(zip(source_group.machines, delays_s, strict=True))
        self._samples_to_skip: dict[str, int] = {}
        self._progress = {position.machine: position for position in start_positions}
        # By machine: the first stream since the source was opened, until it reaches the position.
        self._resumed_streams: dict[str, StreamStart | None] = {}
        self._due_s = clock.get_monotonic_s() + delays_s[0]
        self.last_activity_s = clock.get_monotonic_s()
        self.cancelled = threading.Event()

    def run(self) -> None:
        while self._predecessors:
            self._predecessors.pop().join()
        while not self.cancelled.is_set():
            try:
                self._read_source()
                break
            except USER_ERRORS as error:
                self._report_outage(str(error))
            except Exception as error:  # a bug in one source must not stop the other machines
                log.exception("the source failed", machines=self.source_group.machines)
                self._report_outage(f"the source failed: {error!r}")
        for name, segmenter in self._segmenters.items():
            for segment in self._filter_new_segments(name, segmenter.flush()):
                self._enqueue_segment(name, segment)
            self._queue.put(name, None, self.cancelled)

    def _read_source(self) -> None:
        if all(progress.has_ended for progress in self._progress.values()):
            return
        self._resumed_streams = dict.fromkeys(self._progress)
        bindings = tuple(
            replace(binding, finished_files=self._progress[binding.machine].finished_files)
            for binding in self.source_group.bindings
        )
        with closing(SourceGroup(bindings).open()) as events:
            for name, event in events:
                self.last_activity_s = self._clock.get_monotonic_s()
                if isinstance(event, StreamStart) and not self._resumed_streams.get(name, True):
                    self._resumed_streams[name] = event
                segments = self._segmenters[name].push_event(self._apply_delay(name, event))
                for segment in self._filter_new_segments(name, segments):
                    self._enqueue_segment(name, segment)
                if isinstance(event, Pause) and event.finished:
                    self._queue.put(name, None, self.cancelled, event.finished)
                if self.cancelled.is_set():
                    return

    def _filter_new_segments(self, name: str, segments: Iterable[Segment]) -> Iterator[Segment]:
        """Yield the segments that no earlier attempt or process has read, and record them."""
        for segment in segments:
            if segment.stream_start is self._resumed_streams.get(name):
                if self._progress[name].contains_segment(segment):
                    continue
                del self._resumed_streams[name]
                segment.is_contiguous = False
            self._progress[name] = self._progress[name].advance_past(segment)
            yield segment

    def _apply_delay(self, name: str, event: Event) -> Event:
        """Drop a device's first samples to apply a machine's delay, since it cannot be paused."""
        if isinstance(event, StreamStart) and self.source_group.source.sets_own_pace:
            self._samples_to_skip[name] = round(self._delays_s[name] * event.rate_hz)
        elif isinstance(event, Block) and (skip_count := self._samples_to_skip.get(name)):
            self._samples_to_skip[name] = max(0, skip_count - event.samples.shape[1])
            return replace(event, samples=event.samples[:, skip_count:])
        return event

    def _enqueue_segment(self, name: str, segment: Segment) -> None:
        """Queue `segment` with its operating readings, after pacing it if it is replayed."""
        if not self.source_group.source.sets_own_pace:
            # Clamp the wait for a gap: a long one is skipped, and a loop of unreadable files must
            # not spin.
            step_s = (
                segment.duration_s
                if segment.samples is not None
                else min(max(segment.duration_s, 0.05), 1.0)
            )
            earliest_s = self._clock.get_monotonic_s() - self._delivery.max_catch_up_s
            self._due_s = max(self._due_s, earliest_s) + step_s / self._delivery.replay_speed
            self.cancelled.wait(self._clock.compute_real_wait_s(self._due_s))
        if self._delivery.is_lossless:
            self._wait_for_analysis(name)
        self.last_activity_s = self._clock.get_monotonic_s()
        segment.readings = self._get_readings(name)
        self._queue.put(name, segment, self.cancelled)

    def _wait_for_analysis(self, name: str) -> None:
        """Block until the machine's queued samples are consumed, so that none are dropped."""
        while self._queue.has_samples(name) and not self.cancelled.wait(0.01):
            self.last_activity_s = self._clock.get_monotonic_s()

    def _report_outage(self, reason: str) -> None:
        """Queue one gap segment per second for each machine until the retry is due."""
        for _ in range(RETRY_DELAY_S):
            self.last_activity_s = self._clock.get_monotonic_s()
            for name, segmenter in self._segmenters.items():
                segments = segmenter.push_event(Gap(reason, 1.0, outage=True))
                for segment in self._filter_new_segments(name, segments):
                    self._queue.put(name, segment, self.cancelled)
            if self.cancelled.wait(1 / self._clock.speed):
                return
        self._due_s = self._clock.get_monotonic_s()

    def check_idle_time(self) -> float:
        """Return how long the source has been idle, and queue outage segments after the timeout.

        Call once per second, from another thread.
        """
        idle_s = self._clock.get_monotonic_s() - self.last_activity_s if self.is_alive() else 0.0
        if idle_s > IDLE_TIMEOUT_S:
            for name in self._segmenters:
                outage_segment = create_outage_segment("the source has stopped responding")
                self._queue.put(name, outage_segment, self.cancelled)
        return idle_s
