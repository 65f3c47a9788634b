"""Drawing results on images."""

import colorsys
from functools import lru_cache
from importlib.util import find_spec
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from foveal.data.images import Pixels, Source, read_image
from foveal.results import Detections, Result

Colour = tuple[int, int, int]


def draw(image: Source, found: Result) -> Pixels:
    """A copy of the image, upright and RGB, with boxes and labels on it, or with a classifier's best three."""
    canvas = read_image(image)[0].copy()
    height = max(12, round(max(canvas.shape[:2]) / 48))
    if not isinstance(found, Detections):
        top = 0
        for class_id, score in zip(found.class_ids[:3].tolist(), found.scores, strict=False):
            top += _paste(canvas, _tag(found.classes[class_id], score, class_id, height), 0, top)
        return canvas
    found = found[::-1]  # the best is drawn last, on top
    rows = list(zip(found.boxes.round().astype(int).tolist(), found.class_ids.tolist(), found.scores, strict=True))
    for (x1, y1, x2, y2), class_id, _ in rows:
        cv2.rectangle(canvas, (x1, y1), (x2 - 1, y2 - 1), colour(class_id), height // 6)
    for (x1, y1, _, _), class_id, score in rows:
        tag = _tag(found.classes[class_id], score, class_id, height)
        _paste(canvas, tag, x1, y1 - len(tag))
    return canvas


def colour(class_id: int) -> Colour:
    """A light colour for each class. Steps of the golden ratio keep neighbours apart."""
    red, green, blue = (round(255 * part) for part in colorsys.hsv_to_rgb((0.14 + class_id * 0.618034) % 1, 0.65, 1))
    return red, green, blue


def _tag(name: str, score: float, class_id: int, height: int) -> Pixels:
    return np.hstack([_text(name[:60], class_id, height), _text(f"{score:.2f}", class_id, height)])


@lru_cache(maxsize=2048)
def _text(text: str, class_id: int, height: int) -> Pixels:
    font, text = _font(height), " ".join(text.split())
    patch = Image.new("RGB", (round(font.getlength(text)) + height // 3, round(1.3 * height)), colour(class_id))
    ImageDraw.Draw(patch).text((height // 6, patch.height / 2), text, "black", font, anchor="lm")
    return np.asarray(patch)


@lru_cache(maxsize=8)
def _font(height: int) -> ImageFont.FreeTypeFont:
    """DejaVu Sans, which has accents, Greek and Cyrillic. Matplotlib ships it, and need not be imported."""
    package = find_spec("matplotlib")
    assert package and package.origin
    return ImageFont.truetype(Path(package.origin).parent / "mpl-data/fonts/ttf/DejaVuSans.ttf", height)


def _paste(canvas: Pixels, patch: Pixels, x: int, y: int) -> int:
    """Put a patch as near to x, y as fits, and return its height."""
    patch = patch[: canvas.shape[0], : canvas.shape[1]]
    rows, columns = patch.shape[:2]
    x, y = max(0, min(x, canvas.shape[1] - columns)), max(0, min(y, canvas.shape[0] - rows))
    canvas[y : y + rows, x : x + columns] = patch
    return int(rows)
