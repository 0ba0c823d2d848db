"""CSAM-MSCNN: three convolutional scales, channel and spatial attention, a multi-label head."""

from itertools import pairwise
from typing import Literal

import torch
from torch import Tensor, nn

BRANCH_WIDTHS = (16, 32, 64, 64)
FUSED_WIDTH = 3 * BRANCH_WIDTHS[-1]
POOLING = 4
ATTENTION_KERNEL = 7
CBAM_REDUCTION = 16
HIDDEN_WIDTH = 64


def _create_block(inputs: int, outputs: int, kernel: int, stride: int) -> nn.Sequential:
    padding = (kernel - stride + 1) // 2
    return nn.Sequential(
        nn.Conv1d(inputs, outputs, kernel, stride, padding, bias=False),
        nn.BatchNorm1d(outputs),
        nn.ReLU(),
        nn.MaxPool1d(2),
    )


def _create_branch(channels: int, kernel: int, stride: int) -> nn.Sequential:
    deeper = pairwise(BRANCH_WIDTHS)
    return nn.Sequential(
        _create_block(channels, BRANCH_WIDTHS[0], kernel, stride),
        *(_create_block(inputs, outputs, 3, 1) for inputs, outputs in deeper),
    )


class ConvolutionGate(nn.Module):
    """Computes attention logits by one convolution over the mean and the maximum."""

    def __init__(self) -> None:
        super().__init__()
        # A 2-D convolution of height 1, because TensorRT documents no 1-D convolution.
        self.convolution = nn.Conv2d(
            2, 1, (1, ATTENTION_KERNEL), padding=(0, ATTENTION_KERNEL // 2), bias=False
        )

    def forward(self, mean: Tensor, peak: Tensor) -> Tensor:
        rows = torch.stack([mean, peak], dim=1).unsqueeze(2)
        return self.convolution(rows).flatten(1)


class BottleneckGate(nn.Module):
    """CBAM's channel attention: one small MLP, shared by the mean and the maximum."""

    def __init__(self) -> None:
        super().__init__()
        bottleneck_width = FUSED_WIDTH // CBAM_REDUCTION
        self.shared = nn.Sequential(
            nn.Linear(FUSED_WIDTH, bottleneck_width),
            nn.ReLU(),
            nn.Linear(bottleneck_width, FUSED_WIDTH),
        )

    def forward(self, mean: Tensor, peak: Tensor) -> Tensor:
        return self.shared(mean) + self.shared(peak)


class CsamMscnn(nn.Module):
    """Maps windows (batch, channels, length) to logits and the last hidden layer."""

    scale_g: Tensor

    def __init__(
        self, channels: int, labels: int, attention: Literal["csam", "cbam"] = "csam"
    ) -> None:
        super().__init__()
        self.register_buffer("scale_g", torch.ones(channels, 1))
        self.averaged = _create_branch(channels, kernel=16, stride=4)
        self.wide = _create_branch(channels, kernel=64, stride=16)
        self.peaks = _create_branch(channels, kernel=16, stride=4)
        self.channel_gate = ConvolutionGate() if attention == "csam" else BottleneckGate()
        self.spatial_gate = ConvolutionGate()
        self.hidden = nn.Sequential(nn.Linear(FUSED_WIDTH, HIDDEN_WIDTH), nn.ReLU())
        self.head = nn.Linear(HIDDEN_WIDTH, labels)

    def fuse_branches(self, windows: Tensor) -> Tensor:
        """Return the concatenated feature maps of the branches: (batch, FUSED_WIDTH, positions)."""
        windows = windows / self.scale_g
        scales = [
            self.averaged(nn.functional.avg_pool1d(windows, POOLING)),
            self.wide(windows),
            self.peaks(nn.functional.max_pool1d(windows, POOLING)),
        ]
        return torch.cat(scales, dim=1)

    def forward(self, windows: Tensor) -> tuple[Tensor, Tensor]:
        fused = self.fuse_branches(windows)
        fused = fused * self.channel_gate(fused.mean(2), fused.amax(2)).sigmoid().unsqueeze(2)
        fused = fused * self.spatial_gate(fused.mean(1), fused.amax(1)).sigmoid().unsqueeze(1)
        features = self.hidden(fused.mean(2))
        return self.head(features), features
