"""The default augmentations, and the steps that the papers' share with them."""

import math
from collections.abc import Callable
from typing import NamedTuple

import cv2
import numpy as np

from foveal.arrays import BoolArray, FloatArray, ImageArray, IntArray
from foveal.boxes import box_area, box_sides, clip_boxes, normalise_boxes, shift_boxes
from foveal.card import Size
from foveal.data.images import image_size
from foveal.data.resize import resize

FILL_COLOUR = (124, 116, 104)
CLOSE_MOSAIC = 0.85
"""From this progress on there are no mosaics, and augmentation is milder."""
COLOUR_STRENGTH = 0.3
FOCUS_PROBABILITY = 0.85
"""Of a crop being placed on an object."""
_LUMA = np.array([0.299, 0.587, 0.114])


class Example(NamedTuple):
    """An image with its labels. Boxes are fractions of it."""

    pixels: ImageArray
    class_ids: IntArray
    boxes: FloatArray
    crowd: BoolArray

    def with_boxes(self, boxes: FloatArray, keep: BoolArray) -> Example:
        """The same image with these boxes in place of its own, and only those to keep."""
        return Example(self.pixels, self.class_ids[keep], boxes[keep], self.crowd[keep])


class Augmentation(NamedTuple):
    """Which augmentations are on.

    Attributes:
        class_weights: How likely a crop is to be placed on an object of each class.
    """

    mirror: bool = True
    colour: bool = True
    class_weights: FloatArray | None = None


class TransformContext(NamedTuple):
    """What a transform works with.

    Attributes:
        size: That of the output.
        random_example: Draws a further image.
        whole_size: If the output is only a crop, the size that the whole image has beside it.
    """

    rng: np.random.Generator
    size: Size
    close_mosaic: bool
    random_example: Callable[[], Example]
    augmentation: Augmentation = Augmentation()
    whole_size: Size | None = None


Transform = Callable[[Example, TransformContext], Example]


def detection(example: Example, context: TransformContext) -> Example:
    """A zoomed and shifted image or, half of the time, a mosaic of four. Each part is flipped and colour-jittered."""
    whole = (0, 0, *context.size)
    if context.close_mosaic:
        return _random_affine(example, context, whole, zoom_range=(0.8, 1.3))
    if context.rng.random() < 0.5:
        return _random_affine(example, context, whole, zoom_range=(0.65, 1.5) if context.whole_size else (0.6, 1.8))
    return _mosaic(example, context)


def classification(example: Example, context: TransformContext) -> Example:
    """The whole image, a little smaller and shifted, flipped and colour-jittered. A crop might cut off the evidence."""
    rng = context.rng
    scales = rng.uniform(0.9 if context.close_mosaic else 0.75, 1.1) * rng.uniform(0.93, 1.07, 2)
    width, height = np.clip(scales * context.size, 1, context.size).round().astype(int).tolist()
    spare = np.subtract(context.size, (width, height))
    (left, top), pixels = rng.integers(spare + 1).tolist(), resize(example.pixels, (width, height))
    right, bottom = (spare - (left, top)).tolist()
    pixels = np.asarray(cv2.copyMakeBorder(pixels, top, bottom, left, right, cv2.BORDER_REPLICATE), np.uint8)
    return random_flip(example._replace(pixels=_random_colours(pixels, context)), context)


def _mosaic(example: Example, context: TransformContext) -> Example:
    width, height = context.size
    x, y = (round(side * context.rng.uniform(0.3, 0.7)) for side in context.size)
    windows = [(0, 0, x, y), (x, 0, width, y), (0, y, x, height), (x, y, width, height)]
    canvas, parts = np.empty((height, width, 3), np.uint8), []
    zoom_range = (0.6, 1.25) if context.whole_size else (0.45, 1.1)
    for index, (x1, y1, x2, y2) in enumerate(windows):
        source = context.random_example() if index else example
        parts.append(_random_affine(source, context, (x1, y1, x2, y2), zoom_range))
        canvas[y1:y2, x1:x2] = parts[-1].pixels
    _, class_ids, boxes, crowd = zip(*parts, strict=True)
    return Example(canvas, np.concatenate(class_ids), np.concatenate(boxes), np.concatenate(crowd))


