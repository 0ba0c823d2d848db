"""A fake NI gRPC Device Server on loopback, for tests with the real `nidaqmx` client.

It emulates a chassis of NI 9234 modules: it coerces sample rates, enforces the task limits and
injects faults.
"""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

import grpc
import numpy as np
from nidaqmx._stubs import nidaqmx_pb2 as pb
from nidaqmx._stubs import nidaqmx_pb2_grpc
from session_pb2 import Session

RATES_HZ = [51_200 / n for n in range(1, 32)]
MODULES = [f"cDAQ1Mod{n}" for n in range(1, 7)]
MAX_TIMED_TASKS = 3
RESERVED, BAD_VALUE, UNSUPPORTED, NO_DEVICE, TIMEOUT, REMOVED = (
    -50103,
    -200077,
    -200452,
    -200220,
    -200284,
    -201003,
)
FLAG_LISTS = {0x2175: "overload", 0x3101: "open"}


def generate_index_signal(channel, first_sample, count, rate_hz):
    """Return samples that encode their index (integer part) and channel (eighths)."""
    return (np.arange(first_sample, first_sample + count) % 2**20) + channel / 8


@dataclass
class Task:
    """The server-side state of one NI-DAQmx task."""

    channels: list = field(default_factory=list)
    rate_hz: float = 0.0
    started_s: float | None = None
    read_count: int = 0


