"""Settings of the NI-DAQ source, and the analog inputs that they specify."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, PositiveFloat, model_validator

from drivers.source import (
    MAX_CHANNELS,
    Channel,
    ChannelName,
    ConfigPath,
    PerChannel,
    RateHz,
    Role,
    Settings,
    SourceBinding,
    SourceSettings,
    get_channel_setting,
)

INPUT_RANGE_MV = 5000
PhysicalChannel = Annotated[str, Field(pattern=r"^[^/,:]+/(?i:ai)\d+$")]


class GrpcTls(Settings):
    """TLS files for the gRPC connection: a CA, and optionally a client certificate and key."""

    ca: ConfigPath
    certificate: ConfigPath | None = None
    key: ConfigPath | None = None

    @model_validator(mode="after")
    def _validate_key_pair(self) -> "GrpcTls":
        if (self.certificate is None) != (self.key is None):
            raise ValueError("give both `certificate` and `key`, or neither")
        return self


class GrpcServer(Settings):
    """The address and connection settings of an NI gRPC Device Server."""

    address: str  # HOST:PORT
    deadline_s: PositiveFloat = 10.0
    tls: GrpcTls | None = None


class NidaqSettings(SourceSettings):
    """The fields of the NI-DAQ source. `NidaqConfig` adds the methods that use the driver."""

    sets_own_pace = True

    type: Literal["nidaq"]
    sample_rate_hz: RateHz
    channels: Annotated[
        dict[ChannelName, PhysicalChannel], Field(min_length=1, max_length=MAX_CHANNELS)
    ]
    sensitivity_mv_per_g: PerChannel  # no default: the driver's would read ten times low
    range_g: PerChannel | None = None  # default: what 5 V allows
    excitation_ma: NonNegativeFloat | dict[ChannelName, NonNegativeFloat] | None = None
    tach_range_v: PositiveFloat = 5.0
    settling_s: Annotated[float, Field(ge=0, le=120)] = 3.0
    chassis: str | None = None  # default: from the module's name
    grpc: GrpcServer | None = None

    @property
    def live_rate_hz(self) -> float:
        return self.sample_rate_hz

    def get_channel_names(self, binding: SourceBinding) -> list[str]:
        return list(self.channels)

    @property
    def shared_device(self) -> tuple[str | None, str]:
        """Return (server address, chassis name), since a chassis runs only a few timed tasks.

        `cDAQ1Mod2` is in chassis `cDAQ1`. A USB device is its own chassis.
        """
        chassis = self.chassis or re.sub(r"mod\d+$", "", self.modules[0])
        return self.grpc.address if self.grpc else None, chassis.lower()

    @property
    def modules(self) -> list[str]:
        return list(dict.fromkeys(map(get_module_name, self.channels.values())))

    @classmethod
    def validate_bindings(cls, bindings: Sequence[SourceBinding["NidaqSettings"]]) -> None:
        collect_inputs(bindings)


def get_module_name(physical: str) -> str:
    """Return the module name of a physical channel in lowercase, since NI names ignore case."""
    return physical.split("/")[0].lower()


@dataclass(frozen=True)
class AnalogInput:
    """The configuration of one physical analog input."""

    physical: str
    sensitivity_mv_per_g: float | None  # None for a voltage
    limit: float  # range, in g or in volts
    excitation_ma: float | None = None
    is_dc: bool = False  # an operating signal is a level, which AC coupling would remove


def collect_inputs(bindings: Sequence[SourceBinding[NidaqSettings]]) -> list[AnalogInput]:
    """Return the distinct inputs of `bindings`.

    Machines may share an input, such as a tachometer. Raise `ValueError` if their settings differ.
    """
    inputs: dict[str, AnalogInput] = {}
    for binding in bindings:
        for channel in binding.build_channels(binding.source.channels):
            analog_input = _build_input(channel, binding.source)
            if inputs.setdefault(analog_input.physical.lower(), analog_input) != analog_input:
                raise ValueError(f"{analog_input.physical} is used twice, with different settings")
    return list(inputs.values())


def _build_input(channel: Channel, config: NidaqSettings) -> AnalogInput:
    name, physical = channel.name, config.channels[channel.name]
    if channel.role is not Role.VIBRATION:
        return AnalogInput(
            physical, None, config.tach_range_v, is_dc=channel.role is Role.OPERATING
        )
    if not (sensitivity := get_channel_setting(config.sensitivity_mv_per_g, name)):
        raise ValueError(f"`source.sensitivity_mv_per_g` has no value for {name!r}")
    limit_g = get_channel_setting(config.range_g, name) or INPUT_RANGE_MV / sensitivity
    return AnalogInput(
        physical, sensitivity, limit_g, get_channel_setting(config.excitation_ma, name)
    )
