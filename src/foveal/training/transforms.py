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


class TransformContext(NamedTuple):
    """What a transform works with: its random numbers, the output size, and a way to draw further images."""

    rng: np.random.Generator
    size: Size
    close_mosaic: bool
    random_example: Callable[[], Example]


Transform = Callable[[Example, TransformContext], Example]


def detection(example: Example, context: TransformContext) -> Example:
    """A zoomed and shifted image or, half of the time, a mosaic of four. Each part is flipped and colour-jittered."""
    whole = (0, 0, *context.size)
    if context.close_mosaic:
        return _random_affine(example, context, whole, zoom_range=(0.8, 1.3))
    if context.rng.random() < 0.5:
        return _random_affine(example, context, whole, zoom_range=(0.6, 1.8))
    return _mosaic(example, context)


def classification(example: Example, context: TransformContext) -> Example:
    """A random crop, flipped and colour-jittered."""
    pixels = random_resized_crop(example.pixels, context, min_area=0.7 if context.close_mosaic else 0.35)
    return random_flip(example._replace(pixels=colour_jitter(pixels, context.rng, 0.3)), context.rng)


def _mosaic(example: Example, context: TransformContext) -> Example:
    width, height = context.size
    x, y = (round(side * context.rng.uniform(0.3, 0.7)) for side in context.size)
    windows = [(0, 0, x, y), (x, 0, width, y), (0, y, x, height), (x, y, width, height)]
    canvas, parts = np.empty((height, width, 3), np.uint8), []
    for index, (x1, y1, x2, y2) in enumerate(windows):
        source = context.random_example() if index else example
        parts.append(_random_affine(source, context, (x1, y1, x2, y2), zoom_range=(0.45, 1.1)))
        canvas[y1:y2, x1:x2] = parts[-1].pixels
    _, class_ids, boxes, crowd = zip(*parts, strict=True)
    return Example(canvas, np.concatenate(class_ids), np.concatenate(boxes), np.concatenate(crowd))


def _random_affine(
    example: Example, context: TransformContext, window: tuple[int, int, int, int], zoom_range: tuple[float, float]
) -> Example:
    """What a window of the canvas shows of an image laid over it at random. Boxes are fractions of the canvas."""
    rng, (x1, y1, x2, y2) = context.rng, window
    window_size = x2 - x1, y2 - y1
    zoom, stretch = _log_uniform(rng, *zoom_range), _log_uniform(rng, 0.87, 1.15)
    extent = np.multiply(context.size, (zoom * stretch, zoom / stretch))
    origin = (window_size - extent) * rng.random(2)
    if rng.random() < 0.5:  # a horizontal flip
        origin[0], extent[0] = origin[0] + extent[0], -extent[0]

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
    jittered = example._replace(pixels=colour_jitter(pixels, rng, 0.35))
    return jittered.with_boxes(normalise_boxes(shift_boxes(visible, x1, y1), context.size), keep)


def random_flip(example: Example, rng: np.random.Generator) -> Example:
    """Swap left and right, half of the time."""
    if rng.random() < 0.5:
        return example
    x1, y1, x2, y2 = example.boxes.T
    pixels = np.asarray(cv2.flip(example.pixels, 1), np.uint8)
    return example._replace(pixels=pixels, boxes=np.column_stack([1 - x2, y1, 1 - x1, y2]))


def random_resized_crop(pixels: ImageArray, context: TransformContext, *, min_area: float) -> ImageArray:
    """From `min_area` to all of the image, with an aspect within 4/3 of the input's, resized to the input."""
    rng, (image_width, image_height) = context.rng, image_size(pixels)
    for _ in range(10):
        area = image_width * image_height * rng.uniform(min_area, 1)
        aspect = _log_uniform(rng, 3 / 4, 4 / 3) * context.size[0] / context.size[1]
        width, height = math.ceil(math.sqrt(area * aspect)), math.ceil(math.sqrt(area / aspect))
        if width <= image_width and height <= image_height:
            break
    width, height = min(width, image_width), min(height, image_height)
    x, y = rng.integers([image_width - width + 1, image_height - height + 1])
    return resize(pixels[y : y + height, x : x + width], context.size)


def colour_jitter(pixels: ImageArray, rng: np.random.Generator, strength: float) -> ImageArray:
    """Change brightness, contrast, saturation and white balance, all by one affine map of the colours."""
    brightness, contrast, saturation = 1 + strength * rng.uniform(-1, 1, 3) * (0.8, 0.8, 1.4)
    white_balance = 1 + strength * rng.uniform(-0.15, 0.15, (3, 1))
    mix = saturation * np.eye(3) + (1 - saturation) * _LUMA
    offset = np.full(3, 115 * (1 - contrast))  # contrast turns about the mean grey level
    matrix = brightness * white_balance * np.column_stack([contrast * mix, offset])
    return np.asarray(cv2.transform(pixels, matrix), np.uint8)


def _log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    return math.exp(rng.uniform(math.log(low), math.log(high)))
