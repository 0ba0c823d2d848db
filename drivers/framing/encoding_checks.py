"""Checks that raw words fit their `SampleFormat`. They need no earlier samples."""

from dataclasses import replace

import numpy as np

from drivers.sample_format import SampleFormat

MIN_ALIGNMENT_GAIN_BITS = 2.0  # per sample; a shift by one byte costs up to 8
MAX_FLOAT_EXPONENT = 40  # no unit of acceleration gives magnitudes beyond 2**±40
MAX_CLIPPED_FRACTION = 0.05  # random bytes hit the rails in under 1% of samples
MAX_SIGNAL_RMS = 0.4  # of full scale; random bytes have 0.58
MAX_MID_RANGE_FRACTION = 0.01  # of a wrapped signal, in the middle quarter of its range
MIN_WRAPPED_COUNT = 3  # on each side of the wraparound, so that one glitch is not enough
MIN_UNIFORM_COUNT = 256  # samples; fewer do not determine a distribution


def estimate_offset_costs(words: np.ndarray, sample_format: SampleFormat) -> np.ndarray:
    """Return the bits per sample that encoding needs, shape (byte offsets, blocks).

    `words` has shape (byte offsets, columns, blocks, frames). A wrong offset promotes a noisy low
    byte to the most significant position, so the true offset is the cheapest at any signal level.
    """
    return _estimate_cost_bits(words, sample_format).mean(axis=1)


def is_byte_shifted(words: np.ndarray, costs: np.ndarray, sample_format: SampleFormat) -> bool:
    """Return whether any block of `words` has much lower `costs` at a nonzero byte offset."""
    is_shifted = costs[0] - costs.min(axis=0) > MIN_ALIGNMENT_GAIN_BITS
    if is_shifted.any() and sample_format.kind != "f":
        # The rails 0x7FFF and 0x8000 are small numbers at a wrong offset.
        is_shifted &= ~_is_clipped(words[0], sample_format).any(axis=0)
    return bool(is_shifted.any())


def _estimate_cost_bits(words: np.ndarray, sample_format: SampleFormat) -> np.ndarray:
    """Return the bits per sample that delta coding needs along the last axis."""
    if sample_format.kind == "f":
        values = words.view(f"f{words.itemsize}")
        with np.errstate(invalid="ignore"):
            magnitudes = np.abs(values)
            is_tiny = (magnitudes > 0) & (magnitudes < 2.0**-MAX_FLOAT_EXPONENT)
            is_huge = (magnitudes > 2.0**MAX_FLOAT_EXPONENT) & np.isfinite(values)
        return 8 * (is_tiny | is_huge).mean(axis=-1)
    counts = sample_format.extract_counts(words)
    varying_bits = _find_varying_bits(counts)
    # Constant low bits are the padding of a left-justified value, and cost nothing.
    resolution = np.maximum(varying_bits & -varying_bits, 1)
    costs = np.log2(1 + np.abs(np.diff(counts.astype(np.float32))).mean(axis=-1) / resolution)
    if sample_format.value_bits == sample_format.storage_bits:
        return costs
    # Each varying padding bit costs one bit, unless it is a copy of the sign.
    value_end = sample_format.shift_bits + sample_format.value_bits
    plain = _find_varying_bits(words)
    extended = _find_varying_bits(np.where(counts < 0, ~words, words))
    for bit in range(sample_format.storage_bits):
        if not sample_format.shift_bits <= bit < value_end:
            mask = words.dtype.type(1 << bit)
            costs += (plain & extended & mask) > 0
    return costs


def find_saturated_offsets(words: np.ndarray, sample_format: SampleFormat) -> np.ndarray:
    """Return, for each byte offset, whether saturation makes its comparison meaningless.

    Random bytes resemble any full-scale signal, and a clipped one looks small at a wrong offset.
    """
    if sample_format.kind == "f":
        return np.zeros(len(words), bool)
    columns = words.reshape(*words.shape[:2], -1)
    is_full_scale = sample_format.decode_words(columns).std(axis=-1) > MAX_SIGNAL_RMS
    return is_full_scale.all(axis=1) | _is_clipped(columns[0], sample_format).all()


def measure_resolution(words: np.ndarray, sample_format: SampleFormat) -> np.ndarray:
    """Return the quantization step in counts at each byte offset, or 0 for floats and constants."""
    if sample_format.kind == "f":
        return np.zeros(len(words))
    counts = sample_format.extract_counts(words).reshape(*words.shape[:2], -1)
    varying_bits = np.bitwise_or.reduce(_find_varying_bits(counts), axis=1)
    return varying_bits & -varying_bits


def _find_varying_bits(values: np.ndarray) -> np.ndarray:
    """Return a mask of the bits that are not constant along the last axis."""
    return np.bitwise_or.reduce(values ^ values[..., :1], axis=-1)


def _is_clipped(words: np.ndarray, sample_format: SampleFormat) -> np.ndarray:
    """Return whether the signal along the last axis saturates at its format's limits."""
    samples = sample_format.decode_words(words)
    # The positive rail of a left-justified 12-bit value is the lowest in common use.
    rail = 1 - 2.0 ** (1 - min(12, sample_format.value_bits))
    return (np.abs(samples) >= rail).mean(axis=-1) > MAX_CLIPPED_FRACTION


def is_uniform_noise(words: np.ndarray, sample_format: SampleFormat) -> bool:
    """Return whether one column's `words` are full-scale uniform white noise, as random bytes are.

    For such noise, the mean magnitude is 1/2 and the mean absolute difference is 2/3.
    """
    if sample_format.kind == "f" or len(words) < MIN_UNIFORM_COUNT:
        return False
    samples = sample_format.decode_words(words)
    return bool(
        abs(np.abs(samples).mean() - 1 / 2) < 0.05
        and abs(np.abs(np.diff(samples)).mean() - 2 / 3) < 0.08
        and np.abs(samples).max() > 0.97
        and not _is_clipped(words, sample_format)
    )


def infer_wrapped_format(words: np.ndarray, sample_format: SampleFormat) -> SampleFormat | None:
    """Return the true format if one column's `words` wrap around at each zero crossing, else None.

    That happens if they are not sign-extended, or if signed and offset binary are confused.
    """
    if sample_format.kind == "f":
        return None
    counts = sample_format.extract_counts(words)
    low, high = int(counts.min()), int(counts.max())
    half_range = 1 << (sample_format.value_bits - 1)
    origin = 0 if low >= 0 and sample_format.kind == "s" else -half_range
    bit_count = (high - origin).bit_length()
    modulus = 1 << bit_count
    if bit_count < 8 or high - low < 0.75 * modulus:
        return None
    values = counts.astype(np.float64) - origin
    varying_bits = int(_find_varying_bits(counts))
    resolution = varying_bits & -varying_bits
    unclipped = values[(values >= resolution) & (values < modulus - resolution)] / modulus
    if min((unclipped < 0.5).sum(), (unclipped >= 0.5).sum()) < MIN_WRAPPED_COUNT:
        return None
    if (abs(unclipped - 0.5) < 1 / 8).mean() > MAX_MID_RANGE_FRACTION:
        return None
    signed = np.where(values < modulus / 2, values, values - modulus)
    if modulus - (high - low) > signed.std() + resolution:  # not continuous across the wraparound
        return None
    if bit_count == sample_format.value_bits:
        return replace(sample_format, kind="u" if sample_format.kind == "s" else "s")
    padding_bits = resolution.bit_length() - 1
    return replace(
        sample_format,
        kind="s",
        value_bits=bit_count - padding_bits,
        shift_bits=sample_format.shift_bits + padding_bits,
    )
