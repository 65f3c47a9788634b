"""A batch's boxes as tensors of fixed shape."""

from collections.abc import Iterable
from typing import NamedTuple

import torch
from torch import Tensor


class Objects(NamedTuple):
    """Labels or detections of N images, padded to K each.

    Attributes:
        boxes: x1, y1, x2, y2 as fractions of the image, shape (N, K, 4).
        class_ids: Shape (N, K).
        weights: 1 for a label, 0 for padding, and a confidence for a model's label. Shape (N, K).
    """

    boxes: Tensor
    class_ids: Tensor
    weights: Tensor

    def select(self, index: Tensor | slice | tuple[slice, slice]) -> Objects:
        return Objects(*(field[index] for field in self))

    def to(self, device: torch.device | str) -> Objects:
        return Objects(*(field.to(device) for field in self))


class BoxTargets(NamedTuple):
    """A detection batch's labels.

    Attributes:
        counts: Each image's number of objects, which come before its padding.
        crowds: Regions where a class is neither object nor background: a box and a class id, padded with empty boxes.
            Shape (N, M, 5).
    """

    objects: Objects
    counts: list[int]
    crowds: Tensor

    def to(self, device: torch.device) -> BoxTargets:
        return BoxTargets(self.objects.to(device), self.counts, self.crowds.to(device))


def concatenate(parts: Iterable[Objects], dim: int) -> Objects:
    """Join more images (`dim=0`), or more objects of the same images (`dim=1`)."""
    return Objects(*(torch.cat(fields, dim) for fields in zip(*parts, strict=True)))
