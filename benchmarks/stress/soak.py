"""Soak test on an accelerated clock, with gaps, faults, reloads, subscribers and clock steps."""

import logging
import os
import random
import threading
import time
from collections import Counter
from datetime import datetime
from pathlib import Path

import msgspec
import numpy as np
import psutil
import soundfile

from benchmarks import fixtures
from benchmarks.suite import Metric, Metrics
from edge.client import Client
from edge.config import load_config
from edge.daemon.daemon import Daemon
from edge.schema.messages import Message
from edge.system.clock import Clock
from edge.system.logs import configure_logging
from tests.support import (
    read_endpoint,
    run_cli,
    save_wav,
    simulate_samples,
    wait_until,
    write_config,
)
from tests.support.daemons import find_workers, open_raw_subscriber

SOAK_S = int(os.environ.get("SOAK_S", 3600))
CLOCK_SPEED = 50  # multiple of real time; about the limit of one core
QUOTA_MB = 50
ROUND_S = 3
GAUGES = ("Main process, MB", "Worker, MB", "Open files", "Threads", "Journal, MB")


class MessageValidator:
    """Checks each published message without storing it."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self.counts = Counter[str]()
        self.stepped_s = 0.0

    def validate_message(self, message_struct: Message) -> None:
        """Count the message and any error in its sequence number, time or sample counter."""
        message = msgspec.to_builtins(message_struct)
        kind, counts = message["kind"], self.counts
        counts[kind] += 1
        counts["misnumbered"] += message["seq"] != counts[kind]
        if kind == "verdict":
            counts[message["state"]] += 1
            counts["samples"] += round(message["duration_s"] * fixtures.RATE_HZ) * bool(
                message["levels"]
            )
            time_s = datetime.fromisoformat(message["time"].replace("Z", "+00:00")).timestamp()
            # A clock step is at least an hour. Skip the check just after one, since a segment
            # acquired before the step may be evaluated after it.
            if time.monotonic() - self.stepped_s > 1:
                counts["mistimed"] += abs(self._clock.get_wall_s() - time_s) > 600
        elif kind == "heartbeat":
            counts["miscounted"] += message["counters"]["samples"] != counts["samples"]


def _prepare_machine(directory: Path) -> dict:
    """Return the settings of a machine that loops two healthy minutes, a fault and a gap."""

    def save_recording(name: str, faults: list[str], seconds: int) -> Path:
        samples = simulate_samples(faults, seconds, sample_rate_hz=fixtures.RATE_HZ)
        return save_wav(directory / name, samples[:1], fixtures.RATE_HZ)

    healthy = save_recording("1.wav", [], 120)
    save_recording("2.wav", ["outer_race"], 12)
    soundfile.write(directory / "3.wav", np.zeros(0), fixtures.RATE_HZ)
    machine = fixtures.make_machine_settings(directory / "*.wav", "physics")
    run_cli("baseline", write_config(directory, machine), healthy, "--out", directory / "baseline")
    options = ("--channels", "x", "--out", directory / "bundle")
    run_cli("train", *fixtures.get_labeled_data_set(), *options)
    artifacts = {"model": str(directory / "bundle"), "baseline": str(directory / "baseline")}
    return machine | artifacts | {"witnesses": None}


def run_soak_test() -> Metrics:
    """Run one accelerometer at 66,667 Hz with all detectors for one hour."""
    configure_logging(logging.ERROR)
    clock, rng, main_process, samples = Clock(CLOCK_SPEED), random.Random(0), psutil.Process(), []
    validator, worker_ids = MessageValidator(clock), set()
    with (
        fixtures.create_temp_directory() as directory,
        fixtures.create_temp_directory() as recordings,
    ):
        machine = _prepare_machine(recordings)
        config = write_config(directory, machine, storage={"quota_mb": QUOTA_MB})
        daemon = Daemon(
            lambda: load_config(config), clock, validator.validate_message, log_level=logging.ERROR
        )
        (thread := threading.Thread(target=daemon.run)).start()
        wait_until(lambda: validator.counts["verdict"])
        deadline_s = time.monotonic() + SOAK_S
        while time.monotonic() < deadline_s:
            with (
                open_raw_subscriber(read_endpoint(config)),
                Client(read_endpoint(config), timeout_s=30) as client,
            ):
                client.request("trends", machine="m", last_s=86_400)
                time.sleep(ROUND_S)
            if len(samples) % 5 == 0:
                # Change a setting, so that the reload rebuilds the machine.
                machine["alerts"] = {"unjudged_after_s": 600 + len(samples)}
                write_config(directory, machine, storage={"quota_mb": QUOTA_MB})
                daemon.request_reload()
            if len(samples) % 20 == 0:
                validator.stepped_s = time.monotonic()
                clock.wall_offset_s += rng.choice([-3600, 3600, 86_400])
            disk_bytes = sum(path.stat().st_size for path in directory.glob("state/journal*"))
            (worker,) = find_workers()
            worker_ids.add(worker.pid)
            processes = (main_process, worker)
            samples.append(
                (
                    *(member.memory_info().rss / 1e6 for member in processes),
                    sum(member.num_fds() for member in processes),
                    sum(member.num_threads() for member in processes),
                    disk_bytes / 1e6,
                )
            )
        daemon.stop()
        thread.join()
        state_mb = sum(path.stat().st_size for path in (directory / "state").rglob("*")) / 1e6
    counts = validator.counts
    yield Metric("Signal", counts["verdict"] / 86_400, "days")
    yield Metric("Samples a channel, over 2³²", counts["samples"] / 2**32, "", at_least=1)
    yield Metric("Verdicts that were `unknown`", 100 * counts["unknown"] / counts["verdict"], "%")
    yield Metric("Alert events", counts["alert"], "")
    for defect in ("misnumbered", "miscounted", "mistimed"):
        yield Metric(f"Messages {defect}", counts[defect], "", at_most=0)
    yield Metric("Restarts of the worker", len(worker_ids) - 1, "", at_most=0)
    quarters = [np.median(part, axis=0) for part in np.array_split(np.array(samples), 4)]
    for column, name in enumerate(GAUGES):
        for number, quarter in enumerate(quarters, 1):
            yield Metric(f"{name}, quarter {number}", quarter[column], "")
    yield Metric("State directory at the end", state_mb, "MB", at_most=QUOTA_MB)
