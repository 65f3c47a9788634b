"""Wide 3x3 convolutions with half the multiplications: Winograd's F(4, 3), down the rows (Lavin and Gray, 2016).

OpenVINO has no such kernel for x86, so it is spelt out in operations that it runs at full speed. It suits 32 bits only.
"""

import math
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from foveal.arrays import FloatArray

MIN_CHANNELS, MIN_ROWS = 128, 14
"""With fewer channels or rows, the transforms and the doubled weights cost more than they save."""

# Polynomials are evaluated at these points and at infinity, multiplied, and interpolated again.
_POINTS = (0, 1, -1, 2, -2)


def _evaluation(terms: int) -> FloatArray:
    return np.vstack([np.vander(np.array(_POINTS, float), terms, increasing=True), np.eye(terms)[-1]])


@lru_cache(maxsize=16)
def _transforms(rows: int) -> tuple[FloatArray, FloatArray]:
    """Matrices from a map's rows to six maps a quarter as high, and from the six results back to rows."""
    tiles = math.ceil(rows / 4)
    input_transform, output_transform = (
        np.zeros((6, tiles, 4 * tiles + 2), np.float32),
        np.zeros((4 * tiles, 6, tiles), np.float32),
    )
    for tile in range(tiles):
        input_transform[:, tile, 4 * tile : 4 * tile + 6] = np.linalg.inv(_evaluation(6)).T
        output_transform[4 * tile : 4 * tile + 4, :, tile] = _evaluation(4).T
    return input_transform[..., 1 : rows + 1].copy(), output_transform[:rows].reshape(rows, -1)


class _Winograd(nn.Module):
    def __init__(self, conv: nn.Conv2d) -> None:
        super().__init__()
        self.conv = conv
        kernels = torch.einsum("ph,oihw->poiw", torch.tensor(_evaluation(3)), conv.weight.double()).float()
        self.kernels = nn.ParameterList(kernel.unsqueeze(2).contiguous() for kernel in kernels)

    def forward(self, features: Tensor) -> Tensor:
        _, channels, rows, columns = features.shape
        if not MIN_ROWS <= rows <= min(channels, self.conv.out_channels) // 2:
            direct: Tensor = self.conv(features)
            return direct
        input_transform, output_transform = _transforms(int(rows))
        lines = features.permute(0, 2, 3, 1).flatten(2)
        parts = []
        for point, kernel in enumerate(self.kernels):
            part = (torch.tensor(input_transform[point]) @ lines).unflatten(2, (columns, channels)).permute(0, 3, 1, 2)
            bias = self.conv.bias if point == _POINTS.index(1) else None  # that point reaches every row, unscaled
            parts.append(functional.conv2d(part, kernel, bias, padding=(0, 1)).permute(0, 2, 3, 1).flatten(2))
        output: Tensor = (torch.tensor(output_transform) @ torch.cat(parts, 1)).unflatten(2, (columns, -1))
        return output.permute(0, 3, 1, 2)


@torch.no_grad()
def use_winograd(network: nn.Module) -> None:
    """Rewrite a fused network in place."""
    for name, conv in list(network.named_modules()):
        if type(conv) is nn.Conv2d and min(conv.in_channels, conv.out_channels) >= MIN_CHANNELS:
            shape = conv.kernel_size, conv.stride, conv.padding, conv.dilation, conv.groups, conv.padding_mode
            if shape == ((3, 3), (1, 1), (1, 1), (1, 1), 1, "zeros"):
                network.set_submodule(name, _Winograd(conv).eval().requires_grad_(False))
