"""The RFB paper's picture: where rival blocks sample, and how their effective fields look, untrained."""

from typing import NamedTuple

import numpy as np
import torch
from torch import nn

from foveal.arrays import BoolArray
from foveal.inspection.effective import Heatmap, effective_fields
from foveal.inspection.fields import trace
from foveal.nn import RFB
from foveal.nn.layers import DeformableConv
from foveal.seeding import seeded

BLOCKS = {
    "Inception": "inception",
    "ASPP-S": "aspp-s",
    "Deformable": "deformable",
    "RFB": "rfb-figure",
    "Selective RFB": "selective",
}
SIDE, _CHANNELS = 19, 48


class Picture(NamedTuple):
    """The cells that each branch reads, and the branches' joint effective field."""

    taps: list[BoolArray]
    heat: Heatmap


def compare_blocks() -> dict[str, Picture]:
    with seeded(0):
        return {title: _picture(variant) for title, variant in BLOCKS.items()}


def _picture(variant: str) -> Picture:
    block = RFB(_CHANNELS, variant=variant, momentum=1).requires_grad_(False)
    noise = torch.randn(6, _CHANNELS, SIDE, SIDE)
    for layer in block.modules():
        if isinstance(layer, DeformableConv):  # stands in for learned offsets
            nn.init.normal_(layer.offsets.get_parameter("bias"), std=1.6)
    block(noise)  # so that BatchNorm gives every branch an equal say
    names = [f"branches.{index}" for index in range(len(block.branches))]
    centre = trace(block.eval(), noise[:1], ["shortcut"])["shortcut"]
    heats = [heat.values for heat in effective_fields(block, noise, dict.fromkeys(names, centre)).values()]
    return Picture(
        [values > 1e-3 * values.max() for values in heats], Heatmap(np.mean(heats, axis=0), (SIDE // 2, SIDE // 2))
    )
