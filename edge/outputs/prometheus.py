"""Serves Prometheus metrics from the latest snapshot at /metrics."""

from collections.abc import Iterator
from typing import Any, NamedTuple, get_args

from msgspec.structs import asdict

from edge.config.outputs import MetricsSettings
from edge.outputs.base import Output, OutputContext
from edge.schema.messages import STATES, Condition, MachineSnapshot, PublishedRunState, Snapshot
from edge.system.errors import BusyError


class _Sample(NamedTuple):
    """One value of a metric, with its labels and help text."""

    name: str
    help_text: str
    value: float
    labels: dict[str, str]
    is_counter: bool = False


class PrometheusExporter(Output):
    """An HTTP server with a custom Prometheus collector."""

    name = "metrics"

    def __init__(self, settings: MetricsSettings, _context: OutputContext) -> None:
        from prometheus_client import CollectorRegistry, ProcessCollector, start_http_server

        self._snapshot: Snapshot | None = None  # replaced atomically; the server thread reads it
        registry: Any = CollectorRegistry()
        registry.register(self)
        ProcessCollector(registry=registry)
        try:
            self._server, _ = start_http_server(settings.port, settings.host, registry)
        except OSError as error:
            raise BusyError(
                f"Cannot serve metrics on {settings.host}:{settings.port}: {error.strerror}. "
                "Change `metrics.port`."
            ) from error

    def update_snapshot(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot

    def collect(self) -> Iterator[Any]:
        """Yield the metric families of the latest snapshot. Called on each scrape."""
        from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

        families: dict[str, GaugeMetricFamily | CounterMetricFamily] = {}
        for name, help_text, value, labels, is_counter in _generate_samples(self._snapshot):
            if name not in families:
                family_class = CounterMetricFamily if is_counter else GaugeMetricFamily
                families[name] = family_class(f"gearwatch_{name}", help_text, labels=list(labels))
            families[name].add_metric(list(labels.values()), value)
        yield from families.values()

    def close(self) -> None:
        self._server.shutdown()
        self._server.server_close()


def _generate_samples(snapshot: Snapshot | None) -> Iterator[_Sample]:
    if not snapshot:
        return
    for machine, status in snapshot.machines.items():
        for sample in _generate_machine_samples(status):
            yield sample._replace(labels={"machine": machine, **sample.labels})
    for alert in snapshot.active:
        labels = {
            "machine": alert.machine,
            "witness": alert.detector,
            "fault": alert.fault,
            "severity": alert.severity,
        }
        yield _Sample("alert_active", "1 for each alert that is raised.", 1, labels)


def _generate_machine_samples(status: MachineSnapshot) -> Iterator[_Sample]:
    for state in STATES:
        yield _Sample(
            "state", "1 for the machine's state.", state == status.state, {"state": state}
        )
    for condition in get_args(Condition):
        labels = {"condition": condition}
        yield _Sample(
            "condition", "1 for the machine's condition.", condition == status.condition, labels
        )
    for run_state in get_args(PublishedRunState):
        labels = {"run_state": run_state}
        yield _Sample(
            "run_state", "1 for the machine's run state.", run_state == status.run_state, labels
        )
    for name, count in asdict(status.counters).items():
        yield _Sample(name, f"Count of {name.replace('_', ' ')} since the start.", count, {}, True)
    if not (verdict := status.verdict):
        return
    if verdict.rpm is not None:
        yield _Sample("rpm", "Speed of the input shaft.", verdict.rpm, {})
    if verdict.operating and verdict.operating.load is not None:
        yield _Sample("load", "Load, in the plant's units.", verdict.operating.load, {})
    for label, value in verdict.model.probabilities.items():
        yield _Sample("probability", "The model's probability.", value, {"label": label})
    for channel, levels in verdict.levels.items():
        for name, value in asdict(levels).items():
            if name != "zone":
                yield _Sample(name, "Over the last second.", value, {"channel": channel})
