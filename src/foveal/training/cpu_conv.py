"""Convolutions whose gradients PyTorch computes slowly or wrongly on a CPU, computed another way."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.grad import conv2d_weight

from foveal.amp import autocast, has_onednn


def conv2d(features: Tensor, weight: Tensor, bias: Tensor | None, conv: nn.Conv2d) -> Tensor:
    """The convolution that `conv` describes, with this kernel and bias."""
    output: Tensor = conv._conv_forward(features, weight, bias)
    return output


def cpu_conv2d(features: Tensor, weight: Tensor, bias: Tensor | None, conv: nn.Conv2d) -> Tensor:
    """`conv2d`, with gradients that are quick on a CPU."""
    if _is_plain_depthwise(conv):
        output: Tensor = DepthwiseConv.apply(features, weight, bias, conv)
        return output
    if conv.groups > 1 or min(features.shape[2:]) < 4:
        # In bfloat16, oneDNN finds a grouped kernel's gradient many times slower,
        # and returns uninitialised memory as that of a strided kernel on a map one cell wide.
        with autocast(features.device, enabled=False):
            return conv2d(features.float(), weight, bias, conv).to(features.dtype)
    return conv2d(features, weight, bias, conv)


def _is_plain_depthwise(conv: nn.Conv2d) -> bool:
    side, dilation = conv.kernel_size[0], conv.dilation[0]
    padding = dilation * (side // 2)
    is_square = conv.kernel_size == (side, side) and conv.dilation == (dilation, dilation) and side % 2 == 1
    keeps_size = conv.padding == (padding, padding) and conv.padding_mode == "zeros"
    return 1 < conv.groups == conv.in_channels == conv.out_channels and is_square and keeps_size


class DepthwiseConv(torch.autograd.Function):
    """A depthwise convolution whose input's gradient is computed as a forward convolution, which is quicker."""

    @staticmethod
    def forward(ctx: Any, features: Tensor, weight: Tensor, bias: Tensor | None, conv: nn.Conv2d) -> Tensor:
        ctx.save_for_backward(features if weight.requires_grad else None, weight)
        ctx.conv, ctx.shape = conv, features.shape
        return _depthwise(features, weight, bias, conv, conv.stride)

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor, Tensor | None, Tensor | None, None]:
        (features, weight), conv = ctx.saved_tensors, ctx.conv
        grad_output = grad_output.contiguous(memory_format=torch.channels_last)  # pooling hands back rows first
        grad_weight = None if features is None else _kernel_gradient(features, grad_output, conv)
        grad_bias = grad_output.sum((0, 2, 3)) if ctx.needs_input_grad[2] else None
        if conv.stride != (1, 1):
            spread = torch.empty(ctx.shape, dtype=grad_output.dtype, memory_format=torch.channels_last).zero_()
            spread[:, :, :: conv.stride[0], :: conv.stride[1]] = grad_output
            grad_output = spread
        grad_input = _depthwise(grad_output, weight.flip(2, 3).to(grad_output.dtype), None, conv, (1, 1))
        return grad_input, grad_weight, grad_bias, None


def _depthwise(features: Tensor, weight: Tensor, bias: Tensor | None, conv: nn.Conv2d, stride: Sequence[int]) -> Tensor:
    """Without oneDNN, PyTorch convolves one channel at a time. Adding up shifted maps is many times quicker."""
    if has_onednn():
        return functional.conv2d(features, weight, bias, stride, conv.padding, conv.dilation, conv.groups)
    shifted = _shifted_maps(features, conv, stride)
    taps = weight.flatten(1).T.contiguous()[:, :, None, None]
    output = shifted[0] * taps[0]
    for features_at_tap, tap in zip(shifted[1:], taps[1:], strict=True):
        output.addcmul_(features_at_tap, tap)
    return output if bias is None else output.add_(bias[:, None, None])


def _kernel_gradient(features: Tensor, grad_output: Tensor, conv: nn.Conv2d) -> Tensor:
    """In 32 bits, for which oneDNN has a quick kernel."""
    features, grad_output = features.to(conv.weight), grad_output.to(conv.weight)
    if has_onednn():
        geometry = conv.stride, conv.padding, conv.dilation, conv.groups
        gradient: Tensor = conv2d_weight(features, conv.weight.shape, grad_output, *geometry)
        return gradient
    per_tap = [(shifted * grad_output).sum((0, 2, 3)) for shifted in _shifted_maps(features, conv, conv.stride)]
    return torch.stack(per_tap, dim=1).view(conv.weight.shape)


def _shifted_maps(features: Tensor, conv: nn.Conv2d, stride: Sequence[int]) -> list[Tensor]:
    """What each of the kernel's taps reads, row by row."""
    (height, width), reach = features.shape[2:], conv.dilation[0] * (conv.kernel_size[0] - 1)
    padded = functional.pad(features, [reach // 2] * 4)
    offsets = range(0, reach + 1, conv.dilation[0])
    return [padded[:, :, y : y + height : stride[0], x : x + width : stride[1]] for y in offsets for x in offsets]
