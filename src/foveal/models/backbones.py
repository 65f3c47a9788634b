"""The backbones of the papers' detectors, and timm's networks."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

from torch import nn

from foveal.errors import unknown_name
from foveal.nn.layers import ConvNorm


def timm_model(name: str, **options: Any) -> nn.Module:
    """One of timm's networks. The options are `timm.create_model`'s."""
    import timm

    if not timm.is_model(name):
        raise unknown_name("timm network", name, timm.list_models())
    network: nn.Module = timm.create_model(name, **options)
    return network


def vgg16() -> nn.Sequential:
    """VGG-16 as SSD uses it: pool5 keeps the size, and fc6 and fc7 are convolutions."""
    layers, channels = nn.Sequential(), 3
    for stage, (width, depth) in enumerate([(64, 2), (128, 2), (256, 3), (512, 3), (512, 3)], 1):
        for _ in range(depth):
            layers.extend([nn.Conv2d(channels, width, 3, padding=1), nn.ReLU(inplace=True)])
            channels = width
        layers.append(nn.MaxPool2d(2, ceil_mode=stage == 3) if stage < 5 else nn.MaxPool2d(3, 1, padding=1))
    layers.extend([nn.Conv2d(512, 1024, 3, padding=6, dilation=6), nn.ReLU(inplace=True)])
    layers.extend([nn.Conv2d(1024, 1024, 1), nn.ReLU(inplace=True)])
    return layers


def separable_stack(widths: Sequence[int], strided: Sequence[int]) -> nn.Sequential:
    """A strided 3x3, then depthwise-separable layers. `strided` lists the layers that halve the size again."""
    layers = nn.Sequential(ConvNorm(3, widths[0], 3, stride=2))
    for index, (in_channels, out_channels) in enumerate(pairwise(widths), 1):
        depthwise = ConvNorm(in_channels, in_channels, 3, stride=2 if index in strided else 1, groups=in_channels)
        layers.append(nn.Sequential(depthwise, ConvNorm(in_channels, out_channels)))
    return layers


def mobilenet_v1(*, relu6: bool) -> nn.Sequential:
    """RFB Net's authors use ReLU in it, and timm's ImageNet weights need ReLU6."""
    layers = separable_stack([32, 64, 128, 128, 256, 256, *[512] * 6, 1024, 1024], strided=(2, 4, 6, 12))
    if relu6:
        for layer in list(layers.modules()):
            if isinstance(layer, ConvNorm):
                layer.set_submodule("relu", nn.ReLU6(inplace=True))
    return layers
