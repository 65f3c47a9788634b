"""A gradient that PyTorch computes slowly on a CPU, computed another way. The values are the same."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.grad import conv2d_weight


class Depthwise(torch.autograd.Function):
    """A depthwise convolution. Its input's gradient is again a forward convolution."""

    @staticmethod
    def fits(conv: nn.Conv2d) -> bool:
        side, dilation = conv.kernel_size[0], conv.dilation[0]
        square = (conv.kernel_size, conv.dilation) == ((side, side), (dilation, dilation)) and side % 2 == 1
        same = conv.padding == (dilation * (side // 2),) * 2 and conv.padding_mode == "zeros"
        return 1 < conv.groups == conv.in_channels == conv.out_channels and square and same

    @staticmethod
    def forward(ctx: Any, features: Tensor, weight: Tensor, bias: Tensor | None, conv: nn.Conv2d) -> Tensor:
        ctx.save_for_backward(features if weight.requires_grad else None, weight)
        ctx.conv, ctx.shape = conv, features.shape
        output: Tensor = conv._conv_forward(features, weight, bias)
        return output

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor | None, Tensor | None, None]:
        (features, weight), conv = ctx.saved_tensors, ctx.conv
        gradient = gradient.contiguous(memory_format=torch.channels_last)  # pooling hands back rows first
        of_kernel = None if features is None else _of_kernel(features, gradient, conv)
        of_bias = gradient.sum((0, 2, 3)) if ctx.needs_input_grad[2] else None
        if conv.stride != (1, 1):
            spread = torch.empty(ctx.shape, dtype=gradient.dtype, memory_format=torch.channels_last).zero_()
            spread[:, :, :: conv.stride[0], :: conv.stride[1]] = gradient
            gradient = spread
        flipped = weight.flip(2, 3).to(gradient.dtype)
        return (
            functional.conv2d(gradient, flipped, None, 1, conv.padding, conv.dilation, conv.groups),
            of_kernel,
            of_bias,
            None,
        )


def _of_kernel(features: Tensor, gradient: Tensor, conv: nn.Conv2d) -> Tensor:
    """In 32 bits, where oneDNN has a quick kernel for it."""
    geometry = conv.stride, conv.padding, conv.dilation, conv.groups
    found: Tensor = conv2d_weight(features.to(conv.weight), conv.weight.shape, gradient.to(conv.weight), *geometry)
    return found
