"""False alarms of the physics and baseline detectors on healthy machines."""

from collections import Counter
from collections.abc import Iterator
from functools import cache, partial
from itertools import cycle, product
from subprocess import DEVNULL, PIPE

from benchmarks import fixtures
from benchmarks.suite import Metric, Metrics
from edge.pipeline.monitor import Monitor
from edge.pipeline.result import AnalysisResult
from models.diagnosis.baseline.comparison import Baseline
from models.diagnosis.baseline.fitting import BaselineFitter
from tests.support import (
    conveyor,
    filter_messages,
    make_physics_machine,
    parse_json_lines,
    run_cli,
    write_config,
)
from tests.support.daemons import start_cli_process
from tests.support.pipeline import load_machine, make_alert_state_machine, read_events


def _count_states_and_alerts(title: str, messages: list[dict], max_alerts: int | None) -> Metrics:
    states = [verdict["state"] for verdict in filter_messages(messages, "verdict")]
    yield Metric(f"{title}: verdicts", len(states), "")
    for state in sorted(set(states)):
        yield Metric(f"  {state}", states.count(state), "")
    for detector in ("physics", "baseline", "sensor"):
        raised = filter_messages(messages, "alert", event="raised", witness=detector)
        yield Metric(f"  {detector} alerts", len(raised), "", at_most=max_alerts)


def measure_false_alarms() -> Metrics:
    """Count false alarms in two simulated 10-hour runs with a 20-minute baseline.

    Speed varies by 3% and load by 30%.
    """
    machine = partial(make_physics_machine, speed_wander=0.03, load_wander=0.3)
    with fixtures.create_temp_directory() as directory:
        run_cli(
            "baseline",
            write_config(directory, machine(seed=20)),
            "--seconds",
            1200,
            "--out",
            directory / "b",
        )
        for seed in (21, 22):
            config = write_config(directory, machine(seed=seed, seconds=36_000) | {"baseline": "b"})
            with start_cli_process(
                "replay", config, "--json", stdout=PIPE, stderr=DEVNULL
            ) as replay:
                yield from _count_states_and_alerts(
                    f"Seed {seed}", parse_json_lines(replay.stdout.read()), max_alerts=0
                )


def _make_pump_settings(seconds: int, seed: int, has_tach: bool) -> dict:
    """Return a healthy pump on a variable drive, whose speed and load change every 2 minutes.

    At 1,480 rpm, its neighbor at 2,970 rpm is 0.3% from its 2× line. BPFO is 4.08, which twice the
    drive frequency crosses as the slip follows the load.
    """
    states = zip(
        range(0, seconds, 120), cycle((1480, 1480, 1200, 900)), cycle((0.3, 0.8, 0.5)), strict=False
    )
    timeline = [{"at_s": t, "ramp_s": 10, "rpm": rpm, "load": load} for t, rpm, load in states]
    orders = {"bpfo": 4.08, "bpfi": 5.92, "bsf": 2.6, "ftf": 0.408}
    return {
        "name": "pump",
        "source": {
            "type": "simulator",
            "sample_rate_hz": 5120,
            "pwm_carrier_hz": 1800,
            "neighbor_period_s": 170,
            "rpm": 1480,
            "seconds": seconds,
            "seed": seed,
            "timeline": timeline,
        },
        "speed": {"tach": "tach"} if has_tach else {"rpm": [850, 1550]},
        "gearbox": {"bearings": [{"name": "pump_de", "orders": orders}]},
        "motor": {"poles": 4, "rotor_bars": 44},
        "frequencies": [
            {"name": "vane_pass", "order": 5},
            {"name": "neighbor", "hz": 49.5, "ignore": True},
        ],
    }


def _analyze_pump(
    settings: dict, is_configured: bool, baseline: Baseline | None = None
) -> Iterator[tuple[Monitor, AnalysisResult]]:
    """Simulate the pump, and analyze it with or without its `motor` and `frequencies`."""
    removed = {} if is_configured else {"motor": None, "frequencies": ()}
    monitor = Monitor(load_machine(settings | removed, baseline))
    for result in monitor.analyze_events(read_events(load_machine(settings))):
        yield monitor, result


@cache
def _fit_pump_baseline(is_configured: bool, has_tach: bool) -> Baseline:
    """Fit a baseline on one cycle of the pump's speeds and loads."""
    fitter = BaselineFitter()
    for monitor, result in _analyze_pump(_make_pump_settings(1440, 0, has_tach), is_configured):
        if result.runs_steadily:
            fitter.add_segment(monitor.context.features)
    return fitter.build_baseline()


def _measure_pump_hour(hour: int, has_tach: bool, is_configured: bool) -> Metrics:
    """Count the alerts and the `healthy` verdicts of one pump in one simulated hour."""
    settings = _make_pump_settings(3600, 4 * hour + 2 * has_tach + is_configured, has_tach)
    baseline = _fit_pump_baseline(is_configured, has_tach)
    alerts = make_alert_state_machine(load_machine(settings))
    state_counts, alert_count = Counter[str](), 0
    for _, result in _analyze_pump(settings, is_configured, baseline):
        state_counts[alerts.review_result(result).state] += 1
        for event in alerts.process_result(result):
            if event.event == "raised":
                alert_count += 1
                summary = f"{event.alert.fault}: {event.alert.evidence['summary']}"
                print(f"    {state_counts.total()} s: {summary}", flush=True)
    sources = "configured" if is_configured else "unconfigured"
    title = f"Hour {hour}, {sources}, {'tachometer' if has_tach else 'speed range'}"
    yield Metric(f"{title}: alerts", alert_count, "", at_most=0)
    yield Metric("  healthy verdicts", 100 * state_counts["healthy"] / state_counts.total(), "%")


def measure_pump_hours(hours_per_pump: int = 5) -> Metrics:
    """Count false alarms on healthy pumps with a variable drive, vane pass and a neighbor.

    Each hour has its own seed. The pumps differ in whether the config describes those sources, and
    in whether they have a tachometer.
    """
    for run in product(range(1, hours_per_pump + 1), (True, False), (True, False)):
        yield from _measure_pump_hour(*run)


def measure_conveyor_week() -> Metrics:
    """Count false alarms in a week of the conveyor example, changing state every 20 minutes."""
    machine = load_machine(
        conveyor.make_machine_settings([]), conveyor.fit_conveyor_baseline(state_duration_s=900)
    )
    alerts, state_counts, event_count = make_alert_state_machine(machine), Counter[str](), 0
    for result in Monitor(machine).analyze_events(conveyor.simulate_week(86_400, 1200)):
        state_counts["stopped" if result.run_state.published == "stopped" else result.state] += 1
        for event in alerts.process_result(result):
            event_count += 1
            print(
                f"    {state_counts.total()} s: {event.event} {event.alert.evidence['summary']}",
                flush=True,
            )
        if not state_counts.total() % 86_400:
            yield Metric(
                f"Alert events after day {state_counts.total() // 86_400}",
                event_count,
                "",
                at_most=0,
            )
    for state, count in state_counts.items():
        yield Metric(f"Seconds {state}", count, "")
