"""Giving a trained CNN selective kernels without changing its answers."""

import torch
from torch import nn

from foveal.errors import UsageError
from foveal.models.backbones import timm_model
from foveal.nn import RFB, SKConv


def selective[Network: nn.Module](network: Network) -> Network:
    """Put `SKConv` units in place of a CNN's 3x3 convolutions, and return it. The network is changed in place.

    A unit starts out equal to the convolution it replaces: selection weighs both branches one half, the
    narrow branch holds twice the old kernel, and the wide one, of twice the dilation, holds zeros.
    Both get a full gradient from the first step. The network's own normalisation and activations stay.

    The stem (the first convolution) is left alone, and so are convolutions that are subclassed, pad with
    anything but zeros, or change the size other than by their stride.

    Args:
        network: Any module, trained or not.

    Returns:
        The same network.

    Raises:
        UsageError: It has no convolution that can be replaced.

    Example:
        >>> network = foveal.selective(torchvision.models.resnet18())
        >>> type(network.layer1[0].conv1).__name__
        'SKConv'
    """
    convolutions = [module for module in network.modules() if isinstance(module, nn.Conv2d)]
    in_blocks = {layer for block in network.modules() if isinstance(block, SKConv | RFB) for layer in block.modules()}
    units = {conv: _unit_like(conv) for conv in convolutions[1:] if conv not in in_blocks and _is_replaceable(conv)}
    if not units:
        raise UsageError(f"This {type(network).__name__} has no plain 3x3 convolution that an SK unit could replace.")
    for name, module in list(network.named_modules(remove_duplicate=False)):
        if isinstance(module, nn.Conv2d) and module in units:
            network.set_submodule(name, units[module])
    return network


def selective_classifier(classes: int, *, base: str, select: bool = True) -> nn.Module:
    """One of timm's networks with SK units or, without `select`, as it is: the baseline."""
    network = timm_model(base, num_classes=classes)
    return selective(network) if select else network


def _is_replaceable(conv: nn.Conv2d) -> bool:
    keeps_size = conv.padding in ("same", conv.dilation) and conv.dilation[0] == conv.dilation[1]
    return type(conv) is nn.Conv2d and conv.kernel_size == (3, 3) and conv.padding_mode == "zeros" and keeps_size


@torch.no_grad()
def _unit_like(conv: nn.Conv2d) -> SKConv:
    stride, dilations = (conv.stride[0], conv.stride[1]), (conv.dilation[0], 2 * conv.dilation[0])
    unit = SKConv(
        conv.in_channels,
        conv.out_channels,
        stride=stride,
        dilations=dilations,
        groups=conv.groups,
        norm=False,
        relu=False,
    )
    unit.to(conv.weight).train(conv.training)
    unit.get_parameter("branches.0.conv.weight").copy_(2 * conv.weight)
    unit.get_parameter("branches.1.conv.weight").zero_()
    unit.get_parameter("merge.gate.select.weight").zero_()
    for branch in ("branches.0", "branches.1"):
        unit.get_parameter(f"{branch}.conv.bias").copy_(torch.zeros(()) if conv.bias is None else conv.bias)
    return unit
