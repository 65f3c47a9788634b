"""Drawing results on images."""

import base64
import colorsys
import math
import weakref
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont, ImageOps

from foveal.arrays import ImageArray
from foveal.card import Levels
from foveal.data.images import ImageSource, decode_image, encode_image, read_image
from foveal.errors import FovealError
from foveal.fonts import default_font, font_for, legible_name
from foveal.results import Detections, Result

NOTEBOOK_SIDE = 640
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
    for row, ((x1, y1, _, _), class_id, score) in enumerate(rows):
        tag = _tag(found.classes[class_id], score, class_id, height)
        if found.track_ids is not None:
            tag = np.hstack([_text(f"#{found.track_ids[row]}", class_id, height), tag])
        _paste(canvas, tag, x1, y1 - len(tag))
    return canvas


def contact_sheet(
    entries: Iterable[tuple[ImageSource, Result]], levels: Levels, cell: int = 400, columns: int = 4
) -> ImageArray:
    """Images with their results drawn on, each fitted into a square of `cell` pixels."""
    entries, margin = list(entries), 4
    sheet = np.full((cell * math.ceil(len(entries) / columns), cell * min(columns, len(entries)), 3), 255, np.uint8)
    for index, (source, found) in enumerate(entries):
        row, column = divmod(index, columns)
        drawn = _drawn_to_fit(source, found, levels, cell - 2 * margin)
        _paste(sheet, drawn, column * cell + margin, row * cell + margin)
    return sheet


def notebook_picture(image: ImageSource, levels: Levels) -> Callable[[Result], str | None] | None:
    """A result's `picture`. It keeps no pixels alive, so results can be collected from a whole video."""
    if isinstance(image, bytes):
        return None
    source = weakref.ref(image) if isinstance(image, np.ndarray | Image.Image) else lambda: image

    def picture(found: Result) -> str | None:
        with suppress(FovealError):
            if (own := source()) is not None:
                fitted = _drawn_to_fit(own, found, levels, NOTEBOOK_SIDE)
                return base64.b64encode(encode_image(fitted, "picture.jpg")).decode()
        return None

    return picture


def _drawn_to_fit(source: ImageSource, found: Result, levels: Levels, side: int) -> ImageArray:
    pixels, (width, _) = decode_image(source, (side, side), levels)
    fitted = ImageOps.contain(Image.fromarray(pixels), (side, side))
    return draw(
        fitted, replace(found, boxes=found.boxes * fitted.width / width) if isinstance(found, Detections) else found
    )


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
