"""The Selective Kernel convolution."""

import math
from collections.abc import Sequence

from torch import Tensor, nn

from foveal.nn.layers import ConvNorm, Pair, require_positive
from foveal.nn.selection import Selection, Sum


class SKConv(nn.Module):
    """Split, fuse and select (Li et al., 2019, section 3.1). It stands in for a convolution, BatchNorm and ReLU.

    Maps (N, in_channels, H, W) to (N, out_channels, ceil(H / stride), ceil(W / stride)).
    The defaults are the paper's SK[2, 32, 16]: two 3x3 branches with dilations 1 and 2.

    Args:
        kernels, dilations, groups: One value for all branches, or one per branch. Kernels must be odd.
            `dilations` is (1, 2) if `kernels` is one number, and otherwise 1. `groups` is 32, or
            the largest divisor of 32 that both widths allow.
        reduction, min_hidden: The paper's r and L. The gate is max(out_channels / r, L) wide.
        select: False adds the branches instead, as in the paper's ablation.
        split_input: Give each branch its own slice of the input channels, as timm does by default.
        norm, relu: Whether each branch has a BatchNorm (otherwise a bias) and a ReLU.
        momentum: BatchNorm's. The authors' released model has 0.05.

    Raises:
        ValueError: A kernel is even, or the branches' settings do not fit each other or the widths.

    Example:
        >>> SKConv(64, 128, stride=2)(torch.zeros(1, 64, 56, 56)).shape
        torch.Size([1, 128, 28, 28])
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int | None = None,
        *,
        stride: int | Pair = 1,
        kernels: int | Sequence[int] = 3,
        dilations: int | Sequence[int] | None = None,
        groups: int | Sequence[int] | None = None,
        reduction: int = 16,
        min_hidden: int = 32,
        select: bool = True,
        split_input: bool = False,
        norm: bool = True,
        relu: bool = True,
        momentum: float = 0.05,
    ) -> None:
        super().__init__()
        out_channels = in_channels if out_channels is None else out_channels
        require_positive(in_channels=in_channels, out_channels=out_channels, reduction=reduction)
        if dilations is None:
            dilations = (1, 2) if isinstance(kernels, int) else 1
        count = max((len(value) for value in (kernels, dilations, groups) if isinstance(value, Sequence)), default=1)
        require_positive(branches=count)
        if split_input and in_channels % count:
            raise ValueError(f"{in_channels} input channels cannot be split evenly among {count} branches.")
        width = in_channels // count if split_input else in_channels
        if groups is None:
            groups = math.gcd(32, width, out_channels)

        self.split_input = split_input
        self.branches = nn.ModuleList()
        for kernel, dilation, group_count in zip(*(_each(v, count) for v in (kernels, dilations, groups)), strict=True):
            if kernel % 2 == 0:
                raise ValueError(f"Kernels must be odd, so that the branches line up; {kernel} is not.")
            self.branches.append(
                ConvNorm(
                    width,
                    out_channels,
                    kernel,
                    stride=stride,
                    dilation=dilation,
                    groups=group_count,
                    norm=norm,
                    relu=relu,
                    momentum=momentum,
                )
            )
        hidden = max(out_channels // reduction, min_hidden, 1)
        self.merge: nn.Module = Selection(out_channels, count, hidden, momentum) if select and count > 1 else Sum()

    def split(self, features: Tensor) -> list[Tensor]:
        """Each branch's output, before they are mixed."""
        count = len(self.branches)
        inputs = features.chunk(count, dim=1) if self.split_input else [features] * count
        return [branch(part) for branch, part in zip(self.branches, inputs, strict=True)]

    def forward(self, features: Tensor) -> Tensor:
        mixed: Tensor = self.merge(self.split(features))
        return mixed

    def selection_weights(self, features: Tensor) -> Tensor:
        """The weight of each branch for this input, shape (N, branches, out_channels)."""
        if not isinstance(self.merge, Selection):
            raise ValueError("This unit has no selection weights: it has one branch, adds them, or has been fused.")
        weights: Tensor = self.merge.gate(self.split(features))
        return weights


def _each(value: int | Sequence[int], count: int) -> Sequence[int]:
    if isinstance(value, int):
        return [value] * count
    if len(value) != count:
        raise ValueError(f"Give kernels, dilations and groups one value, or one for each of {count} branches: {value}.")
    return value
