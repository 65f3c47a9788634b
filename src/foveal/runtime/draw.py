"""Drawing results on images."""

import colorsys
import math
from collections.abc import Iterable
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont, ImageOps

from foveal.arrays import ImageArray
from foveal.card import Levels
from foveal.data.images import ImageSource, decode_image, read_image
from foveal.fonts import default_font, font_for, legible_name
from foveal.results import Detections, Result

Colour = tuple[int, int, int]


def draw(image: ImageSource, found: Result) -> ImageArray:
    """Draw boxes and labels on an image, or a classifier's best three classes.

    Args:
        image: A path, a PIL image or an RGB uint8 array. It is left as it was.
        found: A model's result for that image.

    Returns:
        The upright RGB pixels, drawn on.

    Raises:
        FovealError: The image cannot be read.

    Example:
        >>> found = foveal.load("foveal-n")("photo.jpg")
        >>> Image.fromarray(foveal.draw("photo.jpg", found)).save("drawn.jpg")
    """
    canvas = read_image(image).copy()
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


def contact_sheet(
    entries: Iterable[tuple[ImageSource, Result]], levels: Levels, cell: int = 400, columns: int = 4
) -> ImageArray:
    """Images with their results drawn on, each fitted into a square of `cell` pixels."""
    entries, margin = list(entries), 4
    sheet = np.full((cell * math.ceil(len(entries) / columns), cell * min(columns, len(entries)), 3), 255, np.uint8)
    for index, (source, found) in enumerate(entries):
        pixels, (width, _) = decode_image(source, (cell, cell), levels)
        fitted = ImageOps.contain(Image.fromarray(pixels), (cell - 2 * margin, cell - 2 * margin))
        if isinstance(found, Detections):
            found = replace(found, boxes=found.boxes * fitted.width / width)
        row, column = divmod(index, columns)
        _paste(sheet, draw(fitted, found), column * cell + margin, row * cell + margin)
    return sheet


def colour(class_id: int) -> Colour:
    """A light colour for each class. Steps of the golden ratio keep neighbours apart."""
    red, green, blue = (round(255 * part) for part in colorsys.hsv_to_rgb((0.14 + class_id * 0.618034) % 1, 0.65, 1))
    return red, green, blue


def _tag(name: str, score: float, class_id: int, height: int) -> ImageArray:
    """A true label has the score NaN, and shows only its name."""
    texts = [name[:60]] if math.isnan(score) else [name[:60], f"{score:.2f}"]
    return np.hstack([_text(text, class_id, height) for text in texts])


@lru_cache(maxsize=2048)
def _text(text: str, class_id: int, height: int) -> ImageArray:
    text = legible_name(" ".join(text.split()), class_id)
    font = _font(font_for(text) or default_font(), height)
    patch = Image.new("RGB", (round(font.getlength(text)) + height // 3, round(1.3 * height)), colour(class_id))
    ImageDraw.Draw(patch).text((height // 6, patch.height / 2), text, "black", font, anchor="lm")
    return np.asarray(patch)


@lru_cache(maxsize=32)
def _font(path: Path, height: int) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(path, height)


def _paste(canvas: ImageArray, patch: ImageArray, x: int, y: int) -> int:
    """Put a patch as near to x, y as fits, and return its height."""
    patch = patch[: canvas.shape[0], : canvas.shape[1]]
    rows, columns = patch.shape[:2]
    x, y = max(0, min(x, canvas.shape[1] - columns)), max(0, min(y, canvas.shape[0] - rows))
    canvas[y : y + rows, x : x + columns] = patch
    return int(rows)
