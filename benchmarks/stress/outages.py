"""Recovery from outages of the daemon, the MQTT broker and the DAQ."""

import json
import random
import subprocess
import time

from benchmarks import fixtures
from benchmarks.suite import Metric, Metrics
from edge.client import Client
from tests.support import (
    make_demo_machine,
    read_endpoint,
    simulate_samples,
    wait_until,
    write_config,
)
from tests.support.broker import Broker
from tests.support.crash_test import run_crash_test
from tests.support.daemons import run_daemon, start_cli_process
from tests.support.ni_server import NiServer, make_nidaq_source


def measure_crash_recovery() -> Metrics:
    """Kill a worker and the daemon 100 times each, at random times during alert events."""
    with fixtures.create_temp_directory() as directory:
        journal, published, delivered, duplicate_count, missing_captures, orphans = run_crash_test(
            directory, 100
        )
    yield Metric("Events in the journal", len(journal), "")
    yield Metric(
        "Seen by a plain subscriber, but not in the journal",
        len(set(published) - set(journal)),
        "",
        at_most=0,
    )
    mismatch_count = abs(len(journal) - len(delivered)) + sum(map(str.__ne__, journal, delivered))
    yield Metric("Lost, duplicated or out of order at the client", mismatch_count, "", at_most=0)
    yield Metric("Alerts raised twice, or cleared twice", duplicate_count, "", at_most=0)
    yield Metric(
        "Captures that an alert names, and that are missing", missing_captures, "", at_most=0
    )
    yield Metric("Workers that outlived their daemon", orphans, "", at_most=0)


def measure_broker_outage() -> Metrics:
    """Stop Mosquitto for one minute while alerts are raised and cleared."""
    with (
        fixtures.create_temp_directory() as directory,
        Broker(directory) as broker,
        broker.open_subscriber() as received,
    ):
        config = write_config(directory, make_demo_machine(), mqtt=broker.settings)
        with (
            start_cli_process("run", config, stderr=subprocess.DEVNULL),
            Client(read_endpoint(config)) as client,
        ):
            wait_until(lambda: received("/state"))
            broker.stop()
            for _ in range(60):
                client.request("test", by="the benchmark")
                time.sleep(1)
            broker.start()
            time.sleep(15)
            journal = {event["event_id"] for event in client.history()}
        forwarded = {json.loads(text)["event_id"] for text in received("/alert")}
    yield Metric("Events", len(journal), "")
    yield Metric("Lost", len(journal - forwarded), "", at_most=0)


def measure_daq_outages() -> Metrics:
    """Disconnect the fake chassis ten times for up to 12 s, with `settling_s` at 0."""
    samples = simulate_samples(seconds=20, sample_rate_hz=25_600)
    rng, waits_s = random.Random(0), []

    def read_looped_samples(channel: int, first_sample: int, count: int, rate_hz: float) -> object:
        return samples[channel].take(range(first_sample, first_sample + count), mode="wrap")

    with (
        fixtures.create_temp_directory() as directory,
        NiServer(read_looped_samples, paced=True) as server,
        run_daemon(
            write_config(directory, make_demo_machine(source=make_nidaq_source(server))), speed=1
        ) as harness,
    ):
        harness.wait_for_message("verdict", state="healthy")
        for _ in range(10):
            server.unplugged = True
            time.sleep(rng.uniform(1, 12))
            server.unplugged, start_s = False, time.perf_counter()
            harness.wait_for_message("verdict", len(harness.messages), state="healthy")
            waits_s.append(time.perf_counter() - start_s)
    yield Metric("From its return to an evaluated verdict, at worst", max(waits_s), "s", at_most=3)
