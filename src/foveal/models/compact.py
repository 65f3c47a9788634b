"""foveal's own detector: a pretrained backbone, a neck of selective RFBs, and an anchor-free head."""

import math
from collections.abc import Sequence
from itertools import pairwise

from torch import Tensor, nn
from torch.nn import functional

from foveal.models.custom import ModulePyramid
from foveal.models.detector import Detector, Head
from foveal.models.dinov2 import DINOv2Pyramid
from foveal.models.priors import Level
from foveal.models.pyramid import STRIDES, SKNetPyramid, TimmPyramid
from foveal.nn import DESIGNS, RFB, Design
from foveal.nn.layers import ConvNorm

PRIOR_STRIDES = 4
"""Each cell has one square prior, this many strides wide. It only sets the scale of the offsets."""


class CompactDetector(Detector):
    """A feature pyramid of RFBs, with one head for each of the strides 8, 16 and 32.

    Args:
        widths: The neck's channels at each stride.
        block: An RFB variant, a `Design`, or `none`.
        depths: The number of blocks at each stride of the top-down path.
        bottom_up: Add a path from the finest map back to the coarsest, as in PANet (Liu et al., 2018).
    """

    has_background = False
    variances = (0.5, 1.0)

    def __init__(
        self,
        classes: int,
        backbone: SKNetPyramid | TimmPyramid | DINOv2Pyramid | ModulePyramid,
        *,
        widths: Sequence[int],
        block: str | Design = "selective",
        depths: Sequence[int] = (1, 1, 1),
        bottom_up: bool = False,
    ) -> None:
        super().__init__()
        self.backbone = backbone
        steps = list(pairwise(widths))
        self.lateral_convs = nn.ModuleList(
            ConvNorm(channels, width, relu=False) for channels, width in zip(backbone.channels, widths, strict=True)
        )
        self.top_down_convs = nn.ModuleList(ConvNorm(coarse, fine, relu=False) for fine, coarse in steps)
        self.top_down_blocks = nn.ModuleList(
            _stage(width, block, depth) for width, depth in zip(widths, depths, strict=True)
        )
        self.bottom_up_convs, self.bottom_up_blocks = nn.ModuleList(), nn.ModuleList()
        for fine, coarse in steps if bottom_up else []:
            self.bottom_up_convs.append(ConvNorm(fine, coarse, 3, stride=2, relu=False))
            self.bottom_up_blocks.append(_block(coarse, block))
        self.towers = nn.ModuleList(ConvNorm(width, width, 3) for width in widths)
        self.heads = nn.ModuleList(Head(_predictor(width, 4, 0), _predictor(width, classes, -4.6)) for width in widths)
        self.levels = tuple(Level(((PRIOR_STRIDES * stride,) * 2,), stride) for stride in STRIDES)

    def features(self, images: Tensor) -> list[Tensor]:
        return self.neck(self.backbone(images))

    def neck(self, backbone_maps: Sequence[Tensor]) -> list[Tensor]:
        """From the backbone's three maps to those that the heads read."""
        maps = list(backbone_maps)
        for level in reversed(range(len(maps))):
            merged = self.lateral_convs[level](maps[level])
            if level + 1 < len(maps):
                top_down = self.top_down_convs[level](maps[level + 1])
                merged = merged + functional.interpolate(top_down, merged.shape[2:])
            maps[level] = self.top_down_blocks[level](merged.relu_())
        for level, (conv, block) in enumerate(zip(self.bottom_up_convs, self.bottom_up_blocks, strict=True), 1):
            merged = maps[level] + conv(maps[level - 1])
            maps[level] = block(merged.relu_())
        return [tower(features) for tower, features in zip(self.towers, maps, strict=True)]


def _stage(width: int, variant: str | Design, depth: int) -> nn.Module:
    blocks = [_block(width, variant) for _ in range(depth)]
    return blocks[0] if depth == 1 else nn.Sequential(*blocks)


def _block(width: int, variant: str | Design) -> nn.Module:
    if variant == "none":
        return nn.Identity()
    unit = 16 * math.ceil(width / 48)  # whole vector registers
    design = DESIGNS.get(variant) if isinstance(variant, str) else variant
    if design and not design.select:
        unit //= 2  # these widen to two units, so the branches end equally wide
    return RFB(width, variant=variant, unit=unit, momentum=0.1)


def _predictor(in_channels: int, out_channels: int, bias: float) -> nn.Conv2d:
    layer = nn.Conv2d(in_channels, out_channels, 1)
    nn.init.normal_(layer.weight, std=0.01)
    nn.init.constant_(layer.bias, bias)  # type: ignore[arg-type]
    return layer
