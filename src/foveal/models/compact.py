"""foveal's own detector: an ImageNet backbone, a neck of selective RFBs, and an anchor-free head."""

import math
from collections.abc import Sequence
from itertools import pairwise

from torch import Tensor, nn
from torch.nn import functional

from foveal.models.detector import Detector, Head, Level
from foveal.models.pyramid import STRIDES, SKNetPyramid, TimmPyramid
from foveal.nn import DESIGNS, RFB
from foveal.nn.layers import ConvNorm

PRIOR_STRIDES = 4
"""Each cell has one square prior, this many strides wide. It only sets the scale of the offsets."""


class Compact(Detector):
    """Works from the coarsest map down, with one block and one head for each of the strides 8, 16 and 32.

    Args:
        widths: The neck's channels at each stride.
        block: An RFB variant, or `none`.
    """

    background = False
    variances = (0.5, 1.0)

    def __init__(
        self, classes: int, backbone: SKNetPyramid | TimmPyramid, *, widths: Sequence[int], block: str = "selective"
    ) -> None:
        super().__init__()
        self.backbone = backbone
        self.laterals = nn.ModuleList(
            ConvNorm(channels, width, relu=False) for channels, width in zip(backbone.channels, widths, strict=True)
        )
        self.descents = nn.ModuleList(ConvNorm(coarse, fine, relu=False) for fine, coarse in pairwise(widths))
        self.blocks = nn.ModuleList(_block(width, block) for width in widths)
        self.towers = nn.ModuleList(ConvNorm(width, width, 3) for width in widths)
        self.heads = nn.ModuleList(Head(_predictor(width, 4, 0), _predictor(width, classes, -4.6)) for width in widths)
        self.levels = tuple(Level(((PRIOR_STRIDES * stride,) * 2,), stride) for stride in STRIDES)

    def features(self, images: Tensor) -> list[Tensor]:
        maps = self.backbone(images)
        for index in reversed(range(len(maps))):
            merged = self.laterals[index](maps[index])
            if index < len(self.descents):
                merged = merged + functional.interpolate(self.descents[index](maps[index + 1]), merged.shape[2:])
            maps[index] = self.blocks[index](merged.relu_())
        return [tower(features) for tower, features in zip(self.towers, maps, strict=True)]


def _block(width: int, variant: str) -> nn.Module:
    if variant == "none":
        return nn.Identity()
    unit = 16 * math.ceil(width / 48)  # whole vector registers
    if variant in DESIGNS and not DESIGNS[variant].select:
        unit //= 2  # these widen to two units, so the branches end equally wide
    return RFB(width, variant=variant, unit=unit, momentum=0.1)


def _predictor(in_channels: int, out_channels: int, bias: float) -> nn.Conv2d:
    layer = nn.Conv2d(in_channels, out_channels, 1)
    nn.init.normal_(layer.weight, std=0.01)
    nn.init.constant_(layer.bias, bias)  # type: ignore[arg-type]
    return layer
