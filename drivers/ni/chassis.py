"""Acquisition for all machines on one chassis, from one task that is recreated after a fault.

This module imports `nidaqmx`, so call `require_driver` before importing it.
"""

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager

import numpy as np
from nidaqmx.errors import DaqError

from drivers.ni.config import AnalogInput, NidaqSettings, collect_inputs, get_module_name
from drivers.ni.connection import Connection, format_error, open_connection
from drivers.ni.task import Acquisition
from drivers.source import (
    Block,
    Event,
    Gap,
    MachineEvents,
    Role,
    SourceBinding,
    SourceError,
    StreamStart,
)

FIRST_BACKOFF_S = 0.1
MAX_BACKOFF_S = 0.8
TRY_FAILED_MODULES_EVERY_S = 5
Bindings = Sequence[SourceBinding[NidaqSettings]]


class Chassis:
    """One NI chassis, sampled at the highest rate that any of its machines requests."""

    def __init__(self, bindings: Bindings) -> None:
        self._bindings, self._server = bindings, bindings[0].source.grpc
        self._inputs = collect_inputs(bindings)
        self._requested_hz = max(binding.source.sample_rate_hz for binding in bindings)

    def read_events(self) -> MachineEvents:
        """Yield events indefinitely, reconnecting with exponential backoff after an error.

        The device is never reset, since its modules may not reappear.
        """
        backoff_s, accounted_s = FIRST_BACKOFF_S, time.monotonic()
        while True:
            try:
                with closing(self._acquire_events()) as events:
                    for name, event in events:
                        accounted_s = time.monotonic()
                        if isinstance(event, Block):
                            backoff_s = FIRST_BACKOFF_S
                        yield name, event
            except SourceError as error:
                lost_s, accounted_s = time.monotonic() - accounted_s, time.monotonic()
                yield from _broadcast_event(self._bindings, Gap(str(error), lost_s, outage=True))
            time.sleep(backoff_s)
            backoff_s = min(2 * backoff_s, MAX_BACKOFF_S)

    def _acquire_events(self) -> MachineEvents:
        """Yield events from the working modules, and return when a failed module recovers."""
        with open_connection(self._server) as connection, ExitStack() as stack:
            acquisition, failed = self._start_working_modules(connection, stack)
            active_bindings = self._filter_bindings(failed)
            probed_s = reported_s = time.monotonic()
            for machine_event in _read_blocks(acquisition, active_bindings):
                yield machine_event
                if failed and (now_s := time.monotonic()) - reported_s >= 1:
                    yield from self._report_outages(failed, now_s - reported_s)
                    reported_s = now_s
                    if now_s - probed_s >= TRY_FAILED_MODULES_EVERY_S:
                        if len(self._probe_modules(connection, list(failed))) < len(failed):
                            break
                        probed_s = time.monotonic()
        yield from _broadcast_event(
            active_bindings, Gap("the task is restarting to include a recovered module")
        )

    def _start_working_modules(
        self, connection: Connection, stack: ExitStack
    ) -> tuple[Acquisition, dict[str, str]]:
        """Start a task on the working modules. Return it with each failed module's error."""
        try:
            return stack.enter_context(self._start_acquisition(connection, self._inputs)), {}
        except (DaqError, SourceError):
            modules = _list_modules(self._inputs)
            failed = self._probe_modules(connection, modules) if len(modules) > 1 else {}
            if not (failed and (active_bindings := self._filter_bindings(failed))):
                raise
        return stack.enter_context(
            self._start_acquisition(connection, collect_inputs(active_bindings))
        ), failed

    @contextmanager
    def _start_acquisition(
        self, connection: Connection, inputs: Sequence[AnalogInput]
    ) -> Iterator[Acquisition]:
        with connection.open_task(_list_modules(inputs)) as task:
            yield Acquisition(connection, task, inputs, self._requested_hz)

    def _probe_modules(self, connection: Connection, modules: Sequence[str]) -> dict[str, str]:
        """Start each module alone and return the errors, since NI's do not name the module."""
        failures = {}
        for module in modules:
            inputs = [
                analog_input
                for analog_input in self._inputs
                if get_module_name(analog_input.physical) == module
            ]
            try:
                with self._start_acquisition(connection, inputs):
                    pass
            except (DaqError, SourceError) as error:
                failures[module] = f"{inputs[0].physical.split('/')[0]}: {format_error(error)}"
        return failures

    def _filter_bindings(self, failed: Mapping[str, str]) -> Bindings:
        return [w for w in self._bindings if failed.keys().isdisjoint(w.source.modules)]

    def _report_outages(self, failed: Mapping[str, str], duration_s: float) -> MachineEvents:
        for binding in self._bindings:
            if reasons := [failed[module] for module in binding.source.modules if module in failed]:
                yield binding.machine, Gap("; ".join(reasons), duration_s, outage=True)


def _list_modules(inputs: Sequence[AnalogInput]) -> list[str]:
    return sorted({get_module_name(analog_input.physical) for analog_input in inputs})


def _broadcast_event(bindings: Bindings, event: Event) -> Iterator[tuple[str, Event]]:
    return ((binding.machine, event) for binding in bindings)


def _read_blocks(acquisition: Acquisition, bindings: Bindings) -> MachineEvents:
    # Enabling the excitation causes a step of several volts, which must decay.
    settling_s = max(binding.source.settling_s for binding in bindings)
    while settling_s > 1e-6:
        block_s = acquisition.read().shape[1] / acquisition.rate_hz
        settling_s -= block_s
        yield from _broadcast_event(bindings, Gap("the sensors are settling", block_s))
    acquisition.read_flags()  # reading the flags clears those that the step set
    for binding in bindings:
        yield binding.machine, _build_stream_start(acquisition, binding)
    rows = {
        analog_input.physical.lower(): row
        for row, analog_input in enumerate(collect_inputs(bindings))
    }
    while True:
        samples, flags = acquisition.read(), acquisition.read_flags()
        for binding in bindings:
            physical_names = {
                name: physical.lower() for name, physical in binding.source.channels.items()
            }
            block = Block(
                samples[[rows[physical] for physical in physical_names.values()]].astype(
                    np.float32
                ),
                {
                    name: flags[physical]
                    for name, physical in physical_names.items()
                    if physical in flags
                },
            )
            yield binding.machine, block


def _build_stream_start(
    acquisition: Acquisition, binding: SourceBinding[NidaqSettings]
) -> StreamStart:
    channels = binding.build_channels(binding.source.channels)
    sensors = {
        c.name: binding.source.channels[c.name] for c in channels if c.role is Role.VIBRATION
    }
    checks = acquisition.describe_checks(sensors)
    return StreamStart(acquisition.rate_hz, channels, notes=tuple(checks.items()))
