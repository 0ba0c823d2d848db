"""Tests of the default model's error rates on an untrained fault at an untrained speed or load."""

import pytest

from benchmarks.extrapolation import HoldOutExperiment
from edge.config import load_config
from edge.training.manifest import read_manifest, select_rows
from edge.training.training_set import load_training_set
from tests.support import DATA_DIRECTORY, requires_data


@requires_data
@pytest.mark.slow
def test_phm_2009_untrained_fault_is_rarely_healthy_or_misnamed():
    rig = DATA_DIRECTORY / "phm2009" / "helical.yaml"
    rows = select_rows(read_manifest(rig.with_suffix(".csv")), ["speed=30,35,40,45"])
    data = load_training_set(load_config(rig).get_machine(None), rows, [], None, lambda _: None)
    experiment = HoldOutExperiment(data)
    for column, value in [("speed", "35"), ("load", "low")]:
        pairs = zip(rows, data.recordings, strict=True)
        held_out = [recording for row, recording in pairs if row.columns[column] == value]
        counts = experiment.count_outcomes(held_out, column)
        untrained, trained = counts["untrained fault"], counts["trained fault"]
        assert untrained["healthy"] < 0.01 * untrained.total()
        assert untrained["absent fault"] < 0.15 * untrained.total()
        assert set(counts["healthy"]) <= {"right", "unknown"}
        assert trained["right"] + trained["anomalous, nearest state right"] > 0.8 * trained.total()
