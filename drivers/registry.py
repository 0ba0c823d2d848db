"""The union of all source types. To add a type, list its settings class here."""

from drivers.ni.source import NidaqConfig
from drivers.replay import ReplayConfig
from drivers.simulator.source import SimulatorConfig
from drivers.soundcard.source import SoundcardConfig
from drivers.stream import StreamConfig

AnySource = ReplayConfig | NidaqConfig | SoundcardConfig | StreamConfig | SimulatorConfig
