"""What all detectors share: their heads, their output, and the box coder."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from foveal.card import Size
from foveal.models.priors import Level, PriorGrid, make_priors


class DetectorOutput(NamedTuple):
    """A detector's output for N images and P priors, ordered by level, row, column and shape.

    Attributes:
        offsets: Shape (N, P, 4).
        logits: Shape (N, P, classes), after a first column for the background if the detector has one.
        priors: Centre x, centre y, width and height as fractions of the image, shape (P, 4).

    Example:
        >>> foveal.create("foveal-n", classes=3)(torch.zeros(1, 3, 64, 64)).logits.shape
        torch.Size([1, 84, 3])
    """

    offsets: Tensor
    logits: Tensor
    priors: Tensor


class Head(nn.Module):
    """One level's two predictors."""

    def __init__(self, offsets: nn.Module, logits: nn.Module) -> None:
        super().__init__()
        self.offsets, self.logits = offsets, logits

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        return self.offsets(features).permute(0, 2, 3, 1), self.logits(features).permute(0, 2, 3, 1)


class Detector(nn.Module):
    """A single-shot detector. Maps (N, 3, H, W) to a `DetectorOutput`, in training and evaluation alike.

    Example:
        >>> detector = foveal.create("foveal-n", classes=3)
        >>> output = detector(torch.zeros(1, 3, 64, 64))
        >>> detector.boxes(output).shape, detector.scores(output).shape
        (torch.Size([1, 84, 4]), torch.Size([1, 84, 3]))
    """

    has_background = True
    """Whether scores are a softmax with a background class, as in SSD, rather than one sigmoid per class."""
    variances = (0.1, 0.2)
    """What one unit of offset is worth: of a prior's size for the centre, and of its logarithm for the size."""
    levels: tuple[Level, ...]
    heads: nn.ModuleList

    def features(self, images: Tensor) -> list[Tensor]:
        """The map that each head reads."""
        raise NotImplementedError

    def forward(self, images: Tensor) -> DetectorOutput:
        return self.predict(self.features(images), images)

    def predict(self, maps: list[Tensor], images: Tensor) -> DetectorOutput:
        """From the maps of these images to the output."""
        offsets, logits = [], []
        for head, level, features in zip(self.heads, self.levels, maps, strict=True):
            count = features.shape[2] * features.shape[3] * len(level.shapes)
            level_offsets, level_logits = head(features)
            offsets.append(level_offsets.reshape(images.shape[0], count, -1))
            logits.append(level_logits.reshape(images.shape[0], count, -1))
        grid = PriorGrid(self.levels, tuple(map(_size, maps)), _size(images), clamp=self.has_background)
        return DetectorOutput(torch.cat(offsets, 1), torch.cat(logits, 1), make_priors(grid, images))

    def boxes(self, output: DetectorOutput) -> Tensor:
        """Decoded x1, y1, x2, y2 as fractions of the image, shape (N, P, 4)."""
        offsets, prior_sizes = output.offsets.float(), output.priors[:, 2:]
        centres = output.priors[:, :2] + offsets[..., :2] * (self.variances[0] * prior_sizes)
        half_sizes = (offsets[..., 2:] * self.variances[1]).clamp(max=10).exp() * (prior_sizes / 2)
        return torch.cat([centres - half_sizes, centres + half_sizes], dim=-1)

    def encode(self, boxes: Tensor, priors: Tensor) -> Tensor:
        """The offsets that `boxes` decodes into these boxes."""
        centres = (boxes[..., :2] + boxes[..., 2:]) / 2
        sizes = boxes[..., 2:] - boxes[..., :2]
        shifts = (centres - priors[..., :2]) / (self.variances[0] * priors[..., 2:])
        log_scales = (sizes / priors[..., 2:]).clamp(min=1e-6).log() / self.variances[1]
        return torch.cat([shifts, log_scales], dim=-1)

    def scores(self, output: DetectorOutput) -> Tensor:
        """Probabilities of the real classes, shape (N, P, classes)."""
        logits = output.logits.float()
        if not self.has_background:
            return logits.sigmoid()
        if logits.shape[-1] == 2:  # a softmax over so few values is slow
            return (logits[..., 1:] - logits[..., :1]).sigmoid()
        return logits.softmax(-1)[..., 1:]


def _size(features: Tensor) -> Size:
    return features.shape[3], features.shape[2]


def initialise(*parts: nn.Module) -> None:
    """He initialisation, with zero biases, of the convolutions in these parts."""
    for layer in (layer for part in parts for layer in part.modules() if isinstance(layer, nn.Conv2d)):
        if layer.weight.is_meta or layer.weight.any():  # layers that start at zero on purpose stay so
            nn.init.kaiming_normal_(layer.weight, mode="fan_out", nonlinearity="relu")
        if layer.bias is not None:
            nn.init.zeros_(layer.bias)
