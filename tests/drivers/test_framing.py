"""Sample formats and framing of a stream: lost bytes become gaps, and real changes do not."""

import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import soundfile

from drivers.framing.decoder import FrameDecoder, FramingError
from drivers.sample_format import SampleFormat
from drivers.source import StreamStart
from tests.drivers.test_streams import (
    STREAM_SETTINGS,
    collect_events_until,
    concatenate_samples,
    get_outage_reasons,
    make_stream_config,
)
from tests.support import DATA_DIRECTORY, requires_data, run_cli, write_config

RATE_HZ = 4000
FORMATS = ["s16le", "s24be", "s32le", "f32le", "f64le", "be:s20/32>>4", "le:s12/16>>4", "le:u12/16"]


def encode_samples(samples, text):
    """Return `samples` (full scale 1.0) as raw bytes whose padding bits are zero."""
    layout = SampleFormat.from_text(text)
    if layout.kind == "f":
        return samples.astype(f"<f{layout.size_bytes}").tobytes()
    half_range = 2 ** (layout.value_bits - 1)
    counts = np.clip(np.round(samples * half_range), -half_range, half_range - 1).astype(np.int64)
    words = (counts + half_range * (layout.kind == "u")) % (2 * half_range) << layout.shift_bits
    octets = words.ravel().astype("<u8").view("u1").reshape(-1, 8)[:, : layout.size_bytes]
    return (octets[:, ::-1] if layout.is_big_endian else octets).tobytes()


def make_decoder(text, column_count, rate_hz=RATE_HZ, can_restart=False):
    layout = SampleFormat.from_text(text)
    return FrameDecoder(layout, column_count, rate_hz, range(column_count), can_restart)


def decode_stream(decoder, data):
    """Return the samples and the errors of one stream, up to its end or a restart."""
    decoder.start_stream()
    parts, errors = [], []
    for part in decoder.push_bytes(data):
        (errors if isinstance(part, FramingError) else parts).append(part)
    parts += decoder.flush_frames()
    return np.vstack(parts) if parts else np.empty((0, 0)), errors


def generate_vibration(levels=(0.01, 0.02, 0.01), offsets=(0, 0, 1 / 16), duration_s=4):
    time_s = np.arange(duration_s * RATE_HZ)[:, None] / RATE_HZ
    noise = np.random.default_rng(0).normal(0, 0.3, (len(time_s), len(levels)))
    return (np.sin(2 * np.pi * 24.7 * time_s) + noise) * levels + np.array(offsets)


def assert_loss_becomes_gap(samples, text, lost_byte_count, loss_index, rate_hz=RATE_HZ):
    """Assert that only frames of the intact stream are decoded, up to and including the last."""
    data, column_count = encode_samples(samples, text), samples.shape[1]
    expected, errors = decode_stream(make_decoder(text, column_count, rate_hz), data)
    assert (len(expected), errors) == (len(samples), [])
    position = loss_index * len(data) // len(samples)
    damaged = data[:position] + data[position + lost_byte_count :]
    actual, errors = decode_stream(make_decoder(text, column_count, rate_hz), damaged)
    assert errors
    assert len(actual) > len(expected) - 0.7 * rate_hz
    prefix_length = (actual != expected[: len(actual)]).any(axis=1).argmax()
    np.testing.assert_equal(actual[prefix_length:], expected[prefix_length - len(actual) :])


@pytest.mark.parametrize(
    ("text", "data", "expected"),
    [
        ("be:s20/32>>4", "ab80000f 00400000 00fffff0", [-1, 0.5, -(2**-19)]),
        ("le:s12/16>>4", "0f80 0040", [-1, 0.5]),
        ("le:S16/16X3>>0", "0080 0040", [-1, 0.5]),
        ("be:u12/16", "f000 0c00", [-1, 0.5]),
        ("le:s48/64>>2", "0000000000000200", [-1]),
        ("be:f32/32>>0", "3f000000", [0.5]),
        ("u8", "00 c0", [-1, 0.5]),
        ("s24le", "000080 000040", [-1, 0.5]),
    ],
)
def test_format_decodes_known_words(text, data, expected):
    layout = SampleFormat.from_text(text)
    assert layout.decode_words(layout.unpack_words(bytes.fromhex(data))).tolist() == expected


@pytest.mark.parametrize("text", ["s17le", "be:s20/16", "be:s20/32>>13", "le:s9/9", "le:f16/32"])
def test_invalid_format_is_rejected(text):
    with pytest.raises(ValueError, match=text):
        make_stream_config(stdin=True, format=text)


@pytest.mark.parametrize("text", FORMATS)
@pytest.mark.parametrize("loss_index", [7690, 8000, 8445])
def test_lost_byte_or_sample_becomes_gap_and_resynchronizes(text, loss_index):
    for lost_byte_count in (1, SampleFormat.from_text(text).size_bytes):
        assert_loss_becomes_gap(generate_vibration(), text, lost_byte_count, loss_index)


@pytest.mark.parametrize("offset", [0, 0.003, 1 / 16])
@pytest.mark.parametrize("level", [0.0002, 0.002, 0.05])
def test_lost_byte_is_detected_at_any_signal_level(level, offset):
    assert_loss_becomes_gap(generate_vibration([level], [offset]), "s16le", 1, 8000)


def test_lost_sample_is_detected_without_dc_offsets():
    assert_loss_becomes_gap(generate_vibration([0.01, 0.02], [0, 0]), "s16le", 2, 8000)


