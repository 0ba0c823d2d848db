"""Throughput of each file format and each source."""

import io
from collections import deque
from collections.abc import Callable
from contextlib import closing
from itertools import islice
from pathlib import Path

import h5py
import numpy as np
import pyuff
import scipy.io
import soundfile
from nptdms import ChannelObject, TdmsWriter

from benchmarks import fixtures
from benchmarks.suite import Metric, Metrics, measure_min_time_s
from drivers.ni.chassis import Chassis
from drivers.ni.source import NidaqConfig
from drivers.replay import ReplayConfig, ReplaySource
from drivers.source import SourceBinding
from tests.support import simulate_samples, write_config
from tests.support.ni_server import NiServer, make_nidaq_source

CHUNK_S = 2
SETTINGS = {
    "type": "replay",
    "sample_rate_hz": fixtures.RATE_HZ,
    "g_per_unit": 1,
    "channels": {"x": 1, "y": 2, "z": 3},
}
Writer = Callable[[Path, np.ndarray, int], None]  # path, signal chunk, repeat count


def write_audio(path: Path, chunk: np.ndarray, repeats: int) -> None:
    # Above 65,535 Hz, the FLAC encoder accepts only multiples of 10 Hz.
    rate_hz, subtype = (fixtures.RATE_HZ, "FLOAT") if path.suffix == ".wav" else (66_670, "PCM_24")
    with soundfile.SoundFile(path, "w", rate_hz, 3, subtype) as file:
        for _ in range(repeats):
            file.write(chunk.T)


def write_tdms(path: Path, chunk: np.ndarray, repeats: int) -> None:
    with TdmsWriter(path) as writer:
        for _ in range(repeats):
            writer.write_segment(
                [ChannelObject("run", name, row) for name, row in zip("xyz", chunk, strict=True)]
            )


def make_text_writer(header: str, row_format: str, decimal: str = ".") -> Writer:
    def write_text(path: Path, chunk: np.ndarray, repeats: int) -> None:
        np.savetxt(rows := io.StringIO(), chunk.T, row_format)
        with path.open("w") as file:
            file.writelines([header, *[rows.getvalue().replace(".", decimal)] * repeats])

    return write_text


def write_uff(path: Path, chunk: np.ndarray, repeats: int) -> None:
    for node, row in enumerate(np.tile(chunk, repeats).astype(float)):
        function = pyuff.prepare_58(
            binary=1, func_type=1, rsp_node=node, rsp_dir=1, ref_dir=1, ref_node=1, data=row,
            x=np.arange(len(row)) / fixtures.RATE_HZ, abscissa_spacing=1,
            abscissa_spec_data_type=17, ordinate_spec_data_type=12, orddenom_spec_data_type=0,
        )  # fmt: skip
        pyuff.UFF(str(path)).write_sets(function, "add")


def write_mat73(path: Path, chunk: np.ndarray, repeats: int) -> None:
    with h5py.File(path, "w", userblock_size=512) as file:
        file["signal"] = np.tile(chunk, repeats)
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")


LVM_HEADER = (
    "LabVIEW Measurement\t\nSeparator\tTab\nDecimal_Separator\t.\nX_Columns\tNo\n"
    "***End_of_Header***\t\n\t\nChannels\t3\t\t\t\nY_Unit_Label\tg\tg\tg\t\n"
    "Delta_X\t1.5E-5\t1.5E-5\t1.5E-5\t\n***End_of_Header***\t\t\t\t\nX_Value\tx\ty\tz\tComment\n"
)
WRITERS: dict[str, Writer] = {
    "float.wav": write_audio,
    "24-bit.flac": write_audio,
    "float.tdms": write_tdms,
    "commas.csv": make_text_writer("x,y,z\n", "%.6f,%.6f,%.6f"),
    "tabs.txt": make_text_writer("x\ty\tz\n", "%.7e\t%.7e\t%.7e"),
    "padded.txt": make_text_writer("x y z\n", "%16.7e%16.7e%16.7e"),
    "decimal-commas.csv": make_text_writer("x;y;z\n", "%.6f;%.6f;%.6f", ","),
    "text.lvm": make_text_writer(LVM_HEADER, "\t%.6f\t%.6f\t%.6f"),
    "binary.uff": write_uff,
    "v5.mat": lambda path, chunk, repeats: scipy.io.savemat(
        path, {"signal": np.tile(chunk, repeats).T}
    ),
    "v73.mat": write_mat73,
    "plain.npy": lambda path, chunk, repeats: np.save(path, np.tile(chunk, repeats).T),
}
LOADTXT_DELIMITERS = {"commas.csv": ",", "tabs.txt": "\t", "padded.txt": None}


def _simulate_chunk() -> np.ndarray:
    return simulate_samples(seconds=CHUNK_S, sample_rate_hz=fixtures.RATE_HZ) / 4


def _measure_read_s(path: Path) -> float:
    source = ReplaySource(SourceBinding("m", ReplayConfig(**SETTINGS, files=path)))
    return measure_min_time_s(lambda: deque(source.read_events(), 0))


def _measure_loadtxt_s(path: Path) -> float:
    return measure_min_time_s(
        lambda: np.loadtxt(path, np.float32, delimiter=LOADTXT_DELIMITERS[path.name], skiprows=1)
    )


def measure_readers() -> Metrics:
    """Measure the replay source alone, on triaxial files of 6 and 60 s at 66,667 Hz."""
    chunk = _simulate_chunk()
    for name, write in WRITERS.items():
        for seconds in (6, 60):
            with fixtures.create_temp_directory() as directory:
                write(path := directory / name, chunk, seconds // CHUNK_S)
                read_s = _measure_read_s(path)
                yield Metric(f"{name}, {seconds} s", seconds / read_s, "signal s/s")
                if name in LOADTXT_DELIMITERS:
                    yield Metric(
                        "  against numpy.loadtxt",
                        _measure_loadtxt_s(path) / read_s,
                        "×",
                        at_least=2,
                    )


def measure_large_files() -> Metrics:
    """Measure `replay` of large files with the default model, including startup."""
    chunk = _simulate_chunk()
    for name in ("float.wav", "float.tdms", "commas.csv"):
        for size_mb in (200, 2000):
            with fixtures.create_temp_directory() as directory:
                WRITERS[name](path := directory / name, chunk, 1)
                WRITERS[name](path, chunk, round(1e6 * size_mb / path.stat().st_size))
                config = write_config(
                    directory, fixtures.make_machine_settings(path, "model") | {"source": SETTINGS}
                )
                usage = fixtures.measure_command("replay", config, path, "--json")
            yield Metric(f"{name}, {size_mb} MB", usage.wall_s, "s")
            yield Metric("  peak memory", usage.memory_mb, "MB", at_most=300)


def measure_sources() -> Metrics:
    """Measure the live sources without real-time pacing."""
    yield Metric(
        "Simulator, 20,480 Hz",
        20 / measure_min_time_s(lambda: simulate_samples(["ball", "worn_tooth"], 20)),
        "signal s/s",
    )
    with NiServer() as server:
        binding = SourceBinding(
            "m", NidaqConfig(**make_nidaq_source(server, sample_rate_hz=51_200))
        )
        with closing(Chassis([binding]).read_events()) as events:
            elapsed_s = measure_min_time_s(lambda: deque(islice(events, 200), 0))
    yield Metric(
        "NI over gRPC, 51,200 Hz, with the fake server's own work", 20 / elapsed_s, "signal s/s"
    )
