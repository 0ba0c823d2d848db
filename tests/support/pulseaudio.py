"""A private PulseAudio server for sound card tests."""

import os
import subprocess
from typing import ClassVar

from tests.support import wait_until


class PulseAudioServer:
    """A PulseAudio subprocess that plays a 1 kHz sine at half of full scale into a null sink."""

    source: ClassVar = {
        "type": "soundcard",
        "device": "pulse",
        "sample_rate_hz": 48_000,
        "channels": {"x": 1},
        "g_per_unit": 10,
    }

    def __init__(self, directory):
        self._socket = directory / "pulse.socket"
        self.environment = {
            "PULSE_SERVER": f"unix:{self._socket}",
            "PULSE_RUNTIME_PATH": str(directory / "pulse"),
            "PULSE_STATE_PATH": str(directory / "pulse"),
            "PULSE_COOKIE": str(directory / "pulse.cookie"),
        }

    def start(self):
        self._socket.unlink(missing_ok=True)
        modules = (
            "module-null-sink sink_name=sensor rate=48000 channels=1 norewinds=1",
            "module-sine sink=sensor frequency=1000",
            f"module-native-protocol-unix auth-anonymous=1 socket={self._socket}",
        )
        options = ["-n", "--exit-idle-time=-1", "--use-pid-file=no", "--disable-shm"]
        self.process = subprocess.Popen(
            ["pulseaudio", *options, *(f"--load={module}" for module in modules)],
            env=os.environ | self.environment,
            stderr=subprocess.DEVNULL,
        )
        wait_until(self._socket.exists)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.kill()
