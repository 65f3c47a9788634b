"""Priors (also called anchors or default boxes): the boxes that a detector's offsets are relative to."""

from collections.abc import Sequence
from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from foveal.arrays import FloatArray
from foveal.boxes import normalise_boxes
from foveal.card import Size


class Level(NamedTuple):
    """The priors of one feature map: their widths and heights in pixels, and the pixels between cells.

    Without a `stride`, the cells divide the image evenly.
    """

    shapes: tuple[tuple[float, float], ...]
    stride: float | None = None


class PriorGrid(NamedTuple):
    """All that decides a detector's priors. SSD clamps their centres and sizes, not their corners."""

    levels: Sequence[Level]
    map_sizes: Sequence[Size]
    image_size: Size
    clamp: bool


def make_priors(grid: PriorGrid, like: Tensor) -> Tensor:
    """Centre x, centre y, width and height as fractions of the image, shape (P, 4), on the device of `like`."""
    return torch.tensor(_as_array(grid)) if like.is_cpu or like.is_meta else _resident(grid, like.device)


@lru_cache(maxsize=16)
def _as_array(grid: PriorGrid) -> FloatArray:
    per_level = []
    for level, (columns, rows) in zip(grid.levels, grid.map_sizes, strict=True):
        stride = np.full(2, level.stride) if level.stride else np.divide(grid.image_size, (columns, rows))
        cells = np.stack(np.meshgrid(np.arange(columns), np.arange(rows)), axis=-1)
        centres, shapes = np.broadcast_arrays((cells[:, :, None] + 0.5) * stride, np.array(level.shapes))
        per_level.append(np.concatenate([centres, shapes], axis=-1).reshape(-1, 4))
    priors = normalise_boxes(np.concatenate(per_level), grid.image_size).astype(np.float32)
    return priors.clip(0, 1) if grid.clamp else priors


@cache
def _resident(grid: PriorGrid, device: torch.device) -> Tensor:
    """Priors that are never freed: a CUDA graph cannot copy them in, and goes on reading their address."""
    with torch.inference_mode(False):
        return torch.tensor(_as_array(grid), device=device)
