"""Files exported by instruments, loggers and spreadsheets are read correctly or rejected."""

import json
import struct
from datetime import datetime, timedelta

import h5py
import numpy as np
import pyarrow
import pyarrow.parquet
import pytest
import scipy.io
import soundfile
from nptdms import ChannelObject, TdmsWriter

from drivers.replay import ReplayConfig, ReplaySource
from drivers.source import Block, Gap, SourceBinding, SourceError
from edge.cli.inspect import inspect_recording
from tests.support import DATA_DIRECTORY, requires_data

RATE_HZ, SAMPLE_COUNT = 1600, 3200
TIMES_S = np.arange(SAMPLE_COUNT) / RATE_HZ
SIGNAL = np.round(0.5 * np.sin(2 * np.pi * 317 * TIMES_S), 4)
OTHER_SIGNAL = np.roll(SIGNAL, 2)
START_TIME = datetime(2025, 6, 17, 23, 59, 59)
START_TIME_S = 1750204799


def write_table(path, header, *columns, delimiter=","):
    """Write a delimited text file from a header and columns."""
    rows = (delimiter.join(map(str, cells)) for cells in zip(*columns, strict=True))
    path.write_text("\n".join([header, *rows, ""]))


def format_timestamps(time_format, times_s=TIMES_S):
    """Return `times_s`, relative to `START_TIME`, as formatted timestamps."""
    return [(START_TIME + timedelta(seconds=time_s)).strftime(time_format) for time_s in times_s]


def write_tdms(path, *segments):
    """Write a TDMS file. Each segment maps a channel name to its samples and properties."""
    with TdmsWriter(path) as writer:
        for segment in segments:
            writer.write_segment(
                [
                    ChannelObject("log", name, *data_and_properties)
                    for name, data_and_properties in segment.items()
                ]
            )


def make_waveform_properties(offset_s=0, rate_hz=RATE_HZ, **properties):
    """Return the TDMS waveform properties of a channel that starts after `offset_s`."""
    start_time = np.datetime64(START_TIME + timedelta(seconds=offset_s))
    return {
        "wf_increment": 1 / rate_hz,
        "wf_start_time": start_time,
        "unit_string": "g",
        **properties,
    }


def make_wav_writer(size_bytes, **options):
    """Return a function that writes a WAV file whose header declares `size_bytes` of data."""

    def write_file(path):
        soundfile.write(path, SIGNAL, RATE_HZ, "FLOAT", format="WAV", **options)
        content = bytearray(path.read_bytes())
        size_format = ">I" if options else "<I"
        struct.pack_into(size_format, content, content.index(b"data") + 4, size_bytes)
        struct.pack_into(size_format, content, 4, min(size_bytes + 72, 2**32 - 1))
        path.write_bytes(content)

    return write_file


def write_unterminated_tdms(path):
    """Write a TDMS file whose last segment has no length, as after a crash."""
    write_tdms(path, {"x": (SIGNAL[:1600], make_waveform_properties())}, {"x": (SIGNAL[1600:], {})})
    content = bytearray(path.read_bytes())
    struct.pack_into("<q", content, content.rindex(b"TDSm") + 12, -1)
    path.write_bytes(content)


def write_hdf5(path, **attributes):
    with h5py.File(path, "w") as file:
        file["run/x"] = SIGNAL
        file["run/x"].attrs.update({"sample_rate": RATE_HZ, "units": "g"} | attributes)


def make_mat_writer(version="5", **variables):
    return lambda path: scipy.io.savemat(path, variables, appendmat=False, format=version)


def make_cell_array(*items):
    """Return an object array that SciPy saves as a MATLAB cell array."""
    array = np.empty(len(items), object)
    array[:] = items
    return array


def read_events(path, **settings):
    config = ReplayConfig(
        type="replay", files=path, g_per_unit=1, sensitivity_mv_per_g=1000, **settings
    )
    return list(ReplaySource(SourceBinding("m", config)).read_events())


def inspect_file(path, capsys):
    inspect_recording(path, as_json=True)
    return json.loads(capsys.readouterr().out)


