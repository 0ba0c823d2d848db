"""Connection to NI-DAQmx: the local driver, or a remote NI gRPC Device Server."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from importlib.util import find_spec
from typing import Any

from drivers.ni.config import GrpcServer
from drivers.source import SourceError


def require_driver(server: GrpcServer | None) -> None:
    """Raise `SourceError` if a package, the driver or a TLS file is missing. Open no device."""
    if not find_spec("nidaqmx") or (server and not find_spec("grpc")):
        raise SourceError(
            "The nidaq source requires the nidaqmx package. "
            "In the gearwatch directory, run: pip install '.[ni]'"
        )
    import nidaqmx

    if server:
        from drivers.ni.remote import load_credentials

        load_credentials(server)
        return
    try:
        _ = nidaqmx.system.System.local().driver_version
    except (nidaqmx.errors.DaqNotFoundError, nidaqmx.errors.DaqNotSupportedError) as error:
        raise SourceError(
            "The NI-DAQmx driver is not installed. Install it from ni.com (x86 only), "
            "or connect the DAQ to a host with NI's gRPC Device Server and set `source.grpc`."
        ) from error


class Connection:
    """Factory of NI-DAQmx objects, on the local driver or over a gRPC channel."""

    def __init__(self, server: GrpcServer | None = None, channel: Any = None) -> None:
        self._server, self._channel = server, channel

    def _build_grpc_options(self, session: str) -> Any:
        from nidaqmx import GrpcSessionOptions

        return self._channel and GrpcSessionOptions(self._channel, session)

    @contextmanager
    def open_task(self, modules: Sequence[str]) -> Iterator[Any]:
        """Create a task that may use `modules`, and close it on exit."""
        import nidaqmx

        with ExitStack() as stack:
            name = ""  # the local driver isolates each process's tasks and names them itself
            if self._server:
                from drivers.ni.remote import claim_task_name

                names = [stack.enter_context(claim_task_name(self._server, m)) for m in modules]
                for stale_name in names:
                    # A crashed client leaves its task on the server, where it reserves the device.
                    nidaqmx.Task(
                        stale_name, grpc_options=self._build_grpc_options(stale_name)
                    ).close()
                name = names[0]
            task = nidaqmx.Task(name, grpc_options=self._build_grpc_options(name))
            try:
                yield task
            finally:
                with suppress(nidaqmx.errors.Error):  # the server or the device may be gone
                    task.close()

    def get_system(self) -> Any:
        from nidaqmx.system import System

        return System.remote(self._build_grpc_options("")) if self._channel else System.local()

    def get_device(self, name: str) -> Any:
        from nidaqmx.system import Device

        return Device(name, grpc_options=self._build_grpc_options(""))


@contextmanager
def open_connection(server: GrpcServer | None) -> Iterator[Connection]:
    """Yield a connection, and convert `nidaqmx` errors in the context to `SourceError`."""
    require_driver(server)
    import nidaqmx

    try:
        if server:
            from drivers.ni.remote import open_channel

            with open_channel(server) as channel:
                yield Connection(server, channel)
        else:
            yield Connection()
    except nidaqmx.errors.Error as error:
        raise SourceError(format_error(error, server)) from error


def format_error(error: Exception, server: GrpcServer | None = None) -> str:
    """Return a one-line message for an NI error, with its error code if it has one."""
    causes = {
        -200279: "the DAQ's buffer overran",
        -200361: "the DAQ's FIFO overran",
        -200284: "the DAQ has stopped delivering samples",
        -50103: "the DAQ is reserved by another task or program",
        -200220: "there is no such DAQ device",
        **dict.fromkeys(
            (-200045, -201003, -88709, -50405), "the DAQ is unplugged or cannot be reached"
        ),
    }
    detail = " ".join(str(error).split())[:200]
    if (code := getattr(error, "error_code", None)) is not None:
        return f"{causes.get(code, detail)} (NI error {code})"
    return (
        f"no response from the gRPC Device Server at {server.address}: {detail}"
        if server
        else detail
    )


def list_devices(server: GrpcServer | None) -> list[tuple[str, str]]:
    """Return the name and product type of each device."""
    with open_connection(server) as connection:
        return [(device.name, device.product_type) for device in connection.get_system().devices]
