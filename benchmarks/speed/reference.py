"""The reference implementation for comparison: NumPy windows and a plain CSAM-MSCNN export."""

from collections.abc import Callable
from functools import cache
from pathlib import Path

import numpy as np
import onnxruntime
import soundfile
import torch
from numpy.lib.stride_tricks import sliding_window_view

from benchmarks.fixtures import HOP, get_recording
from benchmarks.suite import measure_min_time_s
from models.networks.csam_mscnn import CsamMscnn
from models.training.export import ProbabilityOutput, to_onnx

WINDOW_LENGTH = 2048
BATCH_SIZES = (1, 2, 4, 8, 16, 32, 64, 128)
Runner = Callable[[np.ndarray], np.ndarray]


def split_into_windows(frames: np.ndarray) -> np.ndarray:
    """Return a (windows, channels, samples) view of `frames`, shaped (samples, channels)."""
    windows = sliding_window_view(np.ascontiguousarray(frames.T), WINDOW_LENGTH, axis=1)
    return windows[:, ::HOP].transpose(1, 0, 2)


def subtract_mean(windows: np.ndarray) -> np.ndarray:
    return np.subtract(windows, windows.mean(axis=2, keepdims=True), order="C")


@cache
def load_sample_windows() -> np.ndarray:
    return subtract_mean(
        split_into_windows(soundfile.read(get_recording(10), dtype="float32")[0])[:1024]
    )


@cache
def build_network() -> CsamMscnn:
    """Return an untrained network, so that no saturated probability masks a difference."""
    torch.manual_seed(0)
    torch.set_num_threads(1)
    model = CsamMscnn(channels=3, labels=8)
    with torch.no_grad():
        for batch in torch.from_numpy(load_sample_windows()).split(32):
            model(batch)  # updates the batch normalization statistics
    return model.eval()


@torch.no_grad()
def run_eager(windows: np.ndarray) -> np.ndarray:
    """Return the network's probabilities, computed in PyTorch's eager mode."""
    return build_network()(torch.from_numpy(windows))[0].sigmoid().numpy()


@cache
def _export_graph() -> bytes:
    return to_onnx(ProbabilityOutput(build_network()), load_sample_windows()[0])


def open_onnx_runtime(batch: int) -> Runner:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(
        _export_graph(), options, providers=["CPUExecutionProvider"]
    )
    return lambda windows: session.run(["probabilities"], {"inputs": windows})[0]


def open_openvino(batch: int, precision: str = "f32") -> Runner:
    import openvino

    core = openvino.Core()
    model = core.read_model(_export_graph())
    model.reshape([batch, 3, WINDOW_LENGTH])  # OpenVINO is fastest with a static shape
    settings = {"INFERENCE_NUM_THREADS": 1, "INFERENCE_PRECISION_HINT": precision}
    request = core.compile_model(model, "CPU", settings).create_infer_request()
    return lambda windows: request.infer([windows], share_inputs=True)[0]


RUNTIMES: dict[str, Callable[[int], Runner]] = {
    "ONNX Runtime": open_onnx_runtime,
    "OpenVINO": open_openvino,
}


def find_best_batch_size(runtime: Callable[[int], Runner]) -> tuple[float, int]:
    """Return the lowest time per window in seconds, and the batch size that achieves it."""

    samples = load_sample_windows()

    def measure_window_s(batch: int) -> float:
        run, batches = runtime(batch), np.split(samples, len(samples) // batch)
        return measure_min_time_s(lambda: [run(windows) for windows in batches], 7) / len(samples)

    return min((measure_window_s(batch), batch) for batch in BATCH_SIZES)


def classify_file(path: Path, run: Runner, batch: int) -> list[np.ndarray]:
    """Return the probabilities of each batch of windows in a WAV file."""
    overlap = WINDOW_LENGTH - HOP
    size = 128 * HOP + overlap
    probabilities = []
    for frames in soundfile.blocks(path, size, overlap, dtype="float32", fill_value=0):
        probabilities += [
            run(subtract_mean(part)) for part in np.split(split_into_windows(frames), 128 // batch)
        ]
    return probabilities