BATCHED_TIMES_S = TIMES_S // 0.04 * 0.04 + np.random.default_rng(0).uniform(0, 0.002, SAMPLE_COUNT)
EXPORT_WRITERS = {
    "times in ms": lambda p: write_table(p, "timestamp,x", 1000 * TIMES_S, SIGNAL),
    "epoch in µs": lambda p: write_table(
        p, "time,x", START_TIME_S * 10**6 + 625 * np.arange(SAMPLE_COUNT), SIGNAL
    ),
    "past midnight": lambda p: write_table(
        p, "time;x", format_timestamps("%H:%M:%S.%f"), SIGNAL, delimiter=";"
    ),
    "12-hour timestamps": lambda p: write_table(
        p,
        "Sample,Date/Time,x",
        range(SAMPLE_COUNT),
        format_timestamps("%m/%d/%Y %I:%M:%S.%f %p"),
        SIGNAL,
    ),
    "two time columns": lambda p: write_table(
        p,
        "Time,Chip time,x",
        format_timestamps("%T.%f", BATCHED_TIMES_S),
        format_timestamps("%d.%m.%Y %T.%f"),
        SIGNAL,
    ),
    "1 s resolution": lambda p: write_table(
        p, "Scan rate: 1600\ntime,x", format_timestamps("%F %T"), SIGNAL
    ),
    "interval in header": lambda p: write_table(p, "Sample interval,0.625 ms\nx", SIGNAL),
    "units in cells": lambda p: write_table(
        p, "t,x", TIMES_S, (f"{1000 * x:.1f} mg" for x in SIGNAL)
    ),
    "range in column header": lambda p: write_table(p, "t,x (±16 g)", TIMES_S, SIGNAL),
    "non-vibration columns": lambda p: write_table(
        p,
        "t,Motor speed,x,Temp (°C),|a| total",
        TIMES_S,
        OTHER_SIGNAL,
        SIGNAL,
        OTHER_SIGNAL,
        OTHER_SIGNAL,
    ),
    "spreadsheet serial dates": lambda p: write_table(
        p, "Time,x", 25_569 + (START_TIME_S + TIMES_S) / 86_400, SIGNAL
    ),
    "three header rows": lambda p: write_table(
        p,
        "t,RECORD,x,BattV\ns,RN,g,Volts\n,,Smp,Smp",
        TIMES_S,
        range(SAMPLE_COUNT),
        SIGNAL,
        OTHER_SIGNAL,
    ),
    "wrapping sample counter": lambda p: write_table(
        p, "Sample rate: 1,600 Hz\nn,x", np.arange(SAMPLE_COUNT) % 256, SIGNAL
    ),
    "stale WAV size": make_wav_writer(4000),
    "zero WAV size": make_wav_writer(0),
    "zero WAV size, big-endian": make_wav_writer(0, endian="BIG"),
    "placeholder WAV size": make_wav_writer(2**31),
    "unterminated TDMS": write_unterminated_tdms,
    "initial TDMS increment of 1": lambda p: write_tdms(
        p,
        {"x": (SIGNAL[:8], {"wf_increment": 1.0})},
        {"x": (SIGNAL[8:], make_waveform_properties())},
    ),
    "timestamped TDMS segments": lambda p: write_tdms(
        p, *({"x": (SIGNAL[n * 1600 :][:1600], make_waveform_properties(n))} for n in (0, 1))
    ),
    "low-rate TDMS channel": lambda p: write_tdms(
        p,
        {
            "rms": (OTHER_SIGNAL[:20], make_waveform_properties(0, 10)),
            "x": (SIGNAL, make_waveform_properties()),
        },
    ),
    "MAT version 4": make_mat_writer("4", x=SIGNAL, dt=1 / RATE_HZ),
    "MAT cell array": make_mat_writer(data=make_cell_array(SIGNAL, "pump"), fs=RATE_HZ),
    "MAT rate is shaft speed": make_mat_writer(rig={"rate": 1500, "sr": RATE_HZ, "x": SIGNAL}),
    "named structs": make_mat_writer(
        X={"Data": TIMES_S},
        Y=make_cell_array({"Name": "torque", "Data": OTHER_SIGNAL}, {"Name": "x", "Data": SIGNAL}),
    ),
    "hdf5": write_hdf5,
    "parquet": lambda p: pyarrow.parquet.write_table(
        pyarrow.table(
            {
                "at": [START_TIME + timedelta(seconds=s) for s in TIMES_S],
                "x [g]": SIGNAL,
                "site": ["a"] * SAMPLE_COUNT,
            }
        ),
        p,
    ),
}
DATED_EXPORTS = {
    "epoch in µs",
    "12-hour timestamps",
    "two time columns",
    "1 s resolution",
    "spreadsheet serial dates",
    "unterminated TDMS",
    "initial TDMS increment of 1",
    "timestamped TDMS segments",
    "low-rate TDMS channel",
    "parquet",
}


