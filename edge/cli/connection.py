"""Helpers for the commands that send requests to a running daemon. They need only the client."""

import getpass
from collections.abc import Sequence
from pathlib import Path

from edge.client import Address, Client, ClientError, Keys, Message
from edge.formatting.message_printer import format_alert
from edge.formatting.times import parse_duration_s
from edge.system.endpoints import DEFAULT_ENDPOINT


def _load_keys(server_key: Path | None, client_key: Path | None) -> Keys | None:
    if bool(server_key) != bool(client_key):
        raise ClientError("Give both --server-key and --key, or neither.", refused=True)
    return Keys.load(server_key, client_key) if server_key and client_key else None


def create_client(
    endpoint: str, control_endpoint: str | None, server_key: Path | None, client_key: Path | None
) -> Client:
    """Return a client for one daemon, which uses CURVE if the two key files are given."""
    return Client(endpoint, control_endpoint, _load_keys(server_key, client_key))


def parse_addresses(
    endpoints: Sequence[str] | None, server_keys: Sequence[Path] | None, client_key: Path | None
) -> list[Address]:
    """Return the address of each daemon, or of the default endpoint if none is given.

    An endpoint of the form `PUBLISH,REQUEST` names a request socket that is not on the next port.
    """
    endpoints = endpoints or [DEFAULT_ENDPOINT]
    if server_keys and len(server_keys) not in (1, len(endpoints)):
        raise ClientError(
            f"Got {len(server_keys)} --server-key values for {len(endpoints)} endpoints. "
            "Give one --server-key for all endpoints, or one for each.",
            refused=True,
        )
    addresses = []
    for index, text in enumerate(endpoints):
        endpoint, _, control_endpoint = text.partition(",")
        keys = _load_keys(
            server_keys[index % len(server_keys)] if server_keys else None, client_key
        )
        addresses.append(Address(endpoint, control_endpoint or None, keys))
    return addresses


def parse_duration_option(duration: str) -> float:
    """Return a duration such as `12h` in seconds. An invalid one exits with status 2."""
    try:
        return parse_duration_s(duration)
    except ValueError as error:
        raise ClientError(str(error), refused=True) from error


def send_action(client: Client, op: str, operator: str | None, **fields: object) -> Message:
    """Send a request on behalf of `operator` (default: the current user) and return the reply."""
    return client.request(op, by=getpass.getuser() if operator is None else operator, **fields)


def send_alert_action(
    client: Client, op: str, operator: str | None, **fields: object
) -> list[Message]:
    """Send an operator's request, then print and return the alert events that it caused."""
    events = send_action(client, op, operator, **fields)["events"]
    for event in events:
        print(format_alert(event))
    return events


def require_machine(machine_name: str | None, known_names: Sequence[str]) -> None:
    """Raise `ClientError` if `machine_name` is given and is not in `known_names`."""
    if machine_name and machine_name not in known_names:
        raise ClientError(
            f"There is no machine {machine_name!r}. "
            f"Set --machine to one of: {', '.join(known_names)}.",
            refused=True,
        )


def get_active_alerts(snapshot: Message, machine_name: str | None) -> list[Message]:
    """Return the active alerts of one machine, or all of them if `machine_name` is None."""
    require_machine(machine_name, snapshot["machines"])
    return (snapshot["machines"][machine_name] if machine_name else snapshot)["active"]
