"""systemd's notify protocol: datagrams of `KEY=VALUE` lines, sent to $NOTIFY_SOCKET."""

import os
import socket
import time
from contextlib import suppress


def is_supervised() -> bool:
    return bool(os.environ.get("NOTIFY_SOCKET"))


def get_watchdog_timeout_s() -> float | None:
    """Return the watchdog timeout that systemd has set, or None."""
    microseconds = os.environ.get("WATCHDOG_USEC")
    return int(microseconds) / 1e6 if microseconds else None


def send_notification(**fields: object) -> None:
    """Send `fields` to systemd, if it supervises this process."""
    if not is_supervised():
        return
    address = os.environ["NOTIFY_SOCKET"]
    lines = (f"{key.upper()}={' '.join(str(value).split())}" for key, value in fields.items())
    # A service manager that has exited must not stop the monitoring.
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender, suppress(OSError):
        destination = "\0" + address[1:] if address.startswith("@") else address
        sender.sendto("\n".join(lines).encode(), socket.MSG_DONTWAIT, destination)


def notify_reloading() -> None:
    """Notify systemd that a reload has begun."""
    send_notification(reloading=1, monotonic_usec=time.monotonic_ns() // 1000)
