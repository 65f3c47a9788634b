"""What all detectors share: priors that follow the feature maps, heads, and box coding."""

from collections.abc import Sequence
from functools import cache, lru_cache
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from foveal.boxes import Floats
from foveal.card import Size


class Level(NamedTuple):
    """The priors of one feature map: their widths and heights in pixels, and the pixels between cells.

    Without a `step`, the cells divide the image evenly.
    """

    shapes: tuple[tuple[float, float], ...]
    step: float | None = None


class Raw(NamedTuple):
    """A detector's output for P priors, ordered by level, row, column and shape."""

    offsets: Tensor
    """(N, P, 4)"""
    logits: Tensor
    """(N, P, classes), after a first column for the background if the detector has one."""
    priors: Tensor
    """(P, 4): centre x, centre y, width and height, as fractions of the image."""


class Head(nn.Module):
    """One level's two predictors."""

    def __init__(self, offsets: nn.Module, logits: nn.Module) -> None:
        super().__init__()
        self.offsets, self.logits = offsets, logits

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        return self.offsets(features).permute(0, 2, 3, 1), self.logits(features).permute(0, 2, 3, 1)


class Detector(nn.Module):
    """A single-shot detector. Maps (N, 3, H, W) to `Raw`, in training and evaluation alike."""

    background = True
    """Whether scores are a softmax with a background class, as in SSD, rather than one sigmoid per class."""
    variances = (0.1, 0.2)
    """What one unit of offset is worth: of a prior's size for the centre, and of its logarithm for the size."""
    levels: tuple[Level, ...]
    heads: nn.ModuleList

    def features(self, images: Tensor) -> list[Tensor]:
        """The map that each head reads."""
        raise NotImplementedError

    def forward(self, images: Tensor) -> Raw:
        maps = self.features(images)
        offsets, logits = [], []
        for head, level, features in zip(self.heads, self.levels, maps, strict=True):
            count = features.shape[2] * features.shape[3] * len(level.shapes)
            level_offsets, level_logits = head(features)
            offsets.append(level_offsets.reshape(-1, count, 4))
            logits.append(level_logits.reshape(-1, count, level_logits.shape[3] // len(level.shapes)))
        layout = self.levels, tuple(map(_size, maps)), _size(images), self.background
        priors = _on_gpu(images.device, *layout) if images.is_cuda else torch.tensor(lay_priors(*layout))
        return Raw(torch.cat(offsets, 1), torch.cat(logits, 1), priors)

    def boxes(self, raw: Raw) -> Tensor:
        """Decoded x1, y1, x2, y2 as fractions of the image, shape (N, P, 4)."""
        offsets, sizes = raw.offsets.float(), raw.priors[:, 2:]
        centres = raw.priors[:, :2] + offsets[..., :2] * (self.variances[0] * sizes)
        halves = (offsets[..., 2:] * self.variances[1]).clamp(max=10).exp() * (sizes / 2)
        return torch.cat([centres - halves, centres + halves], dim=-1)

    def encode(self, boxes: Tensor, priors: Tensor) -> Tensor:
        """The offsets that `boxes` decodes into these boxes."""
        centres, sizes = (boxes[..., :2] + boxes[..., 2:]) / 2, boxes[..., 2:] - boxes[..., :2]
        shifts = (centres - priors[..., :2]) / (self.variances[0] * priors[..., 2:])
        return torch.cat([shifts, (sizes / priors[..., 2:]).clamp(min=1e-6).log() / self.variances[1]], dim=-1)

    def scores(self, raw: Raw) -> Tensor:
        """Probabilities of the real classes, shape (N, P, classes)."""
        logits = raw.logits.float()
        if self.background and logits.shape[-1] == 2:  # a softmax over so few values is slow
            return (logits[..., 1:] - logits[..., :1]).sigmoid()
        return logits.softmax(-1)[..., 1:] if self.background else logits.sigmoid()


def _size(features: Tensor) -> Size:
    return int(features.shape[3]), int(features.shape[2])


@lru_cache(maxsize=16)
def lay_priors(levels: Sequence[Level], maps: Sequence[Size], size: Size, clamp: bool) -> Floats:
    """Priors for feature maps of these sizes. SSD clamps their centres and sizes, not their corners."""
    rows = []
    for level, (columns, lines) in zip(levels, maps, strict=True):
        step = np.full(2, level.step) if level.step else np.divide(size, (columns, lines))
        centres = (np.stack(np.meshgrid(np.arange(columns), np.arange(lines)), axis=-1) + 0.5) * step
        paired = np.broadcast_arrays(centres[:, :, None], np.array(level.shapes))
        rows.append(np.concatenate(paired, axis=-1).reshape(-1, 4))
    priors: Floats = (np.concatenate(rows) / (size * 2)).astype(np.float32)
    return priors.clip(0, 1) if clamp else priors


@cache
def _on_gpu(device: torch.device, *layout: Any) -> Tensor:
    """Priors that stay where they are: a CUDA graph cannot copy them in, and goes on reading their address."""
    with torch.inference_mode(False):
        return torch.tensor(lay_priors(*layout), device=device)


def initialise(*parts: nn.Module) -> None:
    """He initialisation, with zero biases, of the convolutions in these parts."""
    for layer in (layer for part in parts for layer in part.modules() if isinstance(layer, nn.Conv2d)):
        if layer.weight.is_meta or layer.weight.any():  # layers that start at zero on purpose stay so
            nn.init.kaiming_normal_(layer.weight, mode="fan_out", nonlinearity="relu")
        if layer.bias is not None:
            nn.init.zeros_(layer.bias)