@pytest.mark.parametrize("kind", EXPORT_WRITERS)
def test_export_is_read_completely_with_default_settings(kind, tmp_path):
    EXPORT_WRITERS[kind](tmp_path / "file")
    stream_start, *blocks = read_events(tmp_path / "file")
    assert stream_start.rate_hz == RATE_HZ
    assert stream_start.time_s == (
        pytest.approx(START_TIME_S, abs=0.001) if kind in DATED_EXPORTS else None
    )
    assert [event for event in blocks if not isinstance(event, Block)] == []
    np.testing.assert_allclose(np.hstack([block.samples for block in blocks]), [SIGNAL], atol=1e-6)


@pytest.mark.parametrize(
    ("write", "cause"),
    [
        (lambda p: write_table(p, "time,x", BATCHED_TIMES_S, SIGNAL), "too coarse or uneven"),
        (
            lambda p: write_table(p, "time,x", range(SAMPLE_COUNT), SIGNAL),
            "in seconds it gives only 1 Hz",
        ),
        (
            lambda p: write_table(p, "Sample rate: 2000 Hz\nt,x", TIMES_S, SIGNAL),
            "states a rate of 2000",
        ),
        (make_mat_writer(x=SIGNAL, fs=24.9), "may be a shaft's speed"),
        (make_mat_writer(x=SIGNAL, fs=1494), None),
    ],
)
def test_configured_rate_resolves_ambiguous_sample_rate(write, cause, tmp_path):
    write(path := tmp_path / "file")
    settings = {"sample_rate_hz": RATE_HZ, "force_rate": not cause}
    with pytest.raises(
        SourceError, match=f"{cause}.*source.sample_rate_hz" if cause else "force_rate"
    ):
        read_events(path, sample_rate_hz=None if cause else RATE_HZ)
    stream_start, *blocks = read_events(path, **settings)
    assert (stream_start.rate_hz, sum(block.samples.size for block in blocks)) == (
        RATE_HZ,
        SAMPLE_COUNT,
    )


@pytest.mark.parametrize(
    ("write", "duration_s"),
    [
        (
            lambda p: write_tdms(
                p,
                {"x": (SIGNAL, make_waveform_properties())},
                {"x": (SIGNAL, make_waveform_properties(3602))},
            ),
            3600,
        ),
        (
            lambda p: write_table(
                p,
                f"Start time: {START_TIME}\nFs: 1600\nSample,x",
                np.arange(SAMPLE_COUNT) + 800 * (TIMES_S > 1),
                SIGNAL,
            ),
            0.5,
        ),
        (
            lambda p: write_table(
                p,
                "Fs: 1600\ntime,x",
                format_timestamps("%F %T.%f", BATCHED_TIMES_S + 60 * (TIMES_S > 1)),
                SIGNAL,
            ),
            60,
        ),
    ],
)
def test_pause_yields_gap_and_preserves_start_time(write, duration_s, tmp_path):
    write(tmp_path / "file")
    stream_start, *events = read_events(tmp_path / "file")
    assert stream_start.time_s == pytest.approx(START_TIME_S, abs=0.01)
    assert [e.duration_s for e in events if isinstance(e, Gap)] == [
        pytest.approx(duration_s, abs=0.1)
    ]


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (
            lambda p: write_table(
                p, "t,id,x", TIMES_S.repeat(2), ["a", "b"] * SAMPLE_COUNT, SIGNAL.repeat(2)
            ),
            "several sensors",
        ),
        (lambda p: write_table(p, "t,sensor,x", TIMES_S, [1, 2] * 1600, SIGNAL), "several sensors"),
        (
            lambda p: write_tdms(
                p,
                {"x": (SIGNAL, make_waveform_properties())},
                {"x": (SIGNAL, make_waveform_properties(0, 800))},
            ),
            "changes its rate",
        ),
        (
            lambda p: write_tdms(
                p,
                {
                    "x": (SIGNAL, make_waveform_properties()),
                    "y": (SIGNAL, make_waveform_properties(3)),
                },
            ),
            "start 3 s apart",
        ),
        (
            lambda p: write_table(p, "t1 (s),a,t2 (s),b", TIMES_S, SIGNAL, 2 * TIMES_S, SIGNAL),
            "800 and 1600 Hz",
        ),
        (
            lambda p: write_tdms(
                p,
                {"x": (SIGNAL, make_waveform_properties())},
                {"x": (SIGNAL, make_waveform_properties(2, unit_string="mg"))},
            ),
            "changes the unit",
        ),
        (lambda p: write_hdf5(p, MATLAB_object_decode=3), "writetable"),
        (lambda p: p.write_bytes(b"PK\x03\x04" + bytes(26) + b"[Content_Types].xml"), "as CSV"),
    ],
)
def test_inconsistent_or_unsupported_export_raises_source_error(write, message, tmp_path):
    write(tmp_path / "file")
    with pytest.raises(SourceError, match=message):
        read_events(tmp_path / "file")


