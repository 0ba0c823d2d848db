"""Tests of the alert state machine. A history has one `DETECTION_RESULTS` key per segment."""

import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edge.alerts.state_machine import AlertStateMachine
from edge.config.machine import AlertDelays
from models.diagnosis.faults import Fault, Finding
from models.diagnosis.results import DetectionResult, SkipCode, SkipReason
from tests.support import filter_messages, make_demo_machine, simulate_samples
from tests.support.pipeline import get_raised_faults, get_states, make_events, run_pipeline

TOOTH_FAULT = Fault("model", "tooth")
DETECTION_RESULTS = {
    "f": DetectionResult("model", [Finding(TOOTH_FAULT, "above threshold")]),
    "d": DetectionResult("model", [Finding(TOOTH_FAULT, "above threshold", severity="danger")]),
    "h": DetectionResult("model", [Finding(TOOTH_FAULT, "below threshold", is_present=False)]),
    "e": DetectionResult(
        "model", [Finding(TOOTH_FAULT, "below threshold", severity="danger", is_present=False)]
    ),
    ".": DetectionResult("model"),
    "?": DetectionResult.from_skip_reason("model", SkipReason(SkipCode.NO_SIGNAL, "no signal")),
}
histories = st.lists(st.tuples(st.sampled_from("fdh.?"), st.integers(1, 6))).map(
    lambda runs: "".join(symbol * count for symbol, count in runs)
)
delays = st.integers(1, 5)


def run_state_machine(history, on_delay_s=3, off_delay_s=5):
    """Return (segment index, event name, alert ID) for each event that `history` causes."""
    state_machine = AlertStateMachine(
        "m", AlertDelays(on_delay_s=on_delay_s, off_delay_s=off_delay_s)
    )
    return [
        (segment_index, event.event, event.alert.id)
        for segment_index, symbol in enumerate(history)
        for event in state_machine.update_faults([DETECTION_RESULTS[symbol]], 1.0)
    ]


@pytest.mark.parametrize(
    ("history", "expected"),
    [
        ("ff.ff.ff.", []),
        ("hhhhhhhh", []),
        ("ffffffff", [(2, "raised")]),
        ("fff....f....", [(2, "raised")]),
        ("fffhhhhhhhh", [(2, "raised")]),
        ("fffeee", [(2, "raised"), (5, "escalated")]),
        ("fff????????", [(2, "raised")]),
        ("fff.....", [(2, "raised"), (7, "cleared")]),
        ("fffddfdddfff", [(2, "raised"), (8, "escalated")]),
    ],
)
def test_state_machine_applies_delays_and_hysteresis(history, expected):
    assert [event[:2] for event in run_state_machine(history)] == expected


@given(histories, delays, delays)
def test_events_occur_only_on_transitions_and_episodes_have_unique_ids(
    history, on_delay_s, off_delay_s
):
    alert_events = run_state_machine(history, on_delay_s, off_delay_s)
    assert re.fullmatch("(re?c)*(re?)?", "".join(event[0] for _, event, _ in alert_events))
    assert len({alert_id for *_, alert_id in alert_events}) == sum(
        event == "raised" for _, event, _ in alert_events
    )


@given(histories, delays, delays)
def test_unevaluated_segments_do_not_affect_timers(history, on_delay_s, off_delay_s):
    evaluated_events = [
        (index - history[:index].count("?"), event)
        for index, event, _ in run_state_machine(history, on_delay_s, off_delay_s)
    ]
    assert evaluated_events == [
        event[:2] for event in run_state_machine(history.replace("?", ""), on_delay_s, off_delay_s)
    ]


@given(histories, delays, delays)
def test_persistent_fault_raises_and_persistent_absence_clears(history, on_delay_s, off_delay_s):
    assert (
        run_state_machine(history + "f" * on_delay_s, on_delay_s, off_delay_s)[-1][1] != "cleared"
    )
    assert (
        run_state_machine(history + "f" * on_delay_s + "." * off_delay_s, on_delay_s, off_delay_s)[
            -1
        ][1]
        == "cleared"
    )


def test_compound_fault_raises_one_alert_per_part():
    messages = run_pipeline(
        make_demo_machine(), make_events(simulate_samples(["ball", "worn_tooth"], seconds=6))
    )
    assert sorted(get_raised_faults(messages)) == ["ball", "worn_tooth"]
    assert len(filter_messages(messages, "alert")) == 2


@pytest.mark.parametrize(
    ("corrupt_samples", "reason"),
    [
        (lambda x: np.where(np.arange(len(x)) % 5000 >= 50, x, np.nan), "NaN"),
        (np.zeros_like, "flat"),
        (lambda x: x.clip(-0.5 * x.std(), 0.5 * x.std()), "clip"),
    ],
)
def test_model_skips_invalid_samples_and_keeps_alert_active(corrupt_samples, reason):
    samples = simulate_samples(["ball"], seconds=14)
    samples[1, 4 * 20_480 :] = corrupt_samples(samples[1, 4 * 20_480 :])
    messages = run_pipeline(make_demo_machine(), make_events(samples))
    assert get_states(messages) == ["faulty"] * 4 + ["unknown"] * 10
    assert reason in filter_messages(messages, "verdict")[-1]["reason"]
    assert [(alert["event"], alert["witness"]) for alert in filter_messages(messages, "alert")] == [
        ("raised", "model"),
        ("raised", "sensor"),
    ]


def test_state_is_unknown_without_detectors():
    (result,) = run_pipeline(
        make_demo_machine(model=None), make_events(simulate_samples(seconds=1))
    )
    assert (result["state"], result["reason"][:11]) == ("unknown", "no detector")
