"""Priors (also called anchors or default boxes): the boxes that a detector's offsets are relative to."""

from collections.abc import Sequence
from functools import cache, lru_cache
from typing import NamedTuple

import torch
from torch import Tensor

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
    if not all(isinstance(side, int) for side in grid.image_size):  # a graph for any size is being traced
        return _compute(grid, torch.float32)
    if torch.compiler.is_exporting() or like.is_meta:
        return _compute(grid, torch.float64)
    return _cached(grid).clone() if like.is_cpu else _resident(grid, like.device)


def _compute(grid: PriorGrid, dtype: torch.dtype) -> Tensor:
    (width, height), per_level = grid.image_size, []
    for level, (columns, rows) in zip(grid.levels, grid.map_sizes, strict=True):
        x, y = (torch.arange(cells, dtype=dtype) + 0.5 for cells in (columns, rows))
        x, y = (x * level.stride / width, y * level.stride / height) if level.stride else (x / columns, y / rows)
        shapes = torch.tensor(level.shapes, dtype=dtype)
        parts = x[None, :, None], y[:, None, None], shapes[:, 0] / width, shapes[:, 1] / height
        per_level.append(torch.stack(torch.broadcast_tensors(*parts), dim=3).flatten(0, 2))
    priors = torch.cat(per_level).float()
    return priors.clamp(0, 1) if grid.clamp else priors


@lru_cache(maxsize=16)
def _cached(grid: PriorGrid) -> Tensor:
    with torch.inference_mode(False):
        return _compute(grid, torch.float64)


@cache
def _resident(grid: PriorGrid, device: torch.device) -> Tensor:
    """Priors that are never freed: a CUDA graph cannot copy them in, and goes on reading their address."""
    with torch.inference_mode(False):
        return _cached(grid).to(device)