def _random_affine(
    example: Example, context: TransformContext, window: tuple[int, int, int, int], zoom_range: tuple[float, float]
) -> Example:
    """What a window of the canvas shows of an image laid over it at random. Boxes are fractions of the canvas."""
    rng, (x1, y1, x2, y2) = context.rng, window
    window_size = x2 - x1, y2 - y1
    zoom, stretch = log_uniform(rng, *zoom_range), log_uniform(rng, 0.87, 1.15)
    extent = np.multiply(context.whole_size or context.size, (zoom * stretch, zoom / stretch))
    origin = _random_origin(example, context, extent, np.array(window_size))
    if context.augmentation.mirror and rng.random() < 0.5:
        origin[0], extent[0] = window_size[0] - origin[0], -extent[0]

    source, (width, height) = example.pixels, image_size(example.pixels)
    if (2 * abs(extent) < (width, height)).all():  # bilinear sampling would skip pixels
        source = resize(source, (max(1, width // 2), max(1, height // 2)))
    scale = extent / image_size(source)
    matrix = np.column_stack([np.diag(scale), origin + (scale - 1) / 2])  # OpenCV counts from pixel centres
    pixels = np.asarray(cv2.warpAffine(source, matrix, window_size, borderValue=FILL_COLOUR), np.uint8)

    corners = example.boxes.reshape(-1, 2, 2) * extent + origin
    boxes = np.sort(corners, axis=1).reshape(-1, 4)
    visible = clip_boxes(boxes, window_size)
    shows_enough = example.crowd | (box_area(visible) >= 0.25 * box_area(boxes))
    keep = shows_enough & (box_sides(visible) >= 2).all(1)
    jittered = example._replace(pixels=_random_colours(pixels, context))
    return jittered.with_boxes(normalise_boxes(shift_boxes(visible, x1, y1), context.size), keep)


def _random_origin(example: Example, context: TransformContext, extent: FloatArray, window: IntArray) -> FloatArray:
    """Where an image of this extent starts in a window. A crop is mostly placed on an object."""
    rng, weights, spare = context.rng, context.augmentation.class_weights, window - extent
    if context.whole_size is None or example.crowd.all() or rng.random() > FOCUS_PROBABILITY:
        return np.asarray(spare * rng.random(2))
    chances = ~example.crowd * (1.0 if weights is None else weights.take(example.class_ids, mode="clip"))
    box = example.boxes[rng.choice(len(chances), p=chances / chances.sum())]
    at_start, at_end = -box[:2] * extent, window - box[2:] * extent
    origin = at_start + (at_end - at_start) * rng.random(2)
    return np.asarray(origin.clip(np.minimum(0, spare), np.maximum(0, spare)))


def _random_colours(pixels: ImageArray, context: TransformContext) -> ImageArray:
    return colour_jitter(pixels, context.rng, COLOUR_STRENGTH) if context.augmentation.colour else pixels


def random_flip(example: Example, context: TransformContext) -> Example:
    """Swap left and right, half of the time."""
    if context.rng.random() < 0.5 or not context.augmentation.mirror:
        return example
    x1, y1, x2, y2 = example.boxes.T
    pixels = np.asarray(cv2.flip(example.pixels, 1), np.uint8)
    return example._replace(pixels=pixels, boxes=np.column_stack([1 - x2, y1, 1 - x1, y2]))


def colour_jitter(pixels: ImageArray, rng: np.random.Generator, strength: float) -> ImageArray:
    """Change brightness, contrast, saturation and white balance, all by one affine map of the colours."""
    brightness, contrast, saturation = 1 + strength * rng.uniform(-1, 1, 3) * (0.8, 0.8, 1.4)
    white_balance = 1 + strength * rng.uniform(-0.15, 0.15, (3, 1))
    mix = saturation * np.eye(3) + (1 - saturation) * _LUMA
    offset = np.full(3, 115 * (1 - contrast))  # contrast turns about the mean grey level
    matrix = brightness * white_balance * np.column_stack([contrast * mix, offset])
    return np.asarray(cv2.transform(pixels, matrix), np.uint8)


def log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    return math.exp(rng.uniform(math.log(low), math.log(high)))
