"""From an image of any size to the network's input size, as the model's card says."""

import math

import cv2
import numpy as np
from PIL import Image

from foveal.card import Preprocessing, Size
from foveal.data.images import Pixels, Source, read_image

_SPARE = {"area": 2, "bicubic": 3}
"""How many times the input's size a filter needs. Plain bilinear picks single pixels, so it needs the original."""


def read_for(source: Source, preprocessing: Preprocessing) -> tuple[Pixels, Size]:
    """Decode an image, at reduced size if it is a JPEG so large that the network could not tell."""
    width, height = preprocessing.size
    spare = _SPARE.get(preprocessing.resample)
    return read_image(source, (spare * width, spare * height) if spare else None)


def fit(pixels: Pixels, preprocessing: Preprocessing, original: Size | None = None) -> Pixels:
    """Stretch the image to the input size, or scale it and crop its centre.

    `original` is its size before a reduced decoding, which rounds up, and would shift the crop.
    """
    width, height = preprocessing.size
    if preprocessing.crop is None:
        return resize(pixels, (width, height), preprocessing.resample)
    columns, rows = original or pixels.shape[1::-1]
    least_width, least_height = (math.floor(side / preprocessing.crop) for side in (width, height))
    if least_width * rows >= least_height * columns:
        scaled = least_width, max(least_height, least_width * rows // columns)
    else:
        scaled = max(least_width, least_height * columns // rows), least_height
    if max(scaled) > 16 * min(scaled):  # scaling all of a sliver would take gigabytes
        keep = 8 * min(pixels.shape[:2])
        top, left = (max(0, side - keep) // 2 for side in pixels.shape[:2])
        if top or left:
            return fit(pixels[top : top + keep, left : left + keep], preprocessing)
    left, top = round((scaled[0] - width) / 2), round((scaled[1] - height) / 2)
    if preprocessing.resample == "bicubic":  # Pillow can compute the centre alone
        x, y = columns / scaled[0], rows / scaled[1]
        box = left * x, top * y, min(columns, (left + width) * x), min(rows, (top + height) * y)
        reduction = round(columns / pixels.shape[1])
        x1, y1, x2, y2 = (edge / reduction for edge in box)
        return np.asarray(Image.fromarray(pixels).resize((width, height), Image.Resampling.BICUBIC, (x1, y1, x2, y2)))
    return resize(pixels, scaled, preprocessing.resample)[top : top + height, left : left + width]


def resize(pixels: Pixels, size: Size, resample: str = "area") -> Pixels:
    if resample == "bicubic":
        return np.asarray(Image.fromarray(pixels).resize(size, Image.Resampling.BICUBIC))
    while resample == "area" and (pixels.shape[1] >= 2 * size[0] or pixels.shape[0] >= 2 * size[1]):
        # Bilinear halving averages neighbours exactly, and is several times quicker than OpenCV's general area filter.
        halved = [side // 2 if side >= 2 * goal else side for side, goal in zip(pixels.shape[1::-1], size, strict=True)]
        pixels = np.asarray(cv2.resize(pixels, halved), np.uint8)
    return np.asarray(cv2.resize(pixels, size), np.uint8)
