"""The daemon's only time source, so that a test can accelerate or offset it."""

import time
from dataclasses import dataclass


@dataclass
class Clock:
    """A monotonic clock and a wall clock that run at `speed` times real time."""

    speed: float = 1.0
    wall_offset_s: float = 0.0

    def get_monotonic_s(self) -> float:
        return time.monotonic() * self.speed

    def get_wall_s(self) -> float:
        return time.time() + (self.speed - 1) * time.monotonic() + self.wall_offset_s

    def compute_real_wait_s(self, monotonic_s: float) -> float:
        """Return the real seconds until this clock reaches `monotonic_s`."""
        return max(0.0, monotonic_s - self.get_monotonic_s()) / self.speed