class NiServer(nidaqmx_pb2_grpc.NiDAQmxServicer):
    """The fake server. Tests set its attributes to inject faults."""

    def __init__(self, signal=generate_index_signal, paced=False, credentials=None):
        self.signal, self.paced, self._credentials = signal, paced, credentials
        self.tasks, self.calls, self.read_sizes = {}, [], set()
        self.next_read_fault = None  # an NI error code, "short" or "stall"
        self.unplugged = self.reserved = False
        self.missing_modules = set()
        self.flags = {"overload": [], "open": []}
        self.released = threading.Event()
        self.port = 0
        self.start()

    def start(self):
        self._server = grpc.server(ThreadPoolExecutor(8))
        nidaqmx_pb2_grpc.add_NiDAQmxServicer_to_server(self, self._server)
        address = f"127.0.0.1:{self.port}"
        self.port = (
            self._server.add_secure_port(address, self._credentials)
            if self._credentials
            else self._server.add_insecure_port(address)
        )
        self.address = f"127.0.0.1:{self.port}"
        self._server.start()

    def stop(self):
        self._server.stop(0).wait()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.released.set()
        self.stop()

    def _abort_call(self, context, code):
        context.set_trailing_metadata([("ni-error", str(code))])
        context.abort(grpc.StatusCode.UNKNOWN, f"error {code}")

    def _add_channel(self, request, context):
        module = request.physical_channel.split("/")[0]
        if self.unplugged or module not in MODULES or module in self.missing_modules:
            self._abort_call(context, NO_DEVICE)
        self.tasks[request.task.name].channels.append(request)

    # The method names below are defined by NI's gRPC service.
    def GetSystemInfoAttributeUInt32(self, request, context):
        return pb.GetSystemInfoAttributeUInt32Response(value=25)

    def GetSystemInfoAttributeString(self, request, context):
        return pb.GetSystemInfoAttributeStringResponse(value=", ".join(MODULES))

    def GetDeviceAttributeString(self, request, context):
        return pb.GetDeviceAttributeStringResponse(value="NI 9234")

    def GetDeviceAttributeDoubleArray(self, request, context):
        return pb.GetDeviceAttributeDoubleArrayResponse(value=[0, 0.002])

    def GetErrorString(self, request, context):
        return pb.GetErrorStringResponse(error_string=f"error {request.error_code}")

    def ResetDevice(self, request, context):
        self.calls.append("ResetDevice")
        return pb.ResetDeviceResponse()

    def CreateTask(self, request, context):
        is_new = request.session_name not in self.tasks
        self.tasks.setdefault(request.session_name, Task())
        return pb.CreateTaskResponse(
            task=Session(name=request.session_name), new_session_initialized=is_new
        )

    def GetTaskAttributeString(self, request, context):
        return pb.GetTaskAttributeStringResponse(value=request.task.name)

    def CreateAIAccelChan(self, request, context):
        self._add_channel(request, context)
        return pb.CreateAIAccelChanResponse()

    def CreateAIVoltageChan(self, request, context):
        self._add_channel(request, context)
        return pb.CreateAIVoltageChanResponse()

    def SetChanAttributeInt32(self, request, context):
        return pb.SetChanAttributeInt32Response()

    def SetChanAttributeBool(self, request, context):
        self._abort_call(context, UNSUPPORTED)

    def CfgSampClkTiming(self, request, context):
        if request.rate > max(RATES_HZ):
            self._abort_call(context, BAD_VALUE)
        self.tasks[request.task.name].rate_hz = min(RATES_HZ, key=lambda hz: abs(hz - request.rate))
        return pb.CfgSampClkTimingResponse()

    def GetTimingAttributeDouble(self, request, context):
        return pb.GetTimingAttributeDoubleResponse(value=self.tasks[request.task.name].rate_hz)

    def SetBufferAttributeUInt32(self, request, context):
        return pb.SetBufferAttributeUInt32Response()

    def StartTask(self, request, context):
        def get_modules(task):
            return {channel.physical_channel.split("/")[0] for channel in task.channels}

        task = self.tasks[request.task.name]
        others = [other for other in self.tasks.values() if other.started_s]
        if (
            self.reserved
            or len(others) >= MAX_TIMED_TASKS
            or any(get_modules(task) & get_modules(other) for other in others)
        ):
            self._abort_call(context, RESERVED)
        task.started_s = time.monotonic()
        self.calls.append("StartTask")
        return pb.StartTaskResponse()

    def ReadAnalogF64(self, request, context):
        task, count = self.tasks[request.task.name], request.num_samps_per_chan
        self.read_sizes.add(count)
        fault, self.next_read_fault = self.next_read_fault, None
        if fault == "stall":
            self.released.wait(10)
        elif self.unplugged or fault not in (None, "short", TIMEOUT):
            self._abort_call(context, fault or REMOVED)
        elif any(c.physical_channel.split("/")[0] in self.missing_modules for c in task.channels):
            self._abort_call(context, REMOVED)
        count = count // 3 if fault else count
        if self.paced:
            time.sleep(
                max(0, task.started_s + (task.read_count + count) / task.rate_hz - time.monotonic())
            )
        rows = [
            self.signal(channel, task.read_count, count, task.rate_hz)
            for channel in range(len(task.channels))
        ]
        task.read_count += count
        status = TIMEOUT if fault == TIMEOUT else 0
        return pb.ReadAnalogF64Response(
            status=status, read_array=np.concatenate(rows).tolist(), samps_per_chan_read=count
        )

    def GetReadAttributeBool(self, request, context):
        if (flag := FLAG_LISTS.get(request.attribute_raw + 1)) is None:
            self._abort_call(context, UNSUPPORTED)
        return pb.GetReadAttributeBoolResponse(value=bool(self.flags[flag]))

    def GetReadAttributeString(self, request, context):
        return pb.GetReadAttributeStringResponse(
            value=", ".join(self.flags[FLAG_LISTS[request.attribute_raw]])
        )

    def ClearTask(self, request, context):
        self.tasks.pop(request.task.name, None)
        return pb.ClearTaskResponse()


def make_nidaq_source(server, module=1, **settings):
    """Return the settings of a triaxial `nidaq` source on module number `module` of `server`."""
    channels = {axis: f"cDAQ1Mod{module}/ai{n}" for n, axis in enumerate("xyz")}
    return {
        "type": "nidaq",
        "sample_rate_hz": 20480,
        "channels": channels,
        "sensitivity_mv_per_g": 100,
        "settling_s": 0,
        "grpc": {"address": server.address},
        **settings,
    }
