"""Human-readable formatting of the daemon's messages."""

from pathlib import Path

from msgspec import to_builtins

from edge.client import Message
from edge.formatting.text import to_printable


def format_alert(alert: Message) -> str:
    """Return one line that describes an alert event or an active alert."""
    time = alert.get("time") or alert["raised_at"]
    detail = alert.get("reason") or alert["evidence"]["summary"]
    # An operator's action is stored under the name of its event, such as `shelved`.
    if action := alert.get(alert.get("event", "")):
        detail = f"by {action['by']}" + (f" until {action['until']}" if "until" in action else "")
    elif alert.get("event") == "cleared" and not alert["reason"]:
        detail = "no longer detected"
    file = f" in {Path(alert['file']).name}" if alert.get("file") else ""
    event = alert.get("event", "active").upper()
    return to_printable(
        f"{time[:19]}Z  {alert['machine']}  {event} {alert['fault']} "
        f"({alert['witness']}, {alert['severity']}, {alert['id']}){file}: {detail}"
    )


class MessagePrinter:
    """Prints every alert event, and each change of a machine's state."""

    def __init__(self) -> None:
        self._last_states: dict[str, object] = {}

    def print_message(self, message: object) -> None:
        """Print `message` if it reports a change. It may be a dict or a message struct."""
        if line := self._format_message(to_builtins(message)):
            print(line, flush=True)

    def _format_message(self, message: Message) -> str | None:
        kind = message["kind"]
        if kind == "alert":
            return format_alert(message)
        if kind == "snapshot":
            self._last_states.clear()
            return "\n".join(map(format_alert, message["active"])) or "No active alerts."
        if kind == "silence" and self._update_state("", kind):
            return (
                f"No messages from {message['endpoint']}: its machines' state is unknown. "
                f"{message['hint']}"
            )
        # Stalled analysis publishes no verdicts, so only the heartbeat reports it.
        is_stalled = kind == "heartbeat" and message["state"] == "unknown" and message["judged_at"]
        faults = message.get("faults", [])
        if (kind == "verdict" or is_stalled) and self._update_state(
            message["machine"], (message["state"], faults)
        ):
            detail = " + ".join(faults) or message["reason"]
            state = f"{message['state']}: {detail}" if detail else message["state"]
            return to_printable(f"{message['time'][:19]}Z  {message['machine']}  {state}")
        return None

    def _update_state(self, key: str, state: object) -> bool:
        """Store `state` under `key`, and return whether it changed."""
        previous, self._last_states[key] = self._last_states.get(key), state
        return previous != state
