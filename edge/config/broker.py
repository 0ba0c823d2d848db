"""MQTT broker connection settings, shared by the MQTT output and operating signals."""

from typing import Annotated

from pydantic import Field, model_validator

from drivers.source import ConfigPath, Port, Settings
from edge.system.endpoints import is_loopback


class MqttTls(Settings):
    """TLS certificate and key files for the broker connection."""

    ca: ConfigPath | None = None  # default: the system's trust store
    certificate: ConfigPath | None = None
    key: ConfigPath | None = None


class BrokerSettings(Settings):
    """Address and credentials of an MQTT broker."""

    host: Annotated[str, Field(min_length=1)]
    port: Port | None = None  # default: 8883 with TLS, else 1883
    username: str | None = None
    password_file: ConfigPath | None = None
    tls: MqttTls | None = None
    insecure: bool = False

    @model_validator(mode="after")
    def _validate_credentials(self) -> "BrokerSettings":
        if self.password_file and not (self.tls or self.insecure or is_loopback(self.host)):
            raise ValueError(
                f"the password would be sent to `host` {self.host!r} in the clear. "
                "Add `tls: {}`, or set `insecure: true`"
            )
        if self.password_file and not self.username:
            raise ValueError("`password_file` requires `username`")
        return self
