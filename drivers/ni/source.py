"""The NI-DAQ source. NI's packages are imported only when a method needs them."""

from collections.abc import Iterator, Sequence

from drivers.ni.config import NidaqSettings, get_module_name
from drivers.ni.connection import list_devices, require_driver
from drivers.source import MachineEvents, SourceBinding, SourceError, StreamStart


class NidaqConfig(NidaqSettings):
    """Settings of a source that acquires from an NI-DAQmx device."""

    @classmethod
    def open(cls, bindings: Sequence[SourceBinding[NidaqSettings]]) -> MachineEvents:
        require_driver(bindings[0].source.grpc)
        from drivers.ni.chassis import Chassis

        yield from Chassis(bindings).read_events()

    def get_expected_start(self, binding: SourceBinding) -> StreamStart:
        require_driver(self.grpc)
        return StreamStart(self.sample_rate_hz, binding.build_channels(self.channels))

    def describe_source(self, binding: SourceBinding) -> Iterator[tuple[str, str]]:
        devices = list_devices(self.grpc)
        yield "devices", ", ".join(f"{name} ({product})" for name, product in devices) or "none"
        for physical in self.channels.values():
            if get_module_name(physical) not in (name.lower() for name, _ in devices):
                raise SourceError(
                    f"`source.channels` names {physical}, but there is no such device. "
                    "Check that it is plugged in."
                )
