"""Maps each remote signal's settings class to the function that reads it."""

from collections.abc import AsyncGenerator, Callable, Sequence
from typing import Any

from edge.config.broker import BrokerSettings
from edge.config.operating import ModbusSignal, MqttSignal, OpcUaSignal, RemoteSignal
from edge.operating import modbus, mqtt, opcua
from edge.schema.readings import Reading

# A subscriber connects to the peer that its signals share and yields each new reading. It raises
# when the connection fails. It imports its protocol library only when it is called.
Subscriber = Callable[
    [Sequence[Any], BrokerSettings | None], AsyncGenerator[tuple[RemoteSignal, Reading], None]
]
SUBSCRIBERS: dict[type[RemoteSignal], Subscriber] = {
    ModbusSignal: modbus.poll_signals,
    MqttSignal: mqtt.subscribe_signals,
    OpcUaSignal: opcua.poll_signals,
}
