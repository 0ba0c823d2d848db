"""File format readers, on one signal in every format and on files from real tools."""

import json
import pickle
import struct

import h5py
import numpy as np
import pytest
import pyuff
import scipy.io
import soundfile
from nptdms import ChannelObject, TdmsWriter

from drivers.file_discovery import find_files
from drivers.readers import lvm
from drivers.readers.dispatch import open_recording
from drivers.replay import ReplayConfig, ReplaySource
from drivers.source import Block, Gap, SourceBinding, SourceError
from edge.cli.inspect import inspect_recording
from tests.support import (
    DATA_DIRECTORY,
    RATE_HZ,
    filter_messages,
    make_demo_machine,
    parse_json_lines,
    requires_data,
    run_cli,
    save_wav,
    simulate_samples,
    write_config,
)
from tests.support.pipeline import run_pipeline

STANDARD_GRAVITY_M_S2 = 9.80665
SIGNAL = np.hstack([simulate_samples(seconds=1), simulate_samples(["inner_race"], seconds=1)]) / 4
TIMES_S = np.arange(SIGNAL.shape[1]) / RATE_HZ


def write_tdms(path, signal=SIGNAL):
    properties = {"wf_increment": 1 / RATE_HZ, "unit_string": "m/s^2"}
    with TdmsWriter(path) as writer:
        for part in np.array_split(signal * STANDARD_GRAVITY_M_S2, 7, axis=1):
            writer.write_segment(
                [
                    ChannelObject("run", n, row, properties)
                    for n, row in zip("xyz", part, strict=True)
                ]
            )


def write_lvm(path):
    header = (
        "LabVIEW Measurement\t\nSeparator\tTab\nDecimal_Separator\t,\n"
        "X_Columns\tNo\n***End_of_Header***\t\n\t\n"
        "Channels\t3\t\t\t\nY_Unit_Label\tg\tg\tg\t\nDelta_X\t"
        + "4,8828125E-5\t" * 3
        + "\n***End_of_Header***\t\t\t\t\nX_Value\tx\ty\tz\tComment\n"
    )
    path.write_text(
        header + "".join(f"\t{x:.7f}\t{y:.7f}\t{z:.7f}\n".replace(".", ",") for x, y, z in SIGNAL.T)
    )


def write_uff(path, binary):
    for node, row in enumerate(SIGNAL):
        function = pyuff.prepare_58(
            binary=binary, func_type=1, rsp_node=node, rsp_dir=1, ref_dir=1, ref_node=1,
            data=row.astype(float), x=TIMES_S,
            rsp_ent_name="xyz"[node], abscissa_spacing=1, abscissa_spec_data_type=17,
            ordinate_spec_data_type=12,
            orddenom_spec_data_type=0, ordinate_axis_units_lab="g",
        )  # fmt: skip
        pyuff.UFF(str(path)).write_sets(function, "add")


def write_mat73(path):
    with h5py.File(path, "w", userblock_size=512) as file:
        file["run/signal"], file["run/Fs"] = SIGNAL, [[float(RATE_HZ)]]
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + struct.pack("<H", 0x0200) + b"IM")


WRITERS = {
    "own.wav": lambda path: save_wav(path, SIGNAL),
    "float.wav": lambda path: soundfile.write(path, SIGNAL.T, RATE_HZ, "FLOAT"),
    "24.flac": lambda path: soundfile.write(path, SIGNAL.T, RATE_HZ, "PCM_24"),
    "metric.tdms": write_tdms,
    "commas.lvm": write_lvm,
    "text.uff": lambda path: write_uff(path, 0),
    "binary.uff": lambda path: write_uff(path, 1),
    "v5.mat": lambda path: scipy.io.savemat(path, {"fs": RATE_HZ, "data": SIGNAL.T}),
    "struct.mat": lambda path: scipy.io.savemat(
        path, {"run": {"t": TIMES_S, **dict(zip("xyz", SIGNAL, strict=True))}}
    ),
    "v73.mat": write_mat73,
    "plain.npy": lambda path: np.save(path, SIGNAL.T),
    "named.npz": lambda path: np.savez(path, sample_rate=RATE_HZ, signal=SIGNAL),
    "timed.csv": lambda path: np.savetxt(
        path,
        np.vstack([SIGNAL * 1000, TIMES_S]).T,
        "%.8f",
        ",",
        header="x [mg],y [mg],z [mg],Time [s]",
    ),
    "padded.txt": lambda path: np.savetxt(path, SIGNAL.T, "%16.7e"),
}