def test_lost_sample_is_detected_during_start():
    samples = generate_vibration(offsets=(0, 0, 0)) * np.geomspace(0.02, 2, 4 * RATE_HZ)[:, None]
    assert_loss_becomes_gap(samples + np.array([0, 0, 1 / 16]), "s16le", 2, 8000)


@pytest.mark.parametrize("text", ["s16le", "s32le", "f32le"])
def test_stream_that_starts_misaligned_yields_no_samples(text):
    data = encode_samples(generate_vibration([0.002], [0]), text)[1:]
    samples, errors = decode_stream(make_decoder(text, 1), data)
    assert (samples.size, errors[0].requires_restart) == (0, True)


def test_loss_just_before_end_of_stream_yields_no_misframed_samples():
    data = encode_samples(generate_vibration([0.002], [0]), "s16le")
    samples, _ = decode_stream(make_decoder("s16le", 1), data[:-41] + data[-40:])
    assert np.abs(samples).max() < 0.005


def test_column_change_that_persists_after_restart_is_accepted():
    samples, decoder = generate_vibration(), make_decoder("s16le", 3, can_restart=True)
    remounted = encode_samples(np.roll(samples, 1, axis=1), "s16le")
    _, errors = decode_stream(decoder, encode_samples(samples, "s16le") + remounted)
    assert errors[0].requires_restart
    decoded, errors = decode_stream(decoder, remounted)
    assert (encode_samples(decoded, "s16le"), errors) == (remounted, [])


@pytest.mark.parametrize(
    ("true_text", "configured_text"),
    [
        ("le:s12/16>>0", "s16le"),
        ("le:s24/32>>0", "s32le"),
        ("be:s20/32>>4", "s32be"),
        ("le:u16/16>>0", "s16le"),
    ],
)
def test_wrapped_samples_are_refused_with_expected_format(true_text, configured_text):
    data = encode_samples(generate_vibration(), true_text)
    samples, errors = decode_stream(make_decoder(configured_text, 3), data)
    assert samples.size == 0
    assert errors[0].reason.endswith(f"expected {true_text}")


def test_hardware_check_fails_for_samples_without_sign_extension(tmp_path):
    (tmp_path / "raw").write_bytes(encode_samples(generate_vibration(), "be:s20/32>>4"))
    source = STREAM_SETTINGS | {"command": ["cat", "raw"], "format": "s32be", "channels": {"x": 1}}
    config = write_config(tmp_path, {"name": "m", "source": source | {"channel_count": 3}})
    assert "expected be:s20/32>>4" in run_cli("check", config, "--hardware", status=2).stderr


@pytest.mark.parametrize("lost_byte_count", [1, 2])
@pytest.mark.parametrize("input_key", ["command", "fifo"])
def test_source_reports_outage_and_recovers(input_key, lost_byte_count, tmp_path, monkeypatch):
    monkeypatch.setattr("drivers.stream.RESTART_DELAY_S", 0)
    data = encode_samples(generate_vibration([0.001, 0.001], [0, 1 / 16], 1), "s16le")
    data = data[:8000] + data[8000 + lost_byte_count :]
    path = tmp_path / "raw"
    with ThreadPoolExecutor() as executor:
        if input_key == "fifo":
            os.mkfifo(path)
            executor.submit(path.write_bytes, data)
            events = collect_events_until(
                lambda events: len(get_outage_reasons(events)) == 2, make_stream_config(fifo=path)
            )
            assert concatenate_samples(events).shape[1] > 3000
        else:
            path.write_bytes(data)
            events = collect_events_until(
                lambda events: sum(isinstance(event, StreamStart) for event in events) == 2,
                make_stream_config(command=["cat", str(path)]),
            )
    assert f"lost {lost_byte_count} of 4 bytes" in get_outage_reasons(events)[0]
    assert np.abs(concatenate_samples(events) - [[1], [0]]).max() < 0.05


def read_normalized_recording(name):
    samples, rate_hz = soundfile.read(DATA_DIRECTORY / "rigs" / name, frames=40_000, always_2d=True)
    return samples / np.abs(samples).max(), rate_hz


RECORDINGS = [
    "adi/1800_HOR_GS_BaLo_WA_00lb.flac",
    "cwru_fan/OR007_294_0.flac",
    "gear0/sensor1.flac",
]


@requires_data
@pytest.mark.parametrize("name", RECORDINGS)
@pytest.mark.parametrize("lost_byte_count", [1, 2])
def test_loss_in_real_recording_becomes_gap(name, lost_byte_count):
    samples, rate_hz = read_normalized_recording(name)
    assert_loss_becomes_gap(samples / 10, "s16le", lost_byte_count, len(samples) // 2, rate_hz)


@requires_data
@pytest.mark.parametrize("name", [*RECORDINGS, "jnu/ob1000_1.flac"])
@pytest.mark.parametrize("text", ["s16le", "be:s20/32>>4", "f32le"])
def test_starts_stops_and_clipped_impacts_are_not_misframing(name, text):
    samples, rate_hz = read_normalized_recording(name)
    gains = [0, 0.5, 0.5 / 256, 0.5, 30, 0.001, np.linspace(0, 2, len(samples))[:, None], 0]
    series = np.vstack([(samples - samples.mean(axis=0)) * gain for gain in gains])
    series += np.random.default_rng(0).normal(0, 1e-4, series.shape)
    decoder = make_decoder(text, series.shape[1], rate_hz)
    decoded, errors = decode_stream(decoder, encode_samples(series, text))
    assert (len(decoded), errors) == (len(series), [])
