"""The default augmentations, and the steps that the papers' share with them."""

import math

import cv2
import numpy as np

from foveal import boxes as geometry
from foveal.boxes import Flags, Floats
from foveal.data.images import Pixels
from foveal.runtime.preprocess import resize
from foveal.training.batches import Draw, View

GREY = (124, 116, 104)
CALM = 0.85
"""From this point of a run on, images are closer to those that the model will be given."""
_LUMA = np.array([0.299, 0.587, 0.114])


def for_detection(view: View, draw: Draw) -> View:
    """A zoomed and shifted image or, half of the time, a mosaic of four; each part is mirrored and recoloured."""
    (width, height), random = draw.size, draw.random
    if draw.progress >= CALM or random.random() < 0.5:
        zooms = (0.8, 1.3) if draw.progress >= CALM else (0.6, 1.8)
        return _window(view, draw, (0, 0, width, height), zooms)
    x, y = (round(side * random.uniform(0.3, 0.7)) for side in draw.size)
    canvas, parts = np.empty((height, width, 3), np.uint8), []
    for index, (x1, y1, x2, y2) in enumerate(
        [(0, 0, x, y), (x, 0, width, y), (0, y, x, height), (x, y, width, height)]
    ):
        parts.append(_window(draw.another() if index else view, draw, (x1, y1, x2, y2), (0.45, 1.1)))
        canvas[y1:y2, x1:x2] = parts[-1].pixels
    return View(canvas, *(np.concatenate(column) for column in list(zip(*parts, strict=True))[1:]))


def for_classification(view: View, draw: Draw) -> View:
    """A random crop, mirrored and recoloured."""
    cropped = random_crop(view.pixels, draw, least=0.7 if draw.progress >= CALM else 0.35)
    return mirror(view._replace(pixels=recolour(cropped, draw.random, 0.3)), draw.random)


def _window(view: View, draw: Draw, window: tuple[int, int, int, int], zooms: tuple[float, float]) -> View:
    """What a window of the canvas shows of an image laid over it at random. Boxes are fractions of the canvas."""
    random, corner, span = draw.random, np.array(window[:2]), np.subtract(window[2:], window[:2])
    zoom, stretch = _log_uniform(random, *zooms), _log_uniform(random, 0.87, 1.15)
    extent = np.multiply(draw.size, (zoom * stretch, zoom / stretch))
    start = (span - extent) * random.random(2)
    if random.random() < 0.5:
        start[0], extent[0] = start[0] + extent[0], -extent[0]

    source = view.pixels
    if (abs(extent) * 2 < source.shape[1::-1]).all():  # so that no pixel is skipped
        source = resize(source, (max(1, source.shape[1] // 2), max(1, source.shape[0] // 2)))
    scale = extent / source.shape[1::-1]
    matrix = np.column_stack([np.diag(scale), start + (scale - 1) / 2])  # OpenCV counts from pixel centres
    pixels = np.asarray(cv2.warpAffine(source, matrix, span.tolist(), borderValue=GREY), np.uint8)

    whole = np.sort(view.boxes.reshape(-1, 2, 2) * extent + start, axis=1).reshape(-1, 4)
    shown = geometry.clip(whole, tuple(span))
    keep = (geometry.area(shown) >= np.where(view.crowd, 0, 0.25) * geometry.area(whole)) & (
        geometry.sides(shown) >= 2
    ).all(1)
    return select(
        view._replace(pixels=recolour(pixels, random, 0.35)), (shown + np.tile(corner, 2)) / (draw.size * 2), keep
    )


def select(view: View, boxes: Floats, keep: Flags) -> View:
    """The view with these boxes in place of its own, and only those to keep."""
    return View(view.pixels, view.class_ids[keep], boxes[keep], view.crowd[keep])


def mirror(view: View, random: np.random.Generator) -> View:
    """Swap left and right, half of the time."""
    if random.random() < 0.5:
        return view
    boxes = view.boxes[:, [2, 1, 0, 3]] * (-1, 1, -1, 1) + (1, 0, 1, 0)
    return view._replace(pixels=np.asarray(cv2.flip(view.pixels, 1), np.uint8), boxes=boxes)


def random_crop(pixels: Pixels, draw: Draw, *, least: float) -> Pixels:
    """From `least` to all of the area, with an aspect within 4/3 of the input's, resized to the input."""
    rows, columns = pixels.shape[:2]
    for _ in range(10):
        area = rows * columns * draw.random.uniform(least, 1)
        aspect = _log_uniform(draw.random, 3 / 4, 4 / 3) * draw.size[0] / draw.size[1]
        width, height = math.ceil(math.sqrt(area * aspect)), math.ceil(math.sqrt(area / aspect))
        if width <= columns and height <= rows:
            break
    width, height = min(width, columns), min(height, rows)
    x, y = draw.random.integers([columns - width + 1, rows - height + 1])
    return resize(pixels[y : y + height, x : x + width], draw.size)


def recolour(pixels: Pixels, random: np.random.Generator, strength: float) -> Pixels:
    """Change brightness, contrast, saturation and white balance, all in one pass."""
    brightness, contrast, saturation = 1 + strength * random.uniform(-1, 1, 3) * (0.8, 0.8, 1.4)
    mix = saturation * np.eye(3) + (1 - saturation) * _LUMA
    gains = brightness * (1 + strength * random.uniform(-0.15, 0.15, (3, 1)))
    return np.asarray(
        cv2.transform(pixels, gains * np.column_stack([contrast * mix, np.full(3, 115 * (1 - contrast))])), np.uint8
    )


def _log_uniform(random: np.random.Generator, low: float, high: float) -> float:
    return math.exp(random.uniform(math.log(low), math.log(high)))