def make_replay_source(path, **settings):
    return {
        "type": "replay",
        "files": str(path),
        "channels": {"x": 1, "y": 2, "z": 3},
        "g_per_unit": 1,
        **settings,
    }


def read_events(path, **settings):
    config = ReplayConfig(**make_replay_source(path, **settings))
    return list(ReplaySource(SourceBinding("m", config)).read_events())


def concatenate_samples(events):
    return np.hstack([event.samples for event in events if isinstance(event, Block)])


@pytest.mark.parametrize("name", WRITERS)
def test_all_formats_yield_identical_samples_and_verdicts(name, tmp_path):
    WRITERS[name](path := tmp_path / name)
    rate = {"sample_rate_hz": RATE_HZ} if name in ("plain.npy", "padded.txt") else {}
    events = read_events(path, **rate)
    assert events[0].rate_hz == RATE_HZ
    np.testing.assert_allclose(concatenate_samples(events), SIGNAL, atol=1e-6)
    scaled = [Block(4 * event.samples) if isinstance(event, Block) else event for event in events]
    verdicts = filter_messages(run_pipeline(make_demo_machine(), scaled), "verdict")
    assert [(v["state"], v["faults"]) for v in verdicts] == [
        ("healthy", []),
        ("faulty", ["inner_race"]),
    ]
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize(
    "name", [name for name in WRITERS if not name.endswith((".csv", ".txt", ".lvm"))]
)
def test_truncated_file_error_includes_filename(name, tmp_path):
    WRITERS[name](path := tmp_path / name)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 3 // 5])
    with pytest.raises(SourceError, match=f"{name}.*cut off"):
        read_events(path, sample_rate_hz=RATE_HZ)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"sample_rate_hz": 25_600}, "sampled at 20480 Hz, but `source.sample_rate_hz` says 25600"),
        ({"g_per_unit": None}, "has no unit. Set `source.g_per_unit`"),
        ({"channels": {"x": 4}}, "matches none of its channels"),
        ({"channels": {"x": "ch*"}}, "matches several channels"),
    ],
)
def test_missing_or_conflicting_settings_raise_source_error(settings, message, tmp_path):
    WRITERS["float.wav"](path := tmp_path / "a.wav")
    with pytest.raises(SourceError, match=message):
        read_events(path, **settings)


def test_voltage_is_scaled_by_sensitivity(tmp_path):
    (path := tmp_path / "a.csv").write_text("a (V),b (mV)\n0.2,50\n0.4,100\n")
    settings = {"channels": {"a": "a", "b": "B"}, "sample_rate_hz": 1000, "g_per_unit": None}
    np.testing.assert_allclose(
        concatenate_samples(read_events(path, sensitivity_mv_per_g=100, **settings)),
        [[2, 4], [0.5, 1]],
    )
    with pytest.raises(SourceError, match="is in V. Set `source.sensitivity_mv_per_g`"):
        read_events(path, **settings)


