"""Non-blocking logging to standard error, as logfmt lines with a journald priority prefix."""

import atexit
import logging
import os
import queue
import time
from contextlib import suppress
from functools import cache
from logging.handlers import QueueHandler, QueueListener
from typing import Any

import structlog

SYSLOG_PRIORITY = {"critical": 2, "error": 3, "warning": 4, "info": 6, "debug": 7}
STDERR_FD = 2
MAX_QUEUED_LINES = 110_000  # enough to log every alert event that a full disk has lost
FLUSH_TIMEOUT_S = 1.0
_log_queue: queue.Queue[Any] = queue.Queue(MAX_QUEUED_LINES)


class _DroppingQueueHandler(QueueHandler):
    """Queues only a record's text, to bound memory, and drops it if the queue is full."""

    def emit(self, record: logging.LogRecord) -> None:
        # The base class would report `Full` on standard error, which may block.
        with suppress(queue.Full):
            self.queue.put_nowait(record.getMessage())


class _StderrListener(QueueListener):
    """Writes queued lines to standard error. A full or closed stream only loses lines.

    A `StreamHandler` would hold its lock during a stalled write, and block `logging.shutdown`.
    """

    def handle(self, record: Any) -> None:
        with suppress(OSError):
            os.write(STDERR_FD, f"{record}\n".encode(errors="backslashreplace"))


@cache
def _start_queue_logger() -> logging.Logger:
    _StderrListener(_log_queue).start()
    atexit.register(flush_logs)  # `QueueListener.stop` has no timeout
    logger = logging.getLogger("gearwatch")
    logger.addHandler(_DroppingQueueHandler(_log_queue))
    logger.setLevel(logging.DEBUG)  # structlog applies the configured level
    logger.propagate = False
    return logger


def flush_logs() -> None:
    """Wait up to `FLUSH_TIMEOUT_S` for the queued lines to be written."""
    deadline_s = time.monotonic() + FLUSH_TIMEOUT_S
    while _log_queue.unfinished_tasks and time.monotonic() < deadline_s:
        time.sleep(0.005)


def _is_stderr_journald() -> bool:
    stream = os.fstat(STDERR_FD)
    return os.environ.get("JOURNAL_STREAM") == f"{stream.st_dev}:{stream.st_ino}"


def configure_logging(level: int = logging.INFO) -> None:
    """Route structlog events of `level` and above to standard error through a bounded queue."""
    logfmt = structlog.processors.LogfmtRenderer(
        key_order=["time", "level", "event"], drop_missing=True
    )

    def render_journald_line(logger: Any, method: str, event: structlog.typing.EventDict) -> str:
        return f"<{SYSLOG_PRIORITY[event.pop('level')]}>{logfmt(logger, method, event)}"

    timestamp_processors: list[structlog.typing.Processor] = [
        structlog.processors.TimeStamper("iso", key="time"),
        logfmt,
    ]
    queue_logger = _start_queue_logger()
    structlog.configure(
        processors=[
            structlog.processors.add_log_level,
            structlog.processors.format_exc_info,
            *([render_journald_line] if _is_stderr_journald() else timestamp_processors),
        ],
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=lambda *_: queue_logger,
    )
