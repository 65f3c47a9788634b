"""Any classifier as a compact detector's backbone: its feature maps at strides 8, 16 and 32."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from foveal.card import IMAGENET_MEAN, IMAGENET_STD
from foveal.errors import UsageError
from foveal.models.backbones import timm_model
from foveal.models.sknet import SKNet

STRIDES = (8, 16, 32)


class SKNetPyramid(nn.Module):
    """The last three stages of one of our SKNets; `channels` lists their widths."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        if not isinstance(network, SKNet) or len(network.stages) != 4:
            raise UsageError("That model cannot be a backbone. Choose an ImageNet SKNet, or one of timm's networks.")
        del network.classifier
        self.network, self.channels = network, network.channels[1:]

    def forward(self, images: Tensor) -> list[Tensor]:
        return self.network.features(images)[1:]


class TimmPyramid(nn.Module):
    """One of timm's networks, fed as it was trained; `channels` lists the maps' widths."""

    rescale: Tensor | None

    def __init__(self, name: str) -> None:
        super().__init__()
        network: Any = timm_model(name, features_only=True)
        self.network = network
        reductions, config = network.feature_info.reduction(), network.pretrained_cfg
        if not set(STRIDES) <= set(reductions) or config.get("fixed_input_size"):
            raise UsageError(f"{name} cannot be a backbone: it must take any size and have maps at strides 8, 16, 32.")
        last_at_stride = {stride: index for index, stride in enumerate(reductions)}
        self.indices = [last_at_stride[stride] for stride in STRIDES]
        self.channels: list[int] = [network.feature_info.channels()[index] for index in self.indices]

        # Images arrive with ImageNet's normalisation. `rescale` is the gain and bias to the network's own.
        mean, std = np.multiply(config["mean"], 255), np.multiply(config["std"], 255)
        gain, bias = IMAGENET_STD / std, (IMAGENET_MEAN - mean) / std
        rescale = torch.tensor(np.array([gain, bias])).float().view(2, 3, 1, 1)
        is_same = np.allclose([IMAGENET_MEAN, IMAGENET_STD], [mean, std])
        self.register_buffer("rescale", None if is_same else rescale, persistent=False)

    def forward(self, images: Tensor) -> list[Tensor]:
        if self.rescale is not None:
            images = images * self.rescale[0] + self.rescale[1]
        maps = self.network(images)
        return [maps[index] for index in self.indices]
