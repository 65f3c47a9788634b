"""The networks that detectors are built on, and their ImageNet weights."""

import logging
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

from torch import nn

from foveal.errors import FovealError, first_line, unknown
from foveal.nn.layers import ConvNorm

VGG_WEIGHTS = "vgg16.tv_in1k"
MOBILENET_WEIGHTS = "mobilenetv1_100.ra4_e3600_r224_in1k"


def timm_model(name: str, *, pretrained: bool, **options: Any) -> nn.Module:
    """One of timm's networks. Weights that cannot be had are an error, never a random start."""
    import timm

    if not timm.is_model(name):
        raise unknown("timm network", name, timm.list_models())
    for chatty in ("timm", "huggingface_hub"):
        logging.getLogger(chatty).setLevel(logging.ERROR)
    try:
        network: nn.Module = timm.create_model(name, pretrained=pretrained, **options)
    except Exception as error:  # the hub client raises its own errors and those of its HTTP library
        if not pretrained:
            raise
        reason = first_line(error).partition(". ")[0]
        raise FovealError(
            f"{name}: its ImageNet weights cannot be downloaded ({reason}). Connect to huggingface.co, "
            "point HF_HOME at a copy of its cache, or train from scratch with --no-pretrained."
        ) from error
    return network


def vgg16(*, pretrained: bool) -> nn.Sequential:
    """VGG-16 as SSD uses it: pool5 keeps the size, and fc6 and fc7 are convolutions."""
    layers, channels = nn.Sequential(), 3
    for stage, (width, depth) in enumerate([(64, 2), (128, 2), (256, 3), (512, 3), (512, 3)], 1):
        for _ in range(depth):
            layers.extend([nn.Conv2d(channels, width, 3, padding=1), nn.ReLU(inplace=True)])
            channels = width
        layers.append(nn.MaxPool2d(2, ceil_mode=stage == 3) if stage < 5 else nn.MaxPool2d(3, 1, padding=1))
    layers.extend([nn.Conv2d(512, 1024, 3, padding=6, dilation=6), nn.ReLU(inplace=True)])
    layers.extend([nn.Conv2d(1024, 1024, 1), nn.ReLU(inplace=True)])
    if pretrained:
        source = timm_model(VGG_WEIGHTS, pretrained=True).state_dict()
        weights = {key.removeprefix("features."): value for key, value in source.items() if key.startswith("features.")}
        # Every fourth unit, and every third of fc6's 7x7 taps.
        weights["31.weight"] = source["pre_logits.fc1.weight"][::4, :, ::3, ::3]
        weights["31.bias"] = source["pre_logits.fc1.bias"][::4]
        weights["33.weight"] = source["pre_logits.fc2.weight"][::4, ::4]
        weights["33.bias"] = source["pre_logits.fc2.bias"][::4]
        layers.load_state_dict(weights)
    return layers


def separable_stack(widths: Sequence[int], strided: Sequence[int]) -> nn.Sequential:
    """A strided 3x3, then depthwise-separable layers. `strided` lists the layers that halve the size again."""
    layers = nn.Sequential(ConvNorm(3, widths[0], 3, stride=2))
    for index, (before, after) in enumerate(pairwise(widths), 1):
        depthwise = ConvNorm(before, before, 3, stride=2 if index in strided else 1, groups=before)
        layers.append(nn.Sequential(depthwise, ConvNorm(before, after)))
    return layers


def mobilenet(*, pretrained: bool) -> nn.Sequential:
    """MobileNet v1."""
    layers = separable_stack([32, 64, 128, 128, 256, 256, *[512] * 6, 1024, 1024], strided=(2, 4, 6, 12))
    if pretrained:
        source = timm_model(MOBILENET_WEIGHTS, pretrained=True, num_classes=0).state_dict()
        layers.load_state_dict(dict(zip(layers.state_dict(), source.values(), strict=True)))
    return layers
