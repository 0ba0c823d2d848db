"""Synthetic trend history of the simulated gearbox, written to a state directory."""

import time
from contextlib import closing

import numpy as np

from edge.formatting.times import DAY_S, HOUR_S
from edge.schema.annotations import Annotation
from edge.storage import annotations, trends, waterfall
from edge.storage.journal import Journal
from edge.storage.state_directory import StateDirectory
from models.diagnosis.dsp.spectra import SegmentSpectra
from models.diagnosis.trends.waterfall import encode_spectrum
from tests.support import RATE_HZ, simulate_samples

DEFECT_SERIES = "defect.idler_bearing.outer_race"
GROWTH_DAYS, DOUBLING_DAYS = 40, 10


def write_trend_history(state_dir, machine, days, running_hours_per_day=16):
    """Write `days` of trends and spectra, and return their end as a Unix time in seconds.

    The machine stops every night, has a repair annotation at the midpoint, and has a growing
    defect.
    """
    now_s, rng, points, slices = time.time() // HOUR_S * HOUR_S, np.random.default_rng(0), {}, []
    healthy, faulty = simulate_samples(seconds=1), simulate_samples(["outer_race"], seconds=1)
    other_series = [f"defect.other_{number}.mode" for number in range(20)]
    for age_h in range(24 * days, 0, -1):
        time_s, is_running = int(now_s - age_h * HOUR_S), age_h % 24 < running_hours_per_day
        growth = 2 ** (max(0, GROWTH_DAYS - age_h / 24) / DOUBLING_DAYS)
        points[machine, time_s] = point = {"running": int(is_running), "rpm": 1500 * is_running}
        point |= {f"rms_g.{axis}": (0.2 + 0.005 * growth) * is_running + 0.01 for axis in "xyz"}
        if is_running:
            sizes = {DEFECT_SERIES: 0.01 * growth, "defect.idler_bearing.inner_race": 0.008}
            sizes |= dict.fromkeys(other_series, 0.01)
            point |= {name: round(size * rng.lognormal(0, 0.1), 5) for name, size in sizes.items()}
        if age_h % 24 == 0:
            signal = healthy + np.float32(growth / 16) * (faulty - healthy)
            spectra = encode_spectrum(SegmentSpectra(signal, RATE_HZ, 1000).wide_spectrum, RATE_HZ)
            slices += [
                (machine, axis, time_s, spectrum)
                for axis, spectrum in zip("xyz", spectra, strict=True)
            ]
    repair = Annotation(
        now_s - days * DAY_S / 2, None, machine, "repair", "repair by day shift: new seal"
    )
    with (
        closing(StateDirectory(state_dir)) as state_directory,
        closing(Journal(state_directory)) as journal,
    ):
        journal.run_transaction(lambda db: trends.write_points(db, points))
        journal.run_transaction(lambda db: waterfall.write_slices(db, slices))
        journal.run_transaction(lambda db: annotations.add_annotation(db, repair))
    return now_s
