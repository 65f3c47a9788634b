"""The Receptive Field Block, and its selective form."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from foveal.nn.designs import DESIGNS, Branch, Design
from foveal.nn.layers import ConvNorm, DeformableConv, DilatedPool, require_positive
from foveal.nn.selection import Selection


class Concatenation(nn.Module):
    def forward(self, branches: Sequence[Tensor]) -> Tensor:
        return torch.cat(list(branches), dim=1)


class RFB(nn.Module):
    """Branches of growing kernel and dilation, merged, projected and added to a shortcut (Liu et al., 2018).

    Maps (N, in_channels, H, W) to (N, out_channels, ceil(H / stride), ceil(W / stride)).
    Unlike the authors' blocks, every variant takes any stride and any widths.

    Args:
        variant: A name in `foveal.nn.DESIGNS`, or a `Design` of your own. The default is the released VGG block.
        scale: Multiplies the projection. Every released model has 1.
        unit: The branches' unit of width, if not the variant's fraction of `in_channels`.
        momentum: BatchNorm's.

    Raises:
        ValueError: The variant is unknown, or a width or the stride is below 1.

    Example:
        >>> RFB(512, 256, stride=2)(torch.zeros(1, 512, 19, 19)).shape
        torch.Size([1, 256, 10, 10])
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int | None = None,
        *,
        stride: int = 1,
        variant: str | Design = "rfb",
        scale: float = 1.0,
        unit: int | None = None,
        momentum: float = 0.01,
    ) -> None:
        super().__init__()
        out_channels = in_channels if out_channels is None else out_channels
        require_positive(in_channels=in_channels, out_channels=out_channels, stride=stride)
        if isinstance(variant, str) and variant not in DESIGNS:
            raise ValueError(f"There is no RFB variant {variant!r}. Choose from: {', '.join(DESIGNS)}.")
        design = DESIGNS[variant] if isinstance(variant, str) else variant
        unit = unit or max(1, in_channels // design.divisor)
        widths = [_width(unit, branch.layers[-1][2]) for branch in design.branches]
        if design.select and len(set(widths)) > 1:
            raise ValueError(f"Selection needs equally wide branches, not {widths}.")

        self.scale = scale
        self.branches = nn.ModuleList(
            _build_branch(branch, design, in_channels, unit, stride, momentum) for branch in design.branches
        )
        self.merge: nn.Module = Selection(widths[0], len(widths), 32, momentum) if design.select else Concatenation()
        merged = widths[0] if design.select else sum(widths)
        self.project = ConvNorm(merged, out_channels, relu=False, momentum=momentum)
        self.shortcut: nn.Module = nn.Identity()
        if not (design.identity and stride == 1 and in_channels == out_channels):
            self.shortcut = ConvNorm(in_channels, out_channels, stride=stride, relu=False, momentum=momentum)

    def forward(self, features: Tensor) -> Tensor:
        projected = self.project(self.merge([branch(features) for branch in self.branches]))
        return torch.add(self.shortcut(features), projected, alpha=self.scale).relu_()


class SelectiveRFB(RFB):
    """RFB's branches, mixed per channel by SK's selection instead of concatenated.

    Its three branches see 3, 7 and 11 pixels. The arguments are `RFB`'s.

    Example:
        >>> SelectiveRFB(96)(torch.zeros(1, 96, 20, 20)).shape
        torch.Size([1, 96, 20, 20])
    """

    def __init__(
        self, in_channels: int, out_channels: int | None = None, *, stride: int = 1, unit: int | None = None
    ) -> None:
        super().__init__(in_channels, out_channels, stride=stride, variant="selective", unit=unit, momentum=0.1)


def _width(unit: int, multiple: float) -> int:
    return max(1, int(unit * multiple))


def _build_branch(
    branch: Branch, design: Design, channels: int, unit: int, stride: int, momentum: float
) -> nn.Sequential:
    layers = nn.Sequential()
    for index, (height, width, multiple) in enumerate(branch.layers):
        layers.append(
            ConvNorm(
                channels,
                _width(unit, multiple),
                (height, width),
                stride=stride if index == len(branch.layers) - 1 else 1,
                relu=index > 0 or not design.linear_openers,
                momentum=momentum,
            )
        )
        channels = _width(unit, multiple)
    if branch.dilation is None:
        return layers
    if design.ending == "deformable":
        return layers.append(DeformableConv(channels, momentum))
    if design.ending.endswith("pool"):
        return layers.append(DilatedPool(branch.dilation, average=design.ending == "average-pool"))
    groups = channels if design.ending == "depthwise" else 1
    return layers.append(
        ConvNorm(channels, channels, 3, dilation=branch.dilation, groups=groups, relu=False, momentum=momentum)
    )
