"""Forwards messages to every output, and keeps an output's failure from stopping the daemon."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import structlog

from edge.outputs.base import Output
from edge.outputs.cursor import JournalCursor
from edge.schema.failures import Failure, FailureCode
from edge.schema.messages import AlertMessage, Message, OutputStatus, Snapshot
from edge.storage.journal import Journal
from edge.system.clock import Clock

log = structlog.get_logger()


class OutputDispatcher:
    """Fans out messages and snapshots to the outputs, and tracks their failures."""

    def __init__(self, outputs: Sequence[Output], journal: Journal, clock: Clock) -> None:
        self._outputs, self._clock = outputs, clock
        self._cursors = {o: JournalCursor(o, journal) for o in outputs if o.consumes_journal}
        self._caught_failures: dict[Output, Failure] = {}
        self._last_healthy_s = dict.fromkeys(outputs, clock.get_monotonic_s())

    def publish(self, message: Message) -> None:
        """Publish `message` on every output, and deliver an alert event to journal consumers."""
        for output in self._outputs:
            with self._catch_failure(output):
                output.publish(message)
                if isinstance(message, AlertMessage) and output in self._cursors:
                    self._deliver_event(output, message)

    def _deliver_event(self, output: Output, event: AlertMessage) -> None:
        if event.durable:
            self._cursors[output].deliver_events()
        elif output.is_ready:
            # A full disk must not delay an alert. The journal redelivers it later.
            output.deliver_event(event, lambda: None)

    def update_snapshot(self, snapshot: Snapshot) -> None:
        """Pass `snapshot` to every output, and retry pending journal events."""
        for output in self._outputs:
            with self._catch_failure(output):
                output.update_snapshot(snapshot)
                if output in self._cursors:
                    self._cursors[output].deliver_events()

    @contextmanager
    def _catch_failure(self, output: Output) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if output not in self._caught_failures:
                log.exception("an output failed", output=output.name)
            message = f"the output {output.name} failed: {error!r}"
            self._caught_failures[output] = Failure(FailureCode.OUTPUT_FAILED, message)

    def collect_failures(self) -> dict[str, Failure | None]:
        """Return each output's failure, or None, by alert name, and reset the caught exceptions.

        An output is omitted while its failure is more recent than its `alert_delay_s`.
        """
        now_s, failures = self._clock.get_monotonic_s(), {}
        for output in self._outputs:
            caught_failure = self._caught_failures.pop(output, None)
            if not (reported_failure := output.failure):
                self._last_healthy_s[output] = now_s
            if (
                caught_failure
                or not reported_failure
                or now_s - self._last_healthy_s[output] >= output.alert_delay_s
            ):
                failures[output.name] = caught_failure or reported_failure
        return failures

    def get_statuses(self) -> dict[str, OutputStatus]:
        """Return each output's confirmed journal position and error message, by name."""
        positions = {output: cursor.position for output, cursor in self._cursors.items()}
        return {
            output.name: OutputStatus(
                positions.get(output), failure.message if (failure := output.failure) else None
            )
            for output in self._outputs
        }

    @property
    def names(self) -> list[str]:
        return [output.name for output in self._outputs]
