"""A network with its normalisation before it and its decoding after it."""

import torch
from torch import Tensor, nn

from foveal.card import Card
from foveal.compile.fuse import fuse
from foveal.models.detector import Detector
from foveal.models.dinov2 import DINOv2Encoder


class Normalise(nn.Module):
    """From uint8 RGB images of shape (N, H, W, 3) to a network's input."""

    mean: Tensor
    scale: Tensor

    def __init__(self, card: Card) -> None:
        super().__init__()
        self.register_buffer("mean", torch.tensor(card.preprocessing.mean).float())
        self.register_buffer("scale", 1 / torch.tensor(card.preprocessing.std).float())

    def forward(self, images: Tensor) -> Tensor:
        # It works on whole rows of pixels, since arithmetic on runs of three values would not be vectorised.
        rows, width = images.flatten(2).to(self.mean.dtype), images.shape[2]
        normalised = (rows - self.mean.repeat(width)) * self.scale.repeat(width)
        return normalised.view(images.shape).permute(0, 3, 1, 2)


class EndToEnd(nn.Module):
    """From uint8 images to `scores`, or to `boxes` and `scores`."""

    def __init__(self, network: nn.Module, card: Card) -> None:
        super().__init__()
        self.normalise, self.network = Normalise(card), network

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        dtype = next(self.network.parameters()).dtype
        output = self.network(self.normalise(images).to(dtype))
        if isinstance(self.network, Detector):
            return self.network.boxes(output), self.network.scores(output)
        return (output.float().softmax(1),)


def fuse_for_size(network: nn.Module, card: Card) -> nn.Module:
    """A fused copy that is only given the card's input size."""
    return fix_input_size(fuse(network), card)


def fix_input_size(network: nn.Module, card: Card) -> nn.Module:
    for layer in network.modules():
        if isinstance(layer, DINOv2Encoder):
            layer.fix_input_size(*card.preprocessing.size)
    return network