def test_inspect_reports_every_column(tmp_path, capsys):
    norm = np.sqrt(2 * SIGNAL**2 + OTHER_SIGNAL**2)
    header = "t,state,DE (H),DE (V),DE (A),w,load"
    write_table(
        path := tmp_path / "a",
        header,
        TIMES_S,
        ["ok"] * SAMPLE_COUNT,
        SIGNAL,
        SIGNAL,
        OTHER_SIGNAL,
        norm,
        OTHER_SIGNAL,
    )
    summary = inspect_file(path, capsys)
    assert [(c["name"], c["unit"]) for c in summary["channels"][:3]] == [
        (f"DE ({d})", None) for d in "HVA"
    ]
    assert [note.split()[1] for note in summary["notes"]] == ["1", "2", "6", "7"]
    inspect_recording(path, as_json=False)
    assert '{"DE_H": 3, "DE_V": 4, "DE_A": 5}' in capsys.readouterr().out


def test_unsupported_tdms_scale_is_reported_as_unscaled(tmp_path, capsys):
    scale = {"NI_Number_Of_Scales": 1, "NI_Scale[0]_Scale_Type": "Reciprocal"}
    write_tdms(path := tmp_path / "a", {"x": (SIGNAL, make_waveform_properties(**scale))})
    summary = inspect_file(path, capsys)
    assert (summary["channels"][0]["unit"], summary["notes"]) == (
        "unscaled",
        ["x has a scale that npTDMS cannot apply"],
    )


EXPORTS_DIRECTORY = DATA_DIRECTORY / "formats" / "exports"
EXPECTED_SUMMARIES = (
    json.loads((EXPORTS_DIRECTORY / "expected.json").read_text())
    if EXPORTS_DIRECTORY.is_dir()
    else {"absent": {}}
)
EXPECTED_ERRORS = {
    "long_format.csv": "several sensors",
    "tdms_increment_changes.tdms": "changes its rate",
    "book.xlsx": "as CSV",
}
FILES_WITHOUT_RATE = ("lvm_no_x_51200.lvm", "hust_fs_is_shaft.mat", "mcc5.csv")


@requires_data
@pytest.mark.parametrize("name", EXPECTED_SUMMARIES)
def test_inspect_matches_expected_summary_of_third_party_export(name, capsys):
    expected = EXPECTED_SUMMARIES[name]
    if name in EXPECTED_ERRORS:
        with pytest.raises(SourceError, match=EXPECTED_ERRORS[name]):
            inspect_recording(EXPORTS_DIRECTORY / name, as_json=True)
        return
    summary = inspect_file(EXPORTS_DIRECTORY / name, capsys)
    excluded_columns = [note.split()[1] for note in summary["notes"] if "is excluded" in note]
    first_channel = next(
        channel for channel in summary["channels"] if str(channel["column"]) not in excluded_columns
    )
    assert summary["sample_rate_hz"] == (
        None if name in FILES_WITHOUT_RATE else expected["sample_rate_hz"]
    )
    assert (len(summary["channels"]), summary["gaps"]) == (
        expected["channels"],
        expected.get("gaps", 0),
    )
    assert (first_channel["samples"], first_channel["rms"]) == (
        expected["samples"],
        pytest.approx(expected["first_rms"], rel=1e-3),
    )
    assert (first_channel["unit"] or "").replace("Volt", "V") == (expected["unit"] or "")
    assert (summary["time"] or "").startswith(expected.get("start", "").removesuffix("Z"))
