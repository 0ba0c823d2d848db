"""A client for a running gearwatch. It needs only pyzmq.

    with Client("tcp://127.0.0.1:5556") as client:
        for message in client.follow():
            print(message)

A client belongs to one thread. docs/messages.md describes the messages and the requests.
"""

import json
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import zmq
import zmq.auth
from zmq.utils.monitor import recv_monitor_message

from edge.system.endpoints import DEFAULT_ENDPOINT, derive_control_endpoint, validate_endpoint

SILENCE_S = 3.0
MAX_EARLY_EVENTS = 100_000
CONNECTION_OUTCOMES = (
    zmq.EVENT_CONNECT_RETRIED
    | zmq.EVENT_HANDSHAKE_SUCCEEDED
    | zmq.EVENT_HANDSHAKE_FAILED_AUTH
    | zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL
    | zmq.EVENT_HANDSHAKE_FAILED_NO_DETAIL
)
PROBE_TIMEOUT_MS = 300
Message = dict[str, Any]


class ClientError(Exception):
    """The daemon did not reply or, if `refused`, the request was invalid."""

    def __init__(self, message: str, refused: bool = False) -> None:
        super().__init__(message)
        self.refused = refused


@dataclass(frozen=True)
class Keys:
    """The keys for a daemon that uses CURVE."""

    server_public: bytes
    public: bytes
    secret: bytes

    @classmethod
    def load(cls, server_key: Path, secret_key: Path) -> "Keys":
        """Read the daemon's public key and the client's secret key from ZeroMQ certificates."""
        return cls(read_key(server_key)[0], *read_key(secret_key, secret=True))


def read_key(path: Path, secret: bool = False) -> tuple[bytes, bytes]:
    """Return the public key of a ZeroMQ certificate, and its secret key if it has one."""
    try:
        public_key, secret_key = zmq.auth.load_certificate(path)
    except (OSError, ValueError) as error:
        raise ClientError(
            f"Cannot read the key {path}: {error}. `gearwatch keys` makes keys.", True
        ) from error
    if len(public_key) != 40 or (secret and len(secret_key or b"") != 40):
        raise ClientError(
            f"{path} holds no {'secret' if secret else 'public'} key. "
            "Secret keys end in .key_secret.",
            True,
        )
    return public_key, secret_key or b""


class Client:
    """A connection to one daemon. Use it as a context manager, from one thread."""

    def __init__(
        self,
        endpoint: str = DEFAULT_ENDPOINT,
        control: str | None = None,
        keys: Keys | None = None,
        timeout_s: float = 3.0,
    ) -> None:
        try:
            self.endpoint = validate_endpoint(endpoint)
            self.control = (
                validate_endpoint(control) if control else derive_control_endpoint(endpoint)
            )
        except ValueError as error:
            raise ClientError(str(error), refused=True) from error
        self._keys, self._timeout_s = keys, timeout_s
        self._context = zmq.Context()
        self._requester: zmq.Socket | None = None

    def __enter__(self) -> "Client":
        return self

    def __exit__(self, *_: object) -> None:
        self._context.destroy(linger=0)

    def _connect_socket(self, socket: zmq.Socket, endpoint: str) -> zmq.Socket:
        socket.linger, socket.ipv6 = 0, "[" in endpoint
        if keys := self._keys:
            socket.curve_serverkey = keys.server_public
            socket.curve_publickey, socket.curve_secretkey = keys.public, keys.secret
        try:
            socket.connect(endpoint)
        except zmq.ZMQError as error:
            socket.close()
            raise ClientError(f"Cannot connect to {endpoint}: {error}", refused=True) from error
        return socket

    def _diagnose_connection(self, kind: int, endpoint: str) -> str:
        """Return the likely reason why `endpoint` does not respond.

        ZeroMQ reports a rejected key only to a socket's monitor, so this opens a probe socket.
        """
        probe = self._context.socket(kind)
        with (
            probe.get_monitor_socket(CONNECTION_OUTCOMES) as monitor,
            self._connect_socket(probe, endpoint),
        ):
            event = recv_monitor_message(monitor)["event"] if monitor.poll(PROBE_TIMEOUT_MS) else 0
            probe.disable_monitor()
        if event == zmq.EVENT_HANDSHAKE_SUCCEEDED:
            return "It is running, but is busy or still starting."
        if event == zmq.EVENT_HANDSHAKE_FAILED_AUTH:
            return "It refuses this key: list the key in its `publish.curve.clients`."
        if event in (0, zmq.EVENT_CONNECT_RETRIED):
            return "Is gearwatch running there?"
        if self._keys:
            return "The keys do not fit: the server key is not this daemon's, or it uses no keys."
        return "It needs keys: give --server-key and --key."

    def request(self, op: str, **fields: object) -> Message:
        """Send the request `op`, and return the reply, with any second frame under `bytes`.

        Raises `ClientError` on a timeout, or if the daemon refuses the request.
        """
        socket = self._requester or self._connect_socket(
            self._context.socket(zmq.REQ), self.control
        )
        self._requester = socket
        socket.send(json.dumps({"op": op, **fields}).encode())
        if not socket.poll(int(1000 * self._timeout_s)):
            socket.close()
            self._requester = None
            raise ClientError(
                f"No answer from {self.control}. {self._diagnose_connection(zmq.REQ, self.control)}"
            )
        body, *attached = socket.recv_multipart()
        reply = json.loads(body)
        if not reply.pop("ok"):
            raise ClientError(reply["error"], refused=True)
        return reply | ({"bytes": attached[0]} if attached else {})

    def history(self, after: int = 0, **filters: object) -> Iterator[Message]:
        """Yield the alert events after journal position `after`, oldest first."""
        while events := self.request("history", after=after, **filters)["events"]:
            yield from events
            after = events[-1]["journal"]["position"]

    def capture(self, name: str) -> bytes:
        """Download the capture `name`, and return its WAV file."""
        content = bytearray()
        while (reply := self.request("capture", name=name, offset=len(content)))["bytes"]:
            content += reply["bytes"]
        return bytes(content)

    def follow(self, after: int | None = None) -> Iterator[Message]:
        """Yield every message indefinitely, with each alert event exactly once and in order.

        Alert events begin now, or after journal position `after`. The client adds two kinds: a
        `snapshot` whenever it connects, and a `silence` every few seconds while it cannot.
        """
        cursor = _Cursor(self, after)
        while True:
            with self._connect_socket(self._context.socket(zmq.SUB), self.endpoint) as subscriber:
                subscriber.subscribe(b"")
                boot_id, snapshot_due_s = None, 0.0
                while subscriber.poll(int(1000 * SILENCE_S)):
                    message = json.loads(subscriber.recv_multipart()[-1])
                    if message["boot_id"] != boot_id and time.monotonic() >= snapshot_due_s:
                        try:
                            snapshot = self.request("snapshot")
                        except ClientError:
                            snapshot_due_s = time.monotonic() + 10 * self._timeout_s
                        else:
                            boot_id = message["boot_id"]
                            yield from cursor.resume_delivery(
                                _get_position_before(message) or snapshot["journal"]
                            )
                            yield {"kind": "snapshot", **snapshot}
                    yield from cursor.forward_message(message)
            # After a power cut the old connection stays open indefinitely, so reconnect.
            hint = self._diagnose_connection(zmq.SUB, self.endpoint)
            yield {"kind": "silence", "endpoint": self.endpoint, "hint": hint}


