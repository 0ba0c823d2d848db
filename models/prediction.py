"""The decision rule from network outputs to faults, shared by training, evaluation and daemon."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto

import numpy as np

from models.bundle import HEALTHY, Thresholds

# By ONNX output name: `probabilities` (inputs, labels) and `features` (inputs, width). The default
# model adds `familiarity` (inputs, 2), or in a version 1 bundle `likeness` (inputs, 2).
Outputs = Mapping[str, np.ndarray]
FaultSet = frozenset[str]

# The default model's limits at an untrained speed or load. They are not stored in a bundle, so they
# apply to every bundle that has `familiarity`. `benchmarks.extrapolation` measures their effect.
# Min cosine to the nearest state. On three rigs, an untrained fault reaches 0.48 with `healthy`.
MIN_EXTRAPOLATION_COSINE = 0.5
# Min similarity for naming a fault. At 0.8, PHM 2009 misnames 22% of an untrained fault's segments.
MIN_EXTRAPOLATION_SIMILARITY = 0.9
MIN_RELATED_COSINE = 0.15  # unrelated signals stay under 0.1


class AnomalyCode(Enum):
    """The reason that a prediction identifies no trained state."""

    INCONSISTENT_LABELS = auto()  # no label is present, or both `healthy` and a fault are
    OUT_OF_DISTRIBUTION = auto()
    # At an untrained speed or load, the nearest state is faulty, but is too distant to be named.
    UNIDENTIFIED_FAULT = auto()


@dataclass(frozen=True)
class Anomaly:
    """An anomaly code, with a message that completes the sentence "the signal ..."."""

    code: AnomalyCode
    message: str
    nearest_state: FaultSet

    def __str__(self) -> str:
        return self.message


@dataclass(frozen=True)
class Prediction:
    """A model's label probabilities, and the faults or the anomaly derived from them."""

    probabilities: dict[str, float]
    faults: tuple[str, ...]
    anomaly: Anomaly | None = None
    is_in_distribution: bool = False  # passed the similarity test, so the signal is not just noise

    @property
    def fault_set(self) -> FaultSet | None:
        """Return the predicted faults: empty if healthy, None if anomalous."""
        return None if self.anomaly else frozenset(self.faults)


def _apply_threshold(
    probabilities: dict[str, float], threshold: float, trained_states: Iterable[FaultSet] = ()
) -> Prediction:
    """Predict the labels whose probability is at least `threshold`."""
    present = [label for label, value in probabilities.items() if value >= threshold]
    if not present or (HEALTHY in present and len(present) > 1):
        nearest_state = _find_nearest_state(probabilities, trained_states)
        anomaly = Anomaly(
            AnomalyCode.INCONSISTENT_LABELS, "matches no trained state", nearest_state
        )
        return Prediction(probabilities, (), anomaly)
    return Prediction(probabilities, tuple(label for label in present if label != HEALTHY))


def _find_nearest_state(
    probabilities: Mapping[str, float], trained_states: Iterable[FaultSet]
) -> FaultSet:
    """Return the state whose multi-hot vector has the least L1 distance to `probabilities`."""
    return min(
        trained_states,
        key=lambda state: sum(1 - 2 * probabilities[label] for label in state or [HEALTHY]),
        default=frozenset(),
    )


def predict_per_window(
    outputs: Outputs, labels: Sequence[str], thresholds: Thresholds
) -> list[Prediction]:
    """Return one prediction per input, with no similarity test: one window is too noisy for it."""
    return [
        _apply_threshold(dict(zip(labels, row, strict=True)), thresholds.on)
        for row in outputs["probabilities"].tolist()
    ]


def predict_aggregate(
    outputs: Outputs,
    labels: Sequence[str],
    thresholds: Thresholds,
    trained_states: Iterable[FaultSet] = (),
    *,
    is_untrained_speed: bool = False,
    is_untrained_load: bool = False,
) -> Prediction:
    """Return the prediction for one segment, from the mean of its `outputs`.

    If the model outputs a similarity and it is too low, the prediction is an anomaly. If the labels
    are inconsistent, the anomaly's nearest state is one of `trained_states`.
    """
    probabilities = dict(zip(labels, outputs["probabilities"].mean(axis=0).tolist(), strict=True))
    prediction = _apply_threshold(probabilities, thresholds.on, trained_states)
    is_healthy = prediction.fault_set == frozenset()
    if "familiarity" in outputs:
        (similarity, cosine), required = outputs["familiarity"].mean(axis=0).tolist(), 1.0
        if is_untrained_speed or is_untrained_load:
            can_extrapolate = not is_untrained_speed or bool(thresholds.other_speed_cosine)
            return _limit_extrapolation(prediction, similarity, cosine, can_extrapolate)
    elif thresholds.min_similarity is not None and thresholds.min_healthy_similarity is not None:
        # A version 1 default model. Its graph is not converted on load, because that would change
        # `Bundle.digest`. The columns are the similarity to the nearest and to the healthy state.
        similarity = outputs["likeness"].mean(axis=0).tolist()[is_healthy]
        required = thresholds.min_healthy_similarity if is_healthy else thresholds.min_similarity
    else:
        return prediction
    if similarity >= required:
        return replace(prediction, is_in_distribution=not prediction.anomaly)
    return _reject_prediction(prediction, "similarity", similarity, required)


def _limit_extrapolation(
    prediction: Prediction, similarity: float, cosine: float, can_extrapolate: bool
) -> Prediction:
    """Return `prediction` if it is reliable at an untrained speed or load, or else an anomaly.

    `similarity` and `cosine` are the columns of `familiarity`. The similarity alone is not enough:
    its scale is lenient if the training set has one recording per operating point.
    """
    min_similarity, code = 1.0, AnomalyCode.OUT_OF_DISTRIBUTION
    if can_extrapolate:
        min_similarity = MIN_EXTRAPOLATION_SIMILARITY if prediction.faults else 0.0
        if prediction.faults and cosine >= MIN_RELATED_COSINE:
            code = AnomalyCode.UNIDENTIFIED_FAULT
    if similarity < min_similarity:
        return _reject_prediction(prediction, "similarity", similarity, min_similarity, code)
    if cosine < MIN_EXTRAPOLATION_COSINE:
        return _reject_prediction(prediction, "cosine", cosine, MIN_EXTRAPOLATION_COSINE, code)
    return replace(prediction, is_in_distribution=similarity >= 1 and not prediction.anomaly)


def _reject_prediction(
    prediction: Prediction,
    measure: str,
    value: float,
    min_value: float,
    code: AnomalyCode = AnomalyCode.OUT_OF_DISTRIBUTION,
) -> Prediction:
    """Return the anomaly that replaces `prediction`, whose `measure` is under `min_value`."""
    anomaly = prediction.anomaly
    nearest_state = anomaly.nearest_state if anomaly else frozenset(prediction.faults)
    subject = "the healthy state" if prediction.fault_set == frozenset() else "every trained state"
    displayed = min(value, min_value - 0.01)  # must not round up to `min_value`
    message = (
        f"differs from {subject}: {measure} {displayed:.2f}, expected at least {min_value:.2f}"
    )
    return Prediction(prediction.probabilities, (), Anomaly(code, message, nearest_state))
