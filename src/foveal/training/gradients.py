"""A gradient that PyTorch computes slowly on a CPU, computed another way. The values are the same."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional


class FixedDepthwise(torch.autograd.Function):
    """A depthwise convolution whose kernel does not learn. Its input's gradient is again a forward convolution."""

    @staticmethod
    def fits(conv: nn.Conv2d) -> bool:
        side, depthwise = conv.kernel_size[0], 1 < conv.groups == conv.in_channels == conv.out_channels
        same = conv.kernel_size == (side, side) and side % 2 == 1 and conv.padding == (side // 2, side // 2)
        return depthwise and same and conv.dilation == (1, 1) and conv.padding_mode == "zeros"

    @staticmethod
    def forward(ctx: Any, features: Tensor, weight: Tensor, bias: Tensor | None, stride: tuple[int, int]) -> Tensor:
        ctx.weight, ctx.stride, ctx.shape = weight, stride, features.shape
        return functional.conv2d(features, weight, bias, stride, weight.shape[2] // 2, groups=len(weight))

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None, None]:
        if ctx.stride != (1, 1):
            spread = torch.empty(ctx.shape, dtype=gradient.dtype, memory_format=torch.channels_last).zero_()
            spread[:, :, :: ctx.stride[0], :: ctx.stride[1]] = gradient
            gradient = spread
        flipped = ctx.weight.flip(2, 3).to(gradient.dtype)
        return (
            functional.conv2d(gradient, flipped, None, 1, flipped.shape[2] // 2, groups=len(flipped)),
            None,
            None,
            None,
        )
