"""A trained CSAM-MSCNN, restructured for inference. It computes the same function.

ONNX Runtime has fast, channel-blocked kernels only for 2-D operators on multiples of 16 channels.
So every layer is 2-D, batch normalization and the input scale are folded into the weights, the
three branches run as one grouped convolution, and attention uses a channels-last layout.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from models.networks.csam_mscnn import FUSED_WIDTH, POOLING, CsamMscnn

CHANNEL_BLOCK = 16


def _fold_blocks(blocks: list[Any], input_scale: Tensor | None = None) -> nn.Sequential:
    """Fuse parallel blocks of equal shape into one grouped 2-D convolution block."""
    fused = [nn.utils.fuse_conv_bn_eval(block[0], block[1]) for block in blocks]
    first = fused[0]
    convolution = nn.Conv2d(
        first.in_channels * len(fused),
        first.out_channels * len(fused),
        kernel_size=(1, first.kernel_size[0]),
        stride=(1, first.stride[0]),
        padding=(0, first.padding[0]),
        groups=len(fused),
    )
    weight = torch.cat([layer.weight for layer in fused])
    if input_scale is not None:
        weight = weight / input_scale
    convolution.weight = nn.Parameter(weight.unsqueeze(2))
    convolution.bias = nn.Parameter(torch.cat([layer.bias for layer in fused]))
    return nn.Sequential(convolution, nn.ReLU(), nn.MaxPool2d((1, 2)))


class FoldedCsamMscnn(nn.Module):
    """The inference form of `CsamMscnn`, with the same inputs and outputs."""

    def __init__(self, network: CsamMscnn) -> None:
        super().__init__()
        first, *deeper = zip(network.averaged, network.wide, network.peaks, strict=True)
        self.averaged, self.wide, self.peaks = (_fold_blocks([b], network.scale_g) for b in first)
        self.deeper = nn.Sequential(*(_fold_blocks(list(blocks)) for blocks in deeper))
        self.channel_gate, self.spatial_gate = network.channel_gate, network.spatial_gate
        self.hidden, self.head = network.hidden, network.head

    def forward(self, windows: Tensor) -> tuple[Tensor, Tensor]:
        _, channels, length = windows.shape
        # Pooling is per channel, so slices of a window can be laid out as a block of channels.
        slices = windows.reshape(-1, CHANNEL_BLOCK, 1, length // CHANNEL_BLOCK)
        pooled_shape = (-1, channels, 1, length // POOLING)
        scales = [
            self.averaged(functional.avg_pool2d(slices, (1, POOLING)).reshape(pooled_shape)),
            self.wide(windows.unsqueeze(2)),
            self.peaks(functional.max_pool2d(slices, (1, POOLING)).reshape(pooled_shape)),
        ]
        fused = self.deeper(torch.cat(scales, dim=1))
        positions = fused.shape[-1]
        mean = functional.avg_pool2d(fused, (1, positions)).reshape(-1, FUSED_WIDTH)
        peak = functional.max_pool2d(fused, (1, positions)).reshape(-1, FUSED_WIDTH)
        rows = fused.permute(0, 2, 3, 1).reshape(-1, positions, FUSED_WIDTH)
        rows = rows * self.channel_gate(mean, peak).sigmoid().unsqueeze(1)
        weights = self.spatial_gate(rows.mean(2), rows.amax(2)).sigmoid() / positions
        features = self.hidden((weights.unsqueeze(1) @ rows).squeeze(1))
        return self.head(features), features
