"""Export of a trained network to the bundle's ONNX graph."""

import logging
import warnings
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

OPSET = 18  # TensorRT 10.3 supports opsets up to 20
OUTPUT_NAMES = ("probabilities", "features", "familiarity")


class ProbabilityOutput(nn.Module):
    """Wraps a network and applies a sigmoid to its first output, the logits."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, inputs: Tensor) -> tuple[Tensor, ...]:
        logits, *others = self.network(inputs)
        return logits.sigmoid(), *others


def to_onnx(
    network: nn.Module, example_input: np.ndarray, names: Sequence[str] = OUTPUT_NAMES
) -> bytes:
    """Serialize `network` as an ONNX graph that takes a batch of inputs like `example_input`."""
    examples = torch.from_numpy(np.stack([example_input] * 3))
    network = network.cpu().eval()
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter("ignore")  # the exporter's warnings are meant for torch developers
        program = torch.onnx.export(
            network,
            (examples,),
            input_names=["inputs"],
            output_names=names[: len(network(examples))],
            dynamic_shapes=({0: "count"},),
            opset_version=OPSET,
            dynamo=True,
            verbose=False,
        )
    assert program
    model = program.model_proto
    graph = model.graph
    # The metadata holds stack traces, which would leak the training host's paths into the bundle.
    for part in (
        graph,
        *graph.node,
        *graph.input,
        *graph.output,
        *graph.value_info,
        *graph.initializer,
    ):
        part.ClearField("metadata_props")
    return model.SerializeToString()
