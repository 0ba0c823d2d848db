"""External services (PLCs, SMTP, webhook) as loopback subprocesses that can be killed or suspended.

`python peers.py KIND PORT DIRECTORY` runs one. A PLC serves the values in DIRECTORY/values, and a
receiver appends its input to DIRECTORY/received.
"""

import asyncio
import email
import email.policy
import json
import shutil
import signal
import socket
import subprocess
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

requires_mbpoll = pytest.mark.skipif(not shutil.which("mbpoll"), reason="mbpoll is not installed")


class Peer:
    """The subprocess of one external service."""

    def __init__(self, kind, directory, port, **values):
        self.kind, self.port, self._directory = kind, port, directory / kind
        self._directory.mkdir()
        (self._directory / "received").touch()
        self._values = {}
        self.set_values(**values)

    def set_values(self, **values):
        """Update the values that a PLC serves, atomically."""
        self._values |= values
        (self._directory / "next").write_text(json.dumps(self._values))
        (self._directory / "next").replace(self._directory / "values")

    def read_received(self):
        """Return the items that the service has received so far."""
        lines = (self._directory / "received").read_text().split("\n")[:-1]
        return [json.loads(line) for line in lines]

    def start(self):
        command = [sys.executable, "-I", __file__, self.kind, str(self.port), self._directory]
        self.process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
        with self.process.stdout:
            assert self.process.stdout.readline(), f"the {self.kind} peer did not start"

    def kill(self):
        self.process.kill()
        self.process.wait()

    def suspend(self, is_suspended=True):
        """Suspend the process, or resume it if `is_suspended` is false."""
        self.process.send_signal(signal.SIGSTOP if is_suspended else signal.SIGCONT)

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.kill()


def run_mbpoll(port, address, register_type="3", count=1, write=None):
    """Read or write Modbus registers with libmodbus's `mbpoll`.

    Return the values read, or None if the request fails. Register type "3" is input registers.
    """
    options = f"-m tcp -p {port} -0 -1 -B -r {address} -t {register_type}".split()
    arguments = ["-c", str(count), "127.0.0.1"] if write is None else ["127.0.0.1", str(write)]
    completed = subprocess.run(["mbpoll", *options, *arguments], capture_output=True, text=True)
    lines = [line for line in completed.stdout.splitlines() if line.startswith("[")]
    return None if completed.returncode else [float(line.split()[1]) for line in lines]


def _read_values(directory):
    return json.loads((directory / "values").read_text())


def _append_received(directory, item):
    with (directory / "received").open("a") as file:
        print(json.dumps(item), file=file)


async def serve_modbus(port, directory):
    """Serve `running` as coil 3, and `speed` and `load` as holding registers 100 and 101."""
    from pymodbus.server import ModbusTcpServer
    from pymodbus.simulator import DataType, SimData, SimDevice

    async def handle_request(function, first_address, _address, _count, registers, _new):
        _append_received(directory, function)
        values = _read_values(directory)
        if function == 1:
            registers[0] = int(values["running"]) << 3
        else:
            registers[100 - first_address : 102 - first_address] = values["speed"], values["load"]

    bits = [SimData(0, count=16, values=False, datatype=DataType.BITS)]
    words = [SimData(100, count=2, datatype=DataType.REGISTERS)]
    device = SimDevice(1, (bits, list(bits), words, list(words)), action=handle_request)
    await ModbusTcpServer(device, address=("127.0.0.1", port)).serve_forever(background=True)
    print(flush=True)
    await asyncio.Future()


async def serve_opcua(port, directory):
    """Serve each value as the node `ns=2;s=NAME`. A value of None has an uncertain status code."""
    from asyncua import Server, ua

    server = Server()
    await server.init()
    server.set_endpoint(f"opc.tcp://127.0.0.1:{port}")
    await server.register_namespace("urn:plc")
    objects = server.nodes.objects
    add_variable = getattr(objects, "add_variable_with_id", objects.add_variable)  # asyncua 3, or 2
    nodes = {
        name: await add_variable(
            ua.NodeId(name, 2),
            ua.QualifiedName(name, 2),
            ua.Variant(float(value), ua.VariantType.Double),
        )
        for name, value in _read_values(directory).items()
    }
    await server.start()
    print(flush=True)
    while True:
        for name, value in _read_values(directory).items():
            code = (
                ua.StatusCodes.Good
                if value is not None
                else ua.StatusCodes.UncertainLastUsableValue
            )
            await server.write_attribute_value(
                nodes[name].nodeid,
                ua.DataValue(
                    ua.Variant(float(value or 1), ua.VariantType.Double), ua.StatusCode(code)
                ),
            )
        await asyncio.sleep(0.1)


async def serve_smtp(port, directory):
    """Accept email and record each message's subject, body and content type."""
    from aiosmtpd.smtp import SMTP

    class SmtpHandler:
        async def handle_DATA(self, _server, _session, envelope):  # noqa: N802
            mail = email.message_from_bytes(envelope.content, policy=email.policy.default)
            body = mail.get_body(("html", "plain"))
            _append_received(
                directory,
                {
                    "title": mail["Subject"],
                    "message": body.get_content(),
                    "type": body.get_content_type(),
                },
            )
            return "250 OK"

    loop = asyncio.get_running_loop()
    await loop.create_server(lambda: SMTP(SmtpHandler(), hostname="mail"), "127.0.0.1", port)
    print(flush=True)
    await asyncio.Future()


async def serve_webhook(port, directory):
    """Accept HTTP POST requests and record their JSON bodies."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            _append_received(
                directory, json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            )
            self.send_response(200)
            self.end_headers()

    socket.getfqdn = str  # avoids HTTPServer's DNS lookup of its own address
    server = HTTPServer(("127.0.0.1", port), Handler)
    print(flush=True)
    server.serve_forever()


if __name__ == "__main__":
    servers = {
        "modbus": serve_modbus,
        "opcua": serve_opcua,
        "smtp": serve_smtp,
        "hook": serve_webhook,
    }
    asyncio.run(servers[sys.argv[1]](int(sys.argv[2]), Path(sys.argv[3])))
