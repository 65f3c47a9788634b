"""A frozen DINOv2-S (Oquab et al., 2023) as a detector's backbone."""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from foveal.models.backbones import timm_model

DINOV2 = "vit_small_patch14_dinov2.lvd142m"
PATCH, TOKEN_WIDTH = 14, 384
TOKEN_STRIDE = 16
"""Images are scaled by 14/16, so that the tokens lie on the same grid as a CNN's map."""
TAPPED_BLOCKS = (2, 6, 9, 11)
"""Early blocks hold detail within a patch, and late blocks know the objects."""
FINE_CHANNELS = 96


class DINOv2Encoder(nn.Module):
    """The frozen part: from images to the tapped blocks' normalised tokens, joined into one map at stride 16."""

    def __init__(self) -> None:
        super().__init__()
        self.vit: Any = timm_model(DINOV2, dynamic_img_size=True).requires_grad_(False)
        self.channels: int = len(TAPPED_BLOCKS) * TOKEN_WIDTH

    def forward(self, images: Tensor) -> Tensor:
        scaled = functional.interpolate(images, self._scaled_shape(*images.shape[2:]), mode="bilinear")
        maps = self.vit.forward_intermediates(scaled, list(TAPPED_BLOCKS), norm=True, intermediates_only=True)
        return torch.cat(maps, dim=1)

    def fix_input_size(self, width: int, height: int) -> None:
        """Resample the position embedding once, rather than in every pass. Other sizes are then wrong."""
        self.vit.set_input_size(self._scaled_shape(height, width))
        self.vit.dynamic_img_size, self.vit.patch_embed.flatten = False, True

    @staticmethod
    def _scaled_shape(height: int, width: int) -> tuple[int, int]:
        return PATCH * math.ceil(height / TOKEN_STRIDE), PATCH * math.ceil(width / TOKEN_STRIDE)


class DINOv2Pyramid(nn.Module):
    """Feature maps at strides 8, 16 and 32; `channels` lists their widths.

    Only `expand`, which predicts four fine cells from each token, learns.
    """

    def __init__(self) -> None:
        super().__init__()
        self.encoder = DINOv2Encoder()
        self.expand = nn.Conv2d(self.encoder.channels, 4 * FINE_CHANNELS, 1)
        self.channels = [FINE_CHANNELS, self.encoder.channels, self.encoder.channels]

    def forward(self, images: Tensor) -> list[Tensor]:
        tokens = self.encoder(images)
        fine = functional.pixel_shuffle(self.expand(tokens), 2)
        rows, columns = (math.ceil(side / 8) for side in images.shape[2:])
        return [fine[:, :, :rows, :columns], tokens, functional.avg_pool2d(tokens, 2, ceil_mode=True)]
