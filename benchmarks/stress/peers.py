"""Kill, suspend and restart each external service while the daemon runs."""

import itertools
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from datetime import datetime
from functools import partial
from pathlib import Path

import paho.mqtt.client as mqtt

from benchmarks import fixtures
from benchmarks.suite import Metric, Metrics
from edge.client import Client
from tests.support import find_free_port, make_demo_machine, read_endpoint, wait_until, write_config
from tests.support.broker import Broker
from tests.support.daemons import MessageCollector, start_cli_process
from tests.support.peers import Peer
from tests.support.pulseaudio import PulseAudioServer

ROUNDS, OUTAGE_S = 20, 6
STALE_S = 2.5  # a value is valid for 2 s; the rest allows for analysis latency
WRITER_SCRIPT = """
import os, sys, time
open(sys.argv[1], "w").write(str(os.getpid()))
start_s = time.monotonic()
for number in range(10**9):
    os.write(1, bytes(byte for low in os.urandom(100) for byte in (low, 0)))
    time.sleep(max(0, start_s + (number + 1) / 10 - time.monotonic()))
"""


def _get_end_time_s(verdict: dict) -> float:
    return datetime.fromisoformat(verdict["time"].replace("Z", "+00:00")).timestamp() + 1


def _inject_outages(
    peer: Peer | Broker | PulseAudioServer, has_recovered
) -> list[tuple[float, float]]:
    """Kill and suspend `peer` repeatedly, and return each outage's start and end as Unix times."""
    outages = []
    for _, is_killed in itertools.product(range(ROUNDS), (True, False)):
        start_s = time.time() - 0.001  # message times are truncated to milliseconds
        peer.process.send_signal(signal.SIGKILL if is_killed else signal.SIGSTOP)
        time.sleep(OUTAGE_S)
        outages.append((start_s, time.time()))
        if is_killed:
            peer.process.wait()
            peer.start()
        else:
            peer.process.send_signal(signal.SIGCONT)
        wait_until(has_recovered, 60)
    return outages


