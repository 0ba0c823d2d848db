"""Wall time of CLI commands, including startup."""

import os
import subprocess
import time

from benchmarks import fixtures
from benchmarks.speed.replay import ALL_DETECTORS
from benchmarks.suite import Metric, Metrics
from tests.support import DATA_DIRECTORY, read_endpoint, write_config
from tests.support.daemons import run_daemon, start_cli_process


def _measure_time_to_output_s(text: str, *arguments: object) -> float:
    """Return the seconds from the start of a command until it prints `text`."""
    start_s = time.perf_counter()
    with start_cli_process(*arguments, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as child:
        assert any(text in line for line in child.stdout)
        elapsed_s = time.perf_counter() - start_s
        child.terminate()
        child.wait()
    return elapsed_s


def measure_commands() -> Metrics:
    """Measure each command's wall time from start to exit."""
    yield Metric("--help", fixtures.measure_command("--help", repeats=5).wall_s, "s", at_most=0.3)
    yield Metric(
        "demo, to its first alert", _measure_time_to_output_s("RAISED", "demo"), "s", at_most=15
    )
    with fixtures.create_temp_directory() as directory:
        config = write_config(
            directory, fixtures.make_machine_settings(fixtures.get_recording(60), *ALL_DETECTORS)
        )
        ready_s = min(_measure_time_to_output_s("event=ready", "run", config) for _ in range(3))
        yield Metric("run with all detectors, until ready", ready_s, "s", at_most=1.5)
        with start_cli_process("run", config, stderr=subprocess.PIPE) as daemon:
            assert any("event=ready" in line for line in daemon.stderr)
            start_s = time.perf_counter()
            daemon.terminate()
            daemon.wait()
            yield Metric("  from SIGTERM to its end", time.perf_counter() - start_s, "s", at_most=2)
        argv_by_name = {
            "check": ("check", config),
            "service": ("service", config),
            "init": ("init", directory / "new.yaml"),
            "keys": ("keys", directory / "keys"),
        }
        for seconds in (60, 600):
            file = fixtures.get_recording(seconds)
            argv_by_name |= {
                f"inspect, {seconds} s": ("inspect", file),
                f"baseline, {seconds} s": (
                    "baseline",
                    config,
                    file,
                    "--out",
                    directory / "baseline",
                ),
                f"replay --report, {seconds} s": (
                    "replay",
                    config,
                    file,
                    "--report",
                    directory / "r.html",
                ),
                f"record, {seconds} s of the simulator": (
                    "record",
                    fixtures.REPOSITORY_ROOT / "edge/data/demo.yaml",
                    "--machine",
                    "gearbox",
                    "--seconds",
                    seconds,
                    "--faults",
                    "healthy",
                    "--out",
                    directory,
                ),
            }
        argv_by_name["simulate, 36 recordings of 8 s"] = (
            "simulate",
            "--out",
            directory / "simulated",
        )
        argv_by_name["evaluate --bundle, 9 recordings of 4 s"] = (
            "evaluate",
            *fixtures.get_labeled_data_set(),
            "--bundle",
            fixtures.get_bundle(),
        )
        for name, arguments in argv_by_name.items():
            yield Metric(name, fixtures.measure_command(*arguments).wall_s, "s")
        with run_daemon(config, speed=1):
            for command in ("alerts list", "alerts test --by me", "maintenance --by me"):
                yield Metric(
                    command,
                    fixtures.measure_command(
                        *command.split(), "--endpoint", read_endpoint(config)
                    ).wall_s,
                    "s",
                )


def measure_training() -> Metrics:
    """Measure training of the default model on all 120 PHM 2009 helical recordings."""
    if not (config := DATA_DIRECTORY / "phm2009" / "helical.yaml").exists():
        print(f"  skipped: {config} does not exist")
        return
    with fixtures.create_temp_directory() as directory:
        usage = fixtures.measure_command(
            "train", config, config.with_suffix(".csv"), "--out", directory / "b"
        )
    yield Metric(f"train, on {len(os.sched_getaffinity(0))} cores", usage.wall_s, "s", at_most=30)
    yield Metric("  peak memory", usage.memory_mb, "MB")