@dataclass(frozen=True)
class Address:
    """The endpoints and keys of a daemon, from which each thread creates its own client."""

    endpoint: str
    control: str | None = None
    keys: Keys | None = None

    def client(self) -> Client:
        """Create a client for this address."""
        return Client(self.endpoint, self.control, self.keys)


def _get_position_before(message: Message) -> Message | None:
    """Return the journal position that precedes `message`, or None if it has none."""
    journal_position = message.get("journal")
    return journal_position and {
        "id": journal_position["id"],
        "position": journal_position["position"] - (message["kind"] == "alert"),
    }


class _Cursor:
    """The journal position up to which every event has been delivered."""

    def __init__(self, client: Client, after: int | None) -> None:
        self._client, self._position = client, after
        self._journal_id: str | None = None
        self._delivered_early: dict[str, None] = {}  # events that were not yet durable
        self._retry_at_s = 0.0
        self._last_event_id: str | None = None  # of the event at `_position`
        self._last_received_s = time.monotonic()

    def resume_delivery(self, journal_position: Message) -> Iterator[Message]:
        """Yield the events missed during a restart.

        A journal restored from a backup has the same id but other events, so event ids are
        compared.
        """
        with suppress(ClientError):
            if self._last_event_id and self._last_event_id != self._fetch_current_event_id():
                missed = self._client.history(last_s=time.monotonic() - self._last_received_s)
                self._position = (_get_position_before(next(missed, {})) or journal_position)[
                    "position"
                ]
        yield from self.fetch_missed_events(journal_position)
        with suppress(ClientError):
            self._last_event_id = self._fetch_current_event_id()

    def _fetch_current_event_id(self) -> str | None:
        if not self._position:
            return None
        events = self._client.request("history", after=self._position - 1, limit=1)["events"]
        return events[0]["event_id"] if events else None

    def forward_message(self, message: Message) -> Iterator[Message]:
        """Yield any missed events, and then `message` unless it is a duplicate."""
        self._last_received_s = time.monotonic()
        if journal_position := _get_position_before(message):
            yield from self.fetch_missed_events(journal_position)
        if message["kind"] != "alert":
            yield message
        elif not journal_position:
            self._delivered_early[message["event_id"]] = None
            if len(self._delivered_early) > MAX_EARLY_EVENTS:
                del self._delivered_early[next(iter(self._delivered_early))]
            yield message
        elif journal_position["position"] == self._position:
            yield from self._deliver_event(message)

    def fetch_missed_events(self, journal_position: Message) -> Iterator[Message]:
        """Yield the undelivered events up to `journal_position`."""
        if journal_position["id"] is None:  # the daemon cannot open its journal
            return
        if self._position is None:
            self._position = journal_position["position"]
        elif self._journal_id != journal_position["id"] and (
            self._journal_id or journal_position["position"] < self._position
        ):
            self._position = 0  # a new journal has begun
        self._journal_id = journal_position["id"]
        if (
            journal_position["position"] <= (self._position or 0)
            or time.monotonic() < self._retry_at_s
        ):
            return
        try:
            for event in self._client.history(self._position or 0):
                if event["journal"]["id"] != self._journal_id:
                    return
                yield from self._deliver_event(event)
        except ClientError:
            self._retry_at_s = time.monotonic() + 1  # a later heartbeat triggers the retry

    def _deliver_event(self, event: Message) -> Iterator[Message]:
        self._position, self._last_event_id = event["journal"]["position"], event["event_id"]
        if self._delivered_early.pop(event["event_id"], True):
            yield event
