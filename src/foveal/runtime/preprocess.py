"""From an image of any size to the network's input size, as the model's card says."""

import math

import numpy as np
from PIL import Image

from foveal.arrays import ImageArray
from foveal.card import Preprocessing, Size
from foveal.data.images import ImageSource, decode_image, image_size
from foveal.data.resize import resize

_OVERSAMPLING = {"area": 2, "bicubic": 3}
"""How many times the input's size a filter needs. Plain bilinear picks single pixels, so it needs the original."""


def decode_for(source: ImageSource, preprocessing: Preprocessing) -> tuple[ImageArray, Size]:
    """Decode an image, at reduced size if it is a JPEG so large that the network could not tell."""
    width, height = preprocessing.size
    factor = _OVERSAMPLING.get(preprocessing.resample)
    return decode_image(source, (factor * width, factor * height) if factor else None, preprocessing.levels)


def preprocess(pixels: ImageArray, preprocessing: Preprocessing, original_size: Size | None = None) -> ImageArray:
    """Stretch the image to the input size, or scale it and crop its centre.

    `original_size` is its size before a reduced decoding, which rounds up, and would shift the crop.
    """
    if preprocessing.crop is None:
        return resize(pixels, preprocessing.size, preprocessing.resample)
    width, height = preprocessing.size
    original_size = original_size or image_size(pixels)
    cover = math.floor(width / preprocessing.crop), math.floor(height / preprocessing.crop)
    scaled_size = _scale_to_cover(original_size, cover)
    if max(scaled_size) > 16 * min(scaled_size):  # scaling all of a sliver would take gigabytes
        length = 8 * min(pixels.shape[:2])
        top, left = (max(0, side - length) // 2 for side in pixels.shape[:2])
        if top or left:
            return preprocess(pixels[top : top + length, left : left + length], preprocessing)
    left, top = round((scaled_size[0] - width) / 2), round((scaled_size[1] - height) / 2)
    if preprocessing.resample != "bicubic":
        return resize(pixels, scaled_size, preprocessing.resample)[top : top + height, left : left + width]

    # Pillow can compute the centre alone, given where that lies in the decoded pixels.
    crop = np.array([left, top, left + width, top + height]) * np.tile(np.divide(original_size, scaled_size), 2)
    reduction = round(original_size[0] / pixels.shape[1])
    x1, y1, x2, y2 = np.minimum(crop, np.tile(original_size, 2)) / reduction
    return np.asarray(Image.fromarray(pixels).resize((width, height), Image.Resampling.BICUBIC, (x1, y1, x2, y2)))


def _scale_to_cover(size: Size, cover: Size) -> Size:
    """The smallest size of the same shape that is at least `cover` both ways."""
    (width, height), (min_width, min_height) = size, cover
    if min_width * height >= min_height * width:
        return min_width, max(min_height, min_width * height // width)
    return max(min_width, min_height * width // height), min_height
