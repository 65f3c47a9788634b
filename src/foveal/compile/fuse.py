"""Exact rewrites for inference. They are made on the PyTorch modules, so every back end gains."""

import copy
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from foveal.compile.fold_batchnorm import after_folding, fold_batchnorm, foldable_pairs
from foveal.models.detector import Head
from foveal.nn import RFB, SKConv
from foveal.nn.layers import ConvNorm
from foveal.nn.selection import Selection, pooled_sum

LANES = 16
"""Channels in one vector register. Narrower groups leave most of it idle."""


@torch.no_grad()
def fuse(module: nn.Module) -> nn.Module:
    """A copy of any module that gives the same answers sooner. It is for inference, and no longer learns.

    BatchNorms are folded into convolutions. In SK units, narrow groups are widened with zeros, and a two-way
    softmax becomes one sigmoid. In RFBs, the scale goes into the projection. A level's two heads become one layer.

    Args:
        module: Any module. It is left as it was.

    Returns:
        The fused copy, in evaluation mode.

    Example:
        >>> network, images = foveal.nn.SKConv(64).eval(), torch.randn(1, 64, 8, 8)
        >>> torch.allclose(foveal.fuse(network)(images), network(images), atol=1e-4)
        True
    """
    module = copy.deepcopy(module).eval()
    names = {layer: name for name, layer in module.named_modules()}
    for conv, norm in list(foldable_pairs(module)):
        conv.weight, conv.bias = map(nn.Parameter, fold_batchnorm(conv, norm))
        module.set_submodule(names[norm], after_folding(norm))
    for layer in list(module.modules()):
        if isinstance(layer, SKConv):
            _rewrite_sk(layer)
        elif isinstance(layer, RFB):
            _rewrite_rfb(layer)
        elif isinstance(layer, Head) and isinstance(layer.offsets, nn.Conv2d) and isinstance(layer.logits, nn.Conv2d):
            module.set_submodule(names[layer], _JointHead(layer.offsets, layer.logits))
    return module.eval().requires_grad_(False)


def _rewrite_sk(unit: SKConv) -> None:
    for branch in unit.branches:
        assert isinstance(branch, ConvNorm)
        _widen_groups(branch.conv)
    if isinstance(unit.merge, Selection) and len(unit.branches) == 2:
        unit.merge = _TwoWaySelection(unit.merge)


def _rewrite_rfb(block: RFB) -> None:
    """Move the scale into the projection, unless its BatchNorm could not be folded."""
    if isinstance(block.project.get_submodule("norm"), nn.Identity):
        for parameter in block.project.conv.parameters():
            parameter.mul_(block.scale)
        block.scale = 1.0


def _widen_groups(conv: nn.Conv2d) -> None:
    """Join neighbouring groups into block-diagonal ones that fill a register."""
    inputs, outputs = conv.in_channels // conv.groups, conv.out_channels // conv.groups
    joined = LANES // inputs
    if inputs == 1 or joined < 2 or conv.groups % joined:
        return
    kernels = conv.weight.unflatten(0, (-1, joined, outputs))
    diagonal = torch.einsum("gjoihw,jk->gjokihw", kernels, torch.eye(joined).to(kernels))
    conv.weight, conv.groups = nn.Parameter(diagonal.flatten(3, 4).flatten(0, 2)), conv.groups // joined


class _TwoWaySelection(nn.Module):
    """A softmax over two logits is the sigmoid of their difference."""

    def __init__(self, selection: Selection) -> None:
        super().__init__()
        self.squeeze, self.select = selection.gate.squeeze, selection.gate.select
        first, second = self.select.weight.chunk(2)
        self.select.weight, self.select.out_channels = nn.Parameter(first - second), len(first)

    def forward(self, branches: Sequence[Tensor]) -> Tensor:
        first, second = branches
        logits: Tensor = self.select(self.squeeze(pooled_sum(branches)))
        return second + (first - second) * logits.sigmoid()


class _JointHead(nn.Module):
    """One convolution in place of two that read the same map."""

    def __init__(self, offsets: nn.Conv2d, logits: nn.Conv2d) -> None:
        super().__init__()
        self.widths = [offsets.out_channels, logits.out_channels]
        self.conv = _stacked([offsets, logits])

    def forward(self, features: Tensor) -> tuple[Tensor, ...]:
        return tuple(self.conv(features).permute(0, 2, 3, 1).split(self.widths, dim=3))


def _stacked(convs: Sequence[nn.Conv2d]) -> nn.Conv2d:
    joint = copy.deepcopy(convs[0])
    joint.weight, joint.bias = (
        nn.Parameter(torch.cat([conv.get_parameter(name) for conv in convs])) for name in ("weight", "bias")
    )
    joint.out_channels = len(joint.weight)
    return joint