class UnpickleSentinel:
    """An object that creates the file `path` when it is unpickled."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return self.path.touch, ()


def test_readers_never_unpickle(tmp_path):
    sentinel = UnpickleSentinel(tmp_path / "unpickled")
    np.save(tmp_path / "a.npy", np.array([sentinel]))
    np.savez(tmp_path / "a.npz", a=np.array([sentinel]))
    for name in ("a.npy", "a.npz"):
        with pytest.raises(SourceError, match="pickled"):
            read_events(tmp_path / name)
    write_lvm(tmp_path / "a.lvm")
    (tmp_path / "a.lvm.pkl").write_bytes(pickle.dumps(sentinel))
    read_events(tmp_path / "a.lvm")
    assert not sentinel.path.exists()


def test_non_streaming_format_enforces_size_limit(tmp_path):
    write_lvm(path := tmp_path / "a.lvm")
    with path.open("r+b") as file:
        file.truncate((lvm.LIMIT_MB + 1) * 10**6)
    with pytest.raises(SourceError, match=f"up to {lvm.LIMIT_MB} MB"):
        read_events(path)


def test_time_vector_discontinuity_yields_gap(tmp_path):
    scipy.io.savemat(tmp_path / "a.mat", {"time": TIMES_S + 2.5 * (TIMES_S >= 1), "data": SIGNAL.T})
    (gap,) = [event for event in read_events(tmp_path / "a.mat") if isinstance(event, Gap)]
    assert gap.duration_s == pytest.approx(2.5)


def test_wav_round_trip_preserves_max_channel_count_and_name_length(tmp_path):
    names = tuple(f"{n:02}".ljust(32, "a") for n in range(32))
    with open_recording(save_wav(tmp_path / "a.wav", np.ones((32, 10)), 17066.67, names)) as reader:
        assert [(c.name, c.unit, c.rate_hz) for c in reader.channels] == [
            (n, "g", 17066.67) for n in names
        ]


def test_directory_files_are_sorted_in_natural_order(tmp_path):
    directory = tmp_path / "run [2]"
    directory.mkdir()
    for name in ("a10.wav", "A9.wav", "a2.wav", ".hidden", "manifest.csv"):
        (directory / name).touch()
    for pattern in (directory, directory / "*.wav"):
        assert [path.name for path in find_files([pattern])] == ["a2.wav", "A9.wav", "a10.wav"]


def test_path_lookup_error_is_propagated(tmp_path):
    with pytest.raises(OSError, match="too long"):
        find_files([tmp_path / ("a" * 300)])


def test_replay_reports_invalid_files_and_reads_valid_ones(tmp_path):
    directory = tmp_path / "files"
    for number in (1, 4):
        # 10 s is long enough for a multiprocess replay.
        save_wav(directory / f"{number}.wav", simulate_samples(seconds=10))
    (directory / "2.bin").write_bytes(bytes(range(256)))
    (directory / "3.csv").write_text("Frequency [Hz],x [g]\n0,1.5\n1,2.5\n2,0.5\n")
    completed = run_cli(
        "replay",
        write_config(tmp_path, make_demo_machine(source=make_replay_source(directory))),
        "--json",
        status=2,
    )
    files = [verdict["file"][-5:] for verdict in parse_json_lines(completed.stdout)]
    assert files == ["1.wav"] * 10 + ["4.wav"] * 10
    assert "2.bin: is not in a known format" in completed.stderr
    assert "3.csv: is a spectrum" in completed.stderr


def test_inspect_prints_usable_source_config(tmp_path):
    write_tdms(path := tmp_path / "pump: 3.tdms", 4 * SIGNAL)
    output = run_cli("inspect", path).stdout
    block = output[output.index("source:") :].replace("\n", "\n    ")
    (tmp_path / "c.yaml").write_text(f"machines:\n  - name: m\n    {block}")
    verdict = parse_json_lines(run_cli("replay", tmp_path / "c.yaml", "--json").stdout)[0]
    assert verdict["levels"]["x"]["rms_g"] == pytest.approx(4 * SIGNAL[0, :RATE_HZ].std(), rel=1e-3)


# Sample rate, channel count, sample count, and the first channel's unit and RMS (if published).
REAL_FILES = {
    "tdms/cooling tower pump.tdms": (5000, 3, 10_000, "g", 0.189291),
    "tdms/example.tdms": (200_000, 2, 4000, "Volts", 0.687397),
    "tdms/daqmx_linear_voltage_2ch.tdms": (1000, 2, 10, "Volts", None),
    "tdms/channeldata_2groups.tdms": (None, 2, 10, None, None),
    "tdms/channeldata_continued_interleaved.tdms": (None, 2, 30, None, None),
    "lvm/long_single_header_multi_ch.lvm": (1 / 0.000977, 3, 16_384, "g", None),
    "lvm/short.lvm": (25_600, 2, 10, "Newtons", None),
    "lvm/no_decimal_separator.lvm": (4000, 3, 4, "g", None),
    "uff/Sample_UFF58b_bin.uff": (65_536, 1, 79_292, "Pa", None),
    "uff/binary8byte.uff": (100, 1, 250, "g", 0.707107),
    "uff/time-history-not-all-columns-filled.uff": (20_000, 1, 13, "m/s²", None),
    "wav/test-44100Hz-2ch-32bit-float-be.wav": (44_100, 2, 441, None, None),
    "wav/test-48000Hz-2ch-64bit-float-le-wavex.wav": (48_000, 2, 480, None, None),
    "wav/test-8000Hz-le-3ch-5S-24bit-rf64.wav": (8000, 3, 5, None, None),
    "mat/testhdf5_7.4_GLNX86.mat": (None, 1, 9, None, None),
    "mat/teststruct_7.4_GLNX86.mat": (None, 1, 3, None, None),
    "text/adcmxl3021_time.csv": (3437.5, 3, 4096, "g", None),
    "text/femto_semicolons.csv": (None, 6, 2560, None, None),
    "text/2004.02.12.10.32.39": (None, 4, 20_480, None, None),
    "text/helical 5_40hz_Low_1.txt": (None, 3, 20_000, None, None),
    "text/seu_header.csv": (None, 8, 44, None, None),
    "text/seu_triaxial.csv": (None, 8, 38_400, None, None),
}
REAL_FILE_ERRORS = {
    "uff/sample_dataset58_psd.uff": "is a spectrum",
    "uff/dataset_milestone_in_header.uff": "declares 2,508,876 points and holds 42",
    "text/adcmxl3021_spectrum.csv": "is a spectrum",
}


@requires_data
@pytest.mark.parametrize("name", REAL_FILES)
def test_inspect_matches_known_properties_of_real_file(name, capsys):
    inspect_recording(DATA_DIRECTORY / "formats" / name, as_json=True)
    summary = json.loads(capsys.readouterr().out)
    rate_hz, channels, samples, unit, rms = REAL_FILES[name]
    first_channel = summary["channels"][0]
    assert summary["sample_rate_hz"] == (rate_hz and pytest.approx(rate_hz, rel=1e-5))
    assert (len(summary["channels"]), summary["gaps"]) == (channels, 0)
    assert (first_channel["samples"], first_channel["unit"]) == (samples, unit)
    assert rms is None or first_channel["rms"] == pytest.approx(rms, abs=1e-6)


@requires_data
@pytest.mark.parametrize("name", REAL_FILE_ERRORS)
def test_inspect_rejects_spectra_and_truncated_real_files(name):
    assert (
        REAL_FILE_ERRORS[name]
        in run_cli("inspect", DATA_DIRECTORY / "formats" / name, status=2).stderr
    )


def test_mat_rate_is_per_struct_and_must_match_time_vector(tmp_path):
    structs = {"acc": {"x": SIGNAL[0], "fs": 12_000}, "temp": {"x": SIGNAL[1], "fs": 1000}}
    scipy.io.savemat(tmp_path / "a.mat", structs)
    assert read_events(tmp_path / "a.mat", channels={"x": "acc.x"})[0].rate_hz == 12_000
    scipy.io.savemat(tmp_path / "a.mat", {"x": SIGNAL[0], "t": TIMES_S, "fs": 4096})
    with pytest.raises(SourceError, match="states a rate of 4096 Hz"):
        read_events(tmp_path / "a.mat", channels={"x": 1})


def test_configured_rate_overrides_rounded_lvm_step(tmp_path):
    write_lvm(path := tmp_path / "a.lvm")
    path.write_text(path.read_text().replace("4,8828125E-5", "0,000020"))
    assert read_events(path, sample_rate_hz=51_200)[0].rate_hz == 51_200
    with pytest.raises(SourceError, match="was sampled at 50000 Hz"):
        read_events(path, sample_rate_hz=48_000)


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_lvm_segments_are_concatenated_and_comments_ignored(tmp_path, line_end):
    write_lvm(path := tmp_path / "a.lvm")
    clean, lines = concatenate_samples(read_events(path)), path.read_text().splitlines()
    lines[11] += "\tstarted 12,5 °C"
    lines[5000] += "\t7"
    path.write_bytes(line_end.join([*lines, *lines[5:], ""]).encode("cp1252"))
    assert np.array_equal(concatenate_samples(read_events(path)), np.hstack([clean, clean]))


def test_empty_lvm_cell_yields_gap(tmp_path):
    write_lvm(path := tmp_path / "a.lvm")
    lines = path.read_text().splitlines()
    lines[110] = "\t0,1\t\t0,3"
    path.write_text("\n".join(lines))
    (gap,) = [event for event in read_events(path) if isinstance(event, Gap)]
    assert "data row 100" in gap.reason


def test_capture_channels_are_selected_by_name(tmp_path):
    events = read_events(
        save_wav(tmp_path / "a.wav", SIGNAL), channels={"x": 2, "y": 3, "z": "*_DE"}
    )
    assert np.array_equal(concatenate_samples(events), SIGNAL)
