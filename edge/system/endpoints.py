"""Parsing and conversion of ZeroMQ endpoints."""

import ipaddress
import re
from pathlib import Path

DEFAULT_ENDPOINT = "tcp://127.0.0.1:5556"
_TCP = re.compile(r"tcp://(?P<host>[^\s/]+):(?P<port>\d{1,5})")


def validate_endpoint(endpoint: str) -> str:
    """Return `endpoint`, or raise `ValueError` unless it is a TCP or IPC address."""
    tcp = _TCP.fullmatch(endpoint)
    if not (0 < int(tcp["port"]) < 65535 if tcp else re.fullmatch(r"ipc://.+", endpoint)):
        raise ValueError(f"{endpoint!r} is not an address like {DEFAULT_ENDPOINT} or ipc:///path")
    return endpoint


def derive_control_endpoint(endpoint: str) -> str:
    """Return the request endpoint that belongs to a publish `endpoint`: the next port."""
    if tcp := _TCP.fullmatch(endpoint):
        return f"tcp://{tcp['host']}:{int(tcp['port']) + 1}"
    return f"{endpoint}.control"


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host == "localhost"


def is_local(endpoint: str) -> bool:
    """Return whether only this host can reach `endpoint`."""
    tcp = _TCP.fullmatch(endpoint)
    return not tcp or is_loopback(tcp["host"])


def to_connect_address(endpoint: str) -> str:
    """Return the address at which this host reaches a socket bound to `endpoint`."""
    return re.sub(r"^tcp://(\*|0\.0\.0\.0|\[::]):", "tcp://127.0.0.1:", endpoint)


def get_socket_path(endpoint: str) -> Path | None:
    """Return the file of an IPC endpoint, or None for TCP and for an abstract (@) name."""
    path = endpoint.removeprefix("ipc://")
    return None if path == endpoint or path.startswith("@") else Path(path)


def to_bind_address(endpoint: str) -> str:
    """Return `endpoint` in a form that ZeroMQ can bind."""
    return endpoint.replace("tcp://localhost:", "tcp://127.0.0.1:")
