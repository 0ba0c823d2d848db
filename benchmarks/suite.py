"""Run benchmarks by name and print each metric with its target."""

import sys
import time
from collections.abc import Callable, Container, Iterator, Mapping
from typing import NamedTuple


class Metric(NamedTuple):
    """A measured value, with an optional lower or upper target."""

    name: str
    value: float
    unit: str
    at_least: float | None = None
    at_most: float | None = None

    def __str__(self) -> str:
        number = f"{self.value:,.0f}" if abs(self.value) >= 100 else f"{self.value:.3g}"
        line = f"  {self.name:<66} {number:>10} {self.unit}"
        if self.at_least is not None:
            return self._append_target(line, f"≥ {self.at_least:g}", self.value >= self.at_least)
        if self.at_most is not None:
            return self._append_target(line, f"≤ {self.at_most:g}", self.value <= self.at_most)
        return line

    @staticmethod
    def _append_target(line: str, target: str, is_met: bool) -> str:
        return f"{line}  (target {target}: {'met' if is_met else 'MISSED'})"


Metrics = Iterator[Metric]


def measure_min_time_s(action: Callable[[], object], repeats: int = 3) -> float:
    """Return the shortest of `repeats` run times in seconds, since other load only adds time."""
    times_s = []
    for _ in range(repeats):
        start_s = time.perf_counter()
        action()
        times_s.append(time.perf_counter() - start_s)
    return min(times_s)


def run_suite(benchmarks: Mapping[str, Callable[[], Metrics]], opt_in: Container[str] = ()) -> None:
    """Run the benchmarks named on the command line, or by default all that are not in `opt_in`."""
    if unknown := [name for name in sys.argv[1:] if name not in benchmarks]:
        sys.exit(f"Unknown benchmark {unknown[0]!r}. Expected one of: {', '.join(benchmarks)}")
    for name in sys.argv[1:] or [name for name in benchmarks if name not in opt_in]:
        print(f"{name}: {(benchmarks[name].__doc__ or '').splitlines()[0]}", flush=True)
        for metric in benchmarks[name]():
            print(metric, flush=True)
