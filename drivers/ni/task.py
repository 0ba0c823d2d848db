"""One continuous, hardware-timed task over all the channels of a chassis."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from nidaqmx.constants import AcquisitionType, Coupling, ExcitationSource
from nidaqmx.errors import DaqError
from nidaqmx.stream_readers import AnalogMultiChannelReader

from drivers.ni.config import AnalogInput
from drivers.ni.connection import Connection
from drivers.source import SourceError, is_same_rate

READS_PER_S = 10
READ_TIMEOUT_S = 0.8
BUFFER_S = 10
DEFAULT_EXCITATION_MA = 2.0
RATE_STEP = 1.03
INVALID_VALUE = -200077


class HardwareCheck(NamedTuple):
    """A sensor fault check that a module may implement in hardware."""

    fault: str  # gearwatch's name for the sensor fault
    group: str  # NI's stream property that lists the affected channels
    enable_property: str | None = None  # the channel property that enables the check


HARDWARE_CHECKS = (
    HardwareCheck("overload", "overloaded_chans"),
    HardwareCheck("open", "open_current_loop_chans"),
    HardwareCheck("open", "open_chans", "ai_open_chan_detect_enable"),
    HardwareCheck("short", "overcurrent_chans", "ai_overcurrent_detect_enable"),
)


class Acquisition:
    """A configured and started task, read in blocks of 1 / `READS_PER_S` seconds."""

    def __init__(
        self, connection: Connection, task: Any, inputs: Sequence[AnalogInput], requested_hz: float
    ) -> None:
        self._task = task
        # NI error code, by check and input
        self._enable_errors: dict[tuple[HardwareCheck, str], int] = {}
        for analog_input in inputs:
            if analog_input.sensitivity_mv_per_g:
                self._enable_checks(
                    _add_accelerometer(connection, task, analog_input), analog_input
                )
            else:
                channel = task.ai_channels.add_ai_voltage_chan(
                    analog_input.physical, min_val=-analog_input.limit, max_val=analog_input.limit
                )
                if analog_input.is_dc:
                    channel.ai_coupling = Coupling.DC
        self.rate_hz = _set_rate(task, requested_hz)
        task.in_stream.input_buf_size = int(BUFFER_S * self.rate_hz)
        self._buffer = np.empty((len(inputs), math.ceil(self.rate_hz / READS_PER_S)))
        self._reader = AnalogMultiChannelReader(task.in_stream)
        self._reader.verify_array_shape = False  # it would cost a call to the server per read
        task.start()
        self._unreadable: dict[HardwareCheck, int] = {}  # NI error code, by check
        for check in HARDWARE_CHECKS:
            try:
                getattr(task.in_stream, f"{check.group}_exist")
            except DaqError as error:  # a lost connection is no DaqError, and ends the task
                self._unreadable[check] = error.error_code

    def _enable_checks(self, channel: Any, analog_input: AnalogInput) -> None:
        for check in HARDWARE_CHECKS:
            try:
                if check.enable_property:
                    setattr(channel, check.enable_property, True)
            except DaqError as error:  # few modules support these checks
                self._enable_errors[check, analog_input.physical.lower()] = error.error_code

    def describe_checks(self, sensors: Mapping[str, str]) -> dict[str, str]:
        """Describe, for each sensor fault, whether the hardware detects it on `sensors`.

        `sensors` maps channel names to physical channels.
        """
        faults = dict.fromkeys(check.fault for check in HARDWARE_CHECKS)
        described = {}
        for fault in faults:
            names_by_state = defaultdict(list)
            for name, physical in sensors.items():
                names_by_state[self._describe_support(fault, physical.lower())].append(name)
            described[fault] = "; ".join(
                f"{', '.join(names)}: {state}" for state, names in names_by_state.items()
            )
        return described

    def _describe_support(self, fault: str, physical: str) -> str:
        checks = [check for check in HARDWARE_CHECKS if check.fault == fault]
        readable = [check for check in checks if check not in self._unreadable]
        if not readable:
            return f"not detected (NI error {self._unreadable[checks[-1]]})"
        codes = [self._enable_errors.get((check, physical)) for check in readable]
        if None in codes:
            return "detected"
        return f"perhaps not detected, as it cannot be switched on (NI error {codes[-1]})"

    def read(self) -> np.ndarray:
        """Return the next block (inputs, n). The buffer is reused by the next read.

        A short read raises `SourceError`, since its channels would be misaligned.
        """
        sample_count = self._buffer.shape[1]
        if (
            self._reader.read_many_sample(self._buffer, sample_count, READ_TIMEOUT_S)
            != sample_count
        ):
            raise SourceError(f"the DAQ delivered a short block, expected {sample_count} samples")
        return self._buffer

    def read_flags(self) -> dict[str, str]:
        """Return the sensor faults since the last call, by lowercase physical channel name."""
        stream = self._task.in_stream
        readable = (check for check in HARDWARE_CHECKS if check not in self._unreadable)
        raised = [check for check in readable if getattr(stream, f"{check.group}_exist")]
        return {
            physical.lower(): check.fault
            for check in raised
            for physical in getattr(stream, check.group)
        }


def _add_accelerometer(connection: Connection, task: Any, analog_input: AnalogInput) -> Any:
    excitation_ma = _resolve_excitation_ma(connection, analog_input)
    channel = task.ai_channels.add_ai_accel_chan(
        analog_input.physical,
        min_val=-analog_input.limit,
        max_val=analog_input.limit,
        sensitivity=analog_input.sensitivity_mv_per_g,
        current_excit_source=ExcitationSource.INTERNAL if excitation_ma else ExcitationSource.NONE,
        current_excit_val=excitation_ma / 1000,
    )
    channel.ai_coupling = Coupling.AC
    return channel


def _resolve_excitation_ma(connection: Connection, analog_input: AnalogInput) -> float:
    """Return the configured excitation current, by default the device's lowest.

    An unsupported current raises `SourceError`, since it is not documented whether the driver
    rejects or coerces it.
    """
    supported_ma = []
    with suppress(DaqError):
        device = connection.get_device(analog_input.physical.split("/")[0])
        supported_ma = sorted(
            round(1000 * amperes, 3)
            for amperes in device.ai_current_int_excit_discrete_vals
            if amperes
        )
    if analog_input.excitation_ma is None:
        return supported_ma[0] if supported_ma else DEFAULT_EXCITATION_MA
    if (
        analog_input.excitation_ma
        and supported_ma
        and analog_input.excitation_ma not in supported_ma
    ):
        supported = " or ".join(f"{ma:g}" for ma in supported_ma)
        raise SourceError(
            f"{analog_input.physical} offers {supported} mA, not {analog_input.excitation_ma:g}. "
            "Set `source.excitation_ma`"
        )
    return analog_input.excitation_ma


def _set_rate(task: Any, requested_hz: float) -> float:
    """Set and return the lowest supported sample rate that reaches `requested_hz`.

    The driver silently coerces a rate, possibly downward, so the request is raised until it
    suffices.
    """
    trial_hz, actual_hz = requested_hz, 0.0
    while trial_hz < 2.1 * requested_hz:
        try:
            task.timing.cfg_samp_clk_timing(trial_hz, sample_mode=AcquisitionType.CONTINUOUS)
            actual_hz = task.timing.samp_clk_rate
        except DaqError as error:
            if error.error_code != INVALID_VALUE:
                raise
            break
        if actual_hz >= requested_hz or is_same_rate(actual_hz, requested_hz):
            return actual_hz
        trial_hz *= RATE_STEP
    limit = f"; it reaches {actual_hz:g} Hz" if actual_hz else ""
    raise SourceError(
        f"the DAQ cannot sample at {requested_hz:g} Hz{limit}. Lower `source.sample_rate_hz`"
    )
