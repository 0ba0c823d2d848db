"""Feature arrays of a two-stage gearbox, built without a signal, for unit tests of the rules.

Start from `HEALTHY`, apply the `add_*` functions, and pass the result to `build_context`.
"""

from dataclasses import replace

import numpy as np

from models.diagnosis.baseline.deviation import BaselineDeviation
from models.diagnosis.features.bands import BandFeatures
from models.diagnosis.features.bearings import (
    HARMONIC_COUNT,
    LINE_SIDEBANDS,
    BearingFeatures,
    HarmonicSeries,
)
from models.diagnosis.features.feature_set import FeatureSet
from models.diagnosis.features.gears import GearFeatures, ImpactFeatures, SynchronousAverage
from models.diagnosis.features.plan import AnalysisPlan
from models.diagnosis.features.shafts import ShaftFeatures
from models.diagnosis.parameters import DEFAULT_FEATURE_PARAMETERS, DEFAULT_THRESHOLDS
from models.diagnosis.rules.context import RuleContext
from models.kinematics import Gearbox

CHANNELS = ("x", "y")
SPEED_HZ = 20.0
STD_DB = 0.7  # of every feature in the baseline
GEARBOX = Gearbox(
    stages=[
        {"driver": "input", "driven": "idler", "teeth": [23, 67]},
        {"driver": "idler", "driven": "output", "teeth": [19, 74]},
    ],
    bearings=[
        {"name": "de", "orders": {"bpfo": 3.57, "bpfi": 5.43, "bsf": 2.32, "ftf": 0.397}},
        {"name": "nde", "orders": {"bpfo": 7.21, "bpfi": 9.79, "bsf": 3.12, "ftf": 0.424}},
    ],
)


def repeat_per_channel(value):
    """Return `value` repeated along a new leading axis, once per channel."""
    return np.array([value] * len(CHANNELS))


def build_healthy_features(gearbox=GEARBOX, speed_hz=SPEED_HZ):
    """Return features with clear shaft and mesh tones, and noise at every other line."""
    plan = AnalysisPlan(gearbox, CHANNELS, 8000.0, DEFAULT_FEATURE_PARAMETERS)
    zeros = repeat_per_channel(np.zeros_like(plan.band_centers_hz))

    def fill_parts(parts, feature_type, *values):
        return dict.fromkeys(parts, feature_type(*map(repeat_per_channel, values)))

    averages, rng = {}, np.random.default_rng(0)
    for shaft in filter(lambda shaft: shaft.gears, plan.shafts):
        phases = rng.random((len(CHANNELS), shaft.order_masks.shape[1]))
        orders = 1e-4 * np.exp(2j * np.pi * phases)
        average = SynchronousAverage(orders, shaft.order_masks, repeat_per_channel(1e-6), 1)
        averages |= {gear.gear.name: average for gear in shaft.gears}
    return FeatureSet(
        plan,
        BandFeatures(zeros - 45, zeros + plan.band_centers_hz, zeros),
        repeat_per_channel(0.15),
        speeds_hz=[speed_hz],
        known_angles=[True],
        shafts=fill_parts(
            gearbox.shaft_orders, ShaftFeatures, -50, -50, -80, -85, 30, 30, *[0] * 8
        ),
        gears=fill_parts(plan.gears, GearFeatures, -70, -75, -70, -62, -62, -40, -45, -50),
        impacts=fill_parts(plan.gears, ImpactFeatures, -40.0, 0.0, 0, [2e3, 4e3], [-90.0]),
        averages=averages,
        bearings=fill_parts(
            [bearing.name for bearing in gearbox.bearings], BearingFeatures, *[-30.0] * 6
        ),
    )


HEALTHY = build_healthy_features()


def add_increase(features, part, group=None, **increases_db):
    """Return `features` with the named fields of `part` increased. `group` is `impacts`, if any."""
    group = group or ("shafts" if part in features.shafts else "gears")
    by_part = getattr(features, group)
    fields = {name: getattr(by_part[part], name) + db for name, db in increases_db.items()}
    return replace(features, **{group: by_part | {part: by_part[part]._replace(**fields)}})


