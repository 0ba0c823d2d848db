"""Tests that segments, windows and results do not depend on a stream's block boundaries."""

from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from drivers.source import Block, Gap
from edge.acquisition.segments import split_into_segments
from edge.pipeline.model_input import ModelInputConverter
from edge.pipeline.ring_buffer import RingBuffer
from edge.system.errors import UserError
from tests.support import (
    RATE_HZ,
    filter_messages,
    make_demo_machine,
    make_stream_start,
    simulate_samples,
)
from tests.support.pipeline import make_events, run_pipeline


def generate_ramp(channel_count, sample_count, first_value=0):
    """Return a ramp of shape (channel_count, sample_count) in which every value is unique."""
    return (first_value + np.arange(sample_count) + np.arange(channel_count)[:, None] / 8).astype(
        np.float32
    )


def split_into_blocks(samples, split_indices):
    """Split `samples` along the time axis at `split_indices`, modulo the sample count."""
    boundaries = sorted(
        {0, samples.shape[1], *(split_index % samples.shape[1] for split_index in split_indices)}
    )
    return [samples[:, begin:end] for begin, end in pairwise(boundaries)]


split_index_lists = st.lists(st.integers(0, 10**6), max_size=30)


@given(
    st.integers(1, 4),
    st.integers(1, 2100),
    st.integers(1, 2600),
    st.lists(split_index_lists, min_size=1, max_size=3),
)
def test_windows_are_independent_of_block_boundaries_and_never_span_gaps(
    channel_count, length, hop, streams
):
    streams = [
        (generate_ramp(channel_count, 6000, 10_000 * index), indices)
        for index, indices in enumerate(streams)
    ]
    max_block_size = max(
        block.shape[1]
        for samples, indices in streams
        for block in split_into_blocks(samples, indices)
    )
    ring = RingBuffer(channel_count, length, hop, max_block_size)
    for samples, split_indices in streams:
        ring.clear()
        windows = np.concatenate(
            [ring.push_block(block).copy() for block in split_into_blocks(samples, split_indices)]
        )
        expected = [
            samples[:, offset : offset + length] for offset in range(0, 6000 - length + 1, hop)
        ]
        assert np.array_equal(windows, expected)


@given(
    st.sampled_from([20_480, 66_667, 66_666.7, 3437.5]), st.integers(1, 200_000), split_index_lists
)
def test_segments_are_independent_of_block_boundaries(rate_hz, sample_count, split_indices):
    samples = generate_ramp(3, sample_count)
    events = [
        make_stream_start(rate_hz, tuple("xyz")),
        *map(Block, split_into_blocks(samples, split_indices)),
    ]
    segments = list(split_into_segments(events))
    boundaries = [round(index * rate_hz) for index in range(len(segments) + 1)]
    for segment, (begin, end) in zip(segments, pairwise(boundaries), strict=True):
        assert np.array_equal(segment.samples, samples[:, begin:end])
        assert segment.duration_s >= 0.5
    assert sample_count - boundaries[-1] < rate_hz / 2


def test_segment_offset_is_exact_beyond_2_pow_32_samples():
    block = Block(np.broadcast_to(np.float32(0), (1, 1_000_000)))
    *_, last_segment = split_into_segments([make_stream_start(1_000_000, ("x",)), *[block] * 4300])
    assert (last_segment.offset_s, last_segment.is_contiguous) == (4299, True)


def extract_compared_fields(messages):
    return [
        {key: message[key] for key in ("time", "state", "model", "levels")}
        for message in filter_messages(messages, "verdict")
    ]


@pytest.mark.parametrize("rate_hz", [20_480, 66_667])
@settings(max_examples=3)
@given(split_indices=st.lists(st.integers(0, 10**6), min_size=5, max_size=30))
def test_results_are_independent_of_block_size_at_any_sample_rate(rate_hz, split_indices):
    samples = simulate_samples(["ball"], seconds=3, sample_rate_hz=rate_hz)
    start, full_block = make_events(samples, rate_hz)
    expected = extract_compared_fields(run_pipeline(make_demo_machine(), [start, full_block]))
    split_messages = run_pipeline(
        make_demo_machine(), [start, *map(Block, split_into_blocks(samples, split_indices))]
    )
    assert extract_compared_fields(split_messages) == expected
    assert [result["model"]["faults"] for result in expected] == [["ball"]] * 3


def test_gap_gives_unknown_result_and_restarts_windows():
    start, block = make_events(simulate_samples(seconds=2))
    messages = run_pipeline(make_demo_machine(), [start, block, Gap("test gap", 5.0), block])
    assert [
        (result["state"], result["model"]["windows"], result["time"][17:19]) for result in messages
    ] == [
        ("healthy", 37, "00"),
        ("healthy", 41, "01"),
        ("unknown", 0, "02"),
        ("healthy", 37, "07"),
        ("healthy", 41, "08"),
    ]


def test_resampling_preserves_in_band_tone_and_rejects_aliases():
    times_s = np.arange(66_667) / 66_667
    tones = np.sin(2 * np.pi * np.array([[3000], [15_000]]) * times_s).astype(np.float32)
    converter = ModelInputConverter(
        make_stream_start(66_667, ("x", "y")), ["x", "y"], RATE_HZ, 8192
    )
    kept, dropped = converter.convert_samples(tones)[:, :18_000]
    expected = np.sin(2 * np.pi * 3000 * np.arange(18_000) / RATE_HZ)
    assert np.abs(kept - expected)[1000:].max() < 1e-3
    assert np.abs(dropped[1000:]).max() < 1e-3


def test_sample_rate_too_low_for_model_is_rejected():
    with pytest.raises(UserError, match="too low for a model whose band extends to 8192 Hz"):
        ModelInputConverter(make_stream_start(12_000, ("x",)), ["x"], RATE_HZ, 8192)
