"""CS-LAMRNet: a GADF image, multi-scale features, residual blocks with lightweight attention."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

PAPER_WIDTHS = (96, 192, 384, 768)
DEPTHS = (1, 2, 2, 1)
STEM_STRIDE = 4
EXPANSION = 4
HEAD_WIDTH = 48
LAYER_SCALE = 0.1


def compute_gadf(polar: Tensor) -> Tensor:
    """Compute Gramian angular difference fields, sin(angle i - angle j).

    `polar` is (batch, channels, 2, points). The result is (batch, channels, points, points).
    """
    sine, cosine = polar[:, :, 0], polar[:, :, 1]
    return torch.stack([sine, -cosine], dim=3) @ torch.stack([cosine, sine], dim=2)


def _create_depthwise_convolution(width: int, kernel: int, stride: int) -> nn.Conv2d:
    return nn.Conv2d(width, width, kernel, stride, padding=kernel // 2, groups=width)


class MultiScaleFeatures(nn.Module):
    """MSFE: three parallel depthwise separable convolutions."""

    def __init__(self, channels: int, width: int, kernels: Sequence[int]) -> None:
        super().__init__()
        branch_width = width // len(kernels)
        # Each sensor is one input plane, and a single filter on it could detect only one pattern.
        filters = channels * -(-branch_width // channels)
        self.branches = nn.ModuleList(
            nn.Sequential(
                nn.Conv2d(channels, filters, kernel, STEM_STRIDE, kernel // 2, groups=channels),
                nn.Conv2d(filters, branch_width, 1, bias=False),
                nn.BatchNorm2d(branch_width),
            )
            for kernel in kernels
        )

    def forward(self, images: Tensor) -> Tensor:
        return torch.cat([branch(images) for branch in self.branches], dim=1)


class LightweightAttention(nn.Module):
    """LATT: self-attention whose keys and values are projected and then downsampled by 3⁴."""

    offsets: Tensor

    def __init__(self, width: int, side: int) -> None:
        super().__init__()
        self.heads = max(1, width // HEAD_WIDTH)
        self.norm = nn.BatchNorm2d(width)
        self.query = nn.Conv2d(width, width, 1)
        self.key, self.value = (
            nn.Sequential(
                nn.Conv2d(width, width, 1),
                _create_depthwise_convolution(width, 3, 3),
                _create_depthwise_convolution(width, 3, 3),
            )
            for _ in range(2)
        )
        self.project = nn.Linear(width, width)
        span = 2 * side - 1
        distance = torch.arange(side)[:, None] - torch.arange(0, side, 9) + side - 1
        offsets = distance[:, None, :, None] * span + distance[None, :, None, :]
        self.register_buffer("offsets", offsets.reshape(side * side, -1))
        self.position_bias = nn.Parameter(torch.zeros(self.heads, span * span))

    def forward(self, maps: Tensor) -> Tensor:
        normed = self.norm(maps)
        query, key, value = (
            projection(normed).flatten(2).unflatten(1, (self.heads, -1)).transpose(2, 3)
            for projection in (self.query, self.key, self.value)
        )
        scores = query @ (key.transpose(2, 3) * key.shape[-1] ** -0.5)
        weights = (scores + self.position_bias[:, self.offsets]).softmax(dim=-1)
        mixed = self.project((weights @ value).transpose(1, 2).flatten(2))
        return mixed.transpose(1, 2).unflatten(2, maps.shape[2:])


class ResidualAttentionBlock(nn.Module):
    """IDRA: an inverted bottleneck, then attention, each a scaled residual."""

    def __init__(self, width: int, side: int, attention: bool) -> None:
        super().__init__()
        bottleneck = nn.Sequential(
            _create_depthwise_convolution(width, 3, 1),
            nn.BatchNorm2d(width),
            nn.Conv2d(width, EXPANSION * width, 1),
            nn.GELU(),
            nn.Conv2d(EXPANSION * width, width, 1),
        )
        parts = [bottleneck, LightweightAttention(width, side)] if attention else [bottleneck]
        self.parts = nn.ModuleList(parts)
        self.layer_scales = nn.Parameter(torch.full((len(parts), width, 1, 1), LAYER_SCALE))

    def forward(self, maps: Tensor) -> Tensor:
        for index, part in enumerate(self.parts):
            maps = maps + self.layer_scales[index] * part(maps)
        return maps


class CsLamrNet(nn.Module):
    """Maps polar-encoded windows to logits and globally pooled features."""

    def __init__(
        self,
        channels: int,
        outputs: int,
        points: int = 224,
        widths: Sequence[int] = PAPER_WIDTHS,
        multi_scale: bool = True,
        attention: bool = True,
    ) -> None:
        super().__init__()
        kernels = (3, 5, 7) if multi_scale else (3, 3, 3)
        layers: list[nn.Module] = [MultiScaleFeatures(channels, widths[0], kernels)]
        side = points // STEM_STRIDE
        for stage, (width, depth) in enumerate(zip(widths, DEPTHS, strict=True)):
            if stage:
                previous_width = widths[stage - 1]
                layers.append(
                    nn.Sequential(
                        nn.BatchNorm2d(previous_width), nn.Conv2d(previous_width, width, 2, 2)
                    )
                )
                side //= 2
            layers += [ResidualAttentionBlock(width, side, attention) for _ in range(depth)]
        self.layers = nn.Sequential(*layers)
        self.head = nn.Linear(widths[-1], outputs)

    def forward(self, polar: Tensor) -> tuple[Tensor, Tensor]:
        images = compute_gadf(polar)
        if self.training:  # twice as fast on a CPU
            images = images.contiguous(memory_format=torch.channels_last)
        features = self.layers(images).mean(dim=(2, 3))
        return self.head(features), features


class SoftmaxStates(nn.Module):
    """Converts a network's softmax over states into logits of the states' labels."""

    membership: Tensor

    def __init__(self, network: nn.Module, membership: Tensor) -> None:
        super().__init__()
        self.network = network
        self.register_buffer("membership", membership)

    def forward(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        logits, features = self.network(inputs)
        states = logits.softmax(dim=1)
        present, absent = states @ self.membership, states @ (1 - self.membership)
        return (present + 1e-7).log() - (absent + 1e-7).log(), features
