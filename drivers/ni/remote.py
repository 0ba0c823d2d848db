"""Channels with per-call deadlines, and task names, for NI's gRPC Device Server."""

import hashlib
import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import grpc

from drivers.ni.config import GrpcServer
from drivers.source import SourceError

READ_DEADLINE_S = 2.0
MAX_REPLY_BYTES = 256 << 20  # gRPC's 4 MiB is less than one read from a full chassis


class _DeadlineInterceptor(grpc.UnaryUnaryClientInterceptor):
    """Interceptor that sets deadlines, without which a stalled server blocks the NI client."""

    def __init__(self, deadline_s: float) -> None:
        self._deadline_s = deadline_s

    def intercept_unary_unary(
        self, continuation: Callable[..., Any], details: Any, request: Any
    ) -> Any:
        # Task setup may be slow. Reading from a task, or clearing it, must be fast.
        urgent = any(word in details.method for word in ("Read", "ClearTask", "GetSystemInfo"))
        timeout = min(self._deadline_s, READ_DEADLINE_S) if urgent else self._deadline_s
        return continuation(SimpleNamespace(**details._asdict() | {"timeout": timeout}), request)


@contextmanager
def claim_task_name(server: GrpcServer, module: str) -> Iterator[str]:
    """Reserve and yield this host's task name for `module`, exclusively among live processes.

    The server identifies a task by name alone, so two clients with one name would read each other's
    machines. The name is deterministic, so that a task left by a crash can be closed.
    """
    owner = [socket.gethostname(), server.address, module]
    with suppress(OSError):  # many hosts keep their factory host name
        owner.append(Path("/etc/machine-id").read_text())
    name = f"gearwatch-{hashlib.sha256(repr(owner).encode()).hexdigest()[:16]}"
    with socket.socket(socket.AF_UNIX) as claim:
        try:
            claim.bind(f"\0{name}")  # the kernel frees an abstract name when its process dies
        except OSError as error:
            raise SourceError(
                f"the DAQ module {module} is reserved by another gearwatch process on this host"
            ) from error
        yield name


def load_credentials(server: GrpcServer) -> grpc.ChannelCredentials | None:
    """Load the TLS credentials of `server`, or return None if it has no `tls`."""
    if not (tls := server.tls):
        return None
    try:
        return grpc.ssl_channel_credentials(
            *(path and path.read_bytes() for path in (tls.ca, tls.key, tls.certificate))
        )
    except OSError as error:
        raise SourceError(
            f"{error.filename}: {error.strerror}. Check `source.grpc.tls`."
        ) from error


def open_channel(server: GrpcServer) -> grpc.Channel:
    """Open a gRPC channel to `server` on which every call has a deadline."""
    options = [
        ("grpc.max_receive_message_length", MAX_REPLY_BYTES),
        ("grpc.use_local_subchannel_pool", 1),  # or a new channel inherits the old one's back-off
        ("grpc.enable_http_proxy", 0),
    ]
    if credentials := load_credentials(server):
        channel = grpc.secure_channel(server.address, credentials, options)
    else:
        channel = grpc.insecure_channel(server.address, options)
    return grpc.intercept_channel(channel, _DeadlineInterceptor(server.deadline_s))
