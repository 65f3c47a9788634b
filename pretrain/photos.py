"""Photos with their labels: as lists, and as tensors on the device."""

from collections.abc import Sequence

import msgspec
import torch
from torch import Tensor

from foveal.data.images import read_image
from foveal.data.resize import resize
from foveal.parallel import thread_map
from foveal.training.targets import Objects
from pretrain.nms import top

STORED_SIDE = 416
"""Photos are kept stretched to a square of this side, since the detectors stretch their input too."""
MAX_OBJECTS = 64
"""Per photo. Beyond that, the least confident are left out."""


class Photo(msgspec.Struct):
    """An image file, its size, and its objects.

    Attributes:
        annotated: The COCO classes that people labelled in this photo. Teachers label the others.
        boxes: x1, y1, x2, y2 as fractions of the photo.
        confidences: 1 for a person's label. For a teacher's, the probability that it is right.
    """

    file: str
    size: tuple[int, int]
    annotated: list[int] = []
    boxes: list[tuple[float, float, float, float]] = []
    class_ids: list[int] = []
    confidences: list[float] = []
    difficult: list[bool] = []


def padded_labels(photos: Sequence[Photo]) -> Objects:
    shape = len(photos), max(MAX_OBJECTS, *(len(photo.boxes) for photo in photos))
    labels = Objects(torch.zeros(*shape, 4), torch.zeros(shape, dtype=torch.long), torch.zeros(shape))
    for row, photo in enumerate(photos):
        if count := len(photo.boxes):
            for field, values in zip(labels, (photo.boxes, photo.class_ids, photo.confidences), strict=True):
                field[row, :count] = torch.tensor(values)
    return top(labels, MAX_OBJECTS)


def empty_pixels(count: int, device: torch.device) -> Tensor:
    return torch.zeros(count, STORED_SIDE, STORED_SIDE, 3, dtype=torch.uint8, device=device)


def read_pixels(photos: Sequence[Photo], out: Tensor) -> Tensor:
    """Decode the photos into `out`, and return it."""

    def read(photo: Photo) -> Tensor:
        return torch.from_numpy(resize(read_image(photo.file), (STORED_SIDE, STORED_SIDE)))

    for row, pixels in enumerate(thread_map(read, photos)):
        out[row] = pixels
    return out