def add_noise(features, increase_db, low_hz=0.0, high_hz=np.inf):
    """Return `features` with the bands from `low_hz` to `high_hz` increased."""
    bands, centers_hz = features.bands, features.plan.band_centers_hz
    level_db = bands.level_db + increase_db * ((low_hz <= centers_hz) & (centers_hz <= high_hz))
    return replace(features, bands=bands._replace(level_db=level_db))


def add_tone(features, frequency_hz, increase_db):
    """Return `features` with a line that increases the band nearest to `frequency_hz`."""
    band = np.abs(features.plan.band_centers_hz - frequency_hz).argmin()
    bands = BandFeatures(*map(np.copy, features.bands))
    bands.level_db[:, band] += increase_db
    bands.peak_hz[:, band] = frequency_hz
    bands.line_fraction[:, band] = 1 - 10 ** (-increase_db / 10)
    return replace(features, bands=bands)


def find_defect(features, name):
    """Return the `Defect` that includes the bearing and the pattern in `name`, as `de.cage`."""
    bearing_name, pattern = name.split(".")
    return next(
        defect
        for shaft in features.plan.shafts
        for defect in shaft.defects
        if defect.pattern.value == pattern and bearing_name in [b.name for b in defect.bearings]
    )


def add_series(features, name, depth_db, score=8.0, band_power_g2=0.01, **fields):
    """Return `features` with envelope lines of the defect `name`. `fields` override their values.

    `depth_db` and `band_power_g2` are scalars, or have one value per channel.
    """
    defect, zeros = find_defect(features, name), np.zeros(len(CHANNELS))
    depth_db, band_power_g2 = zeros + depth_db, zeros + band_power_g2
    is_harmonic = repeat_per_channel(LINE_SIDEBANDS == 0)
    series = HarmonicSeries(
        defect,
        shaft_hz=features.speed_hz * features.plan.gearbox.spin_orders[defect.bearings[0].shaft],
        revolutions=64,
        order=zeros + (defect.order or 7.3),
        band=zeros.astype(int),
        band_hz=repeat_per_channel([3000.0, 5000.0]),
        band_power_g2=band_power_g2,
        prominence=is_harmonic * score / HARMONIC_COUNT,
        power=is_harmonic * 10 ** (depth_db[:, None] / 10) / HARMONIC_COUNT,
        score=zeros + score,
        depth_db=depth_db,
        band_depths_db=depth_db[:, None],
        level_db=(depth_db + 20 * np.log10(band_power_g2))[:, None],
    )
    bearings = features.bearings | {
        bearing.name: features.bearings[bearing.name]._replace(**{defect.pattern.value: depth_db})
        for bearing in defect.bearings
    }
    return replace(
        features, series=[*features.series, replace(series, **fields)], bearings=bearings
    )


def build_deviation(features, reference=HEALTHY, std_db=STD_DB):
    """Return the deviation of `features` from a baseline whose means are those of `reference`."""
    moments = {
        key: np.array([[*means, np.nan], [*[std_db] * len(means), np.nan]])
        for key, means in reference.iterate_stored_features()
    }
    reference_db = reference.bands.level_db
    band_db = features.bands.level_db - reference_db
    stds_db, rows = np.full(band_db.shape, std_db), np.arange(len(CHANNELS))
    return BaselineDeviation(features, reference_db, band_db, stds_db, moments, rows)


def build_context(features, reference=HEALTHY, std_db=STD_DB, **thresholds):
    """Return the rules' input. A `reference` of None means no baseline.

    `thresholds` override fields of the default `Thresholds`.
    """
    deviation = reference and build_deviation(features, reference, std_db)
    rows = list(range(len(CHANNELS)))
    return RuleContext(features, deviation, replace(DEFAULT_THRESHOLDS, **thresholds), rows)