def measure_peer_outages() -> Metrics:
    """Interrupt two PLCs, MQTT, SMTP, a webhook, PulseAudio and a stream command 20 times each."""
    with ExitStack() as stack:
        directory = stack.enter_context(fixtures.create_temp_directory())
        values = {"modbus": {"running": 1, "speed": 0, "load": 7}, "opcua": {"Load": 7}}
        peers = {
            kind: Peer(kind, directory, find_free_port(), **values.get(kind, {}))
            for kind in ("modbus", "opcua", "smtp", "hook")
        }
        peers |= {"mqtt": Broker(directory), "sound": PulseAudioServer(directory)}
        for peer in peers.values():
            stack.enter_context(peer)
        loads = {
            "modbus": {"modbus": f"127.0.0.1:{peers['modbus'].port}", "holding_register": 101},
            "opcua": {"opcua": f"opc.tcp://127.0.0.1:{peers['opcua'].port}", "node": "ns=2;s=Load"},
            "mqtt": {"mqtt": "load", "stale_after_s": 2},
        }
        stream = {"type": "stream", "format": "s16le", "sample_rate_hz": 1000, "g_per_unit": 1}
        stream |= {"channels": {"x": 1}, "command": [sys.executable, "-c", WRITER_SCRIPT, "pid"]}
        config = write_config(
            directory,
            *(
                make_demo_machine(name=name, operating={"load": load})
                for name, load in loads.items()
            ),
            {"name": "sound", "source": PulseAudioServer.source},
            {"name": "command", "source": stream},
            mqtt=peers["mqtt"].settings,
            notify=[
                f"json://127.0.0.1:{peers['hook'].port}",
                f"mailto://127.0.0.1:{peers['smtp'].port}?from=box@example.com&to=a@example.com",
            ],
        )
        environment = os.environ | peers["sound"].environment
        stack.enter_context(
            start_cli_process("run", config, stderr=subprocess.DEVNULL, env=environment)
        )
        received = stack.enter_context(MessageCollector(read_endpoint(config), after=0)).messages
        stop_event = threading.Event()
        stack.callback(stop_event.set)
        threading.Thread(target=_publish_loads, args=(peers["mqtt"], stop_event)).start()

        def get_verdicts(name: str) -> list[dict]:
            return [m for m in received if m["kind"] == "verdict" and m["machine"] == name]

        def has_recovered(name: str) -> bool:
            last = next(
                (m for m in reversed(received) if "levels" in m and m["machine"] == name), None
            )
            has_value = last and last.get("operating", {"load": 1})["load"]
            return bool(has_value and last["levels"] and time.time() - _get_end_time_s(last) < 1.5)

        def wait_for_recovery() -> bool:
            time.sleep(4)
            return True

        wait_until(lambda: all(map(has_recovered, [*loads, "sound", "command"])), 90)
        peers["command"] = _StreamCommand(directory / "pid")
        with ThreadPoolExecutor(len(peers)) as pool:
            checks = {
                n: wait_for_recovery if n in ("smtp", "hook") else partial(has_recovered, n)
                for n in peers
            }
            outages = dict(
                zip(peers, pool.map(_inject_outages, peers.values(), checks.values()), strict=True)
            )
        with Client(read_endpoint(config)) as client:
            events = list(client.history())

            def has_caught_up() -> bool:
                positions = [
                    item["position"] for item in client.request("snapshot")["outputs"].values()
                ]
                return min(filter(None, positions)) >= events[-1]["journal"]["position"]

            wait_until(has_caught_up, 120)
        for name in loads:
            machine_verdicts = [
                item for item in get_verdicts(name) if _get_end_time_s(item) > outages[name][0][0]
            ]
            intervals_s = [
                _get_end_time_s(b) - _get_end_time_s(a)
                for a, b in itertools.pairwise(machine_verdicts)
            ]
            stale_count = sum(
                verdict["operating"]["load"] is not None
                and any(a + STALE_S < _get_end_time_s(verdict) < b for a, b in outages[name])
                for verdict in machine_verdicts
            )
            yield Metric(f"{name}: longest time between verdicts", max(intervals_s), "s")
            yield Metric(
                "  seconds without samples",
                sum(not v["levels"] for v in machine_verdicts),
                "",
                at_most=0,
            )
            yield Metric("  verdicts with a stale value", stale_count, "", at_most=0)
        for name in ("sound", "command"):
            unreported_count = sum(
                not any(
                    not v["levels"] and a < _get_end_time_s(v) < b + 2 for v in get_verdicts(name)
                )
                for a, b in outages[name]
            )
            yield Metric(f"{name}: outages with no gap reported", unreported_count, "", at_most=0)
        for name, output_fault in (("hook", "notify_json"), ("smtp", "notify_mailto")):
            text = " ".join(item["message"] for item in peers[name].read_received())
            expected_ids = {event["id"] for event in events if event["fault"] != output_fault}
            yield Metric(f"{name}: alerts to notify", len(expected_ids), "")
            yield Metric(
                "  never notified", sum(item not in text for item in expected_ids), "", at_most=0
            )


class _StreamCommand:
    """Adapts the stream source's command, which the daemon restarts, to the `Peer` interface."""

    def __init__(self, pid_file: Path) -> None:
        self._pid_file, self.process = pid_file, self

    def send_signal(self, number: int) -> None:
        with suppress(ProcessLookupError, ValueError):
            os.kill(int(self._pid_file.read_text()), number)

    def start(self) -> None:
        """Do nothing, since the daemon restarts the command."""

    wait = start


def _publish_loads(broker: Broker, stop_event: threading.Event) -> None:
    publisher = mqtt.Client(mqtt.CallbackAPIVersion.VERSION2)
    publisher.reconnect_delay_set(1, 1)
    publisher.connect_async("127.0.0.1", broker.settings["port"])
    publisher.loop_start()
    while not stop_event.wait(0.5):
        publisher.publish("load", "7")
    publisher.loop_stop()
