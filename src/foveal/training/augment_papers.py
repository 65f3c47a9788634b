"""The augmentations that the papers train with."""

import math

import cv2
import numpy as np

from foveal import boxes as geometry
from foveal.data.images import Pixels
from foveal.runtime.preprocess import resize
from foveal.training.augment import GREY, mirror, random_crop, select
from foveal.training.batches import Draw, View

_OVERLAPS = (None, 0, 0.1, 0.3, 0.5, 0.7, 0.9)
_FILTERS = (cv2.INTER_LINEAR, cv2.INTER_CUBIC, cv2.INTER_AREA, cv2.INTER_NEAREST, cv2.INTER_LANCZOS4)


def imagenet(view: View, draw: Draw, *, least: float = 0.08) -> View:
    return mirror(view._replace(pixels=random_crop(view.pixels, draw, least=least)), draw.random)


def cifar(view: View, draw: Draw) -> View:
    """A crop from the image with four pixels of padding, and a flip."""
    (width, height), (x, y) = draw.size, draw.random.integers(9, size=2)
    padded = np.pad(resize(view.pixels, draw.size), [(4, 4), (4, 4), (0, 0)])
    return mirror(view._replace(pixels=padded[y : y + height, x : x + width]), draw.random)


def rfbnet(view: View, draw: Draw, *, expand: float) -> View:
    """Crop, colour, expand with that probability, flip and resize. If no box is left, the image is used as it was."""
    random = draw.random
    changed = _crop(view, random)
    changed = changed._replace(pixels=_distort(changed.pixels, random))
    changed = mirror(_expand(changed, random) if random.random() < expand else changed, random)
    changed = select(changed, changed.boxes, geometry.sides(changed.boxes).min(1, initial=1) > 0.01)
    if len(view.boxes) and not len(changed.boxes):
        changed = view
    pixels = cv2.resize(changed.pixels, draw.size, interpolation=_FILTERS[random.integers(len(_FILTERS))])
    return changed._replace(pixels=np.asarray(pixels, np.uint8))


def face(view: View, draw: Draw) -> View:
    return mirror(view._replace(pixels=resize(_distort(view.pixels, draw.random), draw.size, "bilinear")), draw.random)


def _crop(view: View, random: np.random.Generator) -> View:
    size = np.array(view.pixels.shape[1::-1])
    centres = (view.boxes[:, :2] + view.boxes[:, 2:]) / 2
    while len(view.boxes) and (overlap := _OVERLAPS[random.integers(len(_OVERLAPS))]) is not None:
        scale = random.uniform(0.3, 1, 50)  # all fifty tries at once
        root = np.sqrt(random.uniform(np.maximum(0.5, scale**2), np.minimum(2, scale**-2)))
        span = np.maximum(1, (np.column_stack([scale * root, scale / root]) * size).astype(int))
        start = random.integers(size - span + 1)
        crops = np.hstack([start, start + span]) / np.tile(size, 2)
        inside = ((centres > crops[:, None, :2]) & (centres < crops[:, None, 2:])).all(2)
        for row in np.flatnonzero((geometry.iou(crops, view.boxes).min(1) >= overlap) & inside.any(1))[:1]:
            (x, y), (width, height) = start[row], span[row]
            boxes = ((view.boxes - np.tile(crops[row, :2], 2)) * np.tile(size / span[row], 2)).clip(0, 1)
            return select(view._replace(pixels=view.pixels[y : y + height, x : x + width]), boxes, inside[row])
    return view


def _distort(pixels: Pixels, random: np.random.Generator) -> Pixels:
    drawn = random.uniform([-32, 0.5, -18, 0.5], [32, 1.5, 18, 1.5])
    brightness, contrast, hue, saturation = np.where(random.random(4) < 0.5, drawn, (0, 1, 0, 1))
    levels = np.arange(256)
    lit = cv2.LUT(pixels, ((levels + brightness).clip(0, 255) * contrast).clip(0, 255).astype(np.uint8))
    table = np.dstack([(levels + round(hue)) % 180, (levels * saturation).clip(0, 255), levels]).astype(np.uint8)
    return np.asarray(cv2.cvtColor(cv2.LUT(cv2.cvtColor(lit, cv2.COLOR_RGB2HSV), table), cv2.COLOR_HSV2RGB), np.uint8)


def _expand(view: View, random: np.random.Generator) -> View:
    size, scale = np.array(view.pixels.shape[1::-1]), random.uniform(1, 4)
    root = math.sqrt(random.uniform(max(0.5, scale**-2), min(2, scale**2)))
    span = np.maximum(size, (size * (scale * root, scale / root)).astype(int))
    start = random.integers(span - size + 1)
    (left, top), (right, bottom) = start.tolist(), (span - size - start).tolist()
    pixels = cv2.copyMakeBorder(view.pixels, top, bottom, left, right, cv2.BORDER_CONSTANT, value=GREY)
    boxes = (view.boxes * np.tile(size, 2) + np.tile(start, 2)) / np.tile(span, 2)
    return view._replace(pixels=np.asarray(pixels, np.uint8), boxes=boxes)
