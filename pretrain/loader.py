"""A data loader that samples and augments on the device, with fixed shapes, so that a CUDA graph can hold it."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from foveal.card import IMAGENET_MEAN, IMAGENET_STD
from foveal.training.targets import Objects, concatenate
from foveal.weights.class_names import COCO
from pretrain.nms import top
from pretrain.photos import STORED_SIDE, Photo, padded_labels

MAX_TARGETS = 80
"""Objects per augmented image."""
LOW_RESOLUTION = 256


class Layout(NamedTuple):
    """The random draws for N images of four tiles each. Positions are fractions of the image.

    An image that is no mosaic has its centre at (1, 1), so the first tile covers it.
    """

    photos: Tensor
    """(N, 4): each tile's photo."""
    centre: Tensor
    """(N, 2): where the tiles meet."""
    origin: Tensor
    """(N, 4, 2): where each photo's top left corner lies."""
    extent: Tensor
    """(N, 4, 2): each photo's width and height. A mirrored photo's width is negative."""
    colour: Tensor
    """(N, 4, 4): brightness, contrast, saturation and warmth."""
    mixup: Tensor
    """(N,): the share of the previous image that is blended in."""


class DeviceLoader:
    """Draws photos in proportion to `weights`, but small photos and common classes less often.

    `strong` is 1 while mosaics and mixup are on, and then 0.

    Args:
        pixels: All photos, on the device.
        mosaic, mixup: Their probabilities.
    """

    def __init__(
        self, pixels: Tensor, photos: Sequence[Photo], weights: Sequence[float], batch: int, mosaic: float, mixup: float
    ) -> None:
        self.pixels, self.device = pixels, pixels.device
        self.batch, self.mosaic, self.mixup = batch, mosaic, mixup
        labels = padded_labels(photos)
        as_tile = torch.tensor(weights).double() * repeat_factors(labels)
        as_whole = as_tile * torch.tensor([1 if max(photo.size) > LOW_RESOLUTION else 0.5 for photo in photos])
        chances = torch.stack([as_whole, as_tile])
        self.cumulative = (chances.cumsum(1) / chances.sum(1, keepdim=True)).float().to(self.device)
        self.labels = labels.to(self.device)
        self.strong = torch.ones((), device=self.device)
        self.mean, self.std = torch.tensor([IMAGENET_MEAN, IMAGENET_STD], device=self.device)

    def sample(self) -> Layout:
        count, weak = self.batch, 1 - self.strong
        is_mosaic = self._uniform(0, 1, count, 1) < self.mosaic * self.strong
        whole, tiles = torch.searchsorted(self.cumulative, self._uniform(0, 0.999999, 2, 4 * count)).view(2, count, 4)
        centre = torch.where(is_mosaic, self._uniform(0.3, 0.7, count, 2), 1.0)

        least = torch.where(is_mosaic, 0.45, 0.6 + 0.2 * weak).log()
        most = torch.where(is_mosaic, 1.15, 1.8 - 0.5 * weak).log()
        zoom = least + (most - least) * self._uniform(0, 1, count, 4)
        stretch = self._uniform(-math.log(1.2), math.log(1.2), count, 4)
        extent = torch.stack([zoom + stretch, zoom - stretch], dim=2).exp()
        low, high = _windows(centre)
        origin = low + (high - low - extent) * self._uniform(0, 1, count, 4, 2)
        is_mirrored = (self._uniform(0, 1, count, 4, 1) < 0.5) & (torch.arange(2, device=self.device) == 0)
        origin, extent = torch.where(is_mirrored, origin + extent, origin), torch.where(is_mirrored, -extent, extent)

        brightness, contrast, saturation, warmth = self._uniform(-1, 1, 4, count, 4) * (1 - 0.4 * weak)
        saturation = (1 + 0.55 * saturation) * (self._uniform(0, 1, count, 4) > 0.03)
        colour = torch.stack([1 + 0.3 * brightness, 1 + 0.3 * contrast, saturation, 0.07 * warmth], dim=2)
        mixup = self._uniform(0.4, 0.6, count) * (self._uniform(0, 1, count) < self.mixup * self.strong)
        return Layout(torch.where(is_mosaic, tiles, whole), centre, origin, extent, colour, mixup)

    def images(self, layout: Layout, side: int) -> Tensor:
        """The normalised images, of shape (N, 3, side, side), by bilinear sampling."""
        position = (torch.arange(side, device=self.device) + 0.5) / side
        across, down = position[None, None, :], position[None, :, None]
        tile = (across >= layout.centre[:, 0, None, None]) + 2 * (down >= layout.centre[:, 1, None, None])
        image = torch.arange(self.batch, device=self.device)[:, None, None]
        photo, origin, extent = layout.photos[image, tile], layout.origin[image, tile], layout.extent[image, tile]
        x, y = (across - origin[..., 0]) / extent[..., 0], (down - origin[..., 1]) / extent[..., 1]
        (left, right, x_share), (top, bottom, y_share) = _neighbours(x), _neighbours(y)
        upper, lower = (
            self.pixels[photo, row, left].float().lerp(self.pixels[photo, row, right].float(), x_share)
            for row in (top, bottom)
        )
        is_inside = (x >= 0) & (x <= 1) & (y >= 0) & (y <= 1)
        pixels = _recolour(upper.lerp(lower, y_share), layout.colour[image, tile])
        pixels = (pixels - self.mean) / self.std * is_inside[..., None]
        return pixels.lerp(pixels.roll(1, 0), layout.mixup[:, None, None, None]).permute(0, 3, 1, 2)

    def targets(self, layout: Layout) -> Objects:
        """The objects of which at least a quarter shows."""
        labels = self.labels.select(layout.photos)
        origin, extent = layout.origin[:, :, None], layout.extent[:, :, None]
        first, second = origin + labels.boxes[..., :2] * extent, origin + labels.boxes[..., 2:] * extent
        low, high = (corner[:, :, None] for corner in _windows(layout.centre))
        start, end = first.minimum(second).clamp(low, high), first.maximum(second).clamp(low, high)
        width, height = (end - start).unbind(-1)
        whole_width, whole_height = (second - first).abs().unbind(-1)
        shows = (width * height >= 0.25 * whole_width * whole_height) & (width.minimum(height) >= 0.007)
        boxes = torch.cat([start, end], dim=-1)
        own = Objects(boxes.flatten(1, 2), labels.class_ids.flatten(1), (labels.weights * shows).flatten(1))
        previous = Objects(*(field.roll(1, 0) for field in own))
        previous = previous._replace(weights=previous.weights * (layout.mixup[:, None] > 0))
        return top(concatenate([own, previous], dim=1), MAX_TARGETS)

    def _uniform(self, low: float, high: float, *shape: int) -> Tensor:
        return low + (high - low) * torch.rand(shape, device=self.device)


