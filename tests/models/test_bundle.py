"""Model bundles, preprocessing, prediction thresholds and classification metrics."""

import json
import zipfile

import numpy as np
import pytest

from models.bundle import Bundle, Thresholds
from models.errors import ModelError
from models.metrics import ConfusionCounts
from models.prediction import AnomalyCode, predict_aggregate
from models.preprocessors import SpectralPreprocessor
from models.windows import get_sliding_windows
from tests.support import DEMO_BUNDLE, simulate_samples


def test_bundle_round_trips_as_json_and_onnx(tmp_path):
    bundle = Bundle.load(DEMO_BUNDLE)
    bundle.save(tmp_path / "copy.bundle")
    assert Bundle.load(tmp_path / "copy.bundle") == bundle
    with zipfile.ZipFile(tmp_path / "copy.bundle") as archive:
        assert archive.namelist() == ["bundle.json", "model.onnx"]


def test_newer_format_version_error_suggests_upgrade(tmp_path):
    with zipfile.ZipFile(tmp_path / "new.bundle", "w") as archive:
        archive.writestr("bundle.json", json.dumps({"format_version": 99}))
    with pytest.raises(ModelError, match="format version 99.*Upgrade"):
        Bundle.load(tmp_path / "new.bundle")


@pytest.mark.parametrize(
    "corrupt", [lambda b: b[:-100], lambda b: b[:9000] + b"\0" * 50 + b[9050:], lambda b: b""]
)
def test_corrupt_bundle_raises_model_error(corrupt, tmp_path):
    (tmp_path / "bad.bundle").write_bytes(corrupt(DEMO_BUNDLE.read_bytes()))
    with pytest.raises(ModelError, match="bad.bundle is damaged"):
        Bundle.load(tmp_path / "bad.bundle")


def test_spectral_preprocessor_matches_training_and_ignores_gain_and_offset():
    preprocessor = SpectralPreprocessor.from_window_length(2048)
    windows = get_sliding_windows(simulate_samples(seconds=1), 2048, 500)
    training_features = preprocessor.compute_features(
        *(s.mean(axis=0) for s in preprocessor.compute_band_spectra(windows))
    )
    np.testing.assert_allclose(
        preprocessor.transform_aggregate(windows)[0], training_features, atol=1e-3
    )
    np.testing.assert_allclose(
        preprocessor.transform_aggregate(30 * windows + 5)[0], training_features, atol=1e-3
    )


@pytest.mark.parametrize(
    ("probabilities", "similarity", "expected"),
    [
        ([0.9, 0.1, 0.1], [0.8, 0.8], set()),
        ([0.1, 0.9, 0.6], [0.5, 0.1], {"a", "b"}),
        ([0.9, 0.1, 0.1], [0.8, 0.5], None),
        ([0.1, 0.9, 0.1], [0.3, 0.1], None),
        ([0.3, 0.3, 0.3], [0.8, 0.8], None),
        ([0.9, 0.9, 0.1], [0.8, 0.8], None),
    ],
)
def test_ambiguous_or_out_of_distribution_input_is_not_healthy(probabilities, similarity, expected):
    outputs = {"probabilities": np.array([probabilities]), "likeness": np.array([similarity])}
    assert (
        predict_aggregate(
            outputs,
            ["healthy", "a", "b"],
            Thresholds(0.5, 0.3, min_similarity=0.4, min_healthy_similarity=0.6),
        ).fault_set
        == expected
    )


@pytest.mark.parametrize(
    ("nearest_label", "similarity", "cosine", "untrained", "expected"),
    [
        ("healthy", 0.7, 0.6, "", AnomalyCode.OUT_OF_DISTRIBUTION),
        ("a", 0.95, 0.6, "", AnomalyCode.OUT_OF_DISTRIBUTION),
        ("healthy", 0.7, 0.6, "load", set()),
        ("healthy", 1.2, 0.4, "load", AnomalyCode.OUT_OF_DISTRIBUTION),
        ("a", 0.95, 0.6, "load", {"a"}),
        ("a", 0.8, 0.6, "load", AnomalyCode.UNIDENTIFIED_FAULT),
        ("a", 1.2, 0.4, "load", AnomalyCode.UNIDENTIFIED_FAULT),
        ("a", 0.2, 0.1, "load", AnomalyCode.OUT_OF_DISTRIBUTION),
        # The model was trained at too few speeds to extrapolate.
        ("a", 0.95, 0.6, "speed", AnomalyCode.OUT_OF_DISTRIBUTION),
        ("a", 1.2, 0.6, "speed", {"a"}),
        ("healthy", 1.2, 0.4, "speed", AnomalyCode.OUT_OF_DISTRIBUTION),
    ],
)
def test_extrapolation_requires_untrained_operating_point_and_close_match(
    nearest_label, similarity, cosine, untrained, expected
):
    labels = ["healthy", "a"]
    outputs = {
        "probabilities": np.array([[float(label == nearest_label) for label in labels]]),
        "familiarity": np.array([[similarity, cosine]]),
    }
    prediction = predict_aggregate(
        outputs,
        labels,
        Thresholds(0.5, 0.3, other_load_cosine=0.15),
        is_untrained_speed=untrained == "speed",
        is_untrained_load=untrained == "load",
    )
    anomaly = prediction.anomaly
    assert (anomaly.code if anomaly else prediction.fault_set) == expected
    assert not anomaly or anomaly.nearest_state == {nearest_label} - {"healthy"}


@pytest.mark.parametrize(
    ("probabilities", "expected"), [([0.1, 0.45, 0.3], "a"), ([0.9, 0.6, 0.1], "")]
)
def test_inconsistent_labels_give_nearest_trained_state(probabilities, expected):
    outputs = {"probabilities": np.array([probabilities])}
    states = [frozenset(), frozenset("a"), frozenset("b")]
    anomaly = predict_aggregate(
        outputs, ["healthy", "a", "b"], Thresholds(0.5, 0.3), states
    ).anomaly
    assert anomaly.nearest_state == frozenset(expected)


def test_confusion_counts_yield_expected_metrics():
    counts = ConfusionCounts()
    counts.add_predictions(frozenset("ab"), [frozenset("ab"), frozenset("a"), frozenset(), None])
    counts.add_predictions(frozenset(), [frozenset(), frozenset("b"), None, frozenset()])
    assert (counts.exact_match, counts.miss_rate) == (3 / 8, 1 / 4)
    assert counts.compute_fault_scores() == {
        "a": {"precision": 1, "recall": 0.5},
        "b": {"precision": 0.5, "recall": 0.25},
    }
