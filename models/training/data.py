"""Labeled recordings, their split into folds, and random sampling from them."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from models.bundle import HEALTHY, LOAD_MARGIN, SPEED_MARGIN
from models.prediction import FaultSet
from models.windows import get_sliding_windows


@dataclass(frozen=True, eq=False)
class Recording:
    """A labeled recording, resampled to the training rate. Compared and hashed by identity."""

    file: str
    sha256: str
    faults: FaultSet
    blocks: list[np.ndarray]  # contiguous samples (channels, n), each at least one window long
    speeds_rpm: Sequence[float] = ()  # per segment, where known
    loads: Sequence[float] = ()  # `operating.load` per segment, where known

    @property
    def rpm(self) -> float:
        """Return the median speed, or 0 if it is unknown."""
        return float(np.median(self.speeds_rpm or [0]))

    def hash_samples(self) -> bytes:
        """Return the SHA-256 of the samples, which is the same for a copy with another header."""
        digest = hashlib.sha256()
        for block in self.blocks:
            digest.update(block.tobytes())
        return digest.digest()


@dataclass(frozen=True)
class TrainingSet:
    """Labeled recordings that share channels, a sample rate and a window layout in samples."""

    recordings: Sequence[Recording]
    channels: Sequence[str]
    rate_hz: float
    window_length: int
    hop: int

    @cached_property
    def states(self) -> list[FaultSet]:
        """Return the distinct fault sets, with the healthy (empty) one first."""
        return sorted({recording.faults for recording in self.recordings}, key=sorted)

    @cached_property
    def labels(self) -> list[str]:
        """Return the output labels: `healthy`, and then the faults in sorted order."""
        return [HEALTHY, *sorted(frozenset().union(*self.states))]

    @cached_property
    def speed_ranges_rpm(self) -> list[tuple[float, float]]:
        """Return the (min, max) ranges of recorded speeds, split at gaps over `SPEED_MARGIN`."""
        speeds = np.sort([rpm for recording in self.recordings for rpm in recording.speeds_rpm])
        ranges = np.split(speeds, 1 + np.flatnonzero(speeds[1:] > speeds[:-1] * (1 + SPEED_MARGIN)))
        return [
            (round(float(speed_range[0]), 1), round(float(speed_range[-1]), 1))
            for speed_range in ranges
            if len(speed_range)
        ]

    @property
    def distinct_speed_count(self) -> int:
        """Count the distinct speeds. A range counts once, plus once per 10% of its width."""
        return sum(1 + int(np.log(high / low) / 0.1) for low, high in self.speed_ranges_rpm)

    @cached_property
    def load_ranges(self) -> list[tuple[float, float]]:
        """Return the (min, max) ranges of recorded loads, split at gaps over `LOAD_MARGIN`.

        The result is empty if any recording has no load, since that one could be at any load.
        """
        if not all(recording.loads for recording in self.recordings):
            return []
        loads = np.sort([load for recording in self.recordings for load in recording.loads])
        is_gap = np.diff(loads) > LOAD_MARGIN * np.abs(loads).max()
        return [
            (float(f"{load_range[0]:.4g}"), float(f"{load_range[-1]:.4g}"))
            for load_range in np.split(loads, 1 + np.flatnonzero(is_gap))
        ]

    def exclude_recordings(self, held_out: Sequence[Recording]) -> "TrainingSet":
        """Return a copy without the recordings in `held_out`."""
        return replace(self, recordings=[r for r in self.recordings if r not in held_out])

    def encode_targets(self, states: Sequence[FaultSet]) -> np.ndarray:
        """Return the multi-hot float32 targets of `states`, shaped (states, labels)."""
        rows = [[label in (faults or {HEALTHY}) for label in self.labels] for faults in states]
        return np.array(rows, np.float32)

    @cached_property
    def _recordings_by_state(self) -> dict[FaultSet, list[Recording]]:
        return {state: [r for r in self.recordings if r.faults == state] for state in self.states}

    def split_into_folds(self, count: int, rng: np.random.Generator) -> list[list[Recording]]:
        """Split the recordings into `count` folds, stratified by state.

        The only recording of a state is in no fold, so that it is never held out.
        """
        folds: list[list[Recording]] = [[] for _ in range(count)]
        for recordings in self._recordings_by_state.values():
            if len(recordings) > 1:
                for position, index in enumerate(rng.permutation(len(recordings))):
                    folds[position % count].append(recordings[index])
        return folds

    def draw_samples(self, state: FaultSet, length: int, rng: np.random.Generator) -> np.ndarray:
        """Return up to `length` samples from a random position in a random recording of `state`."""
        recordings = self._recordings_by_state[state]
        blocks = recordings[rng.integers(len(recordings))].blocks
        block = blocks[rng.integers(len(blocks))]
        start = rng.integers(max(0, block.shape[1] - length) + 1)
        return block[:, start : start + length]

    def draw_windows(self, count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Return `count` random windows, uniform over the states, and their indices in `states`."""
        indices = rng.integers(len(self.states), size=count)
        windows = [
            self.draw_samples(self.states[index], self.window_length, rng) for index in indices
        ]
        return np.stack(windows), indices

    def iterate_segments(self, recording: Recording) -> Iterator[np.ndarray]:
        """Yield the windows of `recording` in groups that span about one second each."""
        for block in recording.blocks:
            windows = get_sliding_windows(block, self.window_length, self.hop)
            count = round(len(windows) * self.hop / self.rate_hz)
            yield from np.array_split(windows, min(max(1, count), len(windows)))


def add_noise(samples: np.ndarray, snr_db: float, rng: np.random.Generator) -> np.ndarray:
    """Return `samples` (..., n) plus white Gaussian noise at `snr_db` below each row's AC power."""
    noise_std = samples.std(axis=-1, keepdims=True) * np.float32(10 ** (-snr_db / 20))
    return samples + noise_std * rng.standard_normal(samples.shape, dtype=np.float32)