def repeat_factors(labels: Objects, threshold: float = 0.03) -> Tensor:
    """How much more often to draw each photo, for its rarest class (Gupta et al., 2019)."""
    is_sure = (labels.weights > 0.5).float()
    present = torch.zeros(len(is_sure), len(COCO)).scatter_reduce(1, labels.class_ids, is_sure, "amax")
    factors = (threshold / present.mean(0).clamp(min=1e-6)).sqrt().clamp(1, 2.5)
    return (present * factors).amax(1).clamp(min=0.5)


def _windows(centre: Tensor) -> tuple[Tensor, Tensor]:
    """The top left and bottom right corners of the four tiles, each of shape (N, 4, 2)."""
    tile = torch.arange(4, device=centre.device)
    is_beyond = torch.stack([tile % 2, tile // 2], dim=1) > 0
    return torch.where(is_beyond, centre[:, None], 0.0), torch.where(is_beyond, 1.0, centre[:, None])


def _neighbours(fraction: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The stored pixels on either side of a position, and the second one's share."""
    position = (fraction * STORED_SIDE - 0.5).clamp(0, STORED_SIDE - 1)
    before = position.floor().clamp(max=STORED_SIDE - 2)
    return before.long(), before.long() + 1, (position - before)[..., None]


def _recolour(pixels: Tensor, colour: Tensor) -> Tensor:
    brightness, contrast, saturation, warmth = colour.split(1, dim=-1)
    luma = 0.299 * pixels[..., :1] + 0.587 * pixels[..., 1:2] + 0.114 * pixels[..., 2:]
    balance = 1 + warmth * (1 - torch.arange(3, device=pixels.device))
    return ((115 + contrast * (luma.lerp(pixels, saturation) - 115)) * brightness * balance).clamp(0, 255)
