"""Resizing, with the filters that a model's card can name."""

import cv2
import numpy as np
from PIL import Image

from foveal.arrays import ImageArray
from foveal.card import Size


def resize(pixels: ImageArray, size: Size, resample: str = "area") -> ImageArray:
    if resample == "bicubic":
        return np.asarray(Image.fromarray(pixels).resize(size, Image.Resampling.BICUBIC))
    # Bilinear halving averages neighbours exactly, and is several times quicker than OpenCV's general area filter.
    while resample == "area" and (pixels.shape[1] >= 2 * size[0] or pixels.shape[0] >= 2 * size[1]):
        height, width = pixels.shape[:2]
        halved = width // 2 if width >= 2 * size[0] else width, height // 2 if height >= 2 * size[1] else height
        pixels = np.asarray(cv2.resize(pixels, halved), np.uint8)
    return np.asarray(cv2.resize(pixels, size), np.uint8)
