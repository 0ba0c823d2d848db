"""Cached benchmark inputs (simulated recordings, bundles, a baseline) and process measurement."""

import os
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from drivers.wav_writer import write_wav
from tests.support import (
    CLI_COMMAND,
    REPOSITORY_ROOT,
    SIMULATED_GEARBOX,
    make_stream_start,
    run_cli,
    simulate_samples,
    write_config,
)

CACHE_DIRECTORY = REPOSITORY_ROOT / "build" / "benchmarks"
RATE_HZ = 66_667
HOP = 500
CHUNK_S = 60
# Inference speed does not depend on the number of training steps.
TRAINING_OPTIONS = {
    "spectral": [],
    "csam-mscnn": ["steps=500"],
    "cs-lamrnet": ["steps=10", "preset=narrow"],
    "ridge": [],
}


def get_recording(seconds: int, rate_hz: int = RATE_HZ, seed: int = 0) -> Path:
    """Return a triaxial float32 WAV of a healthy gearbox. Long files repeat one minute."""
    if not (path := CACHE_DIRECTORY / f"healthy-{seconds}s-{rate_hz}hz-{seed}.wav").exists():
        chunk = simulate_samples(seconds=min(seconds, CHUNK_S), sample_rate_hz=rate_hz, seed=seed)
        with write_wav(path, make_stream_start(rate_hz, "xyz"), seconds) as append:
            for _ in range(max(1, seconds // CHUNK_S)):
                append(chunk)
    return path


def get_labeled_data_set() -> tuple[Path, Path]:
    """Return the config and manifest paths of a small simulated training set."""
    if not (directory := CACHE_DIRECTORY / "labelled").exists():
        states = [f"--faults={state}" for state in ("healthy", "outer_race", "worn_tooth")]
        run_cli("simulate", "--out", directory, "--rate", RATE_HZ, "--seconds", 4, *states)
    return directory / "rig.yaml", directory / "manifest.csv"


def get_bundle(model: str = "spectral") -> Path:
    """Return the path of a bundle of type `model`, training it on first use."""
    if not (path := CACHE_DIRECTORY / f"{model}.bundle").exists():
        options = [f"--option={option}" for option in TRAINING_OPTIONS[model]]
        run_cli("train", *get_labeled_data_set(), "--model", model, "--out", path, *options)
    return path


def make_machine_settings(
    files: Path, *detectors: str, model: str = "spectral", name: str = "m"
) -> dict[str, Any]:
    """Return the settings of a machine that replays `files` in a loop with `detectors`."""
    settings = {"name": name, "source": {"type": "replay", "files": str(files), "loop": True}}
    settings |= {"witnesses": list(detectors), "backend": "onnxruntime"}
    if "model" in detectors:
        settings["model"] = str(get_bundle(model))
    if "physics" in detectors:
        settings |= {"speed": {"rpm": 1500}, "gearbox": SIMULATED_GEARBOX}
    if "baseline" in detectors:
        settings["baseline"] = str(get_baseline())
    return settings


def get_baseline() -> Path:
    """Return the path of a healthy baseline, fitting it on first use."""
    if not (path := CACHE_DIRECTORY / "healthy.baseline").exists():
        with create_temp_directory() as directory:
            config = write_config(
                directory, make_machine_settings(get_recording(CHUNK_S, seed=1), "physics")
            )
            run_cli("baseline", config, "--out", path)
    return path


@contextmanager
def create_temp_directory() -> Iterator[Path]:
    """Yield a temporary directory on disk, since tmpfs would understate journal commit times."""
    CACHE_DIRECTORY.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=CACHE_DIRECTORY) as directory:
        yield Path(directory)


@contextmanager
def pin_to_one_core() -> Iterator[None]:
    """Pin this thread, and the processes that it starts, to one core."""
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {max(cores)})
    try:
        yield
    finally:
        os.sched_setaffinity(0, cores)


class ResourceUsage(NamedTuple):
    """The wall time and peak resident memory of a command."""

    wall_s: float
    memory_mb: float


def measure_command(*arguments: object, repeats: int = 1) -> ResourceUsage:
    """Run a CLI command `repeats` times and return the resource usage of the fastest run."""
    usages = []
    for _ in range(repeats):
        with tempfile.NamedTemporaryFile("r") as peak_rss_file:
            # Use GNU time, because a direct child's peak RSS would include this process's memory.
            command = [
                "/usr/bin/time",
                "-f",
                "%M",
                "-o",
                peak_rss_file.name,
                *CLI_COMMAND,
                *map(str, arguments),
            ]
            start_s = time.perf_counter()
            completed = subprocess.run(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)
            assert not completed.returncode, completed.stderr
            usages.append(
                ResourceUsage(time.perf_counter() - start_s, int(peak_rss_file.read()) * 1024 / 1e6)
            )
    return min(usages)
