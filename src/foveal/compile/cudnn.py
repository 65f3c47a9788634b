"""cuDNN's convolution with its bias and ReLU in one kernel, where PyTorch would launch three."""

from itertools import pairwise

import torch
from torch import Tensor, nn


class _ConvRelu(nn.Module):
    def __init__(self, conv: nn.Conv2d) -> None:
        super().__init__()
        self.conv = conv

    def forward(self, features: Tensor) -> Tensor:
        conv = self.conv
        assert not isinstance(conv.padding, str)
        geometry = conv.stride, conv.padding, conv.dilation, conv.groups
        return torch.cudnn_convolution_relu(features, conv.weight, conv.bias, *geometry)


def fuse_conv_relu(network: nn.Module) -> None:
    """Rewrite a fused network in place. It then runs only on an NVIDIA GPU."""
    for sequence in [layer for layer in network.modules() if isinstance(layer, nn.Sequential)]:
        layers = [(name, layer) for name, layer in sequence.named_children() if not isinstance(layer, nn.Identity)]
        for (conv_name, conv), (relu_name, relu) in pairwise(layers):
            if type(conv) is nn.Conv2d and type(relu) is nn.ReLU and _is_plain(conv):
                sequence.set_submodule(conv_name, _ConvRelu(conv))
                sequence.set_submodule(relu_name, nn.Identity())


def _is_plain(conv: nn.Conv2d) -> bool:
    return conv.groups == 1 and conv.padding_mode == "zeros" and not isinstance(conv.padding, str)
