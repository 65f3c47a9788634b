"""A network with its normalisation before it and its decoding after it."""

import torch
from torch import Tensor, nn

from foveal.card import Card
from foveal.compile.fuse import fuse
from foveal.models.detector import Detector
from foveal.models.dinov2 import DINOv2Encoder


class Normalise(nn.Module):
    """From uint8 RGB images of shape (N, H, W, 3), at most as wide as the card says, to a network's input."""

    mean: Tensor
    scale: Tensor

    def __init__(self, card: Card) -> None:
        super().__init__()
        # It works on whole rows of pixels, since arithmetic on runs of three values would not be vectorised.
        width = card.preprocessing.size[0]
        self.register_buffer("mean", torch.tensor(card.preprocessing.mean).float().repeat(width))
        self.register_buffer("scale", 1 / torch.tensor(card.preprocessing.std).repeat(width))

    def forward(self, images: Tensor) -> Tensor:
        rows = images.flatten(2).to(self.mean.dtype)
        length = rows.shape[2]
        normalised = (rows - self.mean[:length]) * self.scale[:length]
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
    fused = fuse(network)
    for layer in fused.modules():
        if isinstance(layer, DINOv2Encoder):
            layer.fix_input_size(*card.preprocessing.size)
    return fused
