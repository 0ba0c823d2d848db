"""Delimited text files: separators, encodings, headers and time columns."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from drivers.readers import delimited
from drivers.readers.dispatch import open_recording
from drivers.source import Gap, SourceError

VALUES = np.random.default_rng(0).normal(size=(300, 2)).round(4)
ROWS = [f"{n / 1000:.3f},{a},{b}" for n, (a, b) in enumerate(VALUES)]
VALID_CSV = "\n".join(["time,a,b", *ROWS, ""])


def read_text_file(directory, content):
    """Write `content` to a file, and return its reader, samples (rows, channels) and gaps."""
    (path := directory / "a.txt").write_bytes(
        content if isinstance(content, bytes) else content.encode()
    )
    with open_recording(path) as reader:
        parts = list(reader.read(reader.channels))
    samples = np.hstack([part for part in parts if not isinstance(part, Gap)]).T
    return reader, samples, [part for part in parts if isinstance(part, Gap)]


@settings(max_examples=250)
@given(
    delimiter=st.sampled_from([",", ";", "\t", " ", "   ", ", "]),
    decimal=st.sampled_from(".,"),
    line_end=st.sampled_from(["\n", "\r\n", "\r"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    title=st.sampled_from(
        [[], ["Pump 3 at 20 °C"], ["Report", "", "Operator,Müller", "Blocks,4"], ["2026"]]
    ),
    header=st.sampled_from(
        [["time,a,b"], ["Time [s],a [m/s²],b [m/s²]"], ["time,a,b", "s,g,g"], []]
    ),
    trailing=st.booleans(),
    empty_row=st.sampled_from([None, "", ",,"]),
    last_line_end=st.booleans(),
)
def test_samples_are_independent_of_text_dialect(
    tmp_path,
    delimiter,
    decimal,
    line_end,
    encoding,
    title,
    header,
    trailing,
    empty_row,
    last_line_end,
):
    decimal = "." if "," in delimiter else decimal
    rows = ROWS if empty_row is None else [*ROWS[:100], empty_row, *ROWS[100:], empty_row]
    table = [
        row.replace(",", delimiter).replace(".", decimal) + delimiter * trailing
        for row in (*header, *rows)
    ]
    text = line_end.join([*title, *table]) + line_end * last_line_end
    reader, samples, gaps = read_text_file(tmp_path, text.encode(encoding))
    assert np.array_equal(samples, VALUES)
    assert not gaps
    assert [channel.rate_hz for channel in reader.channels] == [1000, 1000]
    assert [channel.name for channel in reader.channels] == (["a", "b"] if header else [None, None])


@pytest.mark.parametrize("row", [0, 1, 150, 299])
@pytest.mark.parametrize(
    "row_template",
    ["{t},,0.5", "{t},0.5,", "{t},oops,0.5", "{t},NaN,0.5", "{t},0.5", "{t},0.5,0.5,0.5"],
)
def test_invalid_cell_yields_gap_of_one_sample(tmp_path, row, row_template):
    rows = [row_template.format(t=row / 1000) if n == row else text for n, text in enumerate(ROWS)]
    _, samples, gaps = read_text_file(tmp_path, "\n".join(["time,a,b", *rows, ""]))
    assert np.array_equal(samples, np.delete(VALUES, row, axis=0))
    assert [(gap.reason, gap.lost_samples) for gap in gaps] == [
        (f"an empty or bad cell in data row {row + 1}", 1)
    ]


def test_missing_row_yields_gap(tmp_path):
    _, _, (gap,) = read_text_file(tmp_path, VALID_CSV.replace(ROWS[40] + "\n", ""))
    assert gap.duration_s == pytest.approx(0.001)


@pytest.mark.parametrize("time_format", ["%.4f", "%.5f", "%.6f", "%.6g", "%.9e"])
@pytest.mark.parametrize("rate_hz", [20_480, 66_667])
def test_rounded_time_column_yields_no_gaps(tmp_path, time_format, rate_hz):
    times_s = 9.5 + np.arange(rate_hz) / rate_hz
    reader, _, gaps = read_text_file(
        tmp_path, "t,a\n" + "".join(f"{time_format % t},0.5\n" for t in times_s)
    )
    assert reader.channels[0].rate_hz == pytest.approx(rate_hz, rel=5e-4)
    assert not gaps


def test_timestamps_determine_sample_rate_and_start_time(tmp_path):
    reader, samples, gaps = read_text_file(
        tmp_path, "stamp;a\n" + "".join(f"2026-03-01 10:00:00.{n:03};1.5\n" for n in range(900))
    )
    assert (reader.channels[0].rate_hz, reader.time_s, len(samples), gaps) == (
        1000,
        1772359200,
        900,
        [],
    )


def test_empty_last_column_is_ignored(tmp_path):
    reader, _, gaps = read_text_file(tmp_path, "a [m/s2],b [g]\n0.5,\n1.5,\n")
    assert ([(c.name, c.unit) for c in reader.channels], gaps) == ([("a", "m/s2")], [])


def test_samples_are_independent_of_chunk_boundaries(tmp_path, monkeypatch):
    monkeypatch.setattr(delimited, "CHUNK_BYTES", 101)
    assert np.array_equal(read_text_file(tmp_path, VALID_CSV.replace("\n", "\r\n"))[1], VALUES)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a\n0,5\n-0,25\n1,05\n", [[0.5], [-0.25], [1.05]]),
        ("a,b\n1,5\n2,25\n", [[1, 5], [2, 25]]),
        ("0,1\n0.5,1.5\n2.5,3.5\n", [[0.5, 1.5], [2.5, 3.5]]),
        ('"a","b"\n"0,5","1,5"\n"2,5","3,5"\n', [[0.5, 1.5], [2.5, 3.5]]),
    ],
)
def test_unambiguous_commas_are_parsed(tmp_path, text, expected):
    assert read_text_file(tmp_path, text)[1].tolist() == expected


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("1,5\n2,25\n3,75\n", "one number or two"),
        ("0,05,1,25\n-0,5,2,75\n", "both between columns and in numbers"),
        ("0.5;1,5\n0.7;2,5\n", "one decimal separator"),
        ("a,b\n(0.5),1.5\n0.7,2.5\n", "with a leading minus"),
        ("a\tb\n-1,189\t945\n12\t2,004\n", "without thousands separators"),
        ("Dear all,\nthe pump is loud.\n", "not in a known format"),
        (VALID_CSV[:-9].rpartition(",")[0], "cut off"),
    ],
)
def test_ambiguous_text_raises_source_error(tmp_path, text, cause):
    with pytest.raises(SourceError, match=f"a.txt.*{cause}"):
        read_text_file(tmp_path, text)


def test_step_near_time_resolution_yields_no_gaps(tmp_path):
    rows = "".join(f"{n / 9600:.4f},0.5\n" for n in range(9600))
    reader, _, gaps = read_text_file(tmp_path, f"t,a\n{rows}")
    assert (reader.channels[0].rate_hz, gaps) == (pytest.approx(9600, rel=2e-4), [])


def test_low_precision_time_column_yields_no_rate(tmp_path):
    reader, _, gaps = read_text_file(
        tmp_path, "t,a\n" + "".join(f"{n / 12_000:.2E},0.5\n" for n in range(60_000))
    )
    assert (reader.channels[0].rate_hz, gaps) == (None, [])
    assert "too coarse" in reader.rate_warning


@pytest.mark.parametrize(
    "line", ["Sample rate: 25600 samples/s", "Sample Rate (S/s),25600", '"Fs","25600.000"']
)
def test_sample_rate_is_parsed_from_header(line, tmp_path):
    reader, _, _ = read_text_file(tmp_path, f"{line}\na,b,c\n" + "0.5,1.5,2.5\n" * 9)
    assert reader.channels[0].rate_hz == 25_600
