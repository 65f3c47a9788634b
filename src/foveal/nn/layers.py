"""The small layers that blocks and networks are made of."""

from collections import OrderedDict

import torch
from torch import Tensor, nn
from torch.nn import functional

Pair = tuple[int, int]


def pair(value: int | Pair) -> Pair:
    return (value, value) if isinstance(value, int) else value


def require_positive(**values: int) -> None:
    for name, value in values.items():
        if value < 1:
            raise ValueError(f"{name} must be at least 1, not {value}.")


class BatchNorm(nn.BatchNorm2d):
    """BatchNorm that uses its running statistics when a batch holds one value per channel, instead of failing."""

    def forward(self, input: Tensor) -> Tensor:
        if self.training and input.numel() == self.num_features:
            return functional.batch_norm(
                input, self.running_mean, self.running_var, self.weight, self.bias, eps=self.eps
            )
        return super().forward(input)


class ConvNorm(nn.Sequential):
    """Convolution, BatchNorm and ReLU. Padding keeps the size unless it is given.

    Without `norm` the convolution has a bias instead.
    """

    conv: nn.Conv2d

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel: int | Pair = 1,
        *,
        stride: int | Pair = 1,
        dilation: int = 1,
        groups: int = 1,
        padding: int | None = None,
        norm: bool = True,
        relu: bool = True,
        momentum: float = 0.1,
    ) -> None:
        height, width = pair(kernel)
        margin = (dilation * (height // 2), dilation * (width // 2)) if padding is None else padding
        layers: OrderedDict[str, nn.Module] = OrderedDict()
        layers["conv"] = nn.Conv2d(in_channels, out_channels, kernel, stride, margin, dilation, groups, bias=not norm)
        if norm:
            layers["norm"] = BatchNorm(out_channels, momentum=momentum)
        if relu:
            layers["relu"] = nn.ReLU(inplace=True)
        super().__init__(layers)


class SqueezeExcite(nn.Module):
    """SENet's channel gate, the SK paper's main rival."""

    def __init__(self, channels: int, reduction: int = 16) -> None:
        super().__init__()
        hidden = max(1, channels // reduction)
        self.gate = nn.Sequential(
            nn.Conv2d(channels, hidden, 1), nn.ReLU(), nn.Conv2d(hidden, channels, 1), nn.Sigmoid()
        )

    def forward(self, features: Tensor) -> Tensor:
        gate: Tensor = self.gate(features.mean((2, 3), keepdim=True))
        return features * gate


class DilatedPool(nn.Module):
    """A 3x3 maximum or average over taps `dilation` apart, with zeros beyond the edge: the RFB paper's ablation."""

    def __init__(self, dilation: int, *, average: bool) -> None:
        super().__init__()
        self.dilation, self.average = dilation, average

    def forward(self, features: Tensor) -> Tensor:
        if self.average:
            channels = features.shape[1]
            taps = features.new_full((channels, 1, 3, 3), 1 / 9)
            return functional.conv2d(features, taps, None, 1, self.dilation, self.dilation, channels)
        return functional.max_pool2d(functional.pad(features, [self.dilation] * 4), 3, 1, 0, self.dilation)


class DeformableConv(nn.Module):
    """A 3x3 convolution whose taps move by learned offsets (Dai et al., 2017), followed by BatchNorm.

    The offsets are (y, x) per tap, in pixels, and start at zero.
    """

    def __init__(self, channels: int, momentum: float = 0.1) -> None:
        super().__init__()
        self.offsets = nn.Conv2d(channels, 18, 3, padding=1)
        self.mix = ConvNorm(9 * channels, channels, relu=False, momentum=momentum)
        for parameter in self.offsets.parameters():
            nn.init.zeros_(parameter)

    def forward(self, features: Tensor) -> Tensor:
        _, channels, height, width = features.shape
        rows, columns, taps = (torch.arange(count, device=features.device) for count in (height, width, 9))
        shift_y, shift_x = self.offsets(features).float().unflatten(1, (9, 2)).unbind(2)
        y = shift_y + (taps // 3 - 1).view(9, 1, 1) + rows.view(-1, 1)
        x = shift_x + (taps % 3 - 1).view(9, 1, 1) + columns
        grid = torch.stack([(2 * x + 1) / width - 1, (2 * y + 1) / height - 1], dim=-1).flatten(1, 2)
        sampled = functional.grid_sample(features, grid.to(features.dtype), align_corners=False)
        mixed: Tensor = self.mix(sampled.reshape(-1, channels * 9, height, width))
        return mixed
