"""The top-level config: daemon-wide settings and the list of machines."""

import hashlib
import os
import socket
from functools import cached_property
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, Field, model_validator

from drivers.source import ConfigPath, Settings
from drivers.source_group import SourceGroup, group_bindings
from edge.config.machine import MachineConfig
from edge.config.outputs import (
    MetricsSettings,
    ModbusSettings,
    MqttSettings,
    OpcUaSettings,
    OutputSettings,
    Routes,
)
from edge.system.endpoints import (
    DEFAULT_ENDPOINT,
    derive_control_endpoint,
    is_local,
    validate_endpoint,
)
from edge.system.errors import UserError
from models.kinematics import Name

MAX_MACHINES = 128
Endpoint = Annotated[str, AfterValidator(validate_endpoint)]


def get_default_state_dir() -> Path:
    """Return systemd's state directory if it is set, else the XDG state directory."""
    if systemd_directories := os.environ.get("STATE_DIRECTORY"):
        return Path(systemd_directories.split(":")[0])
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state") / "gearwatch"


class CurveSettings(Settings):
    """The `publish.curve` section: key files for ZeroMQ CURVE authentication."""

    secret_key: ConfigPath  # the daemon's key file, from `gearwatch keys`
    clients: Annotated[tuple[ConfigPath, ...], Field(min_length=1)]  # public key files


class PublishSettings(Settings):
    """The `publish` section: the ZeroMQ endpoints and their security."""

    endpoint: Endpoint = DEFAULT_ENDPOINT
    control: Endpoint | None = None
    curve: CurveSettings | None = None
    insecure: bool = False

    @model_validator(mode="after")
    def _validate_security(self) -> "PublishSettings":
        for endpoint in (self.endpoint, self.control_endpoint):
            if not (is_local(endpoint) or self.curve or self.insecure):
                raise ValueError(
                    f"{endpoint} is open to the network. Add `curve` with keys from "
                    "`gearwatch keys`, or set `insecure: true`"
                )
        return self

    @property
    def control_endpoint(self) -> str:
        return self.control or derive_control_endpoint(self.endpoint)


class StorageSettings(Settings):
    """The `storage` section: the disk quota and the capture length."""

    quota_mb: Annotated[float, Field(ge=1)] = 2000
    capture_before_s: Annotated[int, Field(ge=1, le=30)] = 3
    capture_after_s: Annotated[int, Field(ge=0, le=30)] = 2


class Config(Settings):
    """The whole config file."""

    name: Name = Field(default_factory=socket.gethostname)  # identifies this daemon in messages
    state_dir: ConfigPath = Field(default_factory=get_default_state_dir)
    publish: PublishSettings = PublishSettings()
    storage: StorageSettings = StorageSettings()
    workers: Annotated[int, Field(ge=1, le=MAX_MACHINES)] | None = None  # default: one per core
    # Each output is a field whose type derives from `OutputSettings`.
    mqtt: MqttSettings | None = None
    metrics: MetricsSettings | None = None
    modbus: ModbusSettings | None = None
    opcua: OpcUaSettings | None = None
    notify: Routes = ()
    machines: Annotated[tuple[MachineConfig, ...], Field(min_length=1, max_length=MAX_MACHINES)]

    @model_validator(mode="after")
    def _validate_unique_names(self) -> "Config":
        names = [machine.name for machine in self.machines]
        if duplicates := [name for name in names if names.count(name) > 1]:
            raise ValueError(f"two machines are named {duplicates[0]!r}, expected unique names")
        return self

    @model_validator(mode="after")
    def _validate_shared_sources(self) -> "Config":
        for source_group in self.source_groups:
            source_group.source.validate_bindings(source_group.bindings)
        return self

    @model_validator(mode="after")
    def _validate_references(self) -> "Config":
        for machine in self.machines:
            if not self.mqtt and any(
                s.key == "mqtt" for s in machine.operating.remote_signals.values()
            ):
                raise ValueError(
                    f"`operating` of {machine.name} reads an MQTT topic, so `mqtt.host` is required"
                )
        for output in self.outputs:
            output.validate_machines([machine.name for machine in self.machines])
        return self

    @property
    def source_groups(self) -> list[SourceGroup]:
        """Return the machines' sources, grouped by the device or files that they share."""
        return group_bindings(machine.binding for machine in self.machines)

    @property
    def outputs_by_key(self) -> dict[str, list[OutputSettings]]:
        """Return the configured outputs by config key. A key such as `notify` may hold several."""
        values_by_key = {
            key: value if isinstance(value, tuple) else (value,) for key, value in self
        }
        return {
            key: list(values)
            for key, values in values_by_key.items()
            if values and isinstance(values[0], OutputSettings)
        }

    @property
    def outputs(self) -> list[OutputSettings]:
        return [output for outputs in self.outputs_by_key.values() for output in outputs]

    @cached_property
    def digest(self) -> str:
        """Return a short hash that identifies the validated config."""
        return hashlib.sha256(self.model_dump_json().encode()).hexdigest()[:12]

    @property
    def engine_cache_dir(self) -> Path:
        return self.state_dir / "engines"

    def get_machine(self, name: str | None) -> MachineConfig:
        """Return the machine called `name`, or the only machine if `name` is None."""
        matches = [machine for machine in self.machines if name in (None, machine.name)]
        if len(matches) != 1:
            problem = f"has no machine {name!r}" if name else "has several machines"
            names = ", ".join(machine.name for machine in self.machines)
            raise UserError(f"The config {problem}. Select one with --machine: {names}.")
        return matches[0]

    def select_machine(self, name: str | None) -> "Config":
        """Return a copy with only the machine called `name`, or this config if `name` is None."""
        return self.model_copy(update={"machines": (self.get_machine(name),)}) if name else self
