"""Settings of the outputs. `edge.outputs.registry` maps each class to its implementation."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, Field, SecretStr, model_validator

from drivers.source import ConfigPath, Port, Settings
from edge.config.broker import BrokerSettings
from edge.system.endpoints import is_loopback
from models.diagnosis.faults import Severity
from models.kinematics import Name

BLOCK_SIZE = 100  # Modbus registers; block 0 is the daemon's, and each machine has one
BLOCK_ADDRESSES = range(BLOCK_SIZE, 65_536 - BLOCK_SIZE, BLOCK_SIZE)
BlockAddress = Annotated[int, Field(ge=BLOCK_SIZE, le=BLOCK_ADDRESSES[-1], multiple_of=BLOCK_SIZE)]


class OutputSettings(Settings):
    """Base class of output settings. Setting a `Config` field of this type enables the output."""

    def validate_machines(self, names: Sequence[str]) -> None:
        """Raise `ValueError` if these settings refer to a machine that is not in `names`."""


def _require_known_machines(referenced: Collection[str], names: Sequence[str], key: str) -> None:
    if unknown := [name for name in referenced if name not in names]:
        raise ValueError(f"`{key}` names {unknown[0]!r}; the machines are {', '.join(names)}")


class MqttSettings(BrokerSettings, OutputSettings):
    """The `mqtt` section: the broker and the topic prefix."""

    prefix: Annotated[str, Field(pattern=r"^[^#+$][^#+]*$")] = "gearwatch"


class MetricsSettings(OutputSettings):
    """The `metrics` section: the address of the Prometheus endpoint."""

    host: str = "127.0.0.1"
    port: Port = 9556


class ModbusSettings(OutputSettings):
    """The `modbus` section: the read-only Modbus TCP server."""

    host: Annotated[str, Field(min_length=1)] = "127.0.0.1"
    port: Port = 5020
    insecure: bool = False
    addresses: dict[Name, BlockAddress] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _validate_host_and_addresses(self) -> "ModbusSettings":
        if not (is_loopback(self.host) or self.insecure):
            raise ValueError(
                f"`host` is {self.host!r}, and Modbus has no authentication, so anyone who reaches "
                "it can read it. Set `insecure: true` if that is intended"
            )
        if len(set(self.addresses.values())) < len(self.addresses):
            raise ValueError(f"two machines have the same address in `addresses`: {self.addresses}")
        return self

    def validate_machines(self, names: Sequence[str]) -> None:
        _require_known_machines(self.addresses, names, "modbus.addresses")


class OpcUaSettings(OutputSettings):
    """The `opcua` section: the read-only OPC UA server."""

    host: Annotated[str, Field(min_length=1)] = "127.0.0.1"
    port: Port = 4840
    certificate: ConfigPath | None = None
    key: ConfigPath | None = None
    clients: tuple[ConfigPath, ...] = ()  # certificates of the authorized clients

    @model_validator(mode="after")
    def _validate_security(self) -> "OpcUaSettings":
        credentials = [self.certificate, self.key, self.clients]
        if not all(credentials) and (any(credentials) or not is_loopback(self.host)):
            raise ValueError(
                "give `certificate`, `key` and the certificates of the `clients`. "
                "All three may be omitted only if `host` is a loopback address"
            )
        return self

    @property
    def url(self) -> str:
        return f"opc.tcp://{f'[{self.host}]' if ':' in self.host else self.host}:{self.port}"


class Route(OutputSettings):
    """One entry of `notify`: an Apprise URL, and a filter on the alerts that are sent to it."""

    url: SecretStr | None = None
    url_file: ConfigPath | None = None
    # The length limit is separate because the pattern would otherwise compile to 4 MB.
    name: Annotated[str, Field(pattern=r"^[\w-]+$", max_length=40)] | None = None
    severity: Severity = "warning"
    machines: Annotated[tuple[Name, ...], Field(min_length=1)] | None = None

    @model_validator(mode="before")
    @classmethod
    def _expand_bare_url(cls, route: object) -> object:
        if isinstance(route, dict) and "://" in str(route.get("url_file")):
            raise ValueError("`url_file` takes the path of a file. Put a URL in `url`")
        return {"url": route} if isinstance(route, str) else route

    @model_validator(mode="after")
    def _validate_url_source(self) -> "Route":
        if bool(self.url) == bool(self.url_file):
            raise ValueError("give either `url` or `url_file`")
        return self

    @property
    def default_name(self) -> str:
        """Return the stem of `url_file` or the scheme of `url`, neither of which is secret."""
        scheme = re.match(r"[a-z]{1,20}(?=://)", self.url.get_secret_value() if self.url else "")
        return self.url_file.stem if self.url_file else scheme[0] if scheme else "url"

    def validate_machines(self, names: Sequence[str]) -> None:
        _require_known_machines(self.machines or (), names, "notify.machines")


def _assign_route_names(routes: tuple[Route, ...]) -> tuple[Route, ...]:
    """Give each route a unique name, which identifies its system alert and its journal cursor."""
    name_counts, named_routes = Counter[str](), []
    for route in routes:
        name_counts[name := route.name or route.default_name] += 1
        name += f"_{name_counts[name]}" if name_counts[name] > 1 else ""
        named_routes.append(route.model_copy(update={"name": name}))
    if len({route.name for route in named_routes}) < len(named_routes):
        raise ValueError("two routes have the same `name`, expected unique names")
    return tuple(named_routes)


Routes = Annotated[
    tuple[Route, ...],
    Field(max_length=32),
    BeforeValidator(lambda routes: [routes] if isinstance(routes, str | dict) else routes or ()),
    AfterValidator(_assign_route_names),
]
