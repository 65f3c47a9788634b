"""RFB Net's four networks and their SSD baselines."""

import math
from collections.abc import Sequence
from functools import partial
from itertools import pairwise
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional

from foveal.models.backbones import mobilenet_v1, vgg16
from foveal.models.detector import Detector, Head, initialise
from foveal.models.priors import Level
from foveal.nn import RFB
from foveal.nn.layers import ConvNorm

Priors = Literal["voc", "coco"]

_BOUNDARIES = {
    (300, "voc"): (30, 60, 111, 162, 213, 264, 315),
    (300, "coco"): (21, 45, 99, 153, 207, 261, 315),
    (512, "voc"): (35.84, 76.8, 153.6, 230.4, 307.2, 384, 460.8, 537.6),
    (512, "coco"): (20.48, 51.2, 133.12, 215.04, 296.96, 378.88, 460.8, 542.72),
}
# Where the published step is just the image divided by the map, it is None, and so right at any size.
_STEPS = {300: (8, 16, 32, 64, None, None), 512: (8, 16, 32, 64, 128, 256, None)}

_layer = partial(ConvNorm, momentum=0.01)


class SSD(Detector):
    """A backbone and a chain of extra layers. A side branch off the backbone feeds the first head.

    Args:
        tap: How many backbone layers come before the side branch.
        extras: Each of these stages feeds a head.
        channels: The width of what each head reads.
        context: Mixes the backbone's end into the side branch, as RFB Net-E does.
    """

    def __init__(
        self,
        classes: int,
        backbone: nn.Sequential,
        *,
        tap: int,
        side: nn.Module,
        extras: Sequence[nn.Module],
        channels: Sequence[int],
        levels: tuple[Level, ...],
        kernel: int,
        context: nn.Module | None = None,
    ) -> None:
        super().__init__()
        self.backbone, self.tap, self.context, self.side, self.levels = backbone, tap, context, side, levels
        self.extras, self.heads = nn.ModuleList(extras), nn.ModuleList()
        for width, level in zip(channels, levels, strict=True):
            outputs = (len(level.shapes) * values for values in (4, classes + 1))
            self.heads.append(Head(*(nn.Conv2d(width, count, kernel, padding=kernel // 2) for count in outputs)))
        initialise(*(part for part in self.children() if part is not backbone))
        for name, weight in self.heads.named_parameters():
            if name.endswith("weight"):  # no ReLU follows a head, and it has far more inputs than outputs
                nn.init.normal_(weight, std=0.01)

    def features(self, images: Tensor) -> list[Tensor]:
        features = tapped = images
        for count, layer in enumerate(self.backbone, 1):
            features = layer(features)
            if count == self.tap:
                tapped = features
        maps = [self.side(tapped if self.context is None else self.context(tapped, features))]
        for stage in self.extras:
            features = stage(features)
            maps.append(features)
        return maps


class Context(nn.Module):
    """Joins conv4_3 with an enlarged fc7."""

    def __init__(self) -> None:
        super().__init__()
        self.fine, self.coarse = _layer(512, 256), _layer(1024, 256)

    def forward(self, fine: Tensor, coarse: Tensor) -> Tensor:
        enlarged = functional.interpolate(self.coarse(coarse), fine.shape[2:], mode="bilinear", align_corners=True)
        return torch.cat([self.fine(fine), enlarged], dim=1)


class L2Norm(nn.Module):
    """Plain SSD's rescaling of conv4_3."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.scale = nn.Parameter(torch.full((channels, 1, 1), 20.0))

    def forward(self, features: Tensor) -> Tensor:
        return functional.normalize(features, dim=1) * self.scale


class Reduction(nn.Sequential):
    """A plain extra stage: a 1x1, then a convolution that shrinks the map, though never below one cell."""

    def __init__(self, widths: tuple[int, int, int], kernel: int, stride: int, padding: int, norm: bool = True) -> None:
        before, middle, after = widths
        shrink = _layer(middle, after, kernel, stride=stride, padding=padding, norm=norm)
        super().__init__(_layer(before, middle, norm=norm), shrink)
        self.smallest = kernel - 2 * padding

    def forward(self, input: Tensor) -> Tensor:
        features = self[0](input)
        rows, columns = (max(0, self.smallest - side) for side in features.shape[2:])
        if rows or columns:
            features = functional.pad(features, [0, columns, 0, rows])
        output: Tensor = self[1](features)
        return output


def _levels(
    boundaries: Sequence[float], steps: Sequence[int | None], *, sparse_first: bool = False
) -> tuple[Level, ...]:
    levels = []
    for index, ((small, large), step) in enumerate(zip(pairwise(boundaries), steps, strict=True)):
        shapes = [(small, small), (math.sqrt(small * large),) * 2]
        for ratio in (2,) if index >= len(steps) - 2 or (sparse_first and index == 0) else (2, 3):
            wide = (small * math.sqrt(ratio), small / math.sqrt(ratio))
            shapes += [wide, wide[::-1]]
        levels.append(Level(tuple(shapes), step))
    return tuple(levels)


def vgg_detector(
    classes: int,
    *,
    side: Literal[300, 512],
    block: str = "rfb",
    first: str = "rfb-s",
    priors: Priors = "voc",
) -> SSD:
    """RFB Net on VGG-16.

    Args:
        block: The RFB variant in the chain, or `none` for plain SSD.
        first: The variant on conv4_3, or `none` for SSD's normalisation and four priors.
    """
    plain = block == "none"
    extras: list[nn.Module]
    if plain:
        extras = [nn.Identity(), *(Reduction(w, 3, 2, 1, norm=False) for w in [(1024, 256, 512), (512, 128, 256)])]
    else:
        extras = [
            RFB(1024, variant=block),
            RFB(1024, 512, stride=2, variant=block),
            RFB(512, 256, stride=2, variant=block),
        ]
    if side == 300:
        extras += [Reduction((256, 128, 256), 3, 1, 0, norm=not plain) for _ in range(2)]
    else:
        near = {"rfb": "rfb-near", "e": "e-c"}.get(block, block)
        for _ in range(2):
            extras.append(
                Reduction((256, 128, 256), 3, 2, 1, norm=False) if plain else RFB(256, stride=2, variant=near)
            )
        extras.append(Reduction((256, 128, 256), 4, 1, 1, norm=not plain))

    backbone = vgg16()
    initialise(backbone)
    return SSD(
        classes,
        backbone,
        tap=23,
        side=L2Norm(512) if first == "none" else RFB(512, variant=first),
        extras=extras,
        channels=[512, 1024, 512, *[256] * (len(extras) - 2)],
        levels=_levels(_BOUNDARIES[side, priors], _STEPS[side], sparse_first=first == "none"),
        kernel=3,
        context=Context() if block == "e" else None,
    )


def mobile_detector(classes: int, *, block: str = "mobile", first: str = "mobile-s", relu6: bool = False) -> SSD:
    """RFB Net on MobileNet v1. `relu6` is for the backbone, and the other options are `vgg_detector`'s."""
    entry = Reduction((1024, 256, 512), 3, 2, 1) if block == "none" else RFB(1024, 512, stride=2, variant=block)
    tail = [Reduction(widths, 3, 2, 1) for widths in [(512, 128, 256), (256, 128, 256), (256, 64, 128)]]
    return SSD(
        classes,
        mobilenet_v1(relu6=relu6),
        tap=12,
        side=nn.Identity() if first == "none" else RFB(512, variant=first),
        extras=[nn.Identity(), entry, *tail],
        channels=[512, 1024, 512, 256, 256, 128],
        levels=_levels((45, 90, 135, 180, 225, 270, 315), (16, 32, 64, None, None, None)),
        kernel=1,
    )
